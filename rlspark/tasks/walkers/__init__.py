"""PyBullet's five walkers: their rules, and the two engines that step them faster than the stock code."""
