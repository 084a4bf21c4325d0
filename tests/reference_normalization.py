"""A reference implementation of value normalization in plain Python, which tests compare with the package's."""

import re
import unicodedata
from decimal import Decimal

# This is Unicode's Default_Ignorable_Code_Point, which unicodedata lacks.
INVISIBLE = re.compile(
    "[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f"
    "\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
# Python counts four control characters as whitespace that Unicode does not.
WHITESPACE = re.compile(r"[^\S\x1c-\x1f]+")
STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f", "''''\"\"\"\"")
NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,3})?")


def normalize_value(value):
    """Return the canonical text of `value`, or None if it links no rows."""
    if value is None or value != value:
        return None
    text = unicodedata.normalize("NFKC", INVISIBLE.sub("", str(value)))
    # Cherokee is the only script that case-folds to uppercase, so the result is lowercased again.
    text = unicodedata.normalize("NFKC", text.casefold().lower().replace("i\u0307", "i"))
    text = WHITESPACE.sub(" ", text.translate(STRAIGHT_QUOTES)).strip(" ")
    if NUMBER.fullmatch(text):
        return format_number(Decimal(text))
    return text or None


def format_number(number):
    """Format a Decimal canonically: in scientific notation if it is below 1e-5, or is a float beyond int64."""
    if not number:
        return "0"
    digit_count = len("".join(map(str, number.as_tuple().digits)).rstrip("0"))
    is_large_float = abs(number) >= Decimal("9.3e18") and digit_count <= min(17, number.adjusted() - 3)
    digits, marker, exponent = format(number, "e" if number.adjusted() < -5 or is_large_float else "f").partition("e")
    if "." in digits:
        digits = digits.rstrip("0").rstrip(".")
    return digits + marker + exponent
