"""What the compiled step lacks, and what it approximates."""

from rlspark.sim.description import Description


def why_not_compiled(description: Description) -> str | None:
    return "MuJoCo's step is not compiled yet"


def approximations(description: Description) -> list[str]:
    return []
