"""The command `check`. Start at `pipeline`."""
