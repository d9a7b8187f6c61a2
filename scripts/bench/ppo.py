"""PPO's steps a second on Walker2D: ours over each pipeline, and Stable-Baselines3's with the same settings."""

import importlib
from functools import partial
from typing import Any

import gymnasium

import rlspark
from scripts.bench import WALKER, WORKERS, Results, Samples
from scripts.bench.runtimes import open_runtime
from scripts.bench.timing import scaled, seconds_of, training_rate
from scripts.bench.trials import Size, Trial, fastest, interleave

_OUR_ITERATIONS = 20
_THEIR_ITERATIONS = 3
_ZOO_HORIZON = 512


def measure(size: Size) -> Results:
    peer, tried = fastest_sb3("ours", size.scale / _THEIR_ITERATIONS)
    ours = {name: Trial(on_rlspark, {"runtime": name}) for name in ("rlspark", "rlspark on Kafka")}
    return interleave({**ours, "Stable-Baselines3": peer}, size) | tried


def fastest_sb3(recipe: str, scale: float) -> tuple[Trial, Results]:
    candidates = {
        f"{kind}, threads={threads}": Trial(on_sb3, {"recipe": recipe, "kind": kind, "threads": threads}, is_peer=True)
        for kind in ("DummyVecEnv", "SubprocVecEnv")
        for threads in (1, WORKERS)
    }
    return fastest(candidates, scale)


def on_rlspark(scale: float, runtime: str) -> Samples:
    with open_runtime(runtime) as rl:
        return {"rate": [training_rate(rl, WALKER, rlspark.PPO(), scaled(_OUR_ITERATIONS, scale), engine="stock")]}


def on_sb3(scale: float, recipe: str, kind: str, threads: int) -> Samples:
    torch, sb3 = importlib.import_module("torch"), importlib.import_module("stable_baselines3")
    vec_env = importlib.import_module("stable_baselines3.common.vec_env")
    torch.set_num_threads(threads)
    torch.distributions.Distribution.set_default_validate_args(False)
    envs, iterations, settings = _like_ours(scale) if recipe == "ours" else _like_zoo(scale)
    settings["policy_kwargs"]["activation_fn"] = torch.nn.ReLU
    builders = [partial(gymnasium.make, f"pybullet_envs_gymnasium:{WALKER}", disable_env_checker=True)] * envs
    inner = getattr(vec_env, kind)(builders, **({"start_method": "fork"} if kind == "SubprocVecEnv" else {}))
    env = vec_env.VecNormalize(inner, gamma=settings["gamma"])
    try:
        # One short iteration builds the worlds and lets PyTorch load what it loads on first use.
        sb3.PPO("MlpPolicy", env, device="cpu", **settings | {"n_steps": 32, "n_epochs": 1}).learn(1)
        model = sb3.PPO("MlpPolicy", env, device="cpu", seed=0, **settings)
        seconds = seconds_of(lambda: model.learn(iterations * envs * settings["n_steps"]))
        return {"rate": [model.num_timesteps / seconds]}
    finally:
        env.close()


def _like_ours(scale: float) -> tuple[int, int, dict[str, Any]]:
    """The environments, the iterations to time and the keywords of Stable-Baselines3's PPO."""
    ours = rlspark.PPO().resolve(rlspark.Simulator(WALKER))
    settings = {
        "n_steps": ours.horizon,
        "batch_size": ours.minibatch,
        "n_epochs": ours.epochs,
        "gamma": ours.gamma,
        "gae_lambda": ours.gae_lambda,
        "clip_range": ours.clip,
        "learning_rate": ours.learning_rate,
        "max_grad_norm": ours.max_grad_norm,
        "policy_kwargs": {"net_arch": list(ours.hidden), "log_std_init": ours.log_std},
    }
    return int(ours.num_envs), scaled(_THEIR_ITERATIONS, scale), settings


def _like_zoo(scale: float) -> tuple[int, int, dict[str, Any]]:
    """RL Zoo's tuned settings for Walker2DBulletEnv-v0. A shorter horizon leaves the work for each step as it is."""
    settings = {
        "n_steps": 8 * scaled(_ZOO_HORIZON // 8, scale),
        "batch_size": 128,
        "n_epochs": 20,
        "gamma": 0.99,
        "gae_lambda": 0.9,
        "clip_range": lambda remaining: 0.4 * remaining,
        "learning_rate": 3e-5,
        "use_sde": True,
        "sde_sample_freq": 4,
        "policy_kwargs": {"net_arch": [256, 256], "log_std_init": -2, "ortho_init": False},
    }
    return 16, 1, settings
