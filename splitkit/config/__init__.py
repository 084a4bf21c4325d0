"""The options of a run: their types, their validation, and the syntax with which they name columns."""
