"""A task on a terrain: where it starts, its scan, its levels and their reports."""

import os
import signal

import numpy as np
import pytest

import rlspark
from rlspark import InlineContext, InputError, Robot, RobotTask, Terrain
from rlspark.envs.description import recorded_files
from rlspark.storage.changes import changes
from rlspark.tasks.batch import TRAINING_EPISODE
from rlspark.tasks.controller import Controller, find_symmetry
from rlspark.tasks.episodes import TaskEpisodes
from rlspark.tasks.legged import Walk
from rlspark.tasks.levels import KIND, LEVEL
from rlspark.tasks.sensors import HeightScan, Sensors

# It floats through everything.
GHOST = """<mujoco><option timestep="0.01" gravity="0 0 0"/><default><geom contype="0" conaffinity="0"/></default>
<worldbody><body><freejoint/><geom size=".05"/>
<body><joint name="rotor" axis="0 1 0" armature=".1"/><geom size=".01" mass=".001"/></body></body></worldbody>
<actuator><position joint="rotor" kp="5"/></actuator></mujoco>"""
# Its five stairs are 0.05, 0.1, 0.15 and 0.2 m high in all. A course is crossed at 0.73 m, and halfway is 0.4 m.
TERRAIN = {"kinds": "stairs_up,stairs_down", "levels": 4, "step_height": 0.04, "tread": (0.1, 0.1), "platform": 0.4}


class Float(RobotTask):
    """It goes along x for 0.12 s, and fails 12.5 cm under the ground."""

    max_episode_steps = 12
    sensors = Sensors(HeightScan(points=((0.3, 0.1), (0.3, -0.1), (0, 0)), drift=0.02, limit=0.05))

    def __init__(self, robot, terrain=TERRAIN):
        self.robot = Robot(robot, substeps=1, terrain=Terrain(**terrain))

    def placement(self, options):
        assert TRAINING_EPISODE not in options
        return {"base_velocity": (options.get("speed", 10), 0, 0)}

    def reward(self, state, actions):
        return {"height": state.link_heights[:, 0]}

    def terminated(self, state):
        return state.link_heights[:, 0] < -0.125


@pytest.fixture(scope="module")
def ghost(tmp_path_factory):
    path = tmp_path_factory.mktemp("ghost") / "ghost.xml"
    path.write_text(GHOST)
    return str(path)


def episodes_of(task, size):
    return TaskEpisodes(task, task.robot.worlds(size, "stock"))


def test_a_world_rises_with_a_crossing_stays_past_halfway_and_else_falls(ghost):
    episodes, rows = episodes_of(Float(ghost, TERRAIN | {"kinds": "stairs_down,gaps"}), 24), np.arange(24)
    seeds, kinds = iter(range(0, 1000, 24)), set()

    def play(speed, episode="next"):
        episodes.reset(rows, rows + next(seeds), {"speed": speed, TRAINING_EPISODE: episode})
        *_, last = (episodes.step(np.zeros((24, 1))) for _ in range(12))
        kinds.add(last.info[KIND].tobytes())
        assert last.info["is_success"].all() == last.info["is_success"].any() == (speed == 10)
        return last.info[LEVEL]

    first = play(10, "first")
    assert set(first) == {0, 1}
    for speed, gained in ((4.7, 2), (0, 2), (0, 1), (0, 0), (10, -1)):
        assert (play(speed) == np.maximum(first + gained, 0)).all()
    *_, past_the_top = (play(10) for _ in range(4))
    assert len(set(past_the_top)) > 2 and len(kinds) == 1
    assert set(play(10, "first")) == {0, 1} and set(play(10, None)) == {0, 1, 2, 3}


def test_a_scan_turns_with_the_heading_drifts_and_is_bounded(ghost):
    task, rows = Float(ghost, {"height_map": np.tile(np.linspace(0, 0.4, 5), (5, 1)), "resolution": 1.0}), np.arange(50)
    episodes = episodes_of(task, 50)
    seen, state = episodes.reset(rows, rows, {"speed": 0})["sensors"], episodes.state
    headings = 2 * np.arctan2(*state.base_orientation.T[2:])
    points = task.sensors.measured[0].pattern
    # The map rises by a tenth along x.
    expected = -0.1 * (np.outer(np.cos(headings), points[:, 0]) - np.outer(np.sin(headings), points[:, 1]))
    np.testing.assert_allclose(state.scan(points), expected, atol=1e-5)
    errors = seen - expected
    assert np.ptp(headings) > 3 and 0.008 < np.abs(errors).max() <= 0.012 and np.ptp(errors, axis=1).max() < 1e-5
    later = [episodes.step(np.zeros((50, 1))).observations["sensors"] for _ in range(10)][-1]
    assert 0 < np.abs(later - seen).mean() < np.abs(errors).mean() / 2
    controller = Controller(task)
    assert controller.description["height_points"].tolist() == [0.3, 0.1, 0.3, -0.1, 0, 0]
    observed = controller.observer.observe({"heights": np.float32([[9, -9, 0.01]])}, np.zeros((1, 2), np.float32))
    np.testing.assert_allclose(find_symmetry(task).observation(observed.observation), [[-0.05, 0.05, 0.01]])


def test_evaluation_and_the_stress_test_give_success_for_each_kind_and_size(ghost):
    env = rlspark.Simulator(Float, robot=ghost)
    result = rlspark.evaluate(InlineContext(), env, lambda _: [0.0], episodes=48)
    rates = {kind: [(row["size"], row["success_rate"]) for row in rows] for kind, rows in result.terrain.items()}
    assert rates["stairs_up"] == [(0.01, 1), (0.02, 1), (0.03, 0), (0.04, 0)]
    assert [rate for _, rate in rates["stairs_down"]] == [1] * 4 and "at 0.03 m" in str(result)
    report = rlspark.stress_test(InlineContext(), env, lambda _: [0.0], episodes=2)
    axes = report.to_dict()["axes"]
    assert [(each["level"], each["success_rate"]) for each in axes["stairs_up"]] == rates["stairs_up"]
    assert not any(each["fails"] for each in axes["stairs_down"]) and "stairs_up 0.03 m" in report.summary


def test_levels_are_in_the_metrics_and_no_resume_or_earlier_run_changes_them(ghost, tmp_path, monkeypatch):
    monkeypatch.setattr("rlspark.runs.training.draw_curves", lambda *args, **kwargs: b"")
    rl, env = InlineContext(), rlspark.Simulator(Float, robot=ghost)

    def train(name, iterations):
        search = rlspark.PPO(num_envs=32, horizon=12, minibatch=384, hidden=(4,), anneal_steps=2000)
        return rlspark.train(rl, env, search, iterations=iterations, out=tmp_path / name, resume=True, progress=False)

    whole, _, resumed = train("whole", 5), train("halves", 2), train("halves", 5)
    levels = [[record["mean_level/stairs_up"] for record in run.metrics[1:]] for run in (whole, resumed)]
    # Worlds start on levels 0 and 1, which they cross, and then fail halfway along 2 and 3.
    assert levels[0] == levels[1] and 2 <= min(levels[0]) <= max(levels[0]) < 3
    assert all((whole.policy.parameters[name] == each).all() for name, each in resumed.policy.parameters.items())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda ghost: Float(ghost).as_env().reset(options={"terrain": {"kind": "gaps"}}), "kind in this terrain"),
        (lambda ghost: Float(ghost).as_env().reset(options={"terrain": {"level": 4}}), "from 0 to 3"),
        (lambda ghost: Float(ghost).as_env().reset(options={"terrain": "gaps"}), "must be a dict"),
        (lambda ghost: Float(ghost, {"height_map": np.eye(3)}).as_env(), "0.1 by 0.1 m"),
        (lambda ghost: Robot(ghost).worlds(1, "stock").reset().link_heights, "need a terrain"),
        (lambda ghost: HeightScan(points=((0, 1),)).mirror(None), "mirror image"),
        (lambda ghost: Walk(terrain="ruogh"), "rough"),
        (lambda ghost: Walk(terrain={"steps": 1}), "setting of Terrain"),
        (lambda ghost: Walk(terrain=True), "terrain must be"),
    ],
)
def test_a_slip_is_refused_with_the_fix(ghost, make, message):
    with pytest.raises(InputError, match=message):
        make(ghost)


def test_walk_stands_on_every_kind_and_pays_alike_on_their_platforms():
    task = Walk(terrain={"levels": 1}, scan=False)
    assert "heights" not in Controller(task).observer.inputs
    env, terms = task.as_env(), []
    for kind in ("flat", "stairs_down", "slope_down"):
        options = {"terrain": {"kind": kind}, "command": (0, 0, 0), "randomisation": {"push": 0, "base_velocity": 0}}
        env.reset(seed=3, options=options)
        *_, (_, _, fell, _, info) = (env.step(np.zeros(12)) for _ in range(25))
        assert not fell and task.gait.feet_down(env.episodes.state).all()
        assert (env.episodes.state.base_position[0, 2] > 1) == (kind != "flat")
        terms.append([info[f"reward/{name}"] for name in ("height", "lift", "tilt", "collision")])
    np.testing.assert_allclose(terms[1:], [terms[0]] * 2, atol=0.1)


@pytest.mark.slow
def test_workers_a_killed_node_and_a_resume_change_no_weight_of_walk_on_terrain(rl_with, tmp_path):
    def kill_a_node(record):
        if record["iteration"] == 2:
            os.kill(rl.status().nodes[0].pid, signal.SIGKILL)

    env = rlspark.Simulator(Walk, terrain={"levels": 3, "step_height": 0.1}, push=3)
    search = rlspark.PPO(num_envs=64, horizon=32, minibatch=512, epochs=1)
    with rl_with(workers=2) as rl:
        rlspark.train(rl, env, search, steps=5 * 2048, iterations=3, out=tmp_path / "run", callback=kill_a_node)
        resumed = rlspark.train(rl, env, iterations=5, out=tmp_path / "run", resume=True)
    unbroken = rlspark.train(InlineContext(), env, search, steps=5 * 2048)
    assert resumed.manifest["engine"] == "compiled" and resumed.metrics[-1]["episodes"] > 0
    assert resumed.policy.to_bytes() == unbroken.policy.to_bytes()


def test_a_run_finds_its_height_map_again_from_another_folder_and_notices_an_edit(ghost, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("hills.npy", np.eye(5))
    description = rlspark.Simulator(Float, robot=ghost, terrain={"height_map": "hills.npy", "resolution": 1}).describe()
    monkeypatch.chdir(tmp_path.parent)
    records = []
    for heights in (np.eye(5), 2 * np.eye(5)):
        np.save(tmp_path / "hills.npy", heights)
        files = recorded_files(description, ["hills.npy"])
        records.append(
            rlspark.Simulator(Float, **description["kwargs"]).with_files(files).task.record["robot settings"]
        )
    assert list(changes("robot settings", *records))


def test_leaving_a_map_by_its_near_edge_ends_the_episode_and_is_no_success(ghost):
    task = Float(ghost, {"height_map": np.zeros((5, 5)), "resolution": 1, "platform": 0.4})
    episodes = episodes_of(task, 32)
    episodes.reset(np.arange(32), np.arange(32), {"speed": 30})
    to_the_edge = episodes.state.base_position[:, 0].max() - episodes.state.base_position[:, 0]
    steps = [episodes.step(np.zeros((32, 1))) for _ in range(12)]
    ends = np.argmax([step.truncated for step in steps], axis=0)
    successes = np.array([steps[end].info["is_success"][world] for world, end in enumerate(ends)])
    assert (ends < 11).all() and not successes[to_the_edge < 1].any() and successes[to_the_edge > 2.2].all()
