"""The Parquet reader and writer."""
