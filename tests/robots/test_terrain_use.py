"""What a task, a film and `check-robot` make of a robot that stands high or low on a terrain."""

import numpy as np
import pytest

from rlspark import InputError, Robot, RobotTask, Terrain
from rlspark.cli.main import main
from rlspark.sim.terrain.tiles import Tiles
from rlspark.tasks.sensors import HeightScan, Sensors

BALL = """<mujoco><worldbody><geom type="plane" size="0 0 1"/>{}
<body pos="0 0 .1"><freejoint/><geom size=".1" rgba="1 0 0 1"/>
<body><joint name="rotor" armature=".1"/><geom size=".01" contype="0" conaffinity="0"/></body></body></worldbody>
<actuator><position joint="rotor" kp="5"/></actuator></mujoco>"""
TABLE = '<geom type="box" size="1 1 .25" pos="20 0 .25"/>'
STAIRS = Terrain(kinds="stairs_down,stairs_up", levels=1, platform=0.5)


def ball(folder, scenery=""):
    (path := folder / "ball.xml").write_text(BALL.format(scenery))
    return path


class Rest(RobotTask):
    sensors = Sensors(HeightScan())

    def __init__(self, path, terrain, **start):
        self.robot, self.usual_start = Robot(path, terrain=terrain), start

    def placement(self, options):
        return options.get("start", self.usual_start)

    def reward(self, state, actions):
        return {"alive": 1.0}


def test_the_critic_sees_the_height_above_the_ground_by_default(tmp_path):
    env = Rest(ball(tmp_path), STAIRS).as_env()
    observation, _ = env.reset(seed=0, options={"terrain": {"kind": "stairs_down"}})
    assert env.episodes.state.base_position[0, 2] == pytest.approx(1.15)
    assert observation["truth"][-1] == pytest.approx(0.1, abs=1e-5)


def test_a_task_may_place_its_robot_in_its_own_scene_and_has_then_crossed_nothing(tmp_path):
    env = Rest(ball(tmp_path, TABLE), Terrain(kinds="scene"), base_position=(0, 0, 0.1)).as_env()
    env.reset(seed=0)
    *_, truncated, info = env.step(np.zeros(1))
    assert not truncated and "is_success" not in info
    np.testing.assert_allclose(env.episodes.state.base_orientation, [[0, 0, 0, 1]], atol=1e-6)


def test_a_placement_that_would_cross_a_course_at_once_is_refused(tmp_path):
    with pytest.raises(InputError, match="its terrain chooses where each episode starts"):
        Rest(ball(tmp_path), STAIRS, base_position=(0, 0, 0.1)).as_env()
    env = Rest(ball(tmp_path, TABLE), Terrain(kinds="scene")).as_env()
    with pytest.raises(InputError, match="always, or never"):
        env.reset(options={"start": {"base_position": (0, 0, 0.1)}})


def test_a_film_shows_the_robot_on_top_of_stairs_and_at_their_foot(tmp_path):
    top, foot = Tiles(STAIRS).centres[:, 0]
    with Robot(ball(tmp_path), terrain=STAIRS).worlds(1, "stock") as worlds:
        areas = []
        for position in ((0, 0, 0.1), (*top, 1.15), (*foot, 0.1)):
            red, green, _ = worlds.picture(worlds.reset(base_position=position), size=(48, 48)).T.astype(int)
            areas.append((red > 3 * green + 20).sum())
    assert areas[0] > 200 and areas[1:] == pytest.approx([areas[0]] * 2, rel=0.1)


def test_check_robot_takes_a_terrain(tmp_path, capsys):
    path = str(ball(tmp_path, TABLE + '<geom name="post" type="cylinder" size=".1 1" pos="2 0 0"/>'))
    assert main(["check-robot", path, "--set", "terrain=scene", "--steps", "5"]) == 0
    assert "misses post" in capsys.readouterr().out
    assert main(["check-robot", path, "--set", "terrain={'level': 1}"]) != 0
    assert "levels" in capsys.readouterr().err
