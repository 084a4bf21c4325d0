"""A small table of predictions, and scikit-learn's implementation of each metric."""

import numpy as np
import polars as pl
from sklearn import metrics

import splitkit

RNG = np.random.default_rng(0)
TRUTH = RNG.integers(2, size=3000)
# Rounding gives many ties, and clipping gives some probabilities of exactly 0 and 1.
PROBABILITIES = np.clip(0.35 + 0.3 * TRUTH + RNG.normal(0, 0.25, 3000), 0, 1).round(1)
PREDICTION_FRAME = pl.DataFrame(
    {"y": TRUTH, "p": PROBABILITIES, "label": (PROBABILITIES >= 0.5) * 1, "g": np.arange(3000) // 6}
)
# For each metric, the reference implementation and the column of predictions that it takes.
REFERENCE_METRICS = frozendict(
    rmse=(metrics.root_mean_squared_error, "p"),
    mae=(metrics.mean_absolute_error, "p"),
    r2=(metrics.r2_score, "p"),
    accuracy=(metrics.accuracy_score, "label"),
    precision=(metrics.precision_score, "label"),
    recall=(metrics.recall_score, "label"),
    f1=(metrics.f1_score, "label"),
    auroc=(metrics.roc_auc_score, "p"),
    average_precision=(metrics.average_precision_score, "p"),
    logloss=(metrics.log_loss, "p"),
)


def estimate_metric(columns, metric, pred="p", **options):
    """Return the estimate of `metric` for the column `pred` against the truth `y`."""
    return splitkit.score(pl.DataFrame(columns), truth="y", pred=pred, metric=metric, **options).models[pred][metric]
