"""Panda, trained on our engine and scored in EnvPool's PandaPickCube."""
