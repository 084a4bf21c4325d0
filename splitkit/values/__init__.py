"""The values of one column: extraction from nested data and text, normalization and hashing."""
