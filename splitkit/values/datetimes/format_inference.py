"""Inference of the format of a time column, by eliminating each candidate that some value does not match."""

from collections.abc import Sequence
from itertools import combinations

import polars as pl

from splitkit.errors import InvalidInputError, Option
from splitkit.values.date_syntax import match_formats
from splitkit.values.datetimes.batch_parsing import NUMBER_FORMAT, TimeBatch, is_supported_dtype
from splitkit.values.datetimes.numeric_dates import DateSamples

_MAX_QUOTED_LENGTH = 80


class TimeFormatInferrer:
    """Accumulates the evidence of the batches of one input's time column.

    Attributes:
        column_label: The name of the column and of its input, as the subject of an error message.
        formats: The formats that match all text so far. It is empty if there is no text.
        first_text: The first non-missing text value, or None.
        dtypes: The types of the batches that are not parsed as text.
        numeric_dates: The date patterns that each batch of numbers matches.
        max_day: The greatest day of the month among typed dates, if a time format is given.
    """

    def __init__(self, column_label: str, time_format: str | None) -> None:
        self.column_label = column_label
        self.formats: tuple[str, ...] = ()
        self.first_text: str | None = None
        self.dtypes: set[pl.DataType] = set()
        self.numeric_dates: list[DateSamples] = []
        self.max_day = 0
        self._time_format = time_format
        self._mismatches: dict[str, str] = {}
        self._conflicts: dict[frozenset[str], str] = {}

    def add_batch(self, batch: TimeBatch) -> None:
        """Record `batch`. Raise if its type cannot hold times, or if it eliminates the last format."""
        if batch.first_text is not None:
            self._eliminate_formats(batch, batch.first_text)
        if batch.dtype is not None:
            if not is_supported_dtype(batch.dtype):
                cause = f"{self.column_label} holds values of type {batch.dtype}."
                raise InvalidInputError(cause, t"--time needs dates, timestamps, numbers or text.", flag="--time")
            self.dtypes.add(batch.dtype)
        if batch.numeric_dates is not None:
            self.numeric_dates.append(batch.numeric_dates)
        self.max_day = max(self.max_day, batch.max_day)

    def _eliminate_formats(self, batch: TimeBatch, first_text: str) -> None:
        if self.first_text is None:
            self.first_text, self.formats, self._mismatches = first_text, batch.formats, dict(batch.mismatches)
        for candidate in self.formats:
            if candidate not in batch.formats:
                # A batch does not try a format whose pattern its first value does not match.
                self._mismatches[candidate] = batch.mismatches.get(candidate, first_text)
        self.formats = tuple(candidate for candidate in self.formats if candidate in batch.formats)
        if not self.formats:
            raise self.build_mismatch_error()
        self._conflicts = batch.conflicts | self._conflicts

    def select_formats(self, inferrers: Sequence[TimeFormatInferrer]) -> Sequence[str]:
        """Return the remaining formats if they give the same times, and raise otherwise.

        The `inferrers` of all inputs break a tie: an input that shares a format with this one excludes those it lacks.
        """
        if self._time_format in self.formats:
            return [self._time_format]
        if not self._find_conflict(self.formats):
            return self.formats
        related_formats = [other.formats for other in inferrers if not set(other.formats).isdisjoint(self.formats)]
        shared_formats = [name for name in self.formats if all(name in formats for formats in related_formats)]
        if shared_formats and not self._find_conflict(shared_formats):
            return shared_formats
        raise self._build_ambiguity_error(shared_formats or self.formats)

    def _find_conflict(self, formats: Sequence[str]) -> str:
        """Return a value that two of `formats` parse differently, or an empty string."""
        pairs = map(frozenset, combinations(formats, 2))
        return next((self._conflicts[pair] for pair in pairs if pair in self._conflicts), "")

    def _build_ambiguity_error(self, formats: Sequence[str]) -> InvalidInputError:
        value = self._find_conflict(formats)
        first_option, *other_options = (Option("--time-format", match_formats(value)[name]) for name in formats)
        alternatives = sum((t" or {option}" for option in other_options), start=t"")
        return InvalidInputError(
            f"{self.column_label} is ambiguous: {_quote_value(value)} can be read in more than one format, and no "
            "other value determines which.",
            t"Add {first_option}{alternatives}.",
            value=value,
        )

    def build_mismatch_error(self) -> InvalidInputError:
        """Build the error for text that the user's time format, or else every supported format, fails to match."""
        if self._time_format:
            value, option = self._mismatches[self._time_format], Option("--time-format", self._time_format)
            cause = t"{self.column_label} holds {_quote_value(value)}, which does not match {option}."
            return InvalidInputError(cause, "Correct the strftime format or the value.", value=value)
        hint = t"Correct or empty the value, or give the format, as in {Option('--time-format', '%d/%m/%Y %H:%M')}."
        first_value = _quote_value(self.first_text or "")
        # A format that fails on the first value was never plausible, so it is not listed.
        failures = [
            f"{_quote_value(value)} is not {candidate if candidate == NUMBER_FORMAT else repr(candidate)}"
            for candidate, value in self._mismatches.items()
            if value != self.first_text
        ]
        if not failures:
            return InvalidInputError(
                f"{self.column_label} holds {first_value}, which is not a time in a supported format.",
                hint,
                value=self.first_text,
            )
        return InvalidInputError(
            f"{self.column_label} has no format that matches every value: it begins with {first_value}, "
            f"but {', and '.join(failures)}.",
            hint,
        )


def _quote_value(value: str) -> str:
    return repr(value[:_MAX_QUOTED_LENGTH])
