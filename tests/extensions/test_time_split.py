"""Splits by time, and the check of their order."""

import datetime as dt
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import splitkit
from tests.support import expect_error, read_split_by_row_id, read_splits, run_cli, write_frame

RNG = np.random.default_rng(0)
DAY_OFFSETS = RNG.integers(300, size=1500)
EVENTS = pl.DataFrame(
    {
        "id": range(1500),
        "day": [dt.date(2020, 1, 1) + dt.timedelta(int(days)) for days in DAY_OFFSETS],
        "user": DAY_OFFSETS * 2 + RNG.integers(60, size=1500),
        "film": RNG.integers(6000, size=1500),
    }
)
KEYS = ["user", "film"]


def compute_overlap_mask(rows, earlier_rows):
    return rows.select(pl.any_horizontal(pl.col(key).is_in(earlier_rows[key].implode()) for key in KEYS)).to_series()


def test_time_split_holds_out_latest_rows_and_keeps_equal_times_together():
    report = splitkit.split(write_frame(EVENTS), time="day", val=0.1)
    train, validation, test = read_splits().values()
    assert train["day"].max() < validation["day"].min() <= validation["day"].max() < test["day"].min()
    cumulative_row_counts = EVENTS["day"].value_counts().sort("day", descending=True)["count"].cum_sum()
    assert abs(test.height - 300) == (cumulative_row_counts.cast(int) - 300).abs().min()
    period = report.time.periods["test"]
    assert (period.start, period.end) == (str(test["day"].min()), str(test["day"].max()))
    assert report.distribution.verdict == "does not apply" and splitkit.report() == report


def test_time_split_counts_unused_rows_with_since_gap_train_and_missing_times():
    table = EVENTS.with_columns(day=pl.when(pl.col("id") >= 7).then("day"))
    report = splitkit.split(write_frame(table), time="day", since="2020-09-01", gap="7d", train=500)
    train, test, unused = read_splits().values()
    start = dt.date(2020, 9, 1)
    assert test.equals(table.filter(pl.col("day") >= start))
    assert train.equals(table.filter(pl.col("day").is_between(train["day"].min(), start - dt.timedelta(8))))
    assert train.height == pytest.approx(500, abs=5)
    gap_row_count = table["day"].is_between(start - dt.timedelta(7), start, closed="left").sum()
    assert list(report.time.unused.values()) == [7, gap_row_count, unused.height - 7 - gap_row_count, 0, 0]


@pytest.mark.parametrize("options", [{"val": 0.2}, {"folds": 4}], ids=str)
@pytest.mark.parametrize("warm", [None, "natural"])
def test_time_split_excludes_or_marks_overlapping_rows(warm, options):
    period_names = splitkit.assign(EVENTS, time="day", **options)
    report = splitkit.split(write_frame(EVENTS), keys=KEYS, time="day", warm=warm, **options)
    splits, earlier_rows = read_splits(), EVENTS[:0]
    for name, period in report.time.periods.items():
        rows = EVENTS.filter(period_names == name)
        overlap_mask = compute_overlap_mask(rows, earlier_rows)
        assert splits[name].equals(rows.with_columns(_warm=overlap_mask) if warm else rows.filter(~overlap_mask))
        if earlier_rows.height:
            assert (period.familiar.rows, period.familiar.share) == (
                overlap_mask.sum(),
                pytest.approx(overlap_mask.mean()),
            )
            assert period.familiar_by_key["film"].rows == rows["film"].is_in(earlier_rows["film"].implode()).sum()
        earlier_rows = pl.concat([earlier_rows, splits[name].select(EVENTS.columns)])
    result = splitkit.check()
    assert (result.leak, result.problems, result.time) == (False, [], "day")


@pytest.mark.parametrize("warm_fraction", [0.1, 0.8])
def test_time_split_downsamples_warm_or_cold_rows_to_reach_warm_fraction(warm_fraction):
    natural_names, natural_warm_mask = splitkit.assign(EVENTS, keys=KEYS, time="day", warm="natural", return_warm=True)
    split_names, warm_mask = splitkit.assign(EVENTS, keys=KEYS, time="day", warm=warm_fraction, return_warm=True)
    assert warm_mask[split_names == "test"].mean() == pytest.approx(warm_fraction, abs=0.005)
    natural_test_mask = natural_names == "test"
    needs_more_warm_rows = warm_fraction > natural_warm_mask[natural_test_mask].mean()
    retained_mask = natural_test_mask & (natural_warm_mask == needs_more_warm_rows)
    assert (split_names[retained_mask] == "test").all()
    assert (
        splitkit.assign(EVENTS.reverse(), keys=KEYS, time="day", warm=warm_fraction).tolist()
        == split_names[::-1].tolist()
    )


def test_time_split_ignores_date_format_and_row_order():
    splitkit.split(write_frame(EVENTS), keys=KEYS, time="day", out="typed")
    for date_format in "%d/%m/%Y", "%b %-d, %Y":
        text = EVENTS.reverse().with_columns(pl.col("day").dt.to_string(date_format))
        splitkit.split(write_frame(text, "data.csv"), keys=KEYS, time="day", force=True)
        assert read_split_by_row_id() == read_split_by_row_id("typed")


@given(
    st.lists(st.tuples(st.none() | st.integers(0, 12), st.integers(0, 80)), min_size=8, max_size=40),
    st.fixed_dictionaries(
        {},
        optional={
            "val": st.just(0.2),
            "folds": st.just(3),
            "train": st.just(0.4),
            "gap": st.just(1),
            "warm": st.just("natural"),
        },
    ),
)
def test_time_split_returns_ordered_nonempty_periods(rows, options):
    table = pl.DataFrame(rows, schema={"t": pl.Int64, "k": pl.Int64}, orient="row")
    try:
        report = splitkit.split(table, keys="k", time="t", force=True, **options)
    except splitkit.SplitkitError as error:
        assert any(reason in error.cli_message for reason in ("Too few", "too few", "--warm natural", "is empty"))
        assume(False)
    split_times = [frame["t"] for name, frame in read_splits().items() if name != "unused"]
    assert sum(split.rows for split in report.splits.values()) == len(rows)
    assert all(earlier.max() + options.get("gap", 0) < later.min() for earlier, later in pairwise(split_times))
    assert not splitkit.check().leak


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "day", "stratify": "film"}, "nothing to balance"),
        ({"time": "day", "giant": "cut"}, "no giant arises"),
        ({"time": "day", "since": "2020-05-01", "test": 0.1}, "Give one of them"),
        ({"time": "day", "since": "2031-01-01"}, "run from 2020-01-01"),
        ({"time": "day", "warm": "natural"}, "needs --keys"),
        ({"time": "same"}, "Too few different times"),
        ({"time": "day", "keys": "same"}, "--warm natural"),
        ({"keys": KEYS, "gap": "7d"}, "--time"),
        ({"keys": KEYS, "warm": "natural"}, "Add --time"),
    ],
)
def test_time_split_rejects_invalid_or_infeasible_options(options, message):
    with expect_error(message):
        splitkit.assign(EVENTS.with_columns(same=1), **options)


def test_check_counts_rows_before_end_of_earlier_file():
    sorted_events = EVENTS.sort("day")
    first_path = write_frame(sorted_events[:1000], "first.parquet")
    later = sorted_events[900:].with_columns(pl.col("day").dt.to_string("%d/%m/%Y"))
    result = run_cli("check", first_path, write_frame(later, "later.csv"), "--time", "day")
    early_row_count = (sorted_events[900:]["day"] < sorted_events["day"][999]).sum()
    assert result.returncode == 1 and f"{early_row_count} row(s) of later.csv come before" in result.stdout
    assert run_cli("check", first_path, write_frame(later[100:], "later.csv"), "--time", "day").returncode == 0


def test_check_verifies_time_order_of_split_directory():
    splitkit.split(write_frame(EVENTS), time="day")
    train, test = read_splits().values()
    write_frame(pl.concat([test[1:], train.sort("day")[:1]]), "splits/test.parquet")
    assert splitkit.check().files["splits/test.parquet"].early_rows == 1
