"""Training runs: the loop, the run folder, evaluation, sweeps, plots, video and export."""
