"""The statistics of each column are exact, for every data type and any number of batches and passes."""

import shutil
from collections import Counter
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import splitkit
from splitkit.profiling import column_scan
from tests.profiling.support import run_suggestion
from tests.support import write_content, write_frame

VALUE_FACTORIES = {
    "text": lambda number: f"Text {number}" if number % 2 else f" text {number // 4}",
    "blank": lambda number: "" if number % 3 else f"k{number}",
    "integer": lambda number: number * 7919,
    "large_integer": lambda number: 2**62 + number,
    "float": lambda number: number / 4 if number % 5 else float("nan"),
    "boolean": lambda number: number % 2 == 0,
    "decimal": lambda number: Decimal(number) / 4,
    "date": lambda number: date(2020, 1, 1) + timedelta(number),
    "datetime": lambda number: datetime(2020, 1, 1) + timedelta(hours=number),
    "time": lambda number: time(number % 24, number % 60),
    "duration": lambda number: timedelta(number),
    "bytes": lambda number: bytes([number % 256, 255]),
    "list": lambda number: [f"a{number}", f"a{number + number % 2}"][: number % 3],
    "integer_list": lambda number: [number, number + 1000],
    "struct": lambda number: {"id": f"s{number}", "inner": {"a.b": number}},
    "turns": lambda number: [{"who": "a", "says": f"t{number}"}],
    "null": lambda number: None,
}


def make_typed_frame(numbers, column_names=VALUE_FACTORIES):
    return pl.DataFrame(
        {
            name: [None if number is None else VALUE_FACTORIES[name](number) for number in numbers]
            for name in column_names
        }
    )


def test_column_statistics_match_report_with_column_as_key():
    numbers = [None if number < 10 else int(number) for number in np.random.default_rng(0).integers(150, size=300)]
    frame = make_typed_frame(numbers).with_columns(category=pl.col("text").cast(pl.Categorical))
    columns = splitkit.report(frame).columns
    assert {"struct.id", 'struct.inner."a.b"', "turns.says"} < set(columns)
    for name, statistics in columns.items():
        report = splitkit.report(frame, keys=name)
        assert (statistics.random_leak, statistics.largest) == (report.random_leak, report.components.largest), name


def test_profile_infers_text_types_as_for_keys():
    source = write_content("version,code\n" + "1.1,007\n1.10,7\n1.2,NA\n" * 4)
    for name, statistics in splitkit.report(source).columns.items():
        assert statistics.largest == splitkit.report(source, keys=name).components.largest


def test_column_statistics_stay_exact_across_batches_and_passes(monkeypatch):
    monkeypatch.setattr(column_scan, "MAX_VALUES_PER_PASS", 1_700_000)
    rng = np.random.default_rng(0)
    numbers = rng.integers(1_000_000, size=280_000)
    numbers[rng.choice(len(numbers), 300, False)] = 77
    frame = pl.DataFrame({"n": numbers}).with_columns(text=pl.format("k{}", "n"))
    frame = frame.with_columns(early=pl.when(pl.int_range(pl.len()) < 270_000).then("text"))
    for name, statistics in splitkit.report(frame).columns.items():
        sizes = Counter(frame[name].drop_nulls().to_list()).values()
        assert statistics.largest == max(sizes)
        assert statistics.random_leak == pytest.approx(
            sum(size * (1 - 0.2 ** (size - 1)) for size in sizes) / len(frame)
        )


@settings(max_examples=40)
@given(
    st.lists(st.none() | st.integers(0, 60), min_size=2, max_size=150),
    st.lists(st.sampled_from(list(VALUE_FACTORIES)), min_size=1, max_size=4, unique=True),
)
def test_suggestion_succeeds_on_arbitrary_table(numbers, column_names):
    shutil.rmtree("splits", ignore_errors=True)
    run_suggestion("data.parquet", splitkit.report(write_frame(make_typed_frame(numbers, column_names))))
