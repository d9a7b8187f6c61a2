import subprocess
import sys

import pytest

import rlspark
from rlspark.jvm.java import find_java
from rlspark.runtime.cache import WarmCache
from rlspark.runtime.options import split_options


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"master": "locl[2]"}, "Unknown master 'locl"),
        ({"master": "sc://203.0.113.1"}, "kafka://SERVERS.* or direct://HOST:PORT"),
        ({"pipeline": "kafak"}, "Did you mean 'kafka'"),
        ({"pipeline": "direct://host:99999"}, "at most 65,535"),
        ({"pipeline": "kafka://me:hunter2@host:1"}, "^(?!.*hunter2).*credentials"),
        ({"max_workers": 0}, "max_workers .* not 0"),
        ({"min_workers": 3, "max_workers": 2}, "3 or more.*, not 2"),
        ({"startup_timeout": float("nan")}, "startup_timeout"),
        ({"py_files": ["absent.py"]}, "absent.py"),
        ({"spark": "local[2]"}, r"Write RLContext\(master='local\[2\]'\)"),
    ],
)
def test_a_bad_context_argument_is_refused_with_the_fix(settings, message):
    with pytest.raises(rlspark.InputError, match=message):
        rlspark.RLContext(**settings)


@pytest.mark.parametrize("settings", [{"tasks_in_flight": 1.5}, {"node_memory_mb": -1}, {"late_after": 7}])
def test_a_bad_limit_is_named(settings):
    with pytest.raises(rlspark.InputError, match=next(iter(settings))):
        rlspark.Limits(**settings)


@pytest.mark.parametrize("options", [{"retries": -1}, {"attempt_timeout": 0}])
def test_a_bad_task_option_is_named(options):
    with pytest.raises(rlspark.InputError, match=next(iter(options))):
        rlspark.remote(print, **options)


def test_a_remote_function_still_runs_locally():
    assert rlspark.remote(retries=0)(abs)(-2) == 2


def test_a_remote_method_binds_and_keeps_its_options():
    class Robot:
        @rlspark.remote(retries=7)
        def method(self, step):
            return self, step

        @rlspark.remote(retries=7)
        @classmethod
        def inner(cls, step):
            return cls, step

        @classmethod
        @rlspark.remote(retries=7)
        def outer(cls, step):
            return cls, step

        @rlspark.remote(retries=7)
        @staticmethod
        def static(step):
            return None, step

    robot = Robot()
    for method, owner in [(robot.method, robot), (robot.inner, Robot), (robot.outer, Robot), (robot.static, None)]:
        assert (method(1), split_options(method)[1].retries) == ((owner, 1), 7)
    assert Robot.method(robot, 1) == (robot, 1)


def test_current_outside_a_task_says_what_to_use():
    with pytest.raises(rlspark.RLSparkError, match="RLContext"):
        rlspark.current()


def test_a_missing_java_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(rlspark.RLSparkError, match="apt install"):
        find_java()


def test_the_cache_closes_what_it_evicts(tmp_path):
    cache = WarmCache(capacity=2)
    with open(tmp_path / "old", "w") as old, open(tmp_path / "used", "w") as used:
        cache.update(used=used, old=old)
        cache["new"] = cache["used"].name
        assert (old.closed, used.closed, sorted(cache)) == (True, False, ["new", "used"])


def test_importing_the_package_and_its_names_loads_nothing_heavy():
    program = "import sys; from rlspark import *; print({'pyspark', 'jax', 'pybullet'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
