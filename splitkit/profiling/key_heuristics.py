"""Heuristics that rate whether a column with repeated values is a key, from its name and from its text.

The values decide. The name counts only where they are inconclusive.
"""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import polars as pl

from splitkit.profiling.value_counts import ValueCounts
from splitkit.values.datetimes.text_parsing import compute_date_fraction
from splitkit.values.literals import EXPONENT, MANTISSA, SIGN

# A column with so few distinct values holds classes, unless other evidence shows otherwise.
MAX_CLASS_COUNT = 20
# A split needs at least this many components to sample from.
MIN_COMPONENT_COUNT = 5
TEXT_SAMPLE_SIZE = 100
MAX_CATEGORY_COUNT = 1000
MAX_CATEGORY_LENGTH = 40


def _parse_words(text: str) -> set[str]:
    return set(text.split())


_ID_WORDS = _parse_words("id ids uid uuid guid key pk hash md5 sha sku asin isbn")
_ENTITY_WORDS = _parse_words(
    """account actor album animal article artist author book brand building caller camera card case child client
    cluster company conversation customer device doc doctor document driver email employee engine episode family
    farm file film firm game group host hospital hotel household image individual item lesion machine match member
    merchant movie name order owner participant patient person photo player product query question recording
    reviewer scan scene school seller sensor series session shop site slide song speaker station store student
    study subj subject teacher team thread ticket track trial unit user vehicle video writer"""
)
_MEASUREMENT_WORDS = _parse_words(
    """age amount area avg balance bytes cost count counts cycle day days distance duration fare height hour hours
    income len length max mean min minute month months n num percent pop population price qty quantity rank rate
    rating salary score seconds size step sum time times total value views votes wage week weeks weight width year
    years"""
)
_LABEL_WORDS = _parse_words(
    """label labels target class y outcome diagnosis dx survived sentiment intent species fraud churn duplicate spam
    default"""
)
_CATEGORY_WORDS = _parse_words(
    """category color colour country gender genre job lang language level occupation region state status tag tags
    topic type"""
)
_BIRTH_WORDS = {"birth", "birthday", "birthdate", "born", "dob"}
# These words distinguish the two columns of a pair, as in home_team and away_team.
_PAIR_WORDS = _parse_words(
    """a b x y l r left right src dst source target dest destination origin from to home away first second sender
    receiver recipient head tail winner loser white black parent child follower followee orig"""
)

_INTEGER_PATTERN = re.compile(r"-?(?:0|[1-9][0-9]{0,17})")
# An amount may have thousands separators or a decimal comma.
_NUMBER = rf"{SIGN}(?:[0-9]+,)*{MANTISSA}(?:{EXPONENT})?"
_UNIT = r"%|[$€£¥°]|[kmc]?[gmlb]|[kgm]b|k|lbs?|oz|ft|in|mi|mph|kmpl|cc|bhp|hp|s|secs?|mins?|h|hrs?|(?:day|month|year)s?"
_TIME_OF_DAY = r"[0-9]{1,2}(?::[0-9]{2}){1,2}(?:\.[0-9]+)? ?(?:[ap]m)?"
_AMOUNT_PATTERN = re.compile(rf"[$€£¥<>~]? ?{_NUMBER} ?(?:{_UNIT})?\+?|{_TIME_OF_DAY}", re.IGNORECASE)
_DIGIT_PATTERN = re.compile("[0-9]")
_UNSPACED_SCRIPT_PATTERN = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]")


class KeyLikelihood(IntEnum):
    """How strongly a column's values indicate a key. Positive members are in favor."""

    NO = -2
    UNLIKELY = -1
    LIKELY = 1
    YES = 2

    def is_key(self, column_name: str) -> bool:
        """Decide whether the column is a key. `column_name` can override only LIKELY and UNLIKELY."""
        is_inconclusive = self in (KeyLikelihood.UNLIKELY, KeyLikelihood.LIKELY)
        name_score = score_column_name(column_name) if is_inconclusive else 0
        return (name_score or self) > 0


def _tokenize_name(name: str) -> list[str]:
    """Split a snake-case or camel-case `name` into lowercase words, without digits."""
    return [word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def score_column_name(name: str) -> int:
    """Return 1 if `name` suggests an entity or its ID, -1 if it suggests a measurement or a class, and otherwise 0."""
    words = _tokenize_name(name)
    if not words:
        return 0
    if (_LABEL_WORDS | _CATEGORY_WORDS).intersection(words) and not _ENTITY_WORDS.intersection(words[-2:]):
        return -1
    has_id_suffix = words[-1].endswith("id") and (words[-1][:-2] in _ENTITY_WORDS or len(words[-1]) == len("qid"))
    if words[-1] in _ID_WORDS or words[0] == "id" or has_id_suffix:
        return 1
    if (_MEASUREMENT_WORDS | _LABEL_WORDS | _CATEGORY_WORDS).intersection(words):
        return -1
    is_entity_number = words[-1] in ("no", "nr", "number", "code") and bool(_ENTITY_WORDS.intersection(words))
    return 1 if words[-1] in _ENTITY_WORDS or is_entity_number else 0


def is_label_name(name: str) -> bool:
    return bool(_LABEL_WORDS.intersection(_tokenize_name(name)))


def is_birth_date_name(name: str) -> bool:
    return bool(_BIRTH_WORDS.intersection(_tokenize_name(name)))


def is_name_pair(left_name: str, right_name: str) -> bool:
    """Return whether the names differ only in digits or in words such as left and right."""
    stems = [[word for word in _tokenize_name(name) if word not in _PAIR_WORDS] for name in (left_name, right_name)]
    # Columns that are merely numbered, as in a file without a header, are no evidence of a pair.
    return stems[0] == stems[1] and stems[0] not in (["column"], ["col"], ["c"], ["v"], ["f"], ["feature"])


@dataclass(frozen=True)
class TextSample:
    """A few distinct values of a text column. Python examines so few faster than Polars starts a query."""

    texts: list[str]

    @staticmethod
    def from_series(values: pl.Series) -> TextSample:
        """Take a systematic sample of `values`, stripped of whitespace and without blank values."""
        values = values.drop_nulls()
        values = values.gather_every(len(values) // (3 * TEXT_SAMPLE_SIZE) + 1)
        texts = [text.strip() for text in dict.fromkeys(values.to_list())]
        return TextSample([text for text in texts if text][:TEXT_SAMPLE_SIZE])

    def compute_match_fraction(self, pattern: re.Pattern[str]) -> float:
        """Return the fraction of the texts that match `pattern` in full."""
        return sum(pattern.fullmatch(text) is not None for text in self.texts) / max(1, len(self.texts))

    def _compute_search_fraction(self, pattern: re.Pattern[str]) -> float:
        return sum(pattern.search(text) is not None for text in self.texts) / max(1, len(self.texts))

    @cached_property
    def mean_length(self) -> float:
        return sum(map(len, self.texts)) / max(1, len(self.texts))

    @cached_property
    def is_prose(self) -> bool:
        """Whether the texts have several words, or are in a script without spaces, such as Thai or Chinese."""
        mean_space_count = sum(text.count(" ") for text in self.texts) / max(1, len(self.texts))
        return (self.mean_length >= 25 and mean_space_count >= 3.5) or (
            self.mean_length >= 12 and self._compute_search_fraction(_UNSPACED_SCRIPT_PATTERN) > 0.5
        )

    @cached_property
    def has_codes(self) -> bool:
        """Whether most texts contain a digit, and are not prose."""
        return not self.is_prose and self._compute_search_fraction(_DIGIT_PATTERN) > 0.8

    @property
    def has_serial_codes(self) -> bool:
        """Whether the codes are long or share a stem, as P01 and P02 do. Grades such as A1 and B4 are neither."""
        stems = {_DIGIT_PATTERN.sub("", text) for text in self.texts}
        return self.has_codes and (len(stems) <= 3 or self.mean_length >= 8)

    @property
    def has_integers(self) -> bool:
        return self.has_codes and self.compute_match_fraction(_INTEGER_PATTERN) > 0.9

    @property
    def has_amounts(self) -> bool:
        """Whether most texts are times of day, or numbers with a fractional part, a currency or a unit."""
        if not self.has_codes or self.compute_match_fraction(_AMOUNT_PATTERN) <= 0.9:
            return False
        return sum(text.isdecimal() for text in self.texts) < 0.8 * len(self.texts)

    @property
    def has_dates(self) -> bool:
        return self.has_codes and compute_date_fraction(self.texts) > 0.8


def rate_text_values(counts: ValueCounts, sample: TextSample | None) -> KeyLikelihood:
    """Rate whether repeated texts are IDs or content, as opposed to categories. `sample` is None for binary values."""
    distinct_count = counts.distinct_count
    if distinct_count < MIN_COMPONENT_COUNT and counts.total_count > 3 * distinct_count:
        return KeyLikelihood.NO
    if sample is None or sample.mean_length > MAX_CATEGORY_LENGTH:
        return KeyLikelihood.YES if distinct_count > MAX_CLASS_COUNT else KeyLikelihood.LIKELY
    mean_frequency = counts.total_count / distinct_count
    if distinct_count <= MAX_CLASS_COUNT:
        is_serial = sample.has_serial_codes and distinct_count >= 10 and counts.perplexity > 0.8 * distinct_count
        return KeyLikelihood.LIKELY if mean_frequency <= 3 or is_serial else KeyLikelihood.UNLIKELY
    if sample.has_codes and counts.perplexity > 100:
        return KeyLikelihood.YES
    if sample.has_serial_codes:
        return KeyLikelihood.LIKELY
    is_low_cardinality = counts.perplexity <= min(MAX_CATEGORY_COUNT, 1.5 * counts.total_count**0.5)
    if is_low_cardinality and mean_frequency > 3 and not sample.is_prose:
        return KeyLikelihood.UNLIKELY
    return KeyLikelihood.YES if counts.perplexity > MAX_CATEGORY_COUNT or mean_frequency < 2 else KeyLikelihood.LIKELY
