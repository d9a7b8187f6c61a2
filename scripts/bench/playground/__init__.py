"""Robots that train on our engine, and are scored in EnvPool's copies of MuJoCo Playground's tasks."""
