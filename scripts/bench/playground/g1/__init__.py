"""G1, trained on our engine and scored in EnvPool's G1JoystickFlatTerrain."""
