"""Generic operations on Polars series: transforming only the values that a mask selects, and exploding lists.

Most values need no normalization, so testing all of them and transforming a few is faster than transforming all.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

type SeriesTransform = Callable[[pl.Series], pl.Series]


def transform_where(
    values: pl.Series, mask: pl.Series, transform: SeriesTransform, otherwise: SeriesTransform = lambda values: values
) -> pl.Series:
    """Apply `transform` to the values that `mask` selects, and `otherwise` to the rest.

    `otherwise` must be cheap and must accept any value, because it is called with the whole series.
    """
    selected_count = mask.sum()
    if not selected_count:
        return otherwise(values)
    if selected_count == values.len():
        return transform(values)
    return otherwise(values).clone().scatter(mask.arg_true(), transform(values.filter(mask)))


def transform_matches(text: pl.Series, pattern: str, transform: SeriesTransform) -> pl.Series:
    """Apply `transform` to the values that contain a match of the regular expression `pattern`."""
    return transform_where(text, text.str.contains(pattern), transform)


def transform_with_fast_path(
    values: pl.Series, slow_mask: pl.Series, slow_path: SeriesTransform, fast_path: SeriesTransform
) -> pl.Series:
    """Apply `slow_path`, which must be correct for all values, where `slow_mask` is set, and `fast_path` elsewhere."""
    # Separating the values costs more than the fast path saves on under 20% of them.
    if slow_mask.sum() > 0.8 * values.len():
        return slow_path(values)
    return transform_where(values, slow_mask, slow_path, fast_path)


def explode_lists(lists: pl.Series) -> tuple[NDArray[np.uint32], pl.Series]:
    """Return the row index of each list item, in ascending order, and the items. Null and empty lists give no item."""
    lists = lists.arr.to_list() if isinstance(lists.dtype, pl.Array) else lists
    lengths = lists.list.len().fill_null(0)
    return np.repeat(np.arange(len(lists), dtype=np.uint32), lengths.to_numpy()), lists.filter(lengths > 0).explode()
