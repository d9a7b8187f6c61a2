"""What a migration is."""

from collections.abc import Callable
from typing import Any, NamedTuple

Manifest = dict[str, Any]


class Migration(NamedTuple):
    """The step from one format to the next.

    Attributes:
        manifest: Returns run.json's content in the next format.
        state: Returns the checkpoint's state in the next format. It also gets the manifest in today's format, because
            each file has its own number and a kill can leave run.json ahead of the checkpoint, and the run's Simulator.
    """

    manifest: Callable[[Manifest], Manifest]
    state: Callable[[Any, Manifest, Any], Any] = lambda state, manifest, env: state
