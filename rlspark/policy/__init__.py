"""Trained policies and their file format. NumPy is the only dependency."""
