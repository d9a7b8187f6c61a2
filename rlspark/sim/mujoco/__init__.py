"""MuJoCo, and its step on the compiled engine."""
