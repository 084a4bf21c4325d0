"""The graph of rows and key values: its connected components, and the overlap between splits."""
