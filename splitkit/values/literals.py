"""The syntax of numbers and missing values in text, shared by the file readers, key matching and profiling.

The regular expressions are unanchored, and valid in Python, Polars and Arrow.
"""

SIGN = r"[+-]?"
MANTISSA = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
# No float has an exponent of more than three digits, so 12e4567 is a hexadecimal id.
EXPONENT = r"[eE][+-]?[0-9]{1,3}"
INFINITY = r"[iI]nf(?:inity)?"
FINITE_NUMBER = rf"{SIGN}{MANTISSA}(?:{EXPONENT})?"
NUMBER = rf"(?:{FINITE_NUMBER}|{SIGN}{INFINITY})"

# These are written for a missing value by R (NA), NumPy and pandas (NaN, nan, NaT, <NA>), Python (None), SQL and JSON
# (null, NULL), the dumps of MySQL and PostgreSQL (\N), and spreadsheets (N/A, n/a, #N/A). Among numbers or times they
# are nulls. Among other text they are ordinary values, because NA is also a country code.
MISSING_WORDS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "null", "NULL", "None", r"\N")
