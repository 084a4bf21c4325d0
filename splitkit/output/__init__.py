"""Writing rows to an output directory, and committing them atomically."""
