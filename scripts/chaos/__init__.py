"""The robustness experiment: trainings during which nodes are cut off from the network."""
