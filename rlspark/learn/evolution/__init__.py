"""Evolution strategies and augmented random search."""
