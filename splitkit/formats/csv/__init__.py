"""Reading and writing delimited text: CSV, TSV and columns aligned with spaces."""
