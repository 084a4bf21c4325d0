"""The pipeline of `score`: parse the options, read the columns, cluster the rows, and score the table and slices."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from splitkit.config.applicability import validate_applicability
from splitkit.config.resolution import resolve_config
from splitkit.config.validation import ColumnNames, DataArgument, parse_integer, parse_names, parse_number, parse_text
from splitkit.core.arrays import AnyArray, BoolArray
from splitkit.core.arrow_types import ColumnBatch
from splitkit.errors import InvalidInputError, InvalidOptionError, validate_choice
from splitkit.execution.run_context import open_run_context
from splitkit.formats.table import ScanRequest, Table
from splitkit.keys.table_hashes import TableHashes
from splitkit.results.score_report import MetricDifference, MetricEstimate, Score, SliceScore
from splitkit.scanning.pipeline import add_similarity_edges, reject_empty_table, scan_keys
from splitkit.scanning.row_attributes import list_path_columns, read_classes
from splitkit.scoring.clusters import MIN_LARGE_SAMPLE_CLUSTER_COUNT, ClusteredSample
from splitkit.scoring.columns import ScoringColumn
from splitkit.scoring.influence import LinearizedMetric
from splitkit.scoring.inputs import MetricArrays, ScoringInputs, build_scoring_inputs, encode_classes
from splitkit.scoring.intervals import IntervalConfig, MetricResults, estimate_intervals
from splitkit.scoring.metrics import METRICS, FMeasure, UndefinedMetricError
from splitkit.values.class_labels import ClassLabels

MAX_SLICE_COUNT = 200
MIN_RESAMPLE_COUNT, MAX_RESAMPLE_COUNT = 100, 100_000


def score_table(
    data: DataArgument,
    options: Mapping[str, Any],
    truth: str,
    pred: ColumnNames,
    metric: ColumnNames | None,
    positive: object,
    by: str | None,
    margin: float | None,
    resamples: int,
    confidence: float,
) -> Score:
    """Score the predictions in `data`.

    `options` holds the parsed key and read options. The other arguments are those of `splitkit.score`, not yet parsed.
    """
    config = resolve_config(options)
    interval_config = _parse_interval_config(resamples, confidence, margin)
    metric_names = _parse_metric_names(metric, positive)
    truth_name, model_names = parse_text("--truth", truth), parse_names("--pred", pred)
    by_names = [] if by is None else [parse_text("--by", by)]
    if not model_names:
        raise InvalidOptionError(t"--pred is empty.", "Name at least one column of predictions.")

    with open_run_context() as context:
        # Read the keys, the truth, the predictions and the slice labels.
        source = context.open_input(data, config, other_columns=[truth_name, *model_names, *by_names])
        truth_name = source.columns.find_column(truth_name)
        model_names = tuple(dict.fromkeys(source.columns.find_columns(model_names)))
        by_paths = [source.columns.resolve_path(name) for name in by_names]
        column_names = tuple(dict.fromkeys([truth_name, *model_names]))
        request = ScanRequest(other_columns=(*column_names, *list_path_columns(by_paths)))
        scanned, hashed_table = scan_keys(context, [source], config, [request])
        (table,) = scanned.tables
        reject_empty_table(table)
        columns = _read_columns(table, column_names)
        slice_labels = read_classes(context, table, by_paths, config)[0] if by_paths else None
        if slice_labels:
            _validate_slice_labels(slice_labels)
        hashes = add_similarity_edges(hashed_table).collect_hashes()

        # Convert the columns to the arrays that each metric takes.
        truth_column = ScoringColumn(truth_name, columns[truth_name])
        predictions = [ScoringColumn(name, columns[name]) for name in model_names]
        is_sliced_by_truth = bool(slice_labels and slice_labels.column == truth_name and not slice_labels.by_quantiles)
        inputs = build_scoring_inputs(
            truth_column, predictions, metric_names, positive, is_sliced_by_truth=is_sliced_by_truth
        )

        # Cluster the dependent rows.
        sample = ClusteredSample.from_hashes(hashes, config.seed)
        if not sample.has_independent_units:
            raise InvalidInputError(
                "All rows form one component, so no standard error can be estimated.", "Use fewer keys, or more rows."
            )

        # Score the whole table, and then each slice.
        scorer = ModelScorer(truth_column, predictions, inputs, sample, hashes, interval_config, is_sliced_by_truth)
        table_score = scorer.score_all_rows()
        slices, slice_notes = scorer.score_slices(slice_labels) if slice_labels else ({}, [])
        return Score(
            **vars(table_score),
            keys=[key.name for key in hashes.keys],
            confidence=interval_config.confidence,
            resamples=interval_config.resample_count,
            margin=interval_config.margin,
            positive=inputs.positive_label,
            by=slice_labels.column if slice_labels else None,
            slices=slices,
            notes=[*table.notes, *inputs.notes, *slice_notes, *_build_sample_notes(sample)],
        )


def _parse_interval_config(resamples: int, confidence: float, margin: float | None) -> IntervalConfig:
    """Validate the types and ranges of the options. A `confidence` of 50 or more is a percentage."""
    resample_count = parse_integer("--resamples", resamples)
    confidence = parse_number("--confidence", confidence)
    margin = None if margin is None else parse_number("--margin", margin)
    if not MIN_RESAMPLE_COUNT <= resample_count <= MAX_RESAMPLE_COUNT:
        raise InvalidOptionError(
            t"--resamples cannot be {resample_count}.",
            f"Give {MIN_RESAMPLE_COUNT} to {MAX_RESAMPLE_COUNT:,}.",
            value=resample_count,
        )
    confidence_level = confidence / 100 if confidence >= 50 else confidence
    if not 0 < confidence_level < 1:
        raise InvalidOptionError(
            t"--confidence cannot be {confidence}.", "Give a fraction between 0 and 1, such as 0.95.", value=confidence
        )
    if margin is not None and not 1e-100 < margin < 1e100:
        raise InvalidOptionError(
            t"--margin cannot be {margin}.", "Give a half-width above 0, such as 0.005.", value=margin
        )
    return IntervalConfig(resample_count, confidence_level, margin)


def _parse_metric_names(metric: ColumnNames | None, positive: object) -> list[str]:
    """Split `metric` at commas, and reject `positive` if none of the named metrics has classes."""
    entries = () if metric is None else parse_names("--metric", metric)
    names = [validate_choice("--metric", name.strip(), METRICS) for entry in entries for name in entry.split(",")]
    has_class_metric = not names or any(METRICS[name].input_kind != "numbers" for name in names)
    validate_applicability({"positive": positive}, {"has_class_metric": has_class_metric})
    return names


def _read_columns(table: Table, names: tuple[str, ...]) -> ColumnBatch:
    """Read whole columns. Each is removed from the batches as it is concatenated, which limits the peak memory."""
    batches = list(table.scan_columns(names, lambda batch, _: batch))
    return {name: pl.concat([batch.pop(name) for batch in batches], rechunk=True) for name in names}


def _validate_slice_labels(labels: ClassLabels) -> None:
    if labels.is_list:
        raise InvalidOptionError(
            t"--by {labels.column!r} holds lists.", "Name a column with one value for each row.", value=labels.column
        )
    if len(labels.names) > MAX_SLICE_COUNT:
        raise InvalidOptionError(
            t"--by {labels.column!r} would give over {MAX_SLICE_COUNT} slices.",
            "Name a column with fewer values.",
            value=labels.column,
        )


@dataclass(frozen=True)
class ModelScorer:
    """Computes all metrics of all models, on the whole table or on its slices. The first model is the baseline."""

    truth: ScoringColumn
    predictions: list[ScoringColumn]
    inputs: ScoringInputs
    sample: ClusteredSample
    hashes: TableHashes
    config: IntervalConfig
    is_sliced_by_truth: bool
    """Whether each slice consists of the rows of one true class."""

    def score_all_rows(self) -> SliceScore:
        results = {
            metric_name: self._score_metric(metric_name, arrays, self.sample, is_slice=False)
            for metric_name, arrays in self.inputs.arrays_by_metric.items()
        }
        return self._build_slice_score(results, self.sample)

    def score_slices(self, labels: ClassLabels) -> tuple[dict[str, SliceScore], list[str]]:
        """Score the rows of each of `labels`. Return the scores by label, and the notes on them."""
        slices = {name: self._score_slice(labels.codes == code) for code, name in enumerate(labels.names)}
        notes = []
        for slice_name, slice_score in slices.items():
            for model, estimates in slice_score.models.items():
                notes += [
                    f"{metric_name} of {model!r} is undefined on the slice {slice_name!r}: {estimate.no_interval}."
                    for metric_name, estimate in estimates.items()
                    if estimate.value is None
                ]
        if any(METRICS[metric_name].is_per_class for metric_name in self.inputs.arrays_by_metric):
            if self.is_sliced_by_truth:
                notes.append("Each slice gives its class's own precision, recall or F1, against all other classes.")
            elif self.inputs.positive_label is None:
                notes.append("A slice's macro average is over the classes that its truth holds.")
        return slices, notes

    def _score_slice(self, row_mask: BoolArray) -> SliceScore:
        sample = self.sample.select_rows(row_mask, self.hashes)
        results = {}
        for metric_name, arrays in self.inputs.arrays_by_metric.items():
            if self.is_sliced_by_truth and METRICS[metric_name].is_per_class:
                results[metric_name] = self._score_class(metric_name, row_index=int(row_mask.argmax()))
            else:
                results[metric_name] = self._score_metric(
                    metric_name, arrays.select_rows(row_mask), sample, is_slice=True
                )
        return self._build_slice_score(results, sample)

    @cached_property
    def _class_codes(self) -> MetricArrays:
        """The class codes of the truth, and of the models that predict labels."""
        return encode_classes(self.truth, [column for column in self.predictions if not column.is_fractional])

    def _score_class(self, metric_name: str, row_index: int) -> MetricResults:
        """Score the true class of the row at `row_index` against all other classes.

        Precision and F1 depend on false positives, so the sample also has the rows that any model assigns to the class.
        """
        class_code = self._class_codes.truth[row_index]
        class_mask = self._class_codes.truth == class_code
        binary_arrays = self.inputs.arrays_by_metric[metric_name]
        predicted_masks, undefined_estimates = {}, {}
        for model in binary_arrays.predictions:
            if model in self._class_codes.predictions:
                predicted_masks[model] = self._class_codes.predictions[model] == class_code
            elif binary_arrays.truth[row_index] or len(self.truth.labels.names) == 2:
                # A probability only distinguishes the positive class from the rest.
                predicted_masks[model] = binary_arrays.predictions[model] == binary_arrays.truth[row_index]
            else:
                undefined_estimates[model] = _build_undefined_estimate("its probabilities are of another class")
        row_mask = np.logical_or.reduce([class_mask, *predicted_masks.values()])
        sample = self.sample.select_rows(row_mask, self.hashes)
        arrays = MetricArrays(class_mask, predicted_masks).select_rows(row_mask)
        estimates, differences = self._score_metric(metric_name, arrays, sample, is_slice=True)
        return estimates | undefined_estimates, differences

    def _score_metric(
        self, metric_name: str, arrays: MetricArrays, sample: ClusteredSample, *, is_slice: bool
    ) -> MetricResults:
        """Estimate one metric for all models. An undefined metric is an error, unless `is_slice`."""
        metrics, undefined_estimates = {}, {}
        for model, predictions in arrays.predictions.items():
            try:
                metrics[model] = _linearize_metric(metric_name, arrays.truth, predictions, is_slice)
            except UndefinedMetricError as error:
                if not is_slice:
                    raise InvalidInputError(
                        f"{metric_name} of {model!r} is undefined: {error}.",
                        t"Choose another --metric.",
                        flag="--metric",
                        value=metric_name,
                    ) from None
                undefined_estimates[model] = _build_undefined_estimate(str(error))
        estimates, differences = estimate_intervals(
            metrics, self.predictions[0].name, METRICS[metric_name].interval_kind, sample, self.config
        )
        return estimates | undefined_estimates, differences

    def _build_slice_score(self, results: dict[str, MetricResults], sample: ClusteredSample) -> SliceScore:
        """Regroup `results`, which are indexed by metric and then by model, by model and then by metric."""
        models: dict[str, dict[str, MetricEstimate]] = {column.name: {} for column in self.predictions}
        model_pairs: dict[str, dict[str, MetricDifference]] = {}
        for metric_name, (estimates, differences) in results.items():
            for model, estimate in estimates.items():
                models[model][metric_name] = estimate
            for model, difference in differences.items():
                model_pairs.setdefault(f"{model} - {self.predictions[0].name}", {})[metric_name] = difference
        clusterings = sample.multiway.clusterings if sample.multiway else {}
        cluster_counts = {name: len(clustering.sizes) for name, clustering in clusterings.items()}
        return SliceScore(
            sample.row_count, sample.component_count, sample.dependence, cluster_counts, models, model_pairs
        )


def _build_undefined_estimate(reason: str) -> MetricEstimate:
    return MetricEstimate(None, None, None, None, no_interval=reason)


def _linearize_metric(metric_name: str, truth: AnyArray, predictions: AnyArray, is_slice: bool) -> LinearizedMetric:
    linearize = METRICS[metric_name].linearize
    if is_slice and isinstance(linearize, FMeasure) and truth.dtype != bool:
        # A class that the slice lacks would otherwise enter the average, with a score of 0, if one row predicts it.
        return linearize.linearize_macro_average(truth, predictions, true_classes_only=True)
    return linearize(truth, predictions)


def _build_sample_notes(sample: ClusteredSample) -> list[str]:
    """Explain an absence of keys, multi-way clustering, and a small effective sample size."""
    if sample.components is None:
        return ["Rows were resampled one by one. If some are related, these error bars are too narrow: give --keys."]
    notes = []
    if sample.multiway:
        giant_fraction = sample.components.sizes.max() / sample.row_count
        notes.append(
            f"Shared values chain {giant_fraction:.0%} of the rows into one component. "
            "So the error bars are multi-way: they take rows to be related only if they share a value."
        )
    cluster_count = sample.count_effective_clusters()
    if cluster_count < MIN_LARGE_SAMPLE_CLUSTER_COUNT:
        notes.append(
            f"The sample is worth about {cluster_count:.0f} equal {sample.unit_name}, "
            "so the interval is a wide t-interval."
        )
    return notes
