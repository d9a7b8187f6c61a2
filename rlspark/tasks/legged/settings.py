"""The arguments of `Walk`, and the settings that it learns well with."""

from dataclasses import dataclass

from rlspark.errors import InputError
from rlspark.settings import Count, Finite, Layer, NonNegative, Positive, Share, setting
from rlspark.tasks.legged.body import BodySettings

Range = tuple[Finite, Finite]
Amounts = tuple[NonNegative, NonNegative]

PPO: Layer = {
    "num_envs": 1024,
    "horizon": 12,
    "minibatch": 1024,
    "epochs": 2,
    "hidden": (128, 64),
    "clip": 0.2,
    "stagger": True,
    "optimiser": "muon",
    "learning_rate": 2e-3,
    "weight_decay": 0.02,
    "target_kl": 0.06,
    "gamma": 0.97,
    "gae_lambda": 0.85,
    "log_std": -1.65,
    "final_log_std": -2.55,
}
# A step on stairs is rewarded at once, so a short trace learns it soonest. More worlds share the cost of the resets.
PPO_ON_TERRAIN: Layer = {
    **PPO,
    "num_envs": 1536,
    "horizon": 8,
    "gamma": 0.975,
    "gae_lambda": 0.7,
    "log_std": -1.5,
    "final_log_std": -2.8,
}


@dataclass(frozen=True, kw_only=True)
class WalkSettings(BodySettings):
    """None is a value that follows from the robot's size."""

    stride_seconds: Positive | None = setting(
        None, "The period of the gait. By default 0.44 s where L is 0.28 m, growing with the fourth root of L."
    )
    step_height: Positive | None = setting(
        None,
        "How high a foot is lifted, in metres. By default 0.075 where L is 0.28 m, growing with the square root of L.",
    )
    action_scale: Positive = setting(
        1.0,
        "How far an action of 1 moves the target of a hip or knee that strides, in radians. Other joints move 0.7 of "
        "that.",
    )

    forward: Range | None = setting(None, "The range of commanded forward speed, in m/s. By default -0.5 V to 0.75 V.")
    sideways: Range | None = setting(None, "The range of commanded speed to the left, in m/s. By default ±0.35 V.")
    turn: Range = setting((-1.2, 1.2), "The range of commanded turn to the left, in rad/s.")
    standing: Share = setting(0.2, "The share of commands that are zero. Any shorter than 0.05 means standing.")

    delay: Amounts = setting((0.0, 0.03), "The range of seconds that a target takes to reach the motors.")
    payload: Amounts | None = setting(None, "The range of kilograms on the trunk. By default up to 22% of its mass.")
    friction: Amounts = setting((0.35, 1.3), "The range of the floor's coefficient of friction.")
    push: NonNegative | None = setting(
        None, "The most that a push adds along x and along y, in m/s, every 2.5 s. By default 0.75 V, and at most 1.15."
    )
    noise: NonNegative = setting(
        1.0,
        "A factor on the sensors' errors: 0.2 rad/s for the gyro, 0.05 for gravity, and 0.01 rad and 0.7 rad/s for "
        "the encoders. All but the last also have a bias of 0.02.",
    )
    history: Count | None = setting(
        None,
        "How many readings and actions the actor sees: 1, for a URDF or a biped 2, and on a terrain with no scan 6.",
    )
    scan: bool = setting(True, "On a terrain, whether the actor has a height scan. The critic always knows the ground.")

    alive_weight: Finite = setting(4.5, "Pays each step. It keeps the sum above zero, so that a fall never pays.")
    speed_weight: Finite = setting(
        3.0,
        "Pays for the commanded forward and sideways speed: a narrow peak for precision, on a slope that leads to it.",
    )
    turn_weight: Finite = setting(1.5, "Pays for the commanded rate of turn.")
    gait_weight: Finite = setting(
        3.0,
        "Charges for feet that bear weight, or bear none, against the clock. Neighbouring legs take turns, which on "
        "four legs is a trot.",
    )
    lift_weight: Finite = setting(4.0, "Charges for feet that are off the height of their swing.")
    stride_weight: Finite = setting(
        1.5, "Charges for a swinging foot that is off its path to Raibert's foothold, which catches the body."
    )
    slip_weight: Finite = setting(0.3, "Charges for feet that move while they are down.")
    tilt_weight: Finite = setting(10.0, "Charges for a base that is not level.")
    height_weight: Finite = setting(10.0, "Charges for a base that is off its standing height.")
    bounce_weight: Finite = setting(2.0, "Charges for the base's vertical speed, roll and pitch.")
    pose_weight: Finite = setting(1.0, "Charges for joints that are off the stance, and little for those that stride.")
    effort_weight: Finite = setting(0.3, "Charges for torque.")
    smooth_weight: Finite = setting(0.1, "Charges for changes of the action.")
    sole_weight: Finite = setting(2.0, "On two legs, charges for feet that tilt, or turn away from the base.")
    upper_weight: Finite = setting(2.0, "On two legs, charges for a waist and arms that are off their pose.")
    strike_weight: Finite = setting(2.0, "On two legs, charges for links that strike each other.")
    drag_weight: Finite = setting(1.0, "On a terrain, charges for feet that move before they are clear of it.")
    veer_weight: Finite = setting(4.0, "On a terrain, charges for a heading that has lately strayed from the command.")
    collision_weight: Finite = setting(2.0, "On a terrain, charges for each link but the feet that touches it.")
    stumble_weight: Finite = setting(1.5, "On a terrain, charges for each foot that is pushed more sideways than up.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("forward", "sideways", "turn"):
            if (bounds := getattr(self, name)) and bounds[0] > bounds[1]:
                raise InputError(f"The range {name} is {bounds}. Give the lower bound first.")
