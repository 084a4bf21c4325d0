"""The commands `split` and `assign`, and `report` with keys. Start at `pipeline`."""
