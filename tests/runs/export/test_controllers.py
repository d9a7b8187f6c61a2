import ctypes
import re
import subprocess
from functools import partial

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import rlspark
from rlspark import InputError, Policy, Robot, RobotTask
from rlspark.cli.main import main
from rlspark.envs.spaces import actions_of, observations_of
from rlspark.policy.actions import with_squashing
from rlspark.policy.network import CNN, GRU, MLP
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.observations import Observations, Part
from rlspark.tasks.sensors import Clock, Command, Gravity, Gyro, JointPositions, JointVelocities, LastAction, Sensors

STRICT = ["gcc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
# A falling body with two wings, whose servos are in another order than the joints, and a tail with no motor.
BIRD = """<mujoco><option timestep="0.005"/><default><joint armature=".02"/><geom size=".1" contype="0"/></default>
<worldbody><body pos="0 0 50"><freejoint/><geom/>
<body pos="0 .2 0"><joint name="left" axis="1 1 0"/><geom pos="0 .1 0"/></body>
<body pos="-.2 0 0"><joint name="tail" axis="0 0 1"/><geom pos="-.1 0 0"/></body>
<body pos="0 -.2 0"><joint name="right" axis="1 -1 0"/><geom pos="0 -.1 0"/></body></body></worldbody>
<actuator><position joint="right" kp="5" kv=".1"/><position joint="left" kp="7" kv=".2"/></actuator></mujoco>"""
COMMAND = (0.5, 0.2, -0.3)


class Flap(RobotTask):
    action_scale = 0.5
    max_episode_steps = 20
    sensors = Sensors(
        Gyro(history=2),
        Gravity(),
        JointPositions(),
        JointVelocities(),
        LastAction(history=2),
        Command(least=0.1),
        Clock(seconds=0.3),
    )

    def __init__(self, robot):
        self.robot = Robot(robot, joint_positions=(0.1, 0, -0.2))

    def start(self, state, options):
        self.command = np.tile(COMMAND, (len(state), 1))

    def reward(self, state, actions):
        return {"alive": 1.0}


def bird(folder, tail="tail"):
    (folder / "bird.xml").write_text(BIRD.replace('"tail"', f'"{tail}"'))
    return rlspark.Simulator(Flap, robot=str(folder / "bird.xml"))


def random_policy(network, observations, actions):
    random = np.random.default_rng(0)
    parameters = network.init(random, observations.example(), actions.size, 1.0)
    parameters = {name: np.float32(x + random.normal(0, 0.05, x.shape)) for name, x in parameters.items()}
    normaliser = Normaliser.of(random.normal(0.1, 1, (50, observations.size)))
    return Policy.of(network, parameters, normaliser, observations, actions)


def flapper(env, network, squashed=False):
    return random_policy(network, env.observations.select(["sensors"]), with_squashing(env.actions, squashed))


def library(source, *flags):
    """With no C library to link, anything that the file needs from one is an error."""
    built = source.with_suffix(f".{len(flags)}.so")
    alone = ["-ffreestanding", "-fno-stack-protector", "-nostdlib", "-Wl,--no-undefined", "-shared", "-fPIC"]
    subprocess.run([*STRICT, *alone, *flags, source, "-o", built], check=True)
    return ctypes.CDLL(built)


def call(step, *arrays):
    return step(*(array.ctypes.data_as(ctypes.c_void_p) for array in arrays))


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    return bird(tmp_path_factory.mktemp("robot"))


def exported(env, policy, folder, *flags):
    rlspark.export_onnx(policy, folder / "flap.onnx", env=env)
    rlspark.export_c(policy, folder / "flap.c", env=env)
    return onnxruntime.InferenceSession(folder / "flap.onnx"), library(folder / "flap.c", *flags).flap_step


@pytest.mark.parametrize(
    ("network", "squashed"), [(MLP((16, 9), "elu"), False), (MLP((8,), "silu"), True), (GRU((8, 5), "relu"), False)]
)
def test_both_files_give_the_targets_of_training_along_an_episode(env, tmp_path, network, squashed):
    policy, live = flapper(env, network, squashed), env.make()
    session, step = exported(env, policy, tmp_path)
    names = [port.name for port in session.get_inputs()]
    assert names == ["gyro", "gravity", "joint_positions", "joint_velocities", "command", "memory"]
    memory, c_memory = np.zeros((2, 1, session.get_inputs()[-1].shape[1]), np.float32)
    (observation, _), c_targets, all_targets = live.reset(seed=0), np.zeros((1, 3), np.float32), []
    for _ in range(40):
        state, action = live.episodes.state, policy(observation)
        raw = state.local_angular_velocity, state.down, state.joint_positions, state.joint_velocities, [COMMAND]
        readings = [np.array(each, np.float32) for each in raw]
        targets, memory = session.run(None, dict(zip(names, [*readings, memory], strict=True)))
        right, left = live.task.control(action[None])[0]
        np.testing.assert_allclose(targets, [[left, 0, right]], atol=1e-5, rtol=0)
        assert call(step, *readings, c_memory, c_targets, c_memory) == 0
        np.testing.assert_allclose(c_targets, targets, atol=1e-5, rtol=0)
        observation, *_ = live.step(action)
        all_targets.append(left)
    assert np.std(all_targets) > 0.02


@pytest.mark.parametrize("flags", [(), ("-O2", "-ffast-math")])
def test_a_number_that_is_not_finite_gives_no_target(env, tmp_path, flags):
    session, step = exported(env, flapper(env, GRU((8, 4), "relu")), tmp_path, *flags)
    sound = {port.name: np.zeros((2, port.shape[1]), np.float32) for port in session.get_inputs()}
    for name, zeros in sound.items():
        for column, value in np.broadcast(np.arange(zeros.shape[1])[:, None], [np.nan, np.inf, -np.inf]):
            inputs = sound | {name: zeros.copy()}
            inputs[name][0, column] = value
            for spoiled, other_row in session.run(None, inputs):
                assert np.isnan(spoiled).all() and np.isfinite(other_row).all()
            outputs = np.zeros(3, np.float32), np.zeros_like(sound["memory"][0])
            assert call(step, *inputs.values(), *outputs) == 1
            assert np.isnan(np.concatenate(outputs)).all()


def test_an_overflow_inside_gives_no_action_from_c(tmp_path):
    layers = [(np.float32([[1e30], [-1e30]]), np.float32([0])), (np.float32([[1]]), np.float32([1]))]
    policy = Policy(layers, "relu", Normaliser.empty(2, False), Observations.box(2), actions_of(spaces.Box(-2, 2)))
    rlspark.export_c(policy, tmp_path / "2 big.c")
    step, action = library(tmp_path / "2 big.c", "-O2", "-ffast-math").policy_2_big_step, np.zeros(1, np.float32)
    assert call(step, np.float32([0, 1]), action) == 0 and action == 2
    assert call(step, np.float32([1e30, 1e30]), action) == 2 and np.isnan(action)


def test_any_policy_of_floats_exports_to_c(tmp_path):
    space = spaces.Dict({name: spaces.Box(-9, 9, (2, 2)) for name in ("a b", "A.b", "int", "*/ é")})
    actions = actions_of(spaces.Box(np.float32([-np.inf, 0]), np.float32([np.inf, 3])))
    policy = random_policy(MLP((7,), "tanh"), observations_of(space), actions)
    rlspark.export_c(policy, tmp_path / "other.c")
    step, action = library(tmp_path / "other.c").other_step, np.zeros(2, np.float32)
    space.seed(0)
    for observation in (space.sample() for _ in range(20)):
        assert call(step, *observation.values(), action) == 0
        np.testing.assert_allclose(action, policy(observation), atol=1e-5, rtol=0)


def test_a_joints_name_stays_text(tmp_path):
    env = bird(tmp_path, tail="&quot;}; */ ??/&#10;#error é1 %s {x} \\")
    name = '"}; */ ??/\n#error é1 %s {x} \\'
    session, _ = exported(env, flapper(env, MLP((), "relu")), tmp_path)
    assert session.get_modelmeta().custom_metadata_map == {
        "joint_names": f"left,{name},right",
        "joint_stiffness": "7,0,5",
        "joint_damping": "0.2,0,0.1",
        "default_joint_pos": "0.1,0,-0.2",
        "control_period": "0.02",
    }
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#define FLAP_DECLARATIONS_ONLY\n#include "flap.c"\nint main(void) {\n'
        'printf("%s %g %g %d", flap_joint_names[1], flap_joint_stiffness[2], flap_control_period, FLAP_GYRO_SIZE);}\n'
    )
    subprocess.run([*STRICT, "main.c", "flap.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out").decode() == f"{name} 5 0.02 3"


def test_what_makes_no_file_is_refused_with_its_cause(env, tmp_path):
    policy, box = flapper(env, MLP((), "relu")), actions_of(spaces.Box(-1, 1))
    onnx, c = partial(rlspark.export_onnx, out=tmp_path / "a.onnx"), partial(rlspark.export_c, out=tmp_path / "a.c")
    robot = env.kwargs["robot"]
    with pytest.raises(InputError, match="'a,b' has one"):
        onnx(policy, env=bird(tmp_path, tail="a,b"))
    with pytest.raises(InputError, match=r"wrapper ClipReward.*--policy-only"):
        onnx(policy, env=lambda: gymnasium.wrappers.ClipReward(Flap(robot).as_env(), 0, 1))
    with pytest.raises(InputError, match=r"truth.*actor_obs"):
        onnx(random_policy(MLP((), "relu"), env.observations, env.actions), env=env)
    with pytest.raises(InputError, match="action is int64"):
        c(random_policy(MLP((), "relu"), Observations.box(2), actions_of(spaces.Discrete(2))))
    with pytest.raises(InputError, match="no convolutions"):
        c(random_policy(CNN((), "relu"), Observations((Part((), (8, 8, 1)),), raw_images=True), box))
    policy.parameters["weights_0"][0, 0] = np.nan
    with pytest.raises(InputError, match="diverged"):
        c(policy, env=env)
    assert not list(tmp_path.glob("a.*"))


def test_a_run_exports_its_controller_until_its_task_is_edited(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = rlspark.train(
        rlspark.InlineContext(),
        bird(tmp_path),
        rlspark.PPO(num_envs=2, horizon=4, minibatch=8, hidden=(4,)),
        iterations=1,
        out="run",
    )
    rlspark.export_onnx(run, "a.onnx")
    rlspark.export_onnx("run/policy.npz", "b.onnx")
    assert main(["export", "run"]) == main(["export", "run", "--out", "walk.c"]) == 0
    assert len({(tmp_path / name).read_bytes() for name in ("a.onnx", "b.onnx", "run/policy.onnx")}) == 1
    assert "in_gyro[3]" in (tmp_path / "walk.c").read_text()

    monkeypatch.setattr(Flap, "action_scale", 0.4)
    assert main(["export", "run"]) == 2 and "action_scale" in capsys.readouterr().err
    assert main(["export", "run", "--policy-only"]) == 0
    assert [port.name for port in onnxruntime.InferenceSession("run/policy.onnx").get_inputs()] == [
        "observation.sensors"
    ]


def test_the_loop_in_the_docs_drives_plain_mujoco(env, tmp_path, monkeypatch, pytestconfig):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scene.xml").write_text(BIRD)
    seen = env.observations.select(["sensors"])
    layers = [(np.zeros((seen.size, 2), np.float32), np.float32([1, -0.4]))]
    rlspark.export_onnx(Policy(layers, "relu", Normaliser.empty(seen.size), seen, env.actions), "walk.onnx", env=env)
    [loop] = re.findall(r"```python\n(.*?)```", (pytestconfig.rootpath / "docs/controllers.md").read_text(), re.DOTALL)
    exec(loop, names := {})
    np.testing.assert_allclose(names["data"].qpos[[7, 9]], [0.1 - 0.2, -0.2 + 0.5], atol=0.02)
