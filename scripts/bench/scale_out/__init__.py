"""How much sooner `Walk` learns a terrain on more workers. docs/scaling.md gives the method."""

import rlspark
from rlspark.envs.engines import with_engine
from rlspark.runs import budget
from rlspark.runtime.driver.processes import LocalProcesses


def walk_on_terrain(robot: str) -> rlspark.Simulator:
    walk = rlspark.Simulator("rlspark.tasks.legged:Walk", robot=robot, terrain="rough")
    return with_engine(walk.checked(), "compiled")


def recipe_for(env: rlspark.Simulator, workers: int) -> rlspark.PPO:
    fitted, steps = _fitted(env, workers)
    return fitted.for_budget(env, steps).resolve(env)


def usual_steps(env: rlspark.Simulator, workers: int) -> int:
    return _fitted(env, workers)[1]


def _fitted(env: rlspark.Simulator, workers: int) -> tuple[rlspark.PPO, int]:
    automatic = rlspark.PPO(num_envs="auto")
    return automatic.with_recipe(env, workers, budget.usual_steps(automatic, env), is_fixed=False)


def local_context(workers: int) -> rlspark.RLContext:
    return rlspark.RLContext(LocalProcesses(workers), min_workers=workers, max_workers=workers, startup_timeout=600)
