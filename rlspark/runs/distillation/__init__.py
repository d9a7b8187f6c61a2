"""Distillation. It stands above `learn/`, because its teacher comes from a run."""
