import shutil
from dataclasses import replace

import gymnasium
import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlspark
from rlspark import ES, PPO, SAC, InputError, LocalAveraging, Simulator
from rlspark.learn.sac import hindsight, replay
from rlspark.learn.sac.exploration import pink_noise
from rlspark.learn.sac.ring import Ring
from rlspark.runs.store import pieces
from rlspark.runs.store.checkpoint import pack, unpack
from rlspark.runs.store.folder import RunFolder
from rlspark.runtime.inline import InlineContext
from tests.envs.toys import Goal, Point, Sight
from tests.simulated_cluster import SimulatedCluster

SMALL = SAC(num_envs=3, horizon=8, rounds=2, hidden=(8,), minibatch=8, warm_up_steps=20, buffer_size=100)


def train(env=Goal, algorithm=SMALL, rl=None, **options):
    return rlspark.train(rl or InlineContext(), env, algorithm, **{"iterations": 3, "progress": False} | options)


@pytest.fixture(autouse=True)
def _small_pieces_and_no_curves(monkeypatch):
    monkeypatch.setattr(pieces, "_piece_rows", lambda ring: 32)
    monkeypatch.setattr("rlspark.runs.training.draw_curves", lambda *args, **kwargs: b"")


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from("...tc"), min_size=1, max_size=40), st.integers(1, 5), st.integers(1, 30))
def test_n_steps_stop_where_an_episode_or_the_buffer_does(endings, steps, capacity):
    """A step goes on, terminates or is cut off. Its reward and its next observation are its number."""
    rows = np.zeros((len(endings), 2), replay.row_type(Simulator("Pendulum-v1")))
    ended = np.array(endings) != "."
    rows["reward"][:, 1] = rows["following"]["observation"][:, 1, 0] = range(len(endings))
    rows["terminated"][:, 1], rows["episode"][:, 1] = np.array(endings) == "t", np.cumsum(ended) - ended
    ring = Ring.empty(rows.dtype, 2 * capacity, 4).appended(rows.ravel())
    found = replay.n_step(ring, np.arange(ring.start + 1, ring.stop, 2), 2, steps, 0.5)
    for index, first in enumerate(range(ring.start // 2, len(endings))):
        last = next(t for t in range(first, 99) if ended[t] or t in (first + steps - 1, len(endings) - 1))
        assert found.rewards[index] == sum(t * 0.5 ** (t - first) for t in range(first, last + 1))
        assert found.discounts[index] == (endings[last] != "t") * 0.5 ** (last - first + 1)
        assert found.following["observation"][index, 0] == last


def test_the_buffer_holds_each_episodes_own_last_observation_and_time_limits_bootstrap():
    ring = train(iterations=1)._state.replay
    rows = ring.take(np.arange(ring.stop))
    times = [rows[side]["observation['secret']"][:, 1] for side in ("observation", "following")]
    assert (times[1] == times[0] + 1).all() and times[1].max() == 5 and not rows["terminated"].any()
    moved = rows["following"]["observation['x']"] - rows["observation"]["observation['x']"]
    np.testing.assert_allclose(moved, 0.2 * rows["action"], atol=1e-6)


def test_hindsight_takes_goals_from_later_in_the_same_episode():
    run = train(Point, replace(SMALL, her=True), iterations=2)
    ring, numbers = run._state.replay, np.arange(96).repeat(5)
    steps = hindsight.relabel(run.env, ring, numbers, 3, 0.9, np.random.default_rng(0))
    rows, goals = ring.take(np.arange(96)), steps.following[hindsight.DESIRED]
    changed = (goals != rows["following"][hindsight.DESIRED][numbers]).any(axis=1)
    assert 0.7 < changed.mean() < 0.9
    for number, goal in zip(numbers[changed], goals[changed], strict=True):
        later = rows[number::3]
        assert goal in later[later["episode"] == later["episode"][0]]["following"][hindsight.ACHIEVED]
    assert (steps.rewards == Point().compute_reward(steps.following[hindsight.ACHIEVED], goals, {})).all()


def test_pink_noise_is_unit_normal_correlated_and_the_same_however_it_is_cut():
    noise = pink_noise(1, 0, 300, 200, 2)
    assert np.array_equal(noise[70:95], pink_noise(1, 70, 25, 200, 2))
    assert noise.std() == pytest.approx(1, abs=0.03) and 0.6 < (noise[1:] * noise[:-1]).mean() < 0.9


def test_workers_and_resumes_change_no_weight_and_old_pieces_go(tmp_path):
    whole = train(iterations=7)
    for iterations in range(1, 8):
        run = train(rl=SimulatedCluster(1 + iterations % 3), iterations=iterations, out=tmp_path, resume=True)
    assert run.policy.to_bytes() == whole.policy.to_bytes()
    assert [path.name for path in sorted(tmp_path.glob("replay/*"))] == [f"0-{n:012}.npz" for n in (256, 288, 320)]
    (tmp_path / "replay/0-000000000288.npz").unlink()
    with pytest.raises(InputError, match="no replay/0-000000000288"):
        train(iterations=8, out=tmp_path, resume=True)
    steps = [each._state.learned.critic.moments.steps for each in (run, train(init_from=tmp_path, init_critic=True))]
    assert steps[1] > steps[0]


def test_a_kill_at_any_write_loses_nothing_and_no_piece_is_written_twice(tmp_path, monkeypatch):
    write, files = RunFolder.write, []

    def copy_after(folder, file, content):
        write(folder, file, content)
        files.append(file)
        shutil.copytree(tmp_path / "run", tmp_path / f"killed-{len(files)}")

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "write", copy_after)
        whole = train(iterations=5, out=tmp_path / "run", checkpoint_seconds=0)
    stored = [file for file in files if file.startswith("replay")]
    assert len(stored) == len(set(stored)) == 7 and len(files) > 20
    for folder in tmp_path.glob("killed-*"):
        assert train(iterations=5, out=folder, resume=True).policy.to_bytes() == whole.policy.to_bytes()
        assert len(list(folder.glob("replay/*"))) == 3


@pytest.mark.parametrize(("fault", "message"), [("cut", "is damaged"), ("row", "belongs to"), ("type", "belongs to")])
def test_a_piece_that_is_not_the_one_written_is_named(tmp_path, fault, message):
    train(out=tmp_path)
    content = (piece := tmp_path / "replay/0-000000000096.npz").read_bytes()
    stored = unpack(content, None)
    stored["rows"]["reward"][7] += 1
    faults = {"cut": content[:1000], "row": pack(stored, None), "type": pack(stored | {"rows": np.zeros(32)}, None)}
    piece.write_bytes(faults[fault])
    with pytest.raises(InputError, match=f"replay/{piece.name} {message}"):
        train(iterations=4, out=tmp_path, resume=True)
    piece.write_bytes(content)
    assert len(train(iterations=4, out=tmp_path, resume=True).metrics) == 4


def test_the_units_of_rewards_change_no_weight():
    tiny = train(lambda: gymnasium.wrappers.TransformReward(Goal(), lambda reward: reward * 2.0**-30))
    assert tiny.policy.to_bytes() == train().policy.to_bytes()


def test_spark_gives_the_same_weights(rl):
    assert train(rl=rl).policy.to_bytes() == train().policy.to_bytes()


def test_a_squashed_policy_acts_alike_from_its_file_in_onnx_and_as_anothers_start(tmp_path):
    options = {"log_info": ["level"], "curriculum": lambda record: {"level": 0.5}, "out": tmp_path}
    run = train(algorithm=replace(SMALL, actor_obs=["x"], learning_rate=0.1), **options)
    assert run.metrics[-1]["final_level"] == 0.5
    rlspark.export_onnx(tmp_path, tmp_path / "policy.onnx")
    seen = np.linspace(-1, 1, 9, dtype=np.float32)[:, None]
    (exported,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation.x": seen})
    np.testing.assert_allclose(exported, rlspark.load_policy(tmp_path)({"x": seen}), atol=1e-5)
    assert np.abs(exported).max() > 0.3 and '"format": 2' in str(np.load(tmp_path / "policy.npz")["header"])
    for algorithm in (PPO(), SMALL):
        state = algorithm.init_from(algorithm.init(run.env, 0), run.policy)
        assert algorithm.policy(state).to_bytes() == run.policy.to_bytes()
    first = train(algorithm=ES(pairs=1, hidden=(8,)), iterations=1)
    assert not train(init_from=first, iterations=1).policy.actions.squashed


def camera(size=8):
    box = gymnasium.spaces.Box(-1, 1, (1,))
    return gymnasium.wrappers.TransformAction(Sight(size + 1), lambda action: int(action[0] > 0), box)


def test_images_stay_uint8():
    run = train(camera, iterations=1)
    assert run.policy.kind == "cnn" and run._state.replay.storage["following"]["observation"].dtype == np.uint8


class Unbounded(Goal):
    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))


class OneAtATime(Point):
    def compute_reward(self, achieved, desired, info):
        return float(np.linalg.norm(achieved - desired) < 0.1)


@pytest.mark.parametrize(
    ("env", "algorithm", "message"),
    [
        ("CartPole-v1", SAC(), "needs continuous actions.* Use PPO"),
        (Unbounded, SAC(), "needs bounded actions"),
        (Goal, SAC(her=True), r"lacks observation\['achieved_goal'\] and .* and compute_reward"),
        (OneAtATime, SAC(her=True), "a reward for each"),
        (Simulator(camera, size=99), SAC(buffer_size=10**8), r"takes 6,00\d\.\d GB.* Lower buffer_size"),
        (Goal, LocalAveraging(SAC()), "model"),
    ],
)
def test_what_it_cannot_train_is_refused_with_the_fix(env, algorithm, message):
    with pytest.raises(InputError, match=message):
        train(env, algorithm)


@pytest.mark.slow
def test_it_swings_the_pendulum_up():
    run = train("Pendulum-v1", SAC(), steps=10_000, iterations=None)
    assert rlspark.evaluate(InlineContext(), "Pendulum-v1", run, episodes=30).mean_return > -200


@pytest.mark.slow
def test_hindsight_solves_a_sparse_task():
    run = train(Point, SAC(her=True), steps=6000, iterations=None)
    assert rlspark.evaluate(InlineContext(), Point, run, episodes=50).success_rate >= 0.9
