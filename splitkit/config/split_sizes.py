"""The names and target sizes of the splits. Sizes are rational numbers, so that no quota depends on float rounding."""

import re
from dataclasses import dataclass
from fractions import Fraction
from math import isclose

from splitkit.errors import InfeasibleSplitError, InvalidOptionError, Option

TRAIN, VALIDATION, TEST, UNUSED = "train", "validation", "test", "unused"
DEFAULT_TEST_SIZE = "0.2"
MAX_FOLD_COUNT = 100
# Sizes that were computed as floats can exceed the table: the decimal forms of 0.7 and 1 - 0.7 sum to over 1.
_ROW_COUNT_TOLERANCE = Fraction(1, 1000)


@dataclass(frozen=True)
class SplitSize:
    """The value of --test, --val or --train. `amount` is a fraction if it is below 1, and otherwise a row count."""

    flag: str
    amount: Fraction

    @property
    def is_fraction(self) -> bool:
        return self.amount < 1

    def compute_exact_row_count(self, total_row_count: int) -> Fraction:
        return self.amount * total_row_count if self.is_fraction else self.amount

    def count_rows(self, total_row_count: int) -> int:
        """Return the size as an integer row count of at least 1."""
        return max(1, round_half_up(self.compute_exact_row_count(total_row_count)))

    def __str__(self) -> str:
        return str(float(self.amount) if self.is_fraction else self.amount)


@dataclass(frozen=True)
class SamplingConfig:
    """The parsed options that determine the splits and their quotas.

    Attributes:
        folds: The number of folds that replace the train split.
        warm: The fraction of the test rows that are warm.
        giant: "keep", "cut", or None to reject a giant component.
    """

    test: SplitSize | None
    val: SplitSize | None
    train: SplitSize | None
    folds: int | None
    warm: Fraction | None
    giant: str | None
    seed: int

    @property
    def held_out_sizes(self) -> dict[str, SplitSize]:
        return {name: size for name, size in ((VALIDATION, self.val), (TEST, self.test)) if size}

    @property
    def has_training_limit(self) -> bool:
        """Whether --train can leave rows unused. If the fractions sum to 1, even as floats, training gets the rest."""
        fractions = [size.amount for size in (self.train, self.val, self.test) if size and size.is_fraction]
        return bool(self.train) and not isclose(sum(fractions), 1)

    @property
    def training_names(self) -> list[str]:
        return [f"fold_{number}" for number in range(1, self.folds + 1)] if self.folds else [TRAIN]

    @property
    def split_names(self) -> list[str]:
        """The names in the order of their split indices: train or the folds, then validation, then test."""
        return [*self.training_names, *self.held_out_sizes]

    def validate_sizes(self) -> None:
        """Raise InvalidOptionError if no table could be split into these sizes."""
        if self.folds is not None and not 2 <= self.folds <= MAX_FOLD_COUNT:
            raise InvalidOptionError(
                t"--folds cannot be {self.folds}.", f"Give an integer from 2 to {MAX_FOLD_COUNT}.", value=self.folds
            )
        if sum(size.amount for size in self.held_out_sizes.values() if size.is_fraction) >= 1:
            raise InvalidOptionError(
                t"{Option('--test', str(self.test))} and {Option('--val', str(self.val))} leave no rows to train on.",
                "Reduce one of them, so that their sum is less than 1.",
            )

    def validate_row_count(self, row_count: int) -> None:
        """Raise InfeasibleSplitError if the sizes leave no training rows, or sum to more than `row_count`."""
        exact_held_out_count = sum(size.compute_exact_row_count(row_count) for size in self.held_out_sizes.values())
        rounded_held_out_count = sum(size.count_rows(row_count) for size in self.held_out_sizes.values())
        # Train may have the rows that remain when the held-out sizes are rounded down.
        max_train_count = row_count - min(exact_held_out_count, rounded_held_out_count) + _ROW_COUNT_TOLERANCE
        is_train_too_large = self.train and self.train.compute_exact_row_count(row_count) > max_train_count
        if exact_held_out_count >= row_count or is_train_too_large:
            sizes = [size for size in (self.val, self.test, self.train) if size]
            options = sum((t"{Option(size.flag, str(size))} and " for size in sizes), t"")
            raise InfeasibleSplitError(t"{row_count:,} rows are too few for {options}a training set.", "Reduce a size.")

    def count_warm_rows(self, row_count: int) -> int:
        """Return the target number of warm test rows for a table of `row_count` rows."""
        return round_half_up(self.warm * self.test.count_rows(row_count)) if self.warm and self.test else 0

    def compute_quotas(self, row_count: int) -> list[int]:
        """Return the number of rows that each of `split_names` should get as whole components.

        The training quotas include the rows that --train later leaves unused, and those that --warm moves to test.
        """
        held_out_quotas = {name: size.count_rows(row_count) for name, size in self.held_out_sizes.items()}
        if self.test:
            held_out_quotas[TEST] -= self.count_warm_rows(row_count)
        training_row_count = max(0, row_count - sum(held_out_quotas.values()))
        return [*divide_evenly(training_row_count, len(self.training_names)), *held_out_quotas.values()]

    def compute_target_fractions(self, row_count: int) -> dict[str, float]:
        """Return the fraction of `row_count` that each split should have in the end, by split name."""
        held_out_counts = {name: size.compute_exact_row_count(row_count) for name, size in self.held_out_sizes.items()}
        remaining_count = row_count - sum(held_out_counts.values(), Fraction())
        training_count = self.train.compute_exact_row_count(row_count) if self.train else remaining_count
        counts = dict.fromkeys(self.training_names, training_count / len(self.training_names)) | held_out_counts
        return {name: float(count / row_count) for name, count in counts.items()}


def parse_split_size(flag: str, text: str | None) -> SplitSize | None:
    """Parse the value of `flag`: a fraction between 0 and 1, a percentage, or a positive integer row count."""
    if text is None:
        return None
    amount = _parse_fraction(text)
    if not amount or (amount >= 1 and not re.fullmatch("[0-9_]+", text.strip())):
        raise InvalidOptionError(
            t"{Option(flag)} cannot be {text!r}.",
            "Give a fraction between 0 and 1 (0.2 or 20%), or an integer row count (5000).",
            value=text,
        )
    return SplitSize(flag, amount)


def parse_warm_fraction(text: str) -> Fraction:
    fraction = _parse_fraction(text)
    if fraction is None or fraction > 1:
        raise InvalidOptionError(
            t"--warm cannot be {text!r}.", "Give a fraction from 0 to 1, as in 0.3 or 30%.", value=text
        )
    return fraction


def _parse_fraction(text: str) -> Fraction | None:
    """Parse a non-negative decimal number or percentage exactly, or return None if `text` is neither."""
    match = re.fullmatch(r"([0-9_]*\.?[0-9]+(?:e-?[0-9]{1,2})?) ?(%?)", text.strip())
    try:
        return Fraction(match[1]) / (100 if match[2] else 1) if match else None
    except ValueError:  # The pattern admits misplaced underscores.
        return None


def round_half_up(number: Fraction | float) -> int:
    """Round a non-negative `number` to the nearest integer. Unlike with `round`, a tie always goes up."""
    return int(number + Fraction(1, 2))


def divide_evenly(total: int, part_count: int) -> list[int]:
    """Return `part_count` integers in descending order that sum to `total` and differ by at most 1."""
    return [(total + part_count - 1 - index) // part_count for index in range(part_count)]
