"""The losses of PPO's actor and critic."""

from dataclasses import dataclass

from rlspark.learn.arrays import Figures, log_probabilities
from rlspark.learn.forward import Forward
from rlspark.learn.ppo.batch import Batch, Rates
from rlspark.learn.ppo.state import LOG_STD
from rlspark.policy.actions import Actions, DiscreteActions
from rlspark.policy.parameters import Array, Parameters

# Far past the clip range, a ratio adds nothing but the risk of overflow.
_LARGEST_LOG_RATIO = 20.0


@dataclass(frozen=True)
class PolicyLoss:
    """The negative of the clipped surrogate objective (equation 7), less the entropy bonus."""

    actor: Forward
    actions: Actions

    def __call__(self, parameters: Parameters, batch: Batch, rates: Rates) -> tuple[Array, Figures]:
        outputs = self.actor(parameters, batch.observations.actor, batch.history)
        xp = outputs.__array_namespace__()
        if isinstance(self.actions, DiscreteActions):
            logs = log_probabilities(outputs, self.actions)
            log_ratio = xp.sum((logs - log_probabilities(batch.outputs, self.actions)) * batch.actions, axis=-1)
            entropy = -xp.sum(xp.exp(logs) * logs, axis=-1)
        else:
            now = log_density(batch.actions, outputs, parameters.get(LOG_STD, rates.log_std))
            log_ratio = now - log_density(batch.actions, batch.outputs, rates.old_log_std)
            entropy = xp.sum(parameters[LOG_STD]) if LOG_STD in parameters else 0.0
        log_ratio = xp.minimum(log_ratio, _LARGEST_LOG_RATIO)
        loss = clipped_loss(xp.exp(log_ratio), batch.advantages, rates.clip) - rates.entropy * entropy
        return loss, {"policy_loss": loss, "kl": xp.expm1(log_ratio) - log_ratio}


@dataclass(frozen=True)
class ValueLoss:
    critic: Forward

    def __call__(self, parameters: Parameters, batch: Batch, rates: Rates) -> tuple[Array, Figures]:
        errors = self.critic(parameters, batch.observations.critic)[:, 0] - batch.targets
        loss = 0.5 * errors * errors
        return loss, {"value_loss": loss}


def clipped_loss(ratios: Array, advantages: Array, clip: float) -> Array:
    xp = ratios.__array_namespace__()
    loss: Array = -xp.minimum(ratios * advantages, xp.clip(ratios, 1 - clip, 1 + clip) * advantages)
    return loss


def log_density(samples: Array, means: Array, log_std: float | Array) -> Array:
    """Of each row under a Gaussian, without the constant term."""
    xp = means.__array_namespace__()
    logs: Array = -xp.sum(0.5 * xp.square((samples - means) * xp.exp(-log_std)) + log_std, axis=-1)
    return logs
