"""A node: the local controller inside a Spark task, and its compute processes."""
