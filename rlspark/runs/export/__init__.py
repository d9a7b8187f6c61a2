"""Writes a policy for a robot. `tracing` runs training's own code to record a `graph`, and each format has a writer."""
