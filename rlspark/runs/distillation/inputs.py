"""Finds a teacher's inputs in the student's worlds. Equal names and sizes do not show that they mean the same.

What the teacher senses is read by its own task's sensors. Anything else comes from the student's observation, which
must be seen to hold the same. `home` is the environment that the teacher trained in, or None for a bare policy.
"""

from contextlib import closing

import numpy as np

from rlspark.envs.building import changing_wrapper
from rlspark.envs.chance import fixed_chance
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.policy.observations import Observations, Part
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.tasks.controller import RECORD_KEY
from rlspark.tasks.definition import TaskDefinition, mode_of, sensors_of
from rlspark.tasks.sensors import SENSED

_TRIAL_STEPS = 8


def with_sensors_of(home: Simulator, env: Simulator) -> Simulator:
    """`env` with the sensors of `home` beside its own. Raises `InputError` unless its robot is driven alike."""
    theirs, ours = _task_of(home, "teacher"), _task_of(env, "student")
    expected, found = _meaning(theirs), _meaning(ours)
    for name in (name for name in expected if not np.array_equal(expected[name], found[name])):
        raise InputError(
            f"The teacher's task has {name} {_shown(expected[name])}, and the student's has {_shown(found[name])}, "
            "so readings or actions would mean something else. Give both the same robot and motors."
        )
    sensors = sensors_of(theirs)
    assert sensors is not None
    both = env.with_teacher_sensors(sensors)
    both.check()
    return both


def require_same_parts(teacher: Policy, home: Simulator | None, env: Simulator) -> None:
    """Raises `InputError` unless the student's observation holds all that the teacher reads beside its sensors."""
    sensed = sensed_part(teacher, home or env)
    if sensed and home is None:
        raise InputError(
            "A bare policy does not say which sensors it reads. Give its run or its run folder as the teacher, or "
            "its task too, as in Distill(policy, teacher_env=run.env)."
        )
    shared = Observations(tuple(part for part in teacher.observations.parts if part != sensed))
    try:
        if home is not None:
            teacher.check(home.observations, home.actions, home.name)
        teacher.check(Observations((*env.observations.parts, *filter(None, [sensed]))), env.actions, env.name)
    except InputError as error:
        raise InputError(f"The teacher does not fit. {error}") from None
    if home is None or home == env or not shared.parts:
        return
    if env.task is not None:
        home = home.in_simulator(env.task.simulator, if_task=True)
    expected, found = _trace(home, shared), _trace(env, shared)
    for name in (part.name for part in shared.parts):
        if expected[name].shape != found[name].shape or not np.allclose(expected[name], found[name], atol=1e-6):
            raise InputError(
                f"The teacher reads {name}, and for the same seed and actions {env!r} gives other values there than "
                f"its own {home!r}. If they do mean the same, say so with Distill(teacher, teacher_env=...), "
                "naming an environment that gives the student's values."
            )


def sensed_part(teacher: Policy, env: Simulator) -> Part | None:
    """The teacher's part that comes from declared sensors. A task with none may use the same key for its own."""
    parts = teacher.observations.parts if _has_sensors(env) else ()
    return next((part for part in parts if part.path == (SENSED,)), None)


def _has_sensors(env: Simulator) -> bool:
    return env.task is not None and RECORD_KEY in env.task.record


def _task_of(env: Simulator, role: str) -> TaskDefinition:
    if not _has_sensors(env):
        raise InputError(f"The teacher reads sensors, so {env.name} must be a RobotTask with sensors = Sensors(...).")
    with closing(env.make()) as live:
        if wrapper := changing_wrapper(live):
            raise InputError(f"The {role}'s wrapper {wrapper} may change what the teacher sees or does. Leave it out.")
        task: TaskDefinition = live.get_wrapper_attr("task")
        return task


def _meaning(task: TaskDefinition) -> dict[str, Array]:
    """What decides the meaning of a reading or an action. Masses, friction and the ground may differ."""
    robot, model = task.robot, task.robot.description.model
    values = {
        "the joints": robot.joint_names,
        "the actuators": robot.actuator_names,
        "the start pose": robot.start_pose,
        "the start controls": robot.start_controls,
        "the control period": robot.step_seconds,
        "the gears": model.actuator_gear[:, 0],
        "the gains": np.column_stack([model.actuator_gainprm[:, 0], model.actuator_biasprm[:, :3]]),
        "the control limits": robot.control_limits,
        "the action_scale": task.action_scale * np.ones(1),
        "the action_mode": repr(mode_of(task)),
        "the method": type(task).control.__qualname__,
    }
    return {name: np.asarray(value) for name, value in values.items()}


def _shown(values: Array) -> str:
    return np.array2string(values.ravel(), separator=", ", precision=4, threshold=24, max_line_width=10**6)


def _trace(env: Simulator, layout: Observations) -> Array:
    """The records of an episode's first steps, from a fixed seed and fixed actions."""
    outputs = np.random.default_rng(0).uniform(-0.5, 0.5, (_TRIAL_STEPS, env.actions.size)).astype(np.float32)
    with closing(env.make_world()) as world, fixed_chance(0):
        seen = [layout.read(world.reset(0))]
        for action in env.actions.decode(outputs):
            step = world.step(action)
            seen.append(layout.read(step.observation))
            if step.terminated or step.truncated:
                break
    return np.array(seen, layout.dtype)
