"""Shared test helpers: CLI runners, input generators, output readers, and oracles that share no code with splitkit."""

import json
import os
import re
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import splitkit
from tests.reference_normalization import normalize_value

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "sample_data" / "data.parquet"
SAMPLE_FRAME = pl.read_parquet(SAMPLE)
KEYS = ["title", "thumb"]
COMMAND = [sys.executable, "-m", "splitkit"]


def run_cli(*arguments, env=None, **options):
    """Run splitkit in a subprocess. `env` extends the environment, and `options` go to `subprocess.run`."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=120, **options)


def run_cli_json(*arguments, **options):
    """Run splitkit with `--json`, and parse its standard output."""
    return json.loads(run_cli(*arguments, "--json", **options).stdout)


def expect_error(pattern):
    """Expect a SplitkitError whose message, as the command line prints it, matches `pattern`."""
    return pytest.raises(splitkit.SplitkitError, check=lambda error: bool(re.search(pattern, error.cli_message)))


def find_components_by_flood_fill(values_by_row):
    """Return the component id of each row, from each row's set of values. Ids ascend in order of first row."""
    row_indices_by_value = {}
    for row_index, values in enumerate(values_by_row):
        for value in values:
            row_indices_by_value.setdefault(value, []).append(row_index)
    component_ids, component_count = [None] * len(values_by_row), 0
    for start_index in range(len(component_ids)):
        if component_ids[start_index] is None:
            component_ids[start_index], frontier = component_count, [start_index]
            while frontier:
                for value in values_by_row[frontier.pop()]:
                    for row_index in row_indices_by_value.pop(value, []):
                        if component_ids[row_index] is None:
                            component_ids[row_index] = component_count
                            frontier.append(row_index)
            component_count += 1
    return component_ids


def list_row_values(frame, keys):
    """Return each row's set of (key, normalized value) pairs, without missing values."""
    return [{(key, value) for key in keys if (value := normalize_value(row[key]))} for row in frame.to_dicts()]


def find_shared_values(left_frame, right_frame, keys):
    """Return the (key, normalized value) pairs that occur in both frames."""
    return set().union(*list_row_values(left_frame, keys)) & set().union(*list_row_values(right_frame, keys))


def read_splits(directory="splits"):
    """Read the Parquet files that the manifest in `directory` lists, as one frame per split name."""
    file_names_by_split = json.loads(Path(directory, "_manifest.json").read_text())["files"]
    return {
        split_name: pl.concat(pl.read_parquet(Path(directory, file_name)) for file_name in file_names)
        for split_name, file_names in file_names_by_split.items()
    }


def read_split_by_row_id(directory="splits"):
    """Map each value of the `id` column to the name of its split."""
    return {row_id: split_name for split_name, frame in read_splits(directory).items() for row_id in frame["id"]}


def assert_valid_split(source, keys, directory="splits"):
    """Assert that the splits partition `source` with no leak by `keys`, and return them by name.

    Each row must occur exactly once, unchanged and in input order. Unused rows and warm rows may share values.
    """
    splits = read_splits(directory)
    assert sum(frame.height for frame in splits.values()) == source.height
    assert set(read_split_by_row_id(directory)) == set(source["id"])
    for frame in splits.values():
        assert frame.select(source.columns).equals(source.filter(pl.col("id").is_in(frame["id"].to_list())))
    used_frames = [frame for split_name, frame in splits.items() if split_name != "unused"]
    cold_frames = [frame.filter(~pl.col("_warm")) if "_warm" in frame.columns else frame for frame in used_frames]
    for left_frame, right_frame in combinations(cold_frames, 2):
        assert not find_shared_values(left_frame, right_frame, keys)
    return splits


def make_component_frame(sizes):
    """Build a table whose key `g` gives one component for each row count in `sizes`."""
    return pl.DataFrame({"g": np.repeat(np.arange(len(sizes)), sizes)}).with_row_index("id")


def generate_zipf_sizes(component_count, max_size=60, seed=0):
    """Sample component sizes from a Zipf distribution with exponent 2, clipped to `cap`."""
    return np.minimum(np.random.default_rng(seed).zipf(2.0, component_count), max_size)


def write_frame(frame, path="data.parquet"):
    """Write `frame` as CSV if `path` ends in .csv and as Parquet otherwise, and return `path`."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    frame.write_csv(path) if path.endswith(".csv") else frame.write_parquet(path)
    return path


def write_content(content, path="data.csv"):
    """Write text or bytes with no newline translation, and return `path`."""
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_directory_bytes(directory="splits"):
    """Map the relative path of each file under `directory` to its content."""
    paths = Path(directory).rglob("*")
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths if path.is_file()}


def make_clustered_giant(seed=0, cluster_count=60, singleton_count=600):
    """Build a table with singletons and one giant component, which is a chain of dense clusters of users and items.

    Each cluster has 50 rows, and one more row links it to the next cluster.
    """
    rng = np.random.default_rng(seed)
    pairs = [
        (cluster_index * 10 + rng.integers(6), cluster_index * 10 + rng.integers(6))
        for cluster_index in range(cluster_count)
        for _ in range(50)
    ]
    pairs += [(cluster_index * 10, (cluster_index + 1) * 10) for cluster_index in range(cluster_count - 1)]
    pairs += [(10**6 + index, 10**6 + index) for index in range(singleton_count)]
    return pl.DataFrame(np.array(pairs), schema=["user", "item"], orient="row").with_row_index("id")


def make_dense_giant():
    """Build one giant component of uniformly random (user, item) pairs, which has no small cut."""
    return pl.DataFrame(np.random.default_rng(0).integers(150, size=(4000, 2)), ["user", "item"]).with_row_index("id")
