"""The notebooks share one real kernel, and so one Spark."""

import time

import nbformat
import onnxruntime
import pytest
from jupyter_client.manager import start_new_kernel

import rlspark

pytestmark = pytest.mark.slow

QUICK = "STEPS, FILM_SECONDS, STRESS_SECONDS, ITERATIONS, JOBSETS, EPISODES = {steps}, 0.1, 0.1, 1, 4, 2"
CONSTANT_REWARD = """
import gymnasium

class Flat(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        return 0, dict()
    def step(self, action):
        return 0, {reward}, True, False, dict()

def answer():
    return {reward}

rlspark.evaluate(rl, Flat, lambda _: 0, episodes=4).mean_return, rl.sync(rl.submit(answer))
"""


class Kernel:
    def __init__(self, folder, notebooks):
        self.folder, self._notebooks = folder, notebooks
        self.manager, self.client = start_new_kernel(cwd=str(folder))

    def run(self, code, interrupt_at=None):
        """The cell's outputs as text. The kernel is interrupted once they contain `interrupt_at`."""
        outputs = []

        def collect(message):
            nonlocal interrupt_at
            content = message["content"]
            outputs.extend([*map(str, content.get("data", {}).values()), content.get("text", "")])
            if interrupt_at and interrupt_at in "".join(outputs):
                interrupt_at = None
                time.sleep(0.1)
                self.manager.interrupt_kernel()

        expected = "KeyboardInterrupt" if interrupt_at else None
        reply = self.client.execute_interactive(code, output_hook=collect, stop_on_error=False, timeout=300)["content"]
        assert reply.get("ename") == expected, "\n".join(reply.get("traceback", ()))
        return "".join(outputs)

    def run_notebook(self, name, steps=2000):
        notebook = nbformat.read(self._notebooks / f"{name}.ipynb", 4)
        nbformat.validate(notebook)
        cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
        quick = QUICK.format(steps=steps)
        return [self.run(quick if "parameters" in cell.metadata.get("tags", ()) else cell.source) for cell in cells]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory, pytestconfig):
    kernel = Kernel(tmp_path_factory.mktemp("notebooks"), pytestconfig.rootpath / "notebooks")
    try:
        kernel.run("import rlspark; first = rl = rlspark.RLContext.get_or_create(max_workers=2)")
        yield kernel
        kernel.run("rl.close()")
    finally:
        kernel.client.stop_channels()
        kernel.manager.shutdown_kernel()


def test_remote_functions_run_twice_on_one_context(kernel):
    for _ in range(2):
        _, sums, scores, status = kernel.run_notebook("remote-functions")
        assert "'total': 140" in sums and "500.0" in scores and "<table" in status
    assert kernel.run("rl is first") == "True"


def test_an_edited_cell_takes_effect(kernel):
    assert kernel.run(CONSTANT_REWARD.format(reward=1)) == "(1.0, 1)"
    assert kernel.run(CONSTANT_REWARD.format(reward=2)) == "(2.0, 2)"


def test_walker_trains_shows_and_survives_an_interrupt(kernel):
    *_, training, scores, video = kernel.run_notebook("walker")
    assert "<progress" in training and "data:image/png" in training
    assert "distance" in scores and "data:image/gif" in video

    again = "rlspark.train(rl, walker, rlspark.PPO(), steps={}, out='runs/walker', resume=True)"
    kernel.run(again.format(10**9), interrupt_at="steps/s")
    stopped = rlspark.load_run(kernel.folder / "runs/walker")
    assert stopped.stop_reason == "interrupted" and len(stopped.metrics) > 1
    assert "stopped by steps" in kernel.run(again.format(stopped.metrics[-1]["steps"] + 1))


def test_an_interrupted_evaluation_frees_the_workers(kernel):
    stuck = "import time; rlspark.evaluate(rl, 'CartPole-v1', lambda _: print('stuck', flush=True) or time.sleep(900))"
    kernel.run(stuck, interrupt_at="stuck")
    assert kernel.run("rl.sync(rl.submit(abs, -3), timeout=120)").endswith("3")


def test_deeprm(kernel):
    *_, training, table = kernel.run_notebook("deeprm")
    assert "stopped by iterations" in training and "mean slowdown" in table and "SJF" in table


def test_quadruped(kernel):
    found, _, training, curve, viewer, stress, _ = kernel.run_notebook("quadruped", steps=40_000)  # so episodes end
    kernel.run("viewer.close()")
    assert "stands on FR_toe" in found and "stopped by steps" in training and "data:image/png" in curve
    assert "<iframe" in viewer and "at rest" in stress
    outputs = onnxruntime.InferenceSession(kernel.folder / "walk.onnx").get_outputs()
    assert [each.name for each in outputs] == ["joint_targets", "next_memory"]


def test_cloning(kernel):
    *_, logs, cloning, _, comparison = kernel.run_notebook("cloning")
    assert "observation: array" in logs and "Cloned from" in cloning
    assert [line.split()[:3] for line in comparison.splitlines()] == [
        [name, "10", "episodes:"] for name in ("teacher", "cloned", "tuned")
    ]
