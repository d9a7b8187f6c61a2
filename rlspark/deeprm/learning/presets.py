"""Named sets of `DeepRM`'s settings."""

from dataclasses import replace

from rlspark.deeprm.learning.reinforce import DeepRM
from rlspark.errors import unknown_name

_PAPER = DeepRM(
    network="image",
    hidden=20,
    jobsets=10,
    jobsets_per_task=5,
    episodes=10,
    fresh_jobsets=False,
    load_factors=(1.0,),
    baseline="step",
    discount=1.0,
    normalise=False,
    optimiser="rmsprop",
    learning_rate=0.001,
    entropy_bonus=0.0,
    anneal_iterations=0,
    teacher_epochs=20,
)
PRESETS = {
    "default": DeepRM(),
    "paper": _PAPER,
    "paper-full": replace(_PAPER, jobsets=100, episodes=20, teacher_epochs=0),
}


def preset(name: str) -> DeepRM:
    """The settings called default, paper (the example of the authors' code) or paper-full (their experiments).

    Both of the paper's have the "image" network with 20 units, RMSProp at 0.001, fixed job sets and a baseline for each
    step, with no discount or entropy bonus. "paper" plays 10 job sets 10 times each, after 20 epochs of copying SJF,
    and the command gives it 5 slots (49,746 parameters). "paper-full" plays 100 job sets 20 times each, with 10 slots
    (89,851 parameters) and no warm start.
    """
    if name not in PRESETS:
        raise unknown_name("preset", str(name), PRESETS)
    return PRESETS[name]
