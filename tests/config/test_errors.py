"""What an error tells a Python caller: its type, its attributes, and a message with keywords instead of flags."""

import pickle

import polars as pl
import pytest

import splitkit
from splitkit.errors import InfeasibleSplitError, InvalidOptionError
from tests.support import make_clustered_giant

FRAME = pl.DataFrame({"id": range(10), "--keys": list("abcdefghij")})


def capture_error(error_type, frame=FRAME, **options):
    """Return the error that `assign` raises with `options`."""
    with pytest.raises(error_type) as exception_info:
        splitkit.assign(frame, **{"keys": "id", **options})
    return exception_info.value


@pytest.mark.parametrize(
    ("options", "expected_python_text", "expected_cli_text"),
    [
        ({"seed": "abc"}, "seed= cannot be 'abc'", "--seed cannot be 'abc'"),
        ({"no_keys": True}, "keys= and no_keys=True", "--keys and --no-keys"),
        ({"keys": None}, "keys='title,thumb', or pass no_keys=True", "--keys title,thumb, or pass --no-keys"),
        ({"list_separator": ";"}, "Add list=", "Add --list"),
        ({"warm": "natural"}, "warm='natural'", "--warm natural"),
        ({"test": 0.6, "val": 0.5}, "test='0.6' and val='0.5'", "--test 0.6 and --val 0.5"),
        ({"header": "no"}, "header= cannot be 'no'", "header cannot be 'no'"),
    ],
)
def test_message_names_keywords_and_cli_message_names_flags(options, expected_python_text, expected_cli_text):
    error = capture_error(InvalidOptionError, **options)

    assert expected_python_text in str(error) and "--" not in str(error)
    assert expected_cli_text in error.cli_message


@pytest.mark.parametrize(
    ("keyword", "value", "expected_hint"),
    [
        ("seed", "abc", "Give an integer."),
        ("folds", 1, "Give an integer from 2 to 100."),
        ("header", "no", "Give True or False."),
        ("warm", "natural", "Add time=."),
        ("giant", "drop", "Choose from: keep, cut."),
        ("time_format", "%Y", "Name it with time=."),
        ("near", "id=70", "Write it like id=0.8."),
        ("keys", "idd", "Did you mean 'id'? Its columns: 'id', '--keys'."),
        ("tset", 0.5, "See help(splitkit.assign)."),
    ],
)
def test_invalid_option_error_sets_option_value_and_hint(keyword, value, expected_hint):
    error = capture_error(InvalidOptionError, **{keyword: value})

    assert (error.option, error.value, error.hint) == (keyword, value, expected_hint)


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"keys": "x --keys"}, "no column 'x --keys'. Did you mean '--keys'? Its columns: 'id', '--keys'."),
        ({"seed": "--keys"}, "cannot be '--keys'."),
        ({"near": "--keys=70"}, "Write it like --keys=0.8."),
    ],
)
def test_messages_preserve_flag_in_column_name_or_value(options, expected_text):
    error = capture_error(InvalidOptionError, **options)

    assert expected_text in str(error) and expected_text in error.cli_message


def test_assign_raises_infeasible_split_error_for_size_above_row_count():
    error = capture_error(InfeasibleSplitError, test=8, val=3)

    assert error.cli_message.startswith("10 rows are too few for --val 3 and --test 8 and a training set.")


@pytest.mark.parametrize(
    "options",
    [{"seed": "abc"}, {"keys": "idd"}, {"tset": 0.5}, {"frame": make_clustered_giant(), "keys": "user,item"}],
    ids=["invalid_value", "unknown_column", "unknown_keyword", "giant_component"],
)
def test_pickling_preserves_error_type_message_and_attributes(options):
    error = capture_error(splitkit.SplitkitError, **options)

    restored_error = pickle.loads(pickle.dumps(error))

    assert (type(restored_error), str(restored_error), vars(restored_error)) == (type(error), str(error), vars(error))
