"""Ground that is not flat: its settings, its tiles, and how an engine finds its height and its boxes near a point."""
