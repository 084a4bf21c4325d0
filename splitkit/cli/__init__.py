"""The command line. Each command makes one call of the public API, and prints the result."""
