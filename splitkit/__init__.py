"""Train and test splits that do not leak, hit the asked share, and favour no component size."""

# Lazy, so that `splitkit --help` does not wait for Polars.
lazy from splitkit.api.assign import assign, components
lazy from splitkit.api.check import check
lazy from splitkit.api.kfold import ComponentKFold
lazy from splitkit.api.report import report
lazy from splitkit.api.score import score
lazy from splitkit.api.split import split
lazy from splitkit.errors import SplitkitError
lazy from splitkit.results.check_report import Check
lazy from splitkit.results.profile_report import Profile
lazy from splitkit.results.score_report import Score
lazy from splitkit.results.split_report import Giant, GiantError, Report

__version__ = "0.2.0"
__all__ = [
    "Check",
    "ComponentKFold",
    "Giant",
    "GiantError",
    "Profile",
    "Report",
    "Score",
    "SplitkitError",
    "assign",
    "check",
    "components",
    "report",
    "score",
    "split",
]
