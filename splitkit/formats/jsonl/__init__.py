"""Reading and writing JSON Lines, in which each line is one JSON object and its fields are the columns."""
