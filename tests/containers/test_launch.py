import json
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.containers.images import ENGINE, ROOT, engine
from tests.containers.project import walk

# The first test also builds the image.
pytestmark = [pytest.mark.containers, pytest.mark.timeout(2400)]

OWNER = os.getuid() or 4321


@pytest.fixture
def project(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("project"), tmp_path / "my robot's project")
    (folder / "greeting.txt").write_text("hello, ")
    os.chown(folder, OWNER, -1)
    return folder


def leftovers(name):
    listed = engine("ps", "--all", "--format={{.Names}}") + engine("network", "ls", "--format={{.Name}}")
    return [one for one in listed.split() if one.startswith(name)]


@pytest.fixture
def launch(image, project):
    @contextmanager
    def start(*words):
        command = [ROOT / "scripts/launch", "--image", image, "--code", project, *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, start_new_session=True, **pipes) as process:
            try:
                first = process.stderr.readline()
                found = re.search("rlspark-[0-9a-f]{8}", first)
                assert found, first
                process.cluster = found[0]
                yield process
            finally:
                process.kill()
        assert leftovers(process.cluster) == []

    return start


def expect(process, line):
    assert process.stdout.readline() == f"{line}\n", process.stderr.read()


def test_training_through_kafka_survives_a_killed_worker(launch, project, tmp_path):
    arguments = ["--", "--nodes", "two words", "$HOME"]
    with launch("--nodes", "2", "--env", "WHOM=dear robot", "train.py", *arguments) as process:
        expect(process, "kill a worker")
        assert len(leftovers(process.cluster)) == 6  # master, broker, two workers, driver and network
        assert "->" not in engine("ps", f"--filter=label=rlspark.launch={process.cluster}", "--format={{.Ports}}")
        engine("kill", f"{process.cluster}-worker-2")
        (project / "killed").touch()
        printed, logged = process.communicate()

    assert process.returncode == 0, logged
    assert json.loads(printed) == {
        "arguments": arguments,
        "greeting": "hello, dear robot",
        "uses_kafka": True,
        "before": ["worker-1", "worker-2"],
        "after": ["worker-1"],
    }
    runs = project / "runs"
    assert (runs / "disturbed/policy.npz").read_bytes() == (runs / "undisturbed/policy.npz").read_bytes()
    assert {path.stat().st_uid for path in runs.rglob("*")} == {OWNER}
    walk.assert_is_a_local_runs_policy(runs / "walk", tmp_path / "robot")


def test_a_failing_programs_status_and_message_come_through(launch, project):
    (project / "fail.py").write_text("import sys\nprint('result')\nprint('it broke', file=sys.stderr)\nsys.exit(7)\n")
    with launch("--nodes", "1", "fail.py") as process:
        printed, logged = process.communicate()
    assert (process.returncode, printed) == (7, "result\n")
    assert "it broke" in logged


@pytest.fixture
def sleeper(project):
    (project / "sleep.py").write_text(
        "import time\ntry:\n    print('asleep')\n    time.sleep(600)\nfinally:\n    open('saved', 'w').close()\n"
    )
    return "sleep.py"


def test_ctrl_c_lets_the_program_save_its_work(launch, project, sleeper):
    with launch("--nodes", "1", sleeper) as process:
        expect(process, "asleep")
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 130
    assert (project / "saved").exists()


def test_ctrl_c_while_the_cluster_starts(launch, project, sleeper):
    with launch(sleeper) as process:
        while len(leftovers(process.cluster)) < 2:
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 130


def test_a_killed_launcher_leaves_nothing(launch, sleeper):
    with launch("--nodes", "1", sleeper) as process:
        expect(process, "asleep")
        process.kill()
        process.communicate()  # the output ends when the clean-up has
        assert process.returncode == -signal.SIGKILL


def test_doctor_finds_a_pipeline_that_executors_cannot_reach(launch):
    with launch("--nodes", "1", "rlspark", "doctor", "--pipeline", "direct://127.0.0.1", "--timeout", "60") as process:
        printed, logged = process.communicate()
    assert process.returncode == 1, logged
    assert re.search(r"ok +Packages .* mujoco \d", printed), printed
    assert re.search(r"ok +Executors +1 slot\(s\) on worker-1", printed), printed
    assert re.search(r"FAIL +Pipeline .*\s+Fix: Executors connect to the driver", printed), printed


def test_the_image_runs_as_a_user_and_has_kafka_without_a_network(image):
    program = "import os; from rlspark.runtime.pipeline.kafka import jars; print(os.getuid(), jars.broker_classpath())"
    assert engine("run", "--rm", "--network=none", image, "python", "-c", program) == "1000 /opt/rlspark/kafka/libs/*\n"


def test_an_unknown_user_id_gets_the_name_that_spark_needs(image):
    as_docker_does = ["--passwd=false"] if "podman" in ENGINE else []
    assert engine("run", "--rm", "--network=none", "--user=4321:4321", *as_docker_does, image, "whoami") == "rlspark\n"
