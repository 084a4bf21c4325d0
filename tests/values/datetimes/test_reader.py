"""Parsing of time columns into ticks, and of --since and --gap on their axis."""

import pickle
import random
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from unittest.mock import Mock

import polars as pl
import pytest

from splitkit.values.datetimes.reader import is_time_sample, parse_time_columns
from splitkit.values.datetimes.tick_encoding import NO_TIME
from tests.support import expect_error


def make_scanner(*batches):
    """Return a scanner that pickles the function and its results, as a cluster does."""

    def scan_batches(function):
        function = pickle.loads(pickle.dumps(function))
        return (pickle.loads(pickle.dumps(function(pl.Series(batch)))) for batch in batches)

    return scan_batches


def parse_batches(*batches, time_format=None):
    return parse_time_columns("t", [("", make_scanner(*batches), None)], time_format)[0]


def parse_files(*files, time_format=None):
    inputs = [(f"f{index}", make_scanner(values), len(values)) for index, values in enumerate(files)]
    return parse_time_columns("t", inputs, time_format)


def format_times(times):
    return [times.axis.format_tick(tick) for tick in times.ticks]


def compute_ranks(values):
    sorted_values = sorted(set(values))
    return [sorted_values.index(value) for value in values]


@pytest.mark.parametrize(
    "source_format",
    [
        *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%d %H:%M:%S%z", "%Y-%m-%d %H:%M:%S,%f", "%Y-%m-%d %H:%M UTC"),
        *("%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%m/%d/%y %H:%M", "%d.%m.%Y", "%d.%m.%y", "%Y/%m/%d", "%d-%m-%Y %H:%M"),
        *("%b %d, %Y", "%B %d, %Y at %I:%M%p", "%d %B %Y", "%d-%b-%y", "%d%b%Y:%H:%M:%S", "%A, %B %d, %Y"),
        *("%Y-%m", "%b %Y", "%m/%Y", "%Y%m%dT%H%M%S%z", "%G-W%V-%u", "%Y年%m月%d日", "%b %d %Y %I %p"),
        *("%a, %d %b %Y %H:%M:%S %z", "[%d/%b/%Y:%H:%M:%S %z]", "%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %Y"),
    ],
)
def test_parser_matches_strptime_for_supported_formats(source_format):
    rng = random.Random(source_format)
    texts = []
    for _ in range(120):
        timestamp = datetime(1995, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.uniform(0, 1e9))
        texts.append(
            timestamp.astimezone(timezone(timedelta(minutes=rng.randrange(-20, 20) * 30))).strftime(source_format)
        )
    timestamps = [datetime.strptime(text, source_format) for text in texts]
    durations = [
        (timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)) for timestamp in timestamps
    ]
    expected = [duration // timedelta(microseconds=1) for duration in durations]
    for time_format in None, source_format:
        times = parse_batches(texts[:1], texts[1:], time_format=time_format)
        assert times.ticks.tolist() == expected
        assert (
            times.axis.parse_time(texts[0]) == times.axis.parse_time(times.axis.format_tick(expected[0])) == expected[0]
        )


@pytest.mark.parametrize(
    "expected",
    [
        {"1/2/2020": "2020-01-02", " 12/25/2020 3:04 PM": "2020-12-25 15:04:00", "1/1/0001": "0001-01-01"},
        {"May 1st, 2020": "2020-05-01", "Sept. 2, 2020": "2020-09-02", "JUNE 3 2020": "2020-06-03"},
        {"2020-1-2": "2020-01-02", "2020-01-02T03": "2020-01-02 03:00:00", "NaT": "no time", " ": "no time"},
        {"1 Nov 2020 01:30 EDT": "2020-11-01 05:30:00 UTC", "1 Nov 2020 01:10 EST": "2020-11-01 06:10:00 UTC"},
        {"2020-01-01 00:00:00 +0000 UTC": "2020-01-01 00:00:00 UTC", "2020-01-01T00:00Z": "2020-01-01 00:00:00 UTC"},
        {"1969-12-31 23:59:59.999999999": "1969-12-31 23:59:59.999999999", "9999-12-31": "9999-12-31"},
        {"01/01/2020": "2020-01-01", "02/02/2020": "2020-02-02"},
        {"2020-W05": "2020-01-27"},
        {"1.50": "1.5", "NA": "no time", "-3": "-3", "1e3": "1000"},
    ],
)
def test_parser_accepts_variants_of_one_format_in_any_batching(expected):
    assert format_times(parse_batches(list(expected))) == list(expected.values())
    assert format_times(parse_batches([None], *([text] for text in expected))) == ["no time", *expected.values()]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/01/2020", "03/04/2020"], "'03/04/2020' can be read.*%d/%m/%Y or --time-format %m/%d/%Y"),
        (["25/12/20"], "ambiguous"),
        (["25/12/2020", "12/25/2020"], "'12/25/2020' is not '%d/%m/%Y'"),
        (["25/12/2020", "25/12/20"], "'25/12/20' is not"),
        (["2020-12-25", "20-12-25"], "'20-12-25' is not"),
        (["2020-02-28", "2020-02-30"], "'2020-02-30' is not"),
        (["25/12/2020 10:00", "25/12/2020 25:00"], "'25/12/2020 25:00' is not"),
        (["2020-01-01 10:00", "2020-01-01 10:00+02:00"], "no format"),
        (["5", "soon"], "'soon' is not a number"),
        (["soon", "5"], "'soon', which is not a time"),
        (["Dec 25 10:00:01"], "not a time"),
        (["25.12.20", "25.12.2x"], "'25.12.2x' is not"),
        (["25-Dec-65", "25-Dec-75"], "century"),
    ],
)
def test_parser_rejects_ambiguous_or_inconsistent_text(texts, message):
    for batches in [texts], [[text] for text in texts]:
        with expect_error(message) as error_info:
            parse_batches(*batches)
        assert "--time-format" in error_info.value.cli_message


@pytest.mark.parametrize(
    ("batches", "expected_date", "expected_scan_count"),
    [
        ([["2020-03-04"], ["2020-12-25"]], "2020-03-04", 1),
        ([["03/04/2020", "12/25/2020"]], "2020-03-04", 1),
        ([["03/04/2020"], ["25/12/2020"]], "2020-04-03", 1),
        ([["03/04/2020"], [None], ["12/25/2020"]], "2020-03-04", 2),
    ],
)
def test_parser_rescans_only_if_batch_used_other_format(batches, expected_date, expected_scan_count):
    scanner = Mock(side_effect=make_scanner(*batches))

    [times] = parse_time_columns("t", [("", scanner, None)], None)

    assert (format_times(times)[0], scanner.call_count) == (expected_date, expected_scan_count)


@pytest.mark.parametrize("values", [[True], [b"a"], [[1]], [{"a": 1}], [None], [""], [float("nan")]])
def test_parser_rejects_columns_without_times(values):
    with expect_error("--time"):
        parse_batches(values)


def test_parser_applies_time_format_and_rejects_mismatches():
    assert (
        format_times(parse_batches(["03/04/2020 10:00", "04/04/2020"], time_format="%d/%m/%Y %H:%M"))[1] == "2020-04-04"
    )
    assert format_times(parse_batches([14102118], [14102119.0], time_format="%y%m%d%H"))[1] == "2014-10-21 19:00:00"
    assert format_times(parse_batches(["20201225.0"], time_format="%Y%m%d")) == ["2020-12-25"]
    assert format_times(parse_batches([86400.5, 0.0], time_format="%s")) == [
        "1970-01-02 00:00:00.5 UTC",
        "1970-01-01 00:00:00 UTC",
    ]
    assert format_times(parse_batches(["2020-03-04"], time_format="%Y-%d-%m")) == ["2020-04-03"]
    mismatches = {
        "%d/%m/%Y": "25/12/20",
        "%Y-%d-%m": "2020-12-25",
        "%d%m%Y": "1012020",
        "%Y%Q": "1",
        "%Y%I": "1",
        "%H": "12",
    }
    for time_format, text in mismatches.items():
        with expect_error("--time-format"):
            parse_batches([text], time_format=time_format)


@pytest.mark.parametrize(
    "numbers",
    [
        [2**62 + 1, 2**62, -(2**63), 2**63 - 1],
        [2**64 - 1, 2**64 - 2, 0, 10**30],
        ["1600000000.123456789", "1600000000.123456788", "1600000000", "1600000000.0"],
        ["1600000000000.5", "1600000000000.25", "16000000000000000000.5"],
        [2**53 + 1, 2**53, 0.5, 1e300],
        [0.1, 0.1 + 0.2, 0.3, -0.0, 0, -1e-300, -2.5, 7, float("inf")],
        ["0.10000000000000000001", "0.1", "1e400", "1e401"],
    ],
)
def test_parser_preserves_exact_order_of_numbers(numbers):
    texts = [str(number) for number in numbers]
    expected = compute_ranks([Decimal(text) for text in texts])
    for times in (
        parse_batches(texts),
        parse_batches(*([text] for text in texts)),
        parse_batches(*([number] for number in numbers)),
    ):
        assert compute_ranks(times.ticks.tolist()) == expected
        assert NO_TIME not in times.ticks
        assert [times.axis.parse_time(text) for text in texts] == times.ticks.tolist()


def test_parser_gives_comparable_ticks_for_files_of_different_types():
    nanoseconds = pl.Series([1608854400 * 10**9, 1608854400 * 10**9 + 1]).cast(pl.Datetime("ns", "Asia/Tokyo"))
    files = parse_files(nanoseconds, [date(2020, 12, 25), date(9999, 12, 31)], ["25/12/2020"], ["03/04/2021"], [])
    assert compute_ranks([tick for times in files for tick in times.ticks]) == [0, 1, 0, 3, 0, 2]
    assert format_times(files[3]) == ["2021-04-03 00:00:00 UTC"]
    floats, decimals, texts = parse_files(pl.Series([0.1], dtype=pl.Float32), [Decimal("0.10")], ["0.1"])
    assert floats.ticks == decimals.ticks == texts.ticks
    unix, iso = parse_files([1608854400], ["2020-12-25"], time_format="%s")
    assert unix.ticks == iso.ticks
    with expect_error(r"f0 holds numbers.*f1 holds dates"):
        parse_files([1608854400], ["2020-12-25"])
    with expect_error("f2 is ambiguous"):
        parse_files(["25/12/2020"], ["12/25/2020"], ["03/04/2020"])


DAYS = [datetime(2020, 12, day, tzinfo=UTC) for day in range(1, 21)]


@pytest.mark.parametrize(
    "values",
    [
        DAYS,
        [day.date() for day in DAYS],
        [f"{day:%d/%m/%Y}" for day in DAYS],
        [day.timestamp() for day in DAYS],
        [str(int(day.timestamp()) * 1000) for day in DAYS],
    ],
)
def test_since_and_gap_select_same_rows_for_all_types(values):
    times = parse_batches(values)
    axis, ticks = times.axis, times.ticks
    since = {"2020-12-10": 9, "Dec 10, 2020 00:00:00.001": 10, "2020-12-10T01:00+02:00": 9, "9999-01-01": 20}
    assert {text: (ticks < axis.parse_time(text)).sum() for text in since} == since
    gaps = {"7d": 7, "1w": 7, "47h": 1, "1.5d": 1, "1440m": 1, "86399s": 0, "0": 0}
    assert {gap: 10 - (ticks < axis.subtract_gap(ticks[10], gap)).sum() for gap in gaps} == gaps
    assert (ticks < axis.subtract_gap("2020-12-10 12:00", "36h")).sum() == 8
    assert "2020-12-01" in axis.describe_tick(ticks[0])
    assert is_time_sample(pl.Series(values))


def test_since_and_gap_reject_invalid_values():
    dates, numbers = parse_batches(DAYS).axis, parse_batches([2020122518, 2020122619]).axis
    assert numbers.subtract_gap(2020122619, "2.5") == 2020122617
    assert dates.parse_time("2020") == dates.parse_time("2020-01-01")
    for call, message in [
        (lambda: dates.parse_time("03/04/2020"), "more than one way"),
        (lambda: dates.parse_time("12345"), "not a date"),
        (lambda: dates.parse_time(""), "not a date"),
        (lambda: numbers.parse_time("2020-12-25"), "must be a number"),
        (lambda: dates.subtract_gap(0, "7"), "needs a unit"),
        (lambda: dates.subtract_gap(0, "-7d"), "Cannot read"),
        (lambda: dates.subtract_gap(0, "1M"), "Cannot read"),
        (lambda: numbers.subtract_gap(0, "7d"), "plain number"),
    ]:
        with expect_error(message):
            call()


@pytest.mark.parametrize("values", [[1, 2], [5, 1608854400], ["a"], ["1.2.3"], [None], [True], [[1]], [0.5], ["12:30"]])
def test_is_time_sample_returns_false_for_other_values(values):
    assert not is_time_sample(pl.Series(values))
