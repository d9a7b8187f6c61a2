"""Builds docker/Dockerfile for the tests, on a base image made here where that needs no registry."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
IMAGE = "localhost/rlspark-test"
LOCAL_BASE = "localhost/rlspark-test-base"
ENGINE = os.environ.get("CONTAINER_ENGINE") or ("podman" if shutil.which("podman") else "docker")
INSTALL = "sudo apt install podman runc netavark aardvark-dns iptables debootstrap"

# crun refuses a machine that mixes both versions of cgroups, and a sandbox's hard limits are below Podman's defaults.
CONFINED_PODMAN = """
[containers]
default_ulimits = ["nofile=16384:16384", "nproc=8192:8192"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
"""


def engine(*words):
    done = subprocess.run([ENGINE, *words], capture_output=True, text=True)
    assert done.returncode == 0, f"{ENGINE} {' '.join(words)}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


def build():
    base = os.environ.get("BASE")
    if base is None and os.geteuid() == 0 and shutil.which("debootstrap"):
        base = LOCAL_BASE
        if not engine("images", "--quiet", base):
            make_base(base)
    arguments = [f"--build-arg=BASE={base}"] if base else []
    engine("build", "--network=host", *arguments, f"--file={ROOT}/docker/Dockerfile", f"--tag={IMAGE}", str(ROOT))


def make_base(name):
    """A minimal Debian that trusts the certificates which this machine's owner has added, as a proxy needs."""
    with tempfile.TemporaryDirectory(prefix="rlspark-base-") as scratch:
        system, archive = Path(scratch, "system"), f"{scratch}/system.tar"
        subprocess.run(["debootstrap", "--variant=minbase", "bookworm", system], check=True)
        added = "usr/local/share/ca-certificates"
        if Path("/", added).is_dir():
            shutil.copytree(Path("/", added), system / added)
        subprocess.run(["tar", "-C", system, "--exclude=*.deb", "-cf", archive, "."], check=True)
        settings = ("ENV PATH=/usr/sbin:/usr/bin:/sbin:/bin", "ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt")
        engine("import", *(f"--change={setting}" for setting in settings), archive, name)
