"""A scene's objects in the state and in a reset, on each engine, judged by plain MuJoCo and by closed forms."""

import pickle

import mujoco
import numpy as np
import pytest

import rlspark
from rlspark import InputError, Object, Randomisation, Robot, RobotTask
from rlspark.tasks.action_modes import JointChanges, SomeTargets
from rlspark.tasks.observer import Observer
from rlspark.tasks.sensors import JointPositions, ObjectPosition, Sensors
from tests.robots.files import TETRAHEDRON, mjcf

# A paddle that sweeps over the floor, and a chest with a drawer.
ROOM = """<option timestep=".004" integrator="implicitfast"/><worldbody><geom type="plane" size="0 0 1"/>
<site name="corner" pos="1 2 0" euler="0 0 90"/>
<body name="post" pos="0 0 .03"><joint name="sweep" axis="0 0 1" armature=".05"/>
<geom type="box" size=".2 .01 .02" pos=".2 0 0"/><site name="tip" pos=".4 0 0" euler="90 0 0"/></body>
<body name="chest" pos="0 2 .5"><body name="drawer"><joint name="slide" type="slide" axis="1 0 0" damping="1"/>
<geom type="box" size=".1 .1 .1" mass="1"/><site name="handle" pos=".1 0 0"/></body></body></worldbody>
<actuator><position joint="sweep" kp="20" kv="2"/></actuator>"""
ENGINES = ["stock", "compiled"]


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    folder = tmp_path_factory.mktemp("room")
    (folder / "wedge.obj").write_text(TETRAHEDRON)
    objects = [
        Object("table", size=(0.4, 0.4, 0.1), position=(-1, 0), fixed=True),
        Object("cube", size=0.06, mass=0.2, position=(0.3, 0.1)),
        Object("ball", shape="sphere", size=0.1, mass=0.5, position=(-1, 0)),
        Object("pill", shape="capsule", size=(0.04, 0.1), position=(1, -1), orientation=(1, 0, 0, 1)),
        Object("wedge", mesh=folder / "wedge.obj", size=0.5, mass=0.3, position=(1, 1)),
    ]
    return Robot(mjcf(folder, ROOM), objects=objects)


def after(worlds, steps, command=0.0):
    return [worlds.step(command) for _ in range(steps)][-1]


@pytest.mark.parametrize("engine", ENGINES)
def test_things_of_any_size_and_mass_rest_on_what_is_under_them_and_weigh_on_it(room, engine):
    assert room.object_names == ("drawer", "table", "cube", "ball", "pill", "wedge")
    scales = np.array([0.5, 1, 2])
    with room.worlds(3, engine) as worlds:
        varied = {name: {"size_scale": scales, "mass_scale": scales[::-1]} for name in room.object_names[2:]}
        first, state = worlds.reset(objects=varied), after(worlds, 25)
    heights = {"cube": 0.03 * scales, "ball": 0.1 + 0.05 * scales, "pill": 0.02 * scales, "wedge": 0.05 * scales}
    for name, expected in heights.items():
        np.testing.assert_allclose(first.objects[name].position[:, 2], expected, atol=1e-5)
        np.testing.assert_allclose(state.objects[name].position[:, 2], expected, atol=1e-3)
        np.testing.assert_array_equal(state.objects[name].size_scale, scales)
    np.testing.assert_allclose(state.objects["cube"].contact_force[:, 2], 0.2 * 9.81 * scales[::-1], rtol=0.01)
    np.testing.assert_allclose(state.objects["table"].contact_force[:, 2], -0.5 * 9.81 * scales[::-1], rtol=0.01)


def test_a_reset_that_gives_no_height_stands_a_thing_on_what_is_there(room):
    with room.worlds(3, "stock") as worlds:
        cube = {"position": [(-0.9, 0.15), (0.5, 0.5), (-1, 0)], "size_scale": 2}
        state = worlds.reset(objects={"cube": cube, "pill": {"orientation": (0, 0, 0, 1)}})
    np.testing.assert_allclose(state.objects["cube"].position[:, 2], [0.16, 0.06, 0.26], atol=1e-5)
    np.testing.assert_allclose(state.objects["pill"].position[:, 2], 0.05, atol=1e-5)


def test_a_thing_stands_on_a_table_that_is_listed_after_it(room):
    robot = Robot(room.path, objects=room.objects[2::-1])
    assert robot.worlds(1, "stock").reset().objects["ball"].position[0, 2] == pytest.approx(0.15)


def test_a_mesh_in_millimetres_is_refused(tmp_path):
    (tmp_path / "wedge.obj").write_text(TETRAHEDRON.replace("0.2", "200").replace(".2", "200"))
    with pytest.raises(InputError, match=r"200 m across.*size=0\.001"):
        Object("wedge", mesh=tmp_path / "wedge.obj")


def test_a_scaled_object_moves_as_one_that_was_built_so(room):
    """It lands spinning, so its inertia, its shape and its mass all count."""
    thrown = {"position": (1, -0.3, 0.1), "orientation": (0.1, 0.2, 0, 1), "angular_velocity": (3, -4, 2)}
    built = Robot(room.path, objects=[Object("cube", size=0.09, mass=0.2)]).worlds(1, "stock")
    built.reset(objects={"cube": thrown})
    expected = after(built, 6).objects["cube"]
    assert abs(expected.angular_velocity - thrown["angular_velocity"]).max() > 1
    for engine in ENGINES:
        with room.worlds(1, engine) as worlds:
            worlds.reset(objects={"cube": thrown | {"size_scale": 1.5}})
            found = after(worlds, 6).objects["cube"]
        np.testing.assert_allclose(found.position, expected.position, atol=1e-4)
        np.testing.assert_allclose(found.angular_velocity, expected.angular_velocity, atol=0.05)


def test_a_heavier_cube_is_swept_alike_by_both_engines(room):
    ends = []
    for engine in ENGINES:
        with room.worlds(2, engine) as worlds:
            worlds.reset(objects={"cube": {"mass_scale": (0.5, 3)}})
            ends.append(after(worlds, 20, command=0.6).objects["cube"].position)
    assert (ends[0][:, 1] > 0.15).all()
    np.testing.assert_allclose(*ends, atol=2e-3)


@pytest.mark.parametrize(("simulator", "engine"), [("mujoco", "stock"), ("mujoco", "compiled"), ("pybullet", "stock")])
def test_a_drawer_slides_and_a_thrown_cube_flies(room, simulator, engine):
    start = {
        "drawer": {"joint_positions": 0.2, "joint_velocities": 1},
        "cube": {"position": (2, 0, 3), "velocity": (1, 0, 0), "angular_velocity": (0, 0, 2)},
    }
    with room.in_simulator(simulator).worlds(1, engine) as worlds:
        worlds.reset(objects=start)
        state, seconds = after(worlds, 10), 10 * room.step_seconds
    drawer, cube = state.objects["drawer"], state.objects["cube"]
    assert drawer.joint_positions.item() == pytest.approx(0.2 + 1 - np.exp(-seconds), abs=2e-3)
    np.testing.assert_allclose(
        state.frame("handle").position, [(drawer.joint_positions.item() + 0.1, 2, 0.5)], atol=1e-5
    )
    np.testing.assert_allclose(cube.velocity, [(1, 0, -9.81 * seconds)], atol=1e-3)
    np.testing.assert_allclose(cube.orientation, [(0, 0, np.sin(seconds), np.cos(seconds))], atol=1e-3)


def test_sites_are_where_mujoco_has_them(room):
    with room.worlds(1, "stock") as worlds:
        state, data = worlds.reset(joint_positions=0.7), worlds.simulation.data(0)
        for name in room.site_names:
            frame, turn = state.frame(name), np.empty(9)
            mujoco.mju_quat2Mat(turn, np.roll(frame.orientation[0], 1).astype(float))
            np.testing.assert_allclose(
                [*frame.position[0], *turn], [*data.site(name).xpos, *data.site(name).xmat], atol=1e-6
            )


def test_a_mesh_travels_with_its_robot(tmp_path):
    (tmp_path / "wedge.obj").write_text(TETRAHEDRON)
    pickled = pickle.dumps(
        Robot(mjcf(tmp_path, ROOM), objects=[Object("wedge", mesh=tmp_path / "wedge.obj", size=0.7)])
    )
    (tmp_path / "wedge.obj").unlink()
    assert pickle.loads(pickled).description.model.body("wedge").mass == pytest.approx(700 * 0.14**3 / 6)


class Sweep(RobotTask):
    max_episode_steps = 4
    randomisation = Randomisation(object_size=(0.5, 2))

    def __init__(self, robot):
        self.robot = Robot(robot, objects=[Object("the cube", position=(0.3, 0.1))])

    def reward(self, state, actions):
        return {"far": state.objects["the cube"].position[:, 1]}

    def observe(self, state):
        return state.objects["the cube"].position


@pytest.mark.slow
def test_rollouts_record_each_object_as_it_was_observed(rl, tmp_path):
    env = rlspark.Simulator(Sweep, robot=str(mjcf(tmp_path, ROOM)))
    rows = rlspark.rollouts(rl, env, lambda seen: [1.0], episodes=2).collect()
    assert len(rows) == 8 and len({row.object_states["the cube"].size_scale for row in rows}) == 2
    for row in rows:
        assert row.object_states["the cube"].position == row.observation
        assert row.object_states.drawer.joint_positions == [0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda room: room.worlds(1, "stock").reset(objects={"cub": {}}), "Did you mean 'cube'"),
        (lambda room: room.worlds(1, "stock").reset(objects={"cube": {"pos": 0}}), "Did you mean 'position'|Choose"),
        (lambda room: room.worlds(1, "stock").reset(objects={"cube": (0, 0, 1)}), "a dict for each object"),
        (lambda room: room.worlds(1, "stock").reset(objects={"table": {"position": (0, 0)}}), "table is not free"),
        (lambda room: room.worlds(1, "stock").reset(objects={"drawer": {"size_scale": 2}}), "it is not free"),
        (lambda room: room.worlds(1, "stock").reset(objects={"cube": {"mass_scale": 0}}), "above 0"),
        (lambda room: room.worlds(1, "stock").reset(objects={"cube": {"joint_positions": 1}}), "no hinge or slide"),
        (lambda room: room.in_simulator("pybullet").worlds(1).reset(objects={"cube": {"size_scale": 2}}), "PyBullet"),
        (lambda room: room.worlds(1, "stock").reset().objects["bal"], "Did you mean 'ball'"),
        (lambda room: room.worlds(1, "stock").reset().frame("tipp"), "Did you mean 'tip'"),
        (lambda room: Robot(room.path, objects=[Object("post")]), "already has a body named post"),
        (lambda room: Robot(room.path, objects=["cube"]), "must be a list such as"),
        (lambda room: Object("rod", shape="capsule", size=0.1), "higher than wide"),
        (lambda room: Object("rod", size=(1, 2)), "one number or 3"),
        (lambda room: SomeTargets(room, [7], 1), "distinct places among the 1"),
        (lambda room: JointChanges(room.with_settings(kp=9), np.nan), "speed must be"),
        (lambda room: Sensors(ObjectPosition("cube", is_seen=False)), "sees none"),
        (lambda room: Observer(Sensors(JointPositions(only=(5,))), room, 1), "is past them"),
        (lambda room: type("T", (Sweep,), {"action_mode": JointChanges})(room.path).as_env(), "is a class"),
        (lambda room: Object("rod", mesh="nowhere.stl"), "cannot be read"),
        (lambda room: Randomisation(object_size=(1, 2)).check(Robot(room.path)), "no object whose size"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_fix(room, make, message):
    with pytest.raises(InputError, match=message):
        make(room)
