"""Local training with model averaging, and the compression of what it sends."""
