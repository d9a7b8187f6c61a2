"""Trained job schedulers, and what they see of a cluster. They need NumPy alone."""
