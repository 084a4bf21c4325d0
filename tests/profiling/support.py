"""Reading and running the command that a profile suggests."""

from itertools import pairwise

import pytest

import splitkit
from splitkit.cli.commands import app
from splitkit.cli.process import CommandExit


def get_flag_values(profile, flag):
    return [value for argument, value in pairwise(profile.suggestion) if argument == flag]


def run_suggestion(source, profile):
    """Run the suggestion through the command-line parser in this process, and return the stored report."""
    with pytest.raises(CommandExit) as exit_info:
        app(["split", source, *profile.suggestion, "--quiet"], standalone_mode=False)
    assert exit_info.value.exit_code == 0
    return splitkit.report(*get_flag_values(profile, "--out"))
