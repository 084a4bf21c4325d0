"""The config file that lets Hugging Face's `load_dataset` read a split directory."""

import os

import polars as pl
import pytest
lazy import datasets

import splitkit
from splitkit.formats.registry import WRITERS
from tests.support import (
    KEYS,
    SAMPLE,
    expect_error,
    read_directory_bytes,
    read_split_by_row_id,
    write_content,
    write_frame,
)

pytestmark = pytest.mark.filterwarnings("default")
CONFIG_PATH = "splits/.huggingface.yaml"


def load_dataset():
    return datasets.load_dataset("splits", cache_dir="cache")


def load_split_by_row_id():
    pairs = [(row_id, name) for name, split in load_dataset().items() for row_id in split["id"][:]]
    assert len(pairs) == len(dict(pairs))
    return dict(pairs)


@pytest.mark.parametrize("output_format", WRITERS)
@pytest.mark.parametrize(
    ("sizes", "layout"),
    [({"val": 0.1, "train": 0.5}, {}), ({"folds": 3, "test": 0.2}, {"shards": True, "compression": "gzip"})],
    ids=["unused rows", "sharded folds"],
)
def test_load_dataset_returns_only_assigned_splits(sizes, layout, output_format):
    write_options = {"format": output_format, **layout}
    splitkit.split(SAMPLE, keys=KEYS, **sizes, **write_options)
    splitkit.split(SAMPLE, keys=KEYS, seed=1, out="splits/second", **write_options)
    assignments = zip(pl.read_parquet(SAMPLE)["id"], splitkit.assign(SAMPLE, keys=KEYS, **sizes), strict=True)
    assert load_split_by_row_id() == {row_id: name for row_id, name in assignments if name != "unused"}


def test_load_dataset_reloads_replaced_split():
    for options in {"val": 0.1}, {}, {"seed": 1}:
        splitkit.split(SAMPLE, keys=KEYS, force=True, **options)
        assert load_split_by_row_id() == read_split_by_row_id()


@pytest.mark.parametrize("make_input", [write_frame, pl.DataFrame.clone])
def test_load_dataset_reloads_changed_values(make_input):
    for label in 0, 1:
        splitkit.split(make_input(pl.DataFrame({"id": range(50), "label": label})), no_keys=True, force=True)
        assert set(load_dataset()["test"]["label"][:]) == {label}


def test_split_requires_force_to_replace_foreign_config():
    os.mkdir("splits")
    write_content("license: mit\n", CONFIG_PATH)
    with expect_error("huggingface.yaml was not written by splitkit"):
        splitkit.split(SAMPLE, keys=KEYS)
    assert read_directory_bytes() == {".huggingface.yaml": b"license: mit\n"}
    splitkit.split(SAMPLE, keys=KEYS, force=True)
    assert load_split_by_row_id() == read_split_by_row_id()


def test_split_replaces_generated_config_without_force():
    splitkit.split(SAMPLE, keys=KEYS, val=0.1)
    for name in "train.parquet", "validation.parquet", "test.parquet", "_manifest.json":
        os.remove(f"splits/{name}")
    splitkit.split(SAMPLE, keys=KEYS)
    assert load_split_by_row_id() == read_split_by_row_id()


def test_check_preserves_config():
    splitkit.split(SAMPLE, keys=KEYS)
    original_files = read_directory_bytes()
    splitkit.check("splits", out="splits")
    assert original_files.items() < read_directory_bytes().items()
