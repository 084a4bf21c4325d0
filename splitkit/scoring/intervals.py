"""Confidence intervals for one metric of each model, and for the paired differences between models.

An interval starts as value ± t * standard error. It is then adjusted for the range, skew and bias of the metric, so
that it keeps its coverage on small samples. docs/error-bars.md lists the adjustments and the measured coverage.
"""

from dataclasses import dataclass, replace
from functools import cache
from math import ceil, exp, hypot, sqrt
from statistics import NormalDist

import numpy as np

from splitkit.results.score_report import MetricDifference, MetricEstimate
from splitkit.scoring.clusters import ClusteredSample
from splitkit.scoring.influence import LinearizedMetric
from splitkit.scoring.metrics import IntervalKind
from splitkit.scoring.variance import UncertaintyEstimate, estimate_uncertainties

type MetricResults = tuple[dict[str, MetricEstimate], dict[str, MetricDifference]]
"""One metric's estimates, and its differences from the baseline model, both by model name."""

# A small sample often lacks the rare cluster with large errors, and then shows both a good score and a low variance.
# The interval is therefore extended toward worse scores, by less as the sample grows. These factors are calibrated
# with tests/scoring/simulations.py.
LOSS_WIDENING_FACTOR = 1.3
RANKING_WIDENING_FACTOR = 1.0
# A class that occurs in fewer clusters is rare: its score cannot be estimated.
MIN_CLASS_CLUSTER_COUNT = 5
# A smaller standard error, relative to the scale of its metric, is a rounding error.
MIN_RELATIVE_STANDARD_ERROR = 1e-13

SINGLE_COMPONENT_REASON = "all rows form one component"
NO_VARIATION_REASON = "it varies too little in this sample, which does not make it certain"


@dataclass(frozen=True)
class IntervalConfig:
    resample_count: int
    confidence: float
    margin: float | None
    """The half-width for which to report the required row count."""


def estimate_intervals(
    metrics: dict[str, LinearizedMetric],
    baseline_model: str,
    kind: IntervalKind,
    sample: ClusteredSample,
    config: IntervalConfig,
) -> MetricResults:
    """Estimate an interval for each model, and for its difference from `baseline_model`.

    `metrics` is indexed by model name, and omits the models for which the metric is undefined.
    """
    if not metrics:
        return {}, {}
    paired_metrics = {
        model: metric - metrics[baseline_model]
        for model, metric in metrics.items()
        if model != baseline_model and baseline_model in metrics
    }
    uncertainties = estimate_uncertainties([*metrics.values(), *paired_metrics.values()], sample, config.resample_count)
    scales = {model: abs(metric.value) if kind == "loss" else 1.0 for model, metric in metrics.items()}

    estimates, differences = {}, {}
    for (model, metric), uncertainty in zip(metrics.items(), uncertainties[: len(metrics)], strict=True):
        uncertainty = _discard_rounding_error(uncertainty, scales[model])
        estimates[model] = _build_model_estimate(metric, uncertainty, kind, sample, config)
    for (model, metric), uncertainty in zip(paired_metrics.items(), uncertainties[len(metrics) :], strict=True):
        uncertainty = _discard_rounding_error(uncertainty, scales[model])
        paired_estimate = _build_estimate(metric, uncertainty, "difference", sample, config)
        differences[model] = _build_difference(paired_estimate, estimates[model], estimates[baseline_model])
    return estimates, differences


def _discard_rounding_error(uncertainty: UncertaintyEstimate, scale: float) -> UncertaintyEstimate:
    if uncertainty.standard_error > MIN_RELATIVE_STANDARD_ERROR * scale:
        return uncertainty
    return replace(uncertainty, standard_error=0.0, degrees_of_freedom=uncertainty.effective_cluster_count - 1)


def _build_model_estimate(
    metric: LinearizedMetric,
    uncertainty: UncertaintyEstimate,
    kind: IntervalKind,
    sample: ClusteredSample,
    config: IntervalConfig,
) -> MetricEstimate:
    """Build one model's estimate. A macro average gets a wider interval, or none if too many classes are rare."""
    if kind in ("proportion", "ranking"):
        metric = replace(metric, value=min(1.0, max(0.0, metric.value)))
    if metric.macro_average is None:
        return _build_estimate(metric, uncertainty, kind, sample, config)

    class_mask = metric.macro_average.class_mask
    counts_by_column = [
        sample.count_clusters_by_class(codes, len(class_mask)) for codes in metric.macro_average.denominator_codes
    ]
    cluster_counts = np.mean(counts_by_column, axis=0)[class_mask]
    class_count, rare_class_count = len(cluster_counts), int((cluster_counts < MIN_CLASS_CLUSTER_COUNT).sum())
    # A rare class could have any score, and other rare classes are probably missing from the sample.
    if rare_class_count / class_count > uncertainty.standard_error and sample.has_independent_units:
        reason = (
            f"{rare_class_count:,} of its {class_count:,} classes occur in fewer than {MIN_CLASS_CLUSTER_COUNT} "
            f"{sample.unit_name}, so the average may be far off. Use accuracy, one class (--positive) or more rows"
        )
        return MetricEstimate(metric.value, None, None, None, no_interval=reason)

    # Bessel's correction: each class's variance is measured around that class's score, which costs it one cluster.
    class_correction = float(np.mean(1 / np.maximum(cluster_counts - 1, MIN_CLASS_CLUSTER_COUNT - 1)))
    sample_correction = 1 / max(uncertainty.effective_cluster_count, MIN_CLASS_CLUSTER_COUNT - 1)
    standard_error = uncertainty.standard_error * sqrt(1 + max(0.0, class_correction - sample_correction))
    return _build_estimate(metric, replace(uncertainty, standard_error=standard_error), kind, sample, config)


def _build_estimate(
    metric: LinearizedMetric,
    uncertainty: UncertaintyEstimate,
    kind: IntervalKind,
    sample: ClusteredSample,
    config: IntervalConfig,
) -> MetricEstimate:
    """Compute the interval, extend it by the bias and tail shift of `metric`, and size a sample for the margin."""
    if not sample.has_independent_units:
        return MetricEstimate(metric.value, None, None, None, no_interval=SINGLE_COMPONENT_REASON)
    standard_error = uncertainty.standard_error
    row_standard_error = uncertainty.row_standard_error if sample.components else None
    bounds = _compute_bounds(metric.value, uncertainty, config.confidence, kind)
    if bounds is None:
        return MetricEstimate(
            metric.value, standard_error, None, None, row_standard_error, no_interval=NO_VARIATION_REASON
        )

    low, high = bounds
    if standard_error and uncertainty.row_standard_error:
        # With dependent rows, the tail shift grows like the standard error, and the bias like the variance.
        design_factor = standard_error / uncertainty.row_standard_error
        shift = metric.tail_shift * design_factor - metric.bias * design_factor**2
        low, high = low + min(0.0, shift), high + max(0.0, shift)
    if kind == "proportion":
        high = min(high, 1.0)
    required_row_count = None
    if config.margin and standard_error:
        half_width = NormalDist().inv_cdf((1 + config.confidence) / 2) * standard_error
        required_row_count = ceil(sample.row_count * (half_width / config.margin) ** 2)
    return MetricEstimate(metric.value, standard_error, low, high, row_standard_error, required_row_count)


def _build_difference(paired: MetricEstimate, model: MetricEstimate, baseline: MetricEstimate) -> MetricDifference:
    """Convert `paired`, the estimate of `model` minus `baseline`. It has no interval if either lacks an `se`."""
    for estimate in model, baseline:
        if estimate.se is None:
            return MetricDifference(paired.value, None, None, None, no_interval=estimate.no_interval)
    low, high, reason = paired.low, paired.high, paired.no_interval
    if low is None and not (model.low is None or model.high is None or baseline.low is None or baseline.high is None):
        # The difference has no variance in this sample, but the intervals of the two models still bound it.
        low, high, reason = model.low - baseline.high, model.high - baseline.low, None
    excludes_zero = low is not None and high is not None and (low > 0 or high < 0)
    return MetricDifference(
        paired.value, paired.se, low, high, paired.row_se, paired.rows_for_margin, reason, excludes_zero
    )


def _compute_bounds(
    value: float, uncertainty: UncertaintyEstimate, confidence: float, kind: IntervalKind
) -> tuple[float, float] | None:
    """Compute the interval of this `kind` around `value`. Return None if it needs a variance that the sample lacks."""
    t_quantile = compute_t_quantile(confidence, max(1.0, round(uncertainty.degrees_of_freedom, 1)))
    standard_error, cluster_count = uncertainty.standard_error, uncertainty.effective_cluster_count
    has_variance = standard_error > 0 and cluster_count > 1
    if kind in ("proportion", "ranking"):
        if not has_variance or value in (0, 1):
            # No failure in n independent trials is still consistent with a positive failure rate.
            return _compute_wilson_bounds(value, cluster_count, t_quantile)
        trial_count = value * (1 - value) / standard_error**2
        low, high = _compute_wilson_bounds(value, trial_count, t_quantile)
        if kind == "ranking":
            # Count the rows of the minority class, divided by the design effect.
            independent_fraction = min(1.0, uncertainty.row_standard_error / standard_error) ** 2
            independent_count = max(cluster_count, uncertainty.effective_row_count * independent_fraction)
            reduced_trial_count = 1 / (1 / trial_count + RANKING_WIDENING_FACTOR / independent_count**2)
            low, _ = _compute_wilson_bounds(value, reduced_trial_count, t_quantile)
        return low, high
    if not has_variance:
        return None
    if kind == "loss":
        return _compute_loss_bounds(value, uncertainty, t_quantile)
    if kind == "one minus loss" and value < 1:
        low, high = _compute_loss_bounds(1 - value, uncertainty, t_quantile)
        return 1 - high, 1 - low
    return value - t_quantile * standard_error, value + t_quantile * standard_error


def _compute_wilson_bounds(proportion: float, trial_count: float, t_quantile: float) -> tuple[float, float]:
    """Compute the Wilson score interval, which contains `proportion`. `trial_count` can be fractional."""
    shrinkage = t_quantile * t_quantile / trial_count
    center = (proportion + shrinkage / 2) / (1 + shrinkage)
    half_width = sqrt(shrinkage * proportion * (1 - proportion) + shrinkage * shrinkage / 4) / (1 + shrinkage)
    return max(0.0, min(proportion, center - half_width)), min(1.0, max(proportion, center + half_width))


def _compute_loss_bounds(loss: float, uncertainty: UncertaintyEstimate, t_quantile: float) -> tuple[float, float]:
    """Compute the lower bound on the linear scale, and the widened upper bound on the log scale."""
    widening = hypot(1, LOSS_WIDENING_FACTOR / sqrt(max(1.0, uncertainty.degrees_of_freedom)))
    relative_error = uncertainty.standard_error / loss * widening
    return max(0.0, loss - t_quantile * uncertainty.standard_error), loss * exp(min(t_quantile * relative_error, 50))


@cache
def compute_t_quantile(confidence: float, degrees_of_freedom: float) -> float:
    """Compute the two-sided critical value of Student's t-distribution.

    With n degrees of freedom and t = sqrt(n) tan(angle), the density is proportional to cos(angle)^(n - 1), which the
    midpoint rule integrates. For large n, the first term of the Cornish-Fisher expansion is enough.
    """
    if degrees_of_freedom > 1000:
        normal_quantile = NormalDist().inv_cdf((1 + confidence) / 2)
        return normal_quantile + (normal_quantile**3 + normal_quantile) / (4 * degrees_of_freedom)
    angles = np.linspace(0, np.pi / 2, 8193)
    midpoints = (angles[1:] + angles[:-1]) / 2
    cumulative_mass = np.append(0, np.cumsum(np.cos(midpoints) ** (degrees_of_freedom - 1)))
    return sqrt(degrees_of_freedom) * float(
        np.tan(np.interp(confidence, cumulative_mass / cumulative_mass[-1], angles))
    )
