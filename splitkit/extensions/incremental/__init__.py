"""--keep: extending a previous split to a later version of its table."""
