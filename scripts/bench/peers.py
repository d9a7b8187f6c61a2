"""The peers' own Python environment, and the confinement in which they run."""

import os
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

from scripts.bench import ROOT

_FOLDER = ROOT / ".venv-peers"
_PYTHON = _FOLDER / "bin" / "python"
_REQUIREMENTS = Path(__file__).with_name("peers.txt")
# Both sides step the same simulator, with the same arithmetic.
_SAME_AS_OURS = ("numpy", "gymnasium", "pybullet", "pybullet-envs-gymnasium")
_RAY_CLUSTER_FILE = "ray_bootstrap_config.yaml"
_RAY_SWITCHES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_LOOPBACK_ONLY = ("--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")


def install() -> None:
    """Builds the environment from this interpreter, unless it is up to date."""
    pins = [f"{name}=={version(name)}" for name in _SAME_AS_OURS]
    build_environment(_FOLDER, _REQUIREMENTS, pins, "With PyTorch they take about 6 GB.")


def build_environment(folder: Path, requirements: Path, pins: Sequence[str], size: str) -> None:
    wanted, stamp = "\n".join([requirements.read_text(), *pins]), folder / ".installed"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing peers into {folder}, once. {size}", file=sys.stderr)
    command = [str(ROOT / "scripts" / "make-venv"), str(folder), "-r", str(requirements), *pins]
    subprocess.run(command, env={**os.environ, "PYTHON": sys.executable}, check=True)
    stamp.write_text(wanted)


def package_folders() -> list[str]:
    return [str(folder) for folder in _FOLDER.glob("lib/python*/site-packages")]


def confined_python(home: Path) -> tuple[list[str], dict[str, str]]:
    """The command that starts the peers' Python, and its additions to the environment.

    As it starts, Ray asks the cloud providers' metadata addresses where it is, even with usage statistics off, unless
    the home folder describes a cluster. The network namespace holds whatever else a peer may try.
    """
    (home / _RAY_CLUSTER_FILE).write_text("{}")
    return [*_namespace(), str(_PYTHON)], {"HOME": str(home), **_RAY_SWITCHES}


def require_confinement() -> None:
    if not (Path.home() / _RAY_CLUSTER_FILE).exists() or not _RAY_SWITCHES.items() <= os.environ.items():
        raise RuntimeError("Ray's outward look-ups are not switched off. Start it through `python -m scripts.bench`.")


@cache
def _namespace() -> tuple[str, ...]:
    prefix = ("unshare", *(() if os.geteuid() == 0 else ("--map-root-user",)), *_LOOPBACK_ONLY)
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        print("No network namespace can be made here, so only their settings keep the peers local.", file=sys.stderr)
        return ()
    return prefix
