import pickle
import subprocess
import sys

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rlspark
from rlspark import ES, PPO, Simulator
from rlspark.envs.engines import make_batch, with_engine
from rlspark.runtime.inline import InlineContext
from rlspark.tasks.a1 import Walk
from rlspark.tasks.kuka import Reach
from rlspark.tasks.randomness import Random
from tests.robots.files import everything, link, urdf
from tests.simulated_cluster import SimulatedCluster

SMALL = PPO(num_envs=64, horizon=8, minibatch=128, epochs=1, hidden=(8,))


def test_random_rows_depend_only_on_their_seed_step_and_draw():
    def draws(seeds, step):
        random = Random(np.array(seeds), np.full(len(seeds), step))
        return np.column_stack([random.uniform(), random.uniform((0, 5), (1, 6)), random.normal(3)])

    many = draws(range(20_000), 7)
    assert np.array_equal(many[[9, 4]], draws([9, 4], 7)) and not np.isin(draws([9], 8), many[9]).any()
    np.testing.assert_allclose(many.mean(axis=0), [0.5, 0.5, 5.5, 0, 0, 0], atol=0.02)
    np.testing.assert_allclose(np.cov(many.T), np.diag([1 / 12] * 3 + [1] * 3), atol=0.03)


@pytest.mark.filterwarnings("ignore:.*(infinity|environment not having a spec)")
def test_a_task_is_a_gymnasium_environment():
    check_env(Reach().as_env(), skip_render_check=True)


def test_one_seed_gives_nearly_the_same_episode_on_both_engines():
    stock, compiled = (Reach().as_env(engine) for engine in ("stock", "compiled"))
    np.testing.assert_allclose(stock.reset(seed=3)[0], compiled.reset(seed=3)[0], atol=1e-5)
    for action in np.random.default_rng(0).uniform(-1, 1, (10, 7)):
        theirs, ours = stock.step(action), compiled.step(action)
    np.testing.assert_allclose(ours[0], theirs[0], atol=5e-3)
    assert ours[4] == pytest.approx(theirs[4], abs=1e-3)


def test_a_snapshot_holds_the_tasks_arrays_its_randomness_and_its_contacts():
    env, rng = with_engine(Simulator(Walk).checked(), "compiled"), np.random.default_rng(0)
    first, second = make_batch(env, 5), make_batch(env, 2)
    first.reset(np.arange(5), np.arange(5))
    for _ in range(245):
        first.step(rng.uniform(-0.2, 0.2, (5, 12)))
    second.restore(first.snapshot()[3:])
    for actions in rng.uniform(-0.2, 0.2, (10, 5, 12)):  # past a push and a new command
        assert first.step(actions).observations[3:].tobytes() == second.step(actions[3:]).observations.tobytes()
    assert first.summaries(np.array([3, 4])) == second.summaries(np.arange(2))


def test_terms_reach_the_metrics_and_workers_and_a_resume_change_no_weight(tmp_path):
    env, options = Simulator(Walk, max_episode_steps=10), {"progress": False, "resume": True}
    whole = rlspark.train(SimulatedCluster(1), env, SMALL, iterations=3, out=tmp_path / "a", **options)
    rlspark.train(SimulatedCluster(2), env, SMALL, iterations=2, out=tmp_path / "b", **options)
    resumed = rlspark.train(SimulatedCluster(2), env, iterations=3, out=tmp_path / "b", **options)
    assert resumed.policy.to_bytes() == whole.policy.to_bytes() and whole.manifest["engine"] == "compiled"
    record = rlspark.load_run(tmp_path / "a").metrics[-1]
    terms = sum(value for name, value in record.items() if name.startswith("total_reward/"))
    assert terms == pytest.approx(record["mean_return"]) and record["mean_length"] <= 10


def test_an_instance_trains_by_evolution_and_is_scored_and_filmed():
    task = Reach()
    task.max_episode_steps = 3
    run = rlspark.train(InlineContext(), task, ES(pairs=2), iterations=1, eval_every=1, eval_episodes=1, progress=False)
    assert run.metrics[0]["steps"] == 12 and run.metrics[0]["eval_success_rate"] == 0
    assert rlspark.record_video(task, run, seconds=0.05).content.startswith(b"GIF")


PROGRAM = """
import pathlib, shutil, rlspark
from legs import Wriggle

class Typed(Wriggle):
    robot = rlspark.Robot("robot/toy.urdf", kp=2)

NAME = "toy"

class Late(Wriggle):
    def __init__(self):
        self.robot = rlspark.Robot(f"./robot/{NAME}.urdf", kp=2)

envs = [rlspark.Simulator(task) for task in (Wriggle, Typed, Late)]
envs[-1].check()
shutil.rmtree("robot")
small, weights = rlspark.PPO(num_envs=64, horizon=8, epochs=1, hidden=(8,)), set()
with rlspark.RLContext(master="local-cluster[2,1,1024]", min_workers=2) as rl:
    for env in envs:
        run = rlspark.train(rl, env, small, iterations=2, eval_every=1, eval_episodes=2)
    from rlspark.runtime.inline import InlineContext
    assert run.policy.to_bytes() == rlspark.train(InlineContext(), env, small, iterations=2).policy.to_bytes()
"""
MODULE = """
import rlspark

class Wriggle(rlspark.RobotTask):
    robot, max_episode_steps = rlspark.Robot("robot/toy.urdf", kp=3), 10
    def observe(self, state):
        return {"joints": state.joint_positions, "down": state.down}
    def reward(self, state, actions):
        return {"speed": state.base_velocity[:, 0]}
"""


@pytest.mark.slow
def test_a_task_and_its_files_travel_to_separate_executors(tmp_path):
    (tmp_path / "robot").mkdir()
    everything(tmp_path / "robot")
    (tmp_path / "legs.py").write_text(MODULE)
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def test_a_worker_gets_the_drivers_file_and_not_another_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "heavy").mkdir()
    urdf(tmp_path, link("box", mass=3)).rename("cube.urdf")  # pybullet_data has one too
    urdf(tmp_path, link("box", mass=9)).rename("heavy/cube.urdf")
    (tmp_path / "cubes.py").write_text(MODULE.replace("robot/toy", "cube") + 'rlspark.Robot("heavy/cube.urdf")')
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).make().task.robot)"
    sent = pickle.dumps(Simulator("cubes.py:Wriggle"))
    assert b" 3 kg" in subprocess.check_output([sys.executable, "-c", program], input=sent, cwd=tmp_path.parent)


def test_a_state_that_blows_up_names_the_settings_that_help():
    class Flung(rlspark.RobotTask):
        robot = rlspark.Robot("cartpole.urdf", fixed_base=True)

        def control(self, actions):
            return np.where(self.steps[:, None] == 37, np.nan, actions)

        def reward(self, state, actions):
            return {}

        def observe(self, state):
            return state.joint_positions

    with pytest.raises(rlspark.RLSparkError, match="armature or a shorter timestep"):
        rlspark.train(InlineContext(), Flung, ES(pairs=1), iterations=1, engine="stock", progress=False)
