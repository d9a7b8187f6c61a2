"""What every layer shares: errors, futures and handles, task options and serialisation."""
