"""The terminal view of a `Score`: a table of estimates for all rows, and one for each slice."""

from collections.abc import Iterator, Mapping
from math import floor, log10

from rich.console import RenderableType
from rich.text import Text

from splitkit.rendering.text import render_notes, render_paragraph, render_table, render_text, truncate_text
from splitkit.results.score_report import MetricDifference, MetricEstimate, Score, SliceScore

# A smaller relative difference between two standard errors may be the Monte Carlo error of the bootstrap.
MIN_REPORTED_UNDERSTATEMENT = 0.05


def render_score(score: Score) -> Iterator[RenderableType]:
    """Render the estimates of `score`, how they compare with a row bootstrap, and then each slice."""
    yield render_text(f"{score.rows:,} rows, {_describe_method(score)}", "bold")
    yield Text()
    yield from _render_estimates(score, score.confidence)
    yield from render_paragraph(_generate_remarks(score))
    for label, slice_score in score.slices.items():
        units = (
            _describe_clusters(slice_score)
            if slice_score.method == "multiway"
            else f"{slice_score.components:,} component(s)"
        )
        yield Text()
        yield render_text(f"{score.by} = {label}: {slice_score.rows:,} rows, {units}", "bold")
        yield from _render_estimates(slice_score, score.confidence)
    yield from render_notes(score.notes)


def _describe_method(score: Score) -> str:
    if score.method == "multiway":
        return _describe_clusters(score)
    if score.method == "components":
        return f"{score.resamples:,} resamples of {score.components:,} components by {', '.join(score.keys)}"
    return f"{score.resamples:,} resamples of single rows"


def _describe_clusters(score: SliceScore) -> str:
    return "multi-way clusters: " + " and ".join(f"{count:,} by {key}" for key, count in score.clusters.items())


def _list_estimates(score: SliceScore) -> list[tuple[str, str, MetricEstimate]]:
    """List the model name, the metric name and the estimate of each model, and then of each difference."""
    models: list[tuple[str, Mapping[str, MetricEstimate]]] = [*score.models.items(), *score.differences.items()]
    return [(model, metric, estimate) for model, estimates in models for metric, estimate in estimates.items()]


def _render_estimates(score: SliceScore, confidence: float) -> Iterator[RenderableType]:
    """Render the table of estimates, and a sentence for each difference and each missing interval."""
    estimates = _list_estimates(score)
    headers = ["model", "metric", "value", "std. error", f"{100 * confidence:g}% interval"]
    rows = [[truncate_text(model, 24), metric, *_format_estimate(estimate)] for model, metric, estimate in estimates]
    yield render_table(headers, rows, left_aligned=(0, 1))
    for model, metric, estimate in estimates:
        if estimate.value is not None and estimate.low is None:
            if isinstance(estimate, MetricDifference):
                yield render_text(f"{metric}: cannot tell whether {model} differs from zero.")
            else:
                yield render_text(f"{metric} of {model} has no interval: {estimate.no_interval}.")
        elif isinstance(estimate, MetricDifference):
            verdict = "is distinguishable" if estimate.distinguishable else "is not distinguishable"
            yield render_text(f"{metric}: {model} {verdict} from zero.")


def _format_estimate(estimate: MetricEstimate) -> list[str]:
    """Format the value, the standard error and the confidence interval, all with the same number of decimals."""
    if estimate.value is None:
        return ["undefined", "", ""]
    # Only two significant digits of the standard error are meaningful.
    decimal_count = max(0, 1 - floor(log10(estimate.se))) if estimate.se else 4

    def format_number(number: float) -> str:
        return f"{number:.{decimal_count}f}" if decimal_count <= 8 and abs(number) < 1e12 else f"{number:.4g}"

    interval = "cannot tell"
    if estimate.low is not None and estimate.high is not None:
        interval = f"{format_number(estimate.low)} to {format_number(estimate.high)}"
    return [format_number(estimate.value), format_number(estimate.se) if estimate.se else "", interval]


def _generate_remarks(score: Score) -> Iterator[str]:
    """Yield how much a row bootstrap would understate each standard error, and the rows that --margin requires."""
    for model, metric, estimate in _list_estimates(score):
        subject = f"{metric} of {model}"
        if estimate.se and estimate.row_se is not None and not isinstance(estimate, MetricDifference):
            understatement = 1 - estimate.row_se / estimate.se
            if understatement >= MIN_REPORTED_UNDERSTATEMENT:
                yield (
                    f"{subject}: a row bootstrap would understate the error by {understatement:.0%} "
                    f"({estimate.row_se:.2g})."
                )
            else:
                yield f"{subject}: a row bootstrap gives no smaller error."
        if estimate.rows_for_margin:
            yield f"{subject}: a margin of ±{score.margin:g} takes about {estimate.rows_for_margin:,} test rows."
