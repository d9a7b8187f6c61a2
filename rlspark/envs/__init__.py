"""Simulators: how an environment is described, built on a worker and stepped in batches."""
