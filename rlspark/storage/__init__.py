"""Files, wherever they are kept, and what may be written into them."""
