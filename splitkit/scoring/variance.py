"""Standard errors of linearized metrics: by a cluster bootstrap, or by a multi-way jackknife if keys are crossed."""

from dataclasses import dataclass
from math import inf, sqrt

import numpy as np

from splitkit.core.arrays import Float64Array
from splitkit.core.seeding import compute_splitmix64, derive_seed
from splitkit.scoring.clusters import MIN_LARGE_SAMPLE_CLUSTER_COUNT, ClusteredSample, MultiwayClustering, RowClustering
from splitkit.scoring.influence import LinearizedMetric

RESAMPLE_STREAM = 2
RESAMPLE_BATCH_SIZE = 32
# With fewer degrees of freedom, a variance estimate depends strongly on which clusters happen to have errors.
MIN_STABLE_DEGREES_OF_FREEDOM = 100
# A smaller sum of weights is a rounding error.
MIN_WEIGHT_SUM = 1e-9


@dataclass(frozen=True)
class UncertaintyEstimate:
    """The standard error of a metric, and the sample sizes that determine its interval."""

    standard_error: float
    row_standard_error: float
    """The standard error if the rows were independent."""
    effective_row_count: float
    effective_cluster_count: float
    degrees_of_freedom: float


def estimate_uncertainties(
    metrics: list[LinearizedMetric], sample: ClusteredSample, resample_count: int
) -> list[UncertaintyEstimate]:
    """Estimate the uncertainty of each of `metrics`. The bootstrap uses the same resamples for all of them."""
    if sample.multiway:
        return [_estimate_multiway_uncertainty(metric, sample, sample.multiway) for metric in metrics]
    units = sample.bootstrap_units
    # The axes are the metric, influence or weight, and the non-empty unit.
    unit_sums = np.array([_sum_influence_and_weights(metric, units) for metric in metrics])[:, :, units.sizes > 0]
    resample_sums = _compute_bootstrap_sums(unit_sums, resample_count, derive_seed(sample.seed, RESAMPLE_STREAM))
    return [
        _estimate_one_way_uncertainty(metric, sample, unit_sums[index], resample_sums[index])
        for index, metric in enumerate(metrics)
    ]


def _estimate_one_way_uncertainty(
    metric: LinearizedMetric, sample: ClusteredSample, unit_sums: Float64Array, resample_sums: Float64Array
) -> UncertaintyEstimate:
    """Use the bootstrap variance. Both arrays hold influence sums and weight sums, by unit and by resample."""
    shifts = _compute_metric_shifts(*resample_sums)
    variance = float(shifts.var(ddof=1)) if len(shifts) > 1 else 0.0
    jackknife_variance, degrees_of_freedom = _compute_jackknife_variance(*unit_sums)
    cluster_count = sample.count_effective_clusters(metric.weights)
    if cluster_count < MIN_LARGE_SAMPLE_CLUSTER_COUNT:
        # The bootstrap underestimates the variance of few clusters.
        variance = max(variance, jackknife_variance)
    if sample.components:
        variance, degrees_of_freedom = _apply_variance_floor(variance, degrees_of_freedom, metric, sample.components)
    return _build_uncertainty(metric, variance, cluster_count, degrees_of_freedom)


def _estimate_multiway_uncertainty(
    metric: LinearizedMetric, sample: ClusteredSample, multiway: MultiwayClustering
) -> UncertaintyEstimate:
    """Apply Cameron, Gelbach and Miller's estimator: add the clusterings' variances, and subtract their overlap."""
    variances, min_degrees_of_freedom = [], inf
    for clustering in multiway.clusterings.values():
        variance, degrees_of_freedom = _compute_jackknife_variance(*_sum_influence_and_weights(metric, clustering))
        variance, degrees_of_freedom = _apply_variance_floor(variance, degrees_of_freedom, metric, clustering)
        variances.append(variance)
        min_degrees_of_freedom = min(min_degrees_of_freedom, degrees_of_freedom)
    intersection_variances = multiway.intersections.sum_by_cluster(metric.influence) ** 2
    variance = sum(variances) - float((intersection_variances * multiway.overcounts).sum())
    # The subtraction can remove too much. Rows that share values are never more informative than rows that share none.
    variance = max(variance, float(intersection_variances.sum()))
    cluster_count = sample.count_effective_clusters(metric.weights)
    return _build_uncertainty(metric, variance, cluster_count, min_degrees_of_freedom)


def _build_uncertainty(
    metric: LinearizedMetric, variance: float, effective_cluster_count: float, degrees_of_freedom: float
) -> UncertaintyEstimate:
    return UncertaintyEstimate(
        standard_error=sqrt(variance),
        row_standard_error=sqrt(_sum_squares(metric.influence)),
        effective_row_count=metric.effective_row_count,
        effective_cluster_count=effective_cluster_count,
        degrees_of_freedom=min(degrees_of_freedom, effective_cluster_count - 1),
    )


def _sum_influence_and_weights(
    metric: LinearizedMetric, clustering: RowClustering
) -> tuple[Float64Array, Float64Array]:
    row_count = len(metric.influence)
    weight_sums = clustering.sizes / row_count if metric.weights is None else clustering.sum_by_cluster(metric.weights)
    return clustering.sum_by_cluster(metric.influence), weight_sums


def _sum_squares(values: Float64Array) -> float:
    return float(np.einsum("i,i", values, values))


def _compute_metric_shifts(influence_sums: Float64Array, weight_sums: Float64Array) -> Float64Array:
    """Compute the change of the metric on each resample, omitting those on which it is undefined."""
    defined_mask = weight_sums > MIN_WEIGHT_SUM
    return influence_sums[defined_mask] / weight_sums[defined_mask]


def _compute_bootstrap_sums(unit_sums: Float64Array, resample_count: int, seed: int) -> Float64Array:
    """Resample the units on the last axis of `unit_sums` with replacement, and replace that axis with the totals."""
    unit_count = unit_sums.shape[-1]
    batch_sums = []
    for start in range(0, resample_count, RESAMPLE_BATCH_SIZE):
        batch_size = min(RESAMPLE_BATCH_SIZE, resample_count - start)
        counters = np.arange(start * unit_count, (start + batch_size) * unit_count)
        random_bits = compute_splitmix64(counters, seed) >> np.uint64(32)
        # Multiply-shift range reduction maps 32 random bits to an index below `unit_count`.
        indices = (random_bits * np.uint64(unit_count) >> np.uint64(32)).view(np.int64).reshape(batch_size, unit_count)
        # An offset for each resample lets one `bincount` count the whole batch.
        indices += np.arange(batch_size)[:, None] * unit_count
        multiplicities = np.bincount(indices.ravel(), minlength=batch_size * unit_count).reshape(batch_size, unit_count)
        batch_sums.append(unit_sums @ multiplicities.T.astype(float))
    return np.concatenate(batch_sums, axis=-1)


def _compute_jackknife_variance(influence_sums: Float64Array, weight_sums: Float64Array) -> tuple[float, float]:
    """Compute the leave-one-cluster-out variance, and its degrees of freedom by Satterthwaite's approximation.

    The degrees of freedom are low if a few clusters contribute most of the variance.
    """
    shifts = _compute_metric_shifts(-influence_sums, 1 - weight_sums)
    if len(shifts) < 2 or not shifts.std():
        return 0.0, inf
    squared_z_scores = ((shifts - shifts.mean()) / shifts.std()) ** 2
    return float(shifts.var()) * (len(shifts) - 1), 2 * len(shifts) / max(float(squared_z_scores.var()), 1e-9)


def _apply_variance_floor(
    variance: float, degrees_of_freedom: float, metric: LinearizedMetric, clustering: RowClustering
) -> tuple[float, float]:
    """Raise an unstable `variance` to the pooled variance, and `degrees_of_freedom` by the square of that factor."""
    if degrees_of_freedom >= MIN_STABLE_DEGREES_OF_FREEDOM or not variance:
        return variance, degrees_of_freedom
    floored_variance = max(variance, _compute_pooled_variance(metric, clustering))
    return floored_variance, degrees_of_freedom * min(floored_variance / variance, MIN_STABLE_DEGREES_OF_FREEDOM) ** 2


def _compute_pooled_variance(metric: LinearizedMetric, clustering: RowClustering) -> float:
    """Compute the variance if all clusters have the same intraclass correlation, by Kish's design effect.

    A sample whose large clusters all happen to be predicted correctly shows little variance. But the small clusters
    with errors show whether errors are correlated, and therefore what an error in a large cluster would cost.
    """
    sizes = contributing_counts = clustering.sizes.astype(float)
    if metric.weights is not None:
        sizes = clustering.sum_by_cluster(metric.weights > 0)
        contributing_counts = clustering.sum_by_cluster((metric.weights > 0) | (metric.influence != 0))
    square_sums = clustering.sum_by_cluster(metric.influence**2)
    independent_variance = float(square_sums.sum())
    # This is the variance that clustering would add if the rows of each cluster were identical.
    max_covariance = float(((contributing_counts - 1) * square_sums).sum())
    if not max_covariance:
        return 0.0
    correlation = (_sum_squares(clustering.sum_by_cluster(metric.influence)) - independent_variance) / max_covariance
    mean_neighbor_count = float((sizes * (sizes - 1)).sum() / sizes.sum())
    return independent_variance * (1 + correlation * mean_neighbor_count)
