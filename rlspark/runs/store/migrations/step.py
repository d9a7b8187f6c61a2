"""What a migration is."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rlspark.envs.simulator import Simulator

Manifest = dict[str, Any]


class Migration(NamedTuple):
    """The step from one format to the next.

    Attributes:
        manifest: Returns run.json's content in the next format.
        state: Returns the checkpoint's state in the next format. It also gets the manifest in today's format, because
            each file has its own number and a kill can leave run.json ahead of the checkpoint, and the run's Simulator.
    """

    manifest: Callable[[Manifest], Manifest]
    state: Callable[[object, Manifest, Simulator], object] = lambda state, manifest, env: state


def prefixes_with(settings: Mapping[str, object], *names: str) -> list[str]:
    """Finds an algorithm by its settings, as a subclass has another name. An inner one's prefix is "algorithm."."""
    prefixes = [key.removesuffix(names[0]) for key in settings if key.rpartition(".")[2] == names[0]]
    return [prefix for prefix in prefixes if all(prefix + name in settings for name in names)]
