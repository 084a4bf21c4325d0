"""The public function `score`."""

from splitkit.config.resolution import parse_options
from splitkit.config.validation import ColumnEntries, ColumnNames, DataArgument, reject_unknown_keywords
from splitkit.results.score_report import Score
from splitkit.scoring.pipeline import score_table


@reject_unknown_keywords
def score(
    data: DataArgument,
    *,
    truth: str,
    pred: ColumnNames,
    metric: ColumnNames | None = None,
    positive: object = None,
    by: str | None = None,
    margin: float | None = None,
    resamples: int = 1000,
    confidence: float = 0.95,
    seed: int | None = None,
    keys: ColumnNames | None = None,
    no_keys: bool = False,
    exact: ColumnNames | None = None,
    ignore: ColumnEntries | None = None,
    list: ColumnNames | None = None,
    list_separator: str | None = None,
    extract: ColumnEntries | None = None,
    near: ColumnEntries | None = None,
    files: ColumnNames | None = None,
    separator: str | None = None,
    header: bool | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    text: ColumnNames | None = None,
) -> Score:
    """Score predictions in files or a frame, with confidence intervals that allow for dependent rows.

        splitkit.score("predictions.parquet", truth="y", pred="p", keys=["title", "thumb"], metric="rmse")

    Args:
        truth: The column of true values.
        pred: The column of predictions, or several to compare each later one with the first.
        metric: The name of a metric, or several. By default, they are inferred from the columns.
        positive: The label of the positive class.
        by: A column whose values define slices of the rows. Each slice is also scored separately.
        margin: A target half-width of the intervals. Each estimate reports the row count that it requires.
        resamples: The number of bootstrap resamples.
        confidence: The confidence level of the intervals.

    The other options are those of `splitkit.split`.

    Returns:
        Each model's metrics with their intervals, the differences between models, and the slices.

    Raises:
        SplitkitError: An option or the input is invalid, or a metric is undefined.
    """
    return score_table(data, parse_options(locals()), truth, pred, metric, positive, by, margin, resamples, confidence)
