"""Inference of the similarity kind of a column."""

import polars as pl
import pytest

from splitkit.errors import InvalidOptionError
from splitkit.similarity.kinds import infer_similarity_kind, measure_text_length


@pytest.mark.parametrize(
    ("dtype", "mean_length", "expected"),
    [
        (pl.String, 60, "text"),
        (pl.String, None, "text"),
        (pl.Categorical(), 2000, "documents"),
        (pl.Binary, None, "images"),
        (pl.Struct({"bytes": pl.Binary, "path": pl.String}), None, "images"),
        (pl.List(pl.Float64), None, "vectors"),
        (pl.Array(pl.Float32, 3), None, "vectors"),
    ],
)
def test_kind_depends_on_data_type_and_mean_length(dtype, mean_length, expected):
    assert infer_similarity_kind("column", dtype, mean_length) == expected


@pytest.mark.parametrize("dtype", [pl.Int64, pl.List(pl.String), pl.List(pl.Int64), pl.Struct({"x": pl.Binary})])
def test_kind_inference_rejects_unsupported_data_type(dtype):
    with pytest.raises(InvalidOptionError, match=r"'price' has the type .* compares text, images or lists of floats"):
        infer_similarity_kind("price", dtype, None)


def test_text_length_counts_characters_and_skips_empty_values():
    assert measure_text_length(pl.Series(["中文", "abc", "", None])) == (5, 2)
    assert measure_text_length(pl.Series([b"abc"])) == (0, 0)
