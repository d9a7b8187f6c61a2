"""Where geoms touch. Contact points are chosen as MuJoCo chooses them, since each one is a spring of its own."""
