"""One world in which a policy plays episode after episode, while a user interferes. It knows nothing of the page."""

import math
import sys
from collections import deque
from collections.abc import Iterator

import numpy as np

from rlspark.envs.building import required_arguments
from rlspark.envs.info import SUCCESS
from rlspark.envs.simulator import Simulator
from rlspark.envs.world import Step, World
from rlspark.errors import NotFiniteError
from rlspark.robots.rotations import about_z, rotate
from rlspark.rollout.solo import PolicyFunction, SoloEpisode
from rlspark.runs.experiments.evaluator import with_own_memory
from rlspark.runs.viewer.steering import Steering
from rlspark.sim.terrain.settings import DIFFICULTIES, KINDS, Terrain
from rlspark.tasks import levels, randomness
from rlspark.tasks.batch import Env, Options
from rlspark.tasks.env import TaskEnv

_PLOTTED_SECONDS = 5
# A task logs its terms as reward/NAME, and Gymnasium's MuJoCo environments as reward_NAME.
_TERM_PREFIXES = ("reward/", "reward_")


class Session:
    """It starts at an episode's beginning, and can step once it has a policy to `use`.

    Attributes:
        task_env: The environment, if it is a `RobotTask`'s.
        terrain: The robot's, if it has tiles to choose from.
        tile: The `kind` and the `level` on which episodes start. What is left out is drawn.
        seconds: How long all episodes together have lasted.
        rewards: For each of the latest steps, those seconds and the reward's terms.
        last_ending: A sentence about the episode before this one.
    """

    def __init__(self, env: Simulator, live: Env, seed: int) -> None:
        inner = live.unwrapped
        self.task_env = inner if isinstance(inner, TaskEnv) else None
        robot = self.task_env.task.robot if self.task_env else None
        self.step_seconds: float = robot.step_seconds if robot else 1 / (live.metadata.get("render_fps") or 30)
        self.can_be_pushed = bool(robot and robot.is_floating)
        terrain = robot.terrain if robot and robot.is_floating else None
        self.terrain: Terrain | None = terrain if terrain and terrain.has_tiles else None
        self.steering = Steering(self.task_env) if self.task_env else None
        self.tile: dict[str, object] = {}
        self.seconds, self.last_ending = 0.0, ""
        self.rewards: deque[tuple[float, dict[str, float]]] = deque(
            maxlen=int(_PLOTTED_SECONDS / self.step_seconds) + 2
        )
        self._world = _SteeredWorld(live, env.name, self.steering)
        self._own_options, self._next_seed = env.reset_options, seed
        self._policy = _ReplaceablePolicy()
        self.reset()

    @property
    def has_policy(self) -> bool:
        return self._policy.source is not None

    def use(self, policy: PolicyFunction) -> None:
        """The episode goes on with this policy."""
        self._policy.replace(policy)

    def reset(self) -> None:
        """Starts an episode with the next seed."""
        seed, self._next_seed = self._next_seed, self._next_seed + 1
        episode = SoloEpisode(self._world, self._policy, seed, self._options(), max_steps=sys.maxsize)
        self._steps: Iterator[Step] = episode.steps()
        self._latest = next(self._steps)
        self.episode_seconds = self.episode_return = 0.0

    def step(self) -> None:
        """After an episode's last step, the next one is a reset."""
        try:
            step = next(self._steps, None)
            if self.task_env and not np.isfinite(self.task_env.episodes.state.link_positions).all():
                raise NotFiniteError
        except NotFiniteError:
            self.last_ending = f"The simulation diverged after {self.episode_seconds:.1f} s."
            self.reset()
            return
        if step is None:
            self.last_ending = self._ending()
            self.reset()
            return
        self._latest = step
        self.seconds += self.step_seconds
        self.episode_seconds += self.step_seconds
        self.episode_return += step.reward
        terms = {key[len("reward/") :]: value for key, value in step.info.items() if key.startswith(_TERM_PREFIXES)}
        self.rewards.append((self.seconds, terms or {"reward": step.reward}))

    def push(self, forward: float, left: float) -> None:
        """Adds so many m/s to the base's velocity, in the frame of its heading."""
        assert self.task_env is not None
        episodes = self.task_env.episodes
        x, y, _ = rotate(episodes.state.base_orientation[0], np.array([1.0, 0, 0]))
        episodes.worlds.push(rotate(about_z(np.array(math.atan2(y, x))), np.array([forward, left, 0.0])))

    def status(self) -> list[str]:
        """In sentences, how the episode goes."""
        lines = [f"Episode: {self.episode_seconds:.2f} s, return {self.episode_return:,.1f}."]
        if self.task_env and self.can_be_pushed:
            state = self.task_env.episodes.state
            (forward, left, _), turn = state.local_velocity[0], state.local_angular_velocity[0, 2]
            lines.append(f"Forward {forward:+.2f}, left {left:+.2f} m/s, turn {turn:+.2f} rad/s.")
        if self.terrain and levels.KIND in (info := self._latest.info):
            kind = KINDS[int(info[levels.KIND])]
            if kind in DIFFICULTIES:
                kind += f", level {info[levels.LEVEL]:.0f} ({info[levels.SIZE]:g} {DIFFICULTIES[kind][1]})"
            lines.append(f"Started on {kind}.")
        return lines

    def _options(self) -> Options:
        options = dict(self._own_options or {})
        if self.can_be_pushed:  # The task's own pushes would pass for the policy's faults.
            options.setdefault(randomness.OPTION, {"push": 0})
        if self.tile:
            options[levels.OPTION] = self.tile
        return options or None

    def _ending(self) -> str:
        step = self._latest
        outcome = "succeeded" if step.info.get(SUCCESS) else "was terminated" if step.terminated else "ended"
        return f"The last one {outcome} after {self.episode_seconds:.1f} s, with {self.episode_return:,.1f}."


class _SteeredWorld(World):
    """While a user steers, neither the time limit nor the edge of a tile ends the episode."""

    def __init__(self, env: Env, name: str, steering: Steering | None) -> None:
        super().__init__(env, name, log_info=tuple(f"{prefix}*" for prefix in _TERM_PREFIXES))
        self._steering = steering

    def step(self, action: object) -> Step:
        step = super().step(action)
        return step._replace(truncated=False) if self._steering and self._steering.is_held else step


class _ReplaceablePolicy:
    """An episode keeps the one that it starts with, so this stands in for whichever is chosen."""

    def __init__(self) -> None:
        self.source: PolicyFunction | None = None
        self._playing: PolicyFunction | None = None

    def replace(self, policy: PolicyFunction) -> None:
        if policy is not self.source:
            self.source, self._playing = policy, with_own_memory(policy)
            self.reset()

    def reset(self) -> None:
        reset = getattr(self._playing, "reset", None)
        if callable(reset) and not required_arguments(reset):
            reset()

    def __call__(self, observation: object) -> object:
        assert self._playing is not None
        return self._playing(observation)
