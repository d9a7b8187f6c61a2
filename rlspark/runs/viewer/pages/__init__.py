"""The page for a run and the page for a robot, and the parts that they are made of."""
