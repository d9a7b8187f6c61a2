"""`Track`, and how it reads a clip and makes that fit a robot."""
