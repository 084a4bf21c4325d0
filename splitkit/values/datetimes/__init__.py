"""Parsing of a column of dates, timestamps or numbers into ordered integers. `reader.py` is the entry point."""
