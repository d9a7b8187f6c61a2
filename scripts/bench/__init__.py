"""Measures rlspark beside its peers. docs/benchmarks.md gives the method."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORKERS = 2
WALKER = "Walker2DBulletEnv-v0"

Samples = dict[str, list[float]]
"""The values of each metric."""
Results = dict[str, Samples]
"""A benchmark's samples, for each contender."""
