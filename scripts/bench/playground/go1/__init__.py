"""Go1, trained on our engine and scored in EnvPool's copy of MuJoCo Playground's joystick task."""
