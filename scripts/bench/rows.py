"""The rows of the main table: what is set against what."""

from typing import NamedTuple

from scripts.bench import Results
from scripts.bench.summary import GMAC_PER_SECOND, MICROSECONDS, MILLISECONDS, PER_SECOND, SECONDS, Unit


class Row(NamedTuple):
    benchmark: str
    title: str
    metric: str
    unit: Unit
    against: str
    ours: str = "rlspark"

    def samples(self, measured: dict[str, Results]) -> tuple[list[float], list[float]] | None:
        """Ours and theirs, or None if the benchmark has not been run. An "ideal" is a metric of our own trial."""
        if self.benchmark not in measured:
            return None
        results = measured[self.benchmark]
        ours = results[self.ours]
        return ours[self.metric], results[self.against][self.metric] if self.against in results else ours[
            f"ideal {self.metric}"
        ]


def _against(benchmark: str, title: str, metric: str, unit: Unit, *peers: str) -> list[Row]:
    return [Row(benchmark, title, metric, unit, peer) for peer in peers]


_KAFKA, _SB3 = "rlspark on Kafka", "Stable-Baselines3"
_ROUND, _FLOOD, _BROADCAST = "Round of 2 empty tasks", "Empty tasks", "1 MB to each worker, and a round"
_RUNTIMES, _TUNED = ("Ray", "Ray actors", "Dask", "PySpark"), ("Ray", "Dask", "tuned PySpark")

ROWS = [
    *_against("dispatch", _ROUND, "round", MILLISECONDS, *_RUNTIMES),
    Row("dispatch", f"{_ROUND}, over Kafka", "round", MILLISECONDS, "PySpark", _KAFKA),
    *_against("dispatch", _FLOOD, "flood", PER_SECOND, *_RUNTIMES),
    Row("dispatch", f"{_FLOOD}, over Kafka", "flood", PER_SECOND, "Ray", _KAFKA),
    *_against("dispatch", _BROADCAST, "broadcast", MILLISECONDS, *_RUNTIMES),
    Row("dispatch", f"{_BROADCAST}, over Kafka", "broadcast", MILLISECONDS, "Ray", _KAFKA),
    *_against("stepper", "Walker2D steps on a core, in PyBullet", "rate", PER_SECOND, "stock environment", "physics"),
    *(
        Row("engine", f"Compiled {robot} steps on a core", robot, PER_SECOND, peer)
        for robot in ("Walker2D", "Ant", "Humanoid")
        for peer in ("stepSimulation", "mujoco.rollout")
    ),
    *_against("a1", "Compiled A1 steps on a core, with its task", "rate", PER_SECOND, "stock engine", "mj_step"),
    Row("ppo", "PPO steps, in PyBullet", "rate", PER_SECOND, _SB3),
    Row("ppo", "PPO steps, in PyBullet, over Kafka", "rate", PER_SECOND, "rlspark", _KAFKA),
    *(
        Row("update", f"PPO's update of a {layers} network on a core", layers, GMAC_PER_SECOND, "JAX")
        for layers in ("22-64-64-6", "49-128-64-12", "44-128-128-17", "235-512-256-128-12")
    ),
    Row(
        "update",
        "The same for 49-128-64-12, with Muon",
        "49-128-64-12",
        GMAC_PER_SECOND,
        "rlspark",
        "rlspark with Muon",
    ),
    Row("learners", "PPO steps with a CNN", "cnn", PER_SECOND, _SB3),
    Row("learners", "PPO steps with memory", "gru", PER_SECOND, _SB3),
    *_against("learners", "SAC gradient steps", "sac", PER_SECOND, _SB3, "SBX"),
    Row("learning", "Command to a Walker2D return of 2,110, in PyBullet", "seconds", SECONDS, "RL Zoo"),
    Row("es", "ES steps on a core, in PyBullet", "rate", PER_SECOND, "EvoTorch"),
    *_against("es-runtimes", "ES generation", "generation", MILLISECONDS, *_TUNED),
    *_against("es-runtimes", "ES generation of 5-step episodes", "short generation", MILLISECONDS, *_TUNED),
    Row("stream", "CPU-bound records", "rate", PER_SECOND, "tuned PySpark"),
    Row("parquet", "Walker2D steps to Parquet", "rate", PER_SECOND, "only playing"),
    Row("scaling", "ES generation on 2 workers", "generation", MILLISECONDS, "1 worker", "2 workers"),
    Row("large", "PPO steps with 4,096 Ants, on 2 workers", "ppo", PER_SECOND, "1 worker", "2 workers"),
    Row("large", "ES steps with 4,096 Ants, on 2 workers", "es", PER_SECOND, "1 worker", "2 workers"),
    Row("slow", "PPO steps on 8 sleeping workers", "even", PER_SECOND, "RLlib", "8 workers"),
    *(
        row
        for n in ("24 workers", "48 workers")
        for row in (
            Row("slow", f"PPO steps on {n} that sleep", "even", PER_SECOND, "ideal", n),
            Row("slow", f"PPO steps of 64 worlds on {n} that sleep", "uneven", PER_SECOND, "ideal", n),
            Row("sleepers", f"ES generation on {n} that sleep", "generation", MILLISECONDS, "ideal", n),
        )
    ),
    Row("scheduler", "Scheduler's CPU per task at 1,000 nodes", "task", MICROSECONDS, "10 nodes", "1,000 nodes"),
    Row("startup", "`rlspark train` to its first step", "seconds", SECONDS, "PySpark", "rlspark train"),
    Row("startup", "A script to its first results", "seconds", SECONDS, "PySpark", "RLContext"),
]
