"""The `rlspark` command."""
