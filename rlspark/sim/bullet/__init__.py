"""PyBullet, and its multibody step on the compiled engine."""
