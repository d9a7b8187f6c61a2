"""The collector, which places worlds on workers, steps them there and restores them."""
