"""Each cluster is a program in this folder. It runs in namespaces with no way out, and leaves its runs' policies."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from platformdirs import user_cache_path

import rlspark
from rlspark.runtime.inline import InlineContext
from rlspark.runtime.pipeline.kafka.jars import run_ivy
from tests.containers import images
from tests.containers.conftest import image  # noqa: F401
from tests.containers.project import walk
from tests.platforms.site import NAMESPACES, ROOT

pytestmark = [pytest.mark.platforms, pytest.mark.timeout(3600)]

HADOOP = """<ivy-module version="2.0"><info organisation="rlspark" module="hadoop"/><dependencies defaultconf="default">
  <dependency org="org.apache.hadoop" name="hadoop-client-minicluster" rev="3.5.0"/>
  <dependency org="org.bouncycastle" name="bcpkix-jdk18on" rev="1.82"/>
  <dependency org="org.slf4j" name="slf4j-reload4j" rev="1.7.36"/>
</dependencies></ivy-module>"""
KUBERNETES = ["kubernetes-server=1.34", "kubernetes-node=1.34", "kubernetes-client=1.34", "etcd"]
CONTAINERD = "containerd runc containernetworking-plugins"
PAUSE = f'FROM {images.IMAGE}\nENTRYPOINT ["sleep", "infinity"]'


def follow_the_docs(cluster, folder, *arguments, wrapper=None):
    wrapper = wrapper or (["unshare", "--map-root-user"] if os.geteuid() else [])
    command = [*wrapper, *NAMESPACES, sys.executable, "-m", f"tests.platforms.{cluster}", *arguments]
    subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    local = rlspark.train(InlineContext(), "CartPole-v1", steps=150_000, progress=False)
    # Loaded first, since the cluster's Python may write other ZIP headers around the same arrays.
    assert rlspark.load_policy(folder / "policy.npz").to_bytes() == local.policy.to_bytes()
    walk.assert_is_a_local_runs_policy(folder / "runs/walk", folder / "local-robot")


def test_connect(tmp_path, kafka_jars):
    follow_the_docs("connect", tmp_path)


def test_yarn(tmp_path):
    cache = user_cache_path("rlspark", ensure_exists=True) / "hadoop-3.5.0"
    if not cache.exists():
        with tempfile.TemporaryDirectory(dir=cache.parent) as scratch:
            run_ivy(Path(scratch), HADOOP)
            Path(scratch, "jars").rename(cache)
    follow_the_docs("yarn", tmp_path, cache)


def test_kubernetes(tmp_path, request):
    if os.geteuid() or not all(map(shutil.which, ["podman", "micromamba", "apt-get"])):
        pytest.fail(f"This test needs root on Debian, micromamba and Podman: {images.INSTALL}", pytrace=False)
    request.getfixturevalue("image")
    tools, folder = user_cache_path("rlspark", ensure_exists=True) / "kubernetes", tmp_path / "site"
    if not (tools / "usr/bin/containerd").exists():
        subprocess.run(["micromamba", "create", "-qy", "-p", tools, "-c", "conda-forge", *KUBERNETES], check=True)
        unpack = f"apt-get download {CONTAINERD} && for each in *.deb; do dpkg -x $each {tools}; done"
        subprocess.run(unpack, shell=True, cwd=tmp_path, check=True)
    subprocess.run(["podman", "build", f"--tag={images.IMAGE}-pause", "-"], input=PAUSE.encode(), check=True)
    (tools / "images.tar").unlink(missing_ok=True)
    images.engine("save", "-m", "-o", str(tools / "images.tar"), images.IMAGE, f"{images.IMAGE}-pause")
    folder.mkdir()
    other_root = ["unshare", "--mount", sys.executable, ROOT / "tests/platforms/other_root.py", tools]
    try:
        follow_the_docs("kubernetes", folder, tools, wrapper=other_root)
    finally:
        shutil.rmtree(folder / "containerd", ignore_errors=True)  # gigabytes, which pytest would keep
