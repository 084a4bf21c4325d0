"""Dates in text as key values, as classes and as times."""

import datetime as dt

import polars as pl
import pytest

import splitkit
from tests.support import expect_error, read_splits, write_frame

DAYS = [dt.datetime(2021, 3, 1) + dt.timedelta(days) for days in range(120)]


def format_days(date_format, days=DAYS):
    return [day.strftime(date_format) for day in days]


def write_days(name, date_format, days=DAYS):
    """Write `days` as text in `date_format`, or as timestamps if it is None."""
    values = format_days(date_format, days) if date_format else days
    return write_frame(pl.DataFrame({"day": values, "shop": [f"s{day.day % 3}" for day in days]}), name)


def count_leaked_rows(result):
    return sum(file.leaked_rows for file in result.files.values())


def get_test_times(values, **options):
    split_names = splitkit.assign(pl.DataFrame({"t": values}), time="t", **options)
    return [value for value, name in zip(values, split_names, strict=True) if name == "test"]


@pytest.mark.parametrize("keys", ["day", "shop+day", "*"])
@pytest.mark.parametrize(
    ("left_format", "right_format"),
    [
        (None, "%d/%m/%Y"),
        (None, "%Y-%-m-%-d"),
        ("%d/%m/%y", "%Y%m%d"),
        ("%d/%m/%Y", "%d.%m.%Y"),
        ("%d/%m/%Y", "%m/%d/%Y"),
        ("%d/%m/%Y", "%-d/%-m/%Y"),
        ("%d/%m/%Y", "%d/%m/%Y %H:%M"),
        ("%d/%m/%Y", "%d/%m/%y"),
        ("%d.%m.%y", "%-d.%-m.%y"),
        ("%b %d, %Y", "%B %d, %Y"),
        ("%Y-%m", "%m/%Y"),
        ("day %j of %Y", "%d/%m/%Y"),
    ],
)
def test_check_rejects_dates_in_different_formats(left_format, right_format, keys):
    with expect_error("equal dates would not match"):
        splitkit.check(write_days("a.parquet", left_format), write_days("b.csv", right_format), keys=keys)


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%-m/%-d/%y", "%d %b %Y %H:%M", "%d.%m.%y", "%Y%m%d"])
def test_check_counts_dates_in_one_format(date_format):
    # The second file has only days up to 12, so the order of its day and month is ambiguous.
    files = write_days("a.csv", date_format, DAYS[5:]), write_days("b.csv", date_format, DAYS[:12])

    assert count_leaked_rows(splitkit.check(files, keys="day")) == 7


def test_check_matches_typed_dates_with_iso_text_among_words():
    text = pl.DataFrame({"day": [*format_days("%Y-%m-%dT%H:%MZ", DAYS[:9]), "unknown", None]})

    assert count_leaked_rows(splitkit.check([pl.DataFrame({"day": DAYS}), text], keys="day")) == 9


def test_check_rejects_second_format_after_many_iso_dates():
    text = ["2001-01-01"] * 300_000 + ["unknown", f"{DAYS[20]:%d/%m/%Y}"]

    with expect_error("the date 2021-03-21 in different formats"):
        splitkit.check(write_days("a.parquet", None), write_frame(pl.DataFrame({"day": text}), "b.csv"), keys="day")


def test_check_distinguishes_times_that_differ_in_nanoseconds():
    frames = [pl.DataFrame({"t": [f"25/12/2020 10:00:00.00000000{digit}"]}) for digit in "12"]

    assert not splitkit.check(frames, keys="t").leak


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (["1.10.12", "1.13.12", "2.3.11"], ["1.10.12", "13.1.12", "14.2.10"]),
        (["19.03.12", "20.10.07"], ["19.03.12", "18.09.01"]),
        (["12-10-33", "45-67-89", "13-01-20"], ["12-10-33", "01-13-20", "99-99-01"]),
    ],
)
def test_check_accepts_ids_that_resemble_dates(left, right):
    assert count_leaked_rows(splitkit.check([pl.DataFrame({"k": left}), pl.DataFrame({"k": right})], keys="k")) == 1


def test_exact_compares_date_formats_as_text():
    files = write_days("a.csv", "%d/%m/%Y"), write_days("b.csv", "%d.%m.%Y")

    with expect_error("--exact day"):
        splitkit.check(files, keys="day")
    assert not splitkit.check(files, keys="day", exact="day").leak


@pytest.mark.parametrize("end_values", [format_days("%m/%d/%Y"), DAYS, list(map(int, format_days("%Y%m%d")))])
def test_split_rejects_shared_columns_in_different_formats(end_values):
    with expect_error("equal dates would not match"):
        splitkit.assign(pl.DataFrame({"start": format_days("%d/%m/%Y"), "end": end_values}), keys="start=end")


def test_split_rejects_files_in_different_formats_only_if_they_share_date():
    first = write_days("a.csv", "%d/%m/%Y", DAYS[:60])

    with expect_error("'day' in a.csv and 'day' in b.csv hold the date 2021-04-29"):
        splitkit.assign([first, write_days("b.csv", "%m/%d/%Y", DAYS[59:])], keys="day")
    assert len(splitkit.assign([first, write_days("b.csv", "%m/%d/%Y", DAYS[60:])], keys="day")) == len(DAYS)


def test_keep_rejects_changed_date_format():
    splitkit.split(write_days("a.csv", "%d/%m/%Y"), keys="day")
    assert not splitkit.check().leak

    with expect_error("equal dates would not match"):
        splitkit.split(write_days("b.csv", "%d.%m.%Y"), keep="splits", allow_missing=True, out="next")


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%b %-d, %Y", "%Y-%m-%d"])
def test_stratify_bins_dates_in_text_as_typed_dates(date_format):
    typed = pl.DataFrame({"day": [*(day.date() for day in DAYS), None]})
    text = pl.DataFrame({"day": [*format_days(date_format), "NA"]})
    expected_names = [f"{DAYS[start]:%F} to {DAYS[start + 11]:%F}" for start in range(0, 120, 12)]

    report = splitkit.split(text, no_keys=True, stratify="day")

    assert list(report.to_dict()["strata"]["day"]["classes"]) == [*expected_names, "(missing)"]
    assert report.strata == splitkit.split(typed, no_keys=True, stratify="day", out="typed").strata


def test_score_bins_dates_in_text_without_text_option():
    frame = pl.DataFrame({"day": format_days("%d/%m/%Y"), "y": [0, 1] * 60, "p": [0, 1, 1] * 40})

    assert len(splitkit.score(frame, truth="y", pred="p", by="day").slices) == 10
    assert len(splitkit.score(frame, truth="y", pred="p", by="day", text="day").slices) == 120


def test_stratify_rejects_ambiguous_dates_only_when_binning():
    days = [f"{day:02}/{month:02}/2020" for day in range(1, 13) for month in range(1, 13)]

    with expect_error("ambiguous.*--text day"):
        splitkit.assign(pl.DataFrame({"day": days}), no_keys=True, stratify="day")
    assert len(splitkit.assign(pl.DataFrame({"day": days[:5] * 10}), no_keys=True, stratify="day")) == 50


@pytest.mark.parametrize("date_format", ["%y.%m.%d", "%y/%m/%d", "%m.%d.%y", "%y%m%d"])
def test_time_requires_format_for_ambiguous_two_digit_year(date_format):
    days = [dt.date(2018 + index, 11 - index, 12 - 2 * index) for index in range(5)]
    values = format_days(date_format, days)

    with expect_error("ambiguous.*--time-format"):
        get_test_times(values)
    assert get_test_times(values, time_format=date_format) == values[-1:]


@pytest.mark.parametrize("convert", [int, float, str])
@pytest.mark.parametrize("factor", [10**3, 10**9])
def test_time_rejects_mixed_unix_units(convert, factor):
    values = [convert(value) for value in (0, 17, 1_500_000_000 * factor, 1_650_000_000, 1_650_000_001)]

    with expect_error("different units: seconds and"):
        get_test_times(values)


@pytest.mark.parametrize(
    "values",
    [
        [2**power for power in range(20, 45)],
        [1_600_000_000, 1_600_000_001, 1_600_000_002, 1_600_000_003, 253_402_300_799],
        [2020.0, 2020.25, 2020.5, 2020.75, 2021.0],
        [round(2020 + tenth / 10, 1) for tenth in range(20)],
        [2020.08, 2020.09, 2020.1, 2020.11, 2020.12],
        [2020.1, 2020.2, 2020.3, 2020.4, 2021.1],
        [201011, 201012, 201101, 201102, 201103],
        list(range(100_100, 100_300)),
    ],
)
def test_time_accepts_numbers_with_unambiguous_order(values):
    assert get_test_times(values) == values[-len(values) // 5 :]


@pytest.mark.parametrize(
    ("values", "time_format"),
    [
        (["2019.12", "2020.1", "2020.2", "2020.9", "2020.10"], "%Y.%m"),
        (["2021.2", "2021.9", "2021.10", "2021.33", "2021.34"], "%G.%V"),
        ([2021.7, 2021.8, 2021.9, 2021.11, 2021.12], "%Y.%m"),
        (["2021.5", "2021.40", "2021.99", "2021.100", "2021.365"], "%Y.%j"),
        ([9.202, 10.202, 11.202, 12.202, 1.2021], "%m.%Y"),
        ([29122020, 30122020, 31122020, 1012021, 2012021], "%d%m%Y"),
        (["12302020", "12312020", "01012021", "01022021", "01132021"], "%m%d%Y"),
        ([102020, 112020, 122020, 12021, 22021], "%m%Y"),
    ],
)
def test_time_requires_format_for_dates_out_of_numeric_order(values, time_format):
    with expect_error(f"ambiguous.*--time-format {time_format},"):
        get_test_times(values)
    assert get_test_times(values, time_format=time_format) == values[-1:]


def test_time_rejects_compact_dates_of_different_precision():
    with expect_error("202001041200 precedes 20210101 as a date"):
        get_test_times([202001011200, 202001021200, 202001031200, 202001041200, 20210101])


@pytest.mark.parametrize("time_format", [None, "%Y.%m"])
def test_time_rejects_floats_in_which_october_equals_january(time_format):
    with expect_error(r"2020\.1 can also be the date 2020\.10.*--text"):
        get_test_times([2020.3, 2020.4, 2020.5, 2020.6, 2020.10], time_format=time_format)


def test_check_rejects_months_out_of_numeric_order_across_files():
    with expect_error("2020.9 precedes 2020.11"):
        splitkit.check([pl.DataFrame({"t": [2020.11]}), pl.DataFrame({"t": ["2020.9"]})], time="t")


@pytest.mark.parametrize("convert", [int, float, str])
@pytest.mark.parametrize("time_format", ["%Y%m%d%H", "%Y%m%d%H%M", "%y%m%d%H%M", "%y%m%d%H%M%S"])
def test_gap_does_not_interpret_compact_dates_as_unix_times(convert, time_format):
    frame = pl.DataFrame({"t": [convert(text) for text in format_days(time_format)]})

    with expect_error("no known unit.*--time-format"):
        splitkit.assign(frame, time="t", gap="2d")
    assert (splitkit.assign(frame, time="t", gap="2d", time_format=time_format) == "unused").sum() == 2


@pytest.mark.parametrize("suffix", [":%f", ",%f", ".%f", " %f", "_%f", "%f", ":%f %z", "-%fZ"])
def test_time_format_reads_fractions_as_strptime_does(suffix):
    time_format = f"%d,%m,%Y %H:%M:%S{suffix}"
    template = "25,12,2020 10:00:07" + suffix.replace("%z", "+0000")
    values = [template.replace("%f", digits) for digits in ("5", "25", "007", "123456", "49")]
    expected = max(dt.datetime.strptime(value, time_format) for value in values)

    report = splitkit.split(pl.DataFrame({"t": values}), time="t", time_format=time_format)

    assert expected.microsecond == 500_000
    assert report.time.periods["test"].start.removesuffix(" UTC") == "2020-12-25 10:00:07.5"
    assert report.time.periods["train"].start.removesuffix(" UTC") == "2020-12-25 10:00:07.007"


def test_time_rejects_format_for_typed_column():
    with expect_error("--time-format %d/%m/%Y does not apply"):
        splitkit.split(write_days("a.parquet", None), time="day", time_format="%d/%m/%Y")


def test_time_rejects_format_if_type_inference_transposed_day_and_month():
    days = [dt.date(2020, month, 6 - month) for month in range(1, 6)]
    path = write_days("a.csv", "%Y-%d-%m", days)
    options = {"time": "day", "time_format": "%Y-%d-%m"}

    with expect_error("--text day"):
        splitkit.split(path, **options)
    with expect_error("--text day"):
        splitkit.check(path, write_days("b.csv", "%Y-%d-%m"), **options)
    splitkit.split(path, text="day", **options)
    assert read_splits()["test"]["day"].to_list() == ["2020-01-05"]


@pytest.mark.parametrize("time_format", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S", "%d/%m/%Y", "%Y-%d-%m", "%Y%m%d"])
def test_time_accepts_format_for_csv_stored_split_and_mixed_inputs(time_format):
    path = write_days("a.csv", time_format, DAYS[60:])
    earlier = write_days("earlier.parquet", None, DAYS[:60])

    splitkit.split(path, time="day", time_format=time_format)

    assert not splitkit.check().leak
    assert not splitkit.check(earlier, path, time="day", time_format=time_format).leak
