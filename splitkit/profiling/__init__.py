"""The `report` command without keys, which finds the columns that could be keys. Start at `pipeline`."""
