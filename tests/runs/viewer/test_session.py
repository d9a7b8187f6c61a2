"""What happens in the simulator, with no page."""

from contextlib import ExitStack, closing

import numpy as np
import pytest

import rlspark
from rlspark.errors import InputError
from rlspark.runs.viewer.pace import Pace
from rlspark.runs.viewer.session import Session
from rlspark.tasks import a1, kuka
from rlspark.tasks.arm import Lift
from rlspark.tasks.legged import Walk
from rlspark.tasks.sensors import SENSED
from tests.runs.viewer import puck


@pytest.fixture
def start():
    with ExitStack() as resources:

        def start(env=puck.Puck, policy=None, **members):
            env = rlspark.Simulator(type("Variant", (env,), members) if members else env)
            live = resources.enter_context(closing(env.make()))
            session = Session(env, live, seed=0)
            session.use(policy or puck.policy())
            return session

        yield start


def play(session, steps):
    for _ in range(steps):
        session.step()
    return session.task_env and session.task_env.episodes.state.base_velocity[0]


def test_a_slider_holds_the_command_past_redraws_resets_and_the_time_limit(start):
    session = start()
    session.steering.set(0, 1.5)
    assert play(session, 100)[0] == pytest.approx(1.5, abs=0.01)
    assert session.episode_seconds == pytest.approx(2)
    session.reset()
    assert session.task_env.episodes.own["command"].tolist() == [[1.5]]

    session.steering.release()
    assert abs(play(session, 50)[0]) < 0.3
    session.step()
    assert session.episode_seconds == 0 and "ended after 1.0 s" in session.last_ending


def test_keys_move_a_slider_within_its_range(start):
    steering = start().steering
    steering.stop()
    steering.nudge(0, 1)
    assert steering.values == pytest.approx([0.3])
    for _ in range(10):
        steering.nudge(0, -1)
    assert steering.values == [-1]


def test_a_task_that_declares_no_sliders_gets_the_range_of_its_command(start):
    (slider,) = start(play_sliders=rlspark.RobotTask.play_sliders).steering.sliders
    assert (slider.lowest, slider.highest) == pytest.approx((-0.2, 0.2), abs=0.03)


@pytest.mark.parametrize(
    ("sliders", "message"),
    [
        ({"comand": [("a", 0, 1)]}, "Did you mean 'command'"),
        ({"command": [("a", 0, 1)] * 2}, "must give 1 sliders for self.command, not 2"),
        ({"command": [("a", 1, 0)]}, "Give the lowest first"),
        ({"command": [(0, 1)]}, r"A slider of Variant.play_sliders must be .*, not \(0, 1\)"),
    ],
)
def test_wrong_sliders_are_refused(start, sliders, message):
    with pytest.raises(InputError, match=message):
        start(play_sliders=lambda self: sliders)


@pytest.mark.slow
@pytest.mark.parametrize("task", [Walk, Lift, a1.Walk, kuka.Reach])
def test_the_sliders_of_a_shipped_task_cover_what_it_draws_and_reach_its_policy(start, task):
    session = start(task)
    steering, seen = session.steering, []
    for _ in range(20):
        session.reset()
        for slider, value in zip(steering.sliders, steering.values, strict=True):
            assert slider.lowest - 1e-6 <= value <= slider.highest + 1e-6
    for value in (steering.sliders[0].lowest, steering.sliders[0].highest):
        steering.set(0, value)
        observation, _ = session.task_env.reset(seed=0)
        seen.append(observation[SENSED] if isinstance(observation, dict) else observation)
    assert not np.array_equal(*seen)


def test_a_push_is_in_the_frame_of_the_heading_and_the_task_gives_none(start):
    facing_y = {"base_orientation": (0, 0, 0.5**0.5, 0.5**0.5)}
    pushes = rlspark.Randomisation(push=1.0, push_seconds=0.1)
    session = start(policy=puck.policy(gain=0), placement=lambda self, options: facing_y, randomisation=pushes)
    session.push(forward=0.5, left=1)
    assert play(session, 20) == pytest.approx([-1, 0.5, 0], abs=0.01)


def test_episodes_start_on_the_chosen_tile(start):
    terrain = rlspark.Terrain(kinds=("stairs_up", "slope_up"), levels=2, step_height=0.1)
    session = start(robot=puck.Puck.robot.with_settings(terrain=terrain))
    for level, metres in enumerate((0.05, 0.1)):
        session.tile = {"kind": "stairs_up", "level": level}
        session.reset()
        session.step()
        assert session.status()[-1] == f"Started on stairs_up, level {level} ({metres} m)."


def test_a_new_policy_takes_over_in_mid_episode(start):
    session = start(policy=puck.policy(gain=0))
    session.steering.set(0, 1)
    assert play(session, 10)[0] == pytest.approx(0, abs=0.01)
    session.use(puck.policy())
    assert play(session, 30)[0] > 0.9 and session.episode_seconds == pytest.approx(0.8)


def test_a_simulation_that_diverges_starts_again(start):
    session = start(policy=lambda _: [np.nan])
    assert np.isfinite(play(session, 1)).all() and "diverged" in session.last_ending


def test_the_terms_of_the_last_seconds_are_kept(start):
    session = start()
    play(session, 400)
    (first, _), *_, (last, terms) = session.rewards
    assert last - first == pytest.approx(5, abs=0.05) and terms.keys() == {"speed", puck.MARKUP}

    session = start("CartPole-v1", policy=lambda _: 0)
    session.step()
    assert list(session.rewards) == [(0.02, {"reward": 1.0})]


@pytest.mark.parametrize(("speed", "steps"), [(1, 151), (0.1, 16)])
def test_the_pace_is_that_of_the_clock(speed, steps):
    pace = Pace(step_seconds=0.02)
    pace.speed = speed
    assert sum(map(pace.steps_due, np.linspace(10, 13.005, 97))) == steps
    assert pace.achieved == pytest.approx(speed, rel=0.02)


def test_time_that_was_lost_or_paused_is_not_made_up():
    pace = Pace(step_seconds=0.03)
    assert list(map(pace.steps_due, range(4))) == [1, 4, 4, 4]
    assert pace.achieved < 0.15
    pace.rest()
    assert pace.steps_due(60) == 1 and pace.next_step == pytest.approx(60.03)
