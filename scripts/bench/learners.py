"""The CNN, the GRU and SAC beside Stable-Baselines3, sb3-contrib and SBX, on an environment that costs nothing."""

import importlib
import tempfile
from functools import partial
from typing import Any

import numpy as np

import rlspark
from rlspark.runs.store.folder import Checkpoint, RunFolder
from scripts.bench import WORKERS, Results, Samples
from scripts.bench.runtimes import open_runtime
from scripts.bench.simulators import Instant
from scripts.bench.timing import scaled, seconds_of, training_rate
from scripts.bench.trials import Size, Trial, interleave

_WORLDS, _HORIZON, _MINIBATCH, _EPOCHS, _WIDTH = 8, 128, 256, 4, 128
# The peers' default, and their actor learns at every step.
_SAC = rlspark.SAC(hidden=(256, 256), minibatch=256, policy_delay=1, n_step=1, rounds=2, warm_up_steps=100)


def measure(size: Size) -> Results:
    trials = {"rlspark": Trial(ours), "Stable-Baselines3": Trial(on_torch, is_peer=True)}
    return interleave(trials | {"SBX": Trial(on_sbx, is_peer=True)}, size)


def ours(scale: float) -> Samples:
    ppo = partial(
        rlspark.PPO, num_envs=_WORLDS, horizon=_HORIZON, minibatch=_MINIBATCH, epochs=_EPOCHS, hidden=(_WIDTH,)
    )
    with open_runtime("rlspark") as rl:
        rate = partial(training_rate, rl, iterations=scaled(4, scale))
        camera = rlspark.Simulator(Instant, camera=True)
        rates = {"cnn": rate(camera, ppo()), "gru": rate(Instant, ppo(network="gru")), "sac": rate(Instant, _SAC)}
    return {name: [value] for name, value in rates.items()} | _checkpoint_seconds()


def _checkpoint_seconds() -> Samples:
    """Of SAC's checkpoints, 2,000 steps apart, with a small and a large buffer."""
    env, samples = rlspark.Simulator(Instant), {}
    for steps in (100_000, 1_000_000):
        state = rlspark.SAC().init(env, 0)
        ring, seconds = state.replay, []
        with tempfile.TemporaryDirectory() as out:
            folder = RunFolder(out)
            for count in (steps, *[2000] * 10):
                ring = ring.appended(np.zeros(count, ring.storage.dtype))
                seconds.append(
                    seconds_of(partial(folder.save, Checkpoint(state._replace(replay=ring), b"", None), None, env))
                )
        samples[f"checkpoint at {steps}"] = [float(np.mean(seconds[1:]))]
    return samples


def on_torch(scale: float) -> Samples:
    torch, sb3, contrib = map(importlib.import_module, ("torch", "stable_baselines3", "sb3_contrib"))
    torch.set_num_threads(WORKERS)
    torch.distributions.Distribution.set_default_validate_args(False)
    ppo = {"n_steps": _HORIZON, "batch_size": _MINIBATCH, "n_epochs": _EPOCHS}
    cnn = {
        "net_arch": [_WIDTH],
        "features_extractor_class": _our_convolutions(torch),
        "share_features_extractor": False,
    }
    memory = {"net_arch": {"pi": [], "vf": [_WIDTH]}, "lstm_hidden_size": _WIDTH, "enable_critic_lstm": False}
    steps = scaled(4, scale) * _WORLDS * _HORIZON
    return {
        "cnn": _rate(sb3.PPO("CnnPolicy", _worlds(_WORLDS, camera=True), policy_kwargs=cnn, **ppo), steps),
        "gru": _rate(contrib.RecurrentPPO("MlpLstmPolicy", _worlds(_WORLDS), policy_kwargs=memory, **ppo), steps),
        "sac": _sac_rate(sb3, scale),
    }


def on_sbx(scale: float) -> Samples:
    return {"sac": _sac_rate(importlib.import_module("sbx"), scale)}


def _sac_rate(library: Any, scale: float) -> list[float]:
    """A gradient step for each step, in rounds of 100, which is SBX's fastest way."""
    return _rate(library.SAC("MlpPolicy", _worlds(4), train_freq=25, gradient_steps=100), 200 * scaled(4, scale))


def _rate(model: Any, steps: int) -> list[float]:
    model.learn(400)
    return [steps / seconds_of(lambda: model.learn(steps, reset_num_timesteps=False))]


def _worlds(count: int, **kwargs: Any) -> Any:
    return importlib.import_module("stable_baselines3.common.vec_env").DummyVecEnv([partial(Instant, **kwargs)] * count)


def _our_convolutions(torch: Any) -> Any:
    """The layers of rlspark's CNN, which are far lighter than Stable-Baselines3's own."""
    from rlspark.policy.images import strides_for

    def build(space: Any) -> Any:
        layers, inputs, side = [], 3, 64
        for stride, channels in strides_for(side):
            layers += [torch.nn.Conv2d(inputs, channels, stride, stride), torch.nn.ReLU()]
            inputs, side = channels, side // stride
        network = torch.nn.Sequential(*layers, torch.nn.Flatten())
        network.features_dim = inputs * side**2
        return network

    return build
