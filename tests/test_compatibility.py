"""What users rely on across releases: the split that a seed gives, and the field names of the manifest.

A digest here changes only together with a row in CHANGELOG.md.
"""

import hashlib
import json
import platform
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import splitkit
from tests.support import KEYS, SAMPLE, make_clustered_giant

SAMPLE_FRAME = pl.read_parquet(SAMPLE).with_columns(
    day=pl.col("id") * 7 % 365,
    tags=pl.concat_list("topic", pl.col("label").cast(pl.String)),
    words=pl.col("title") + ";" + pl.col("thumb"),
    sparse=pl.when(pl.col("id") % 5 > 0).then("title"),
)
RETYPED_FRAME = pl.read_parquet(SAMPLE.with_name("retyped.parquet"))
GIANT_FRAME = make_clustered_giant(cluster_count=20, singleton_count=1500).with_columns(label=pl.col("id") % 3)
GIANT_KEYS = ["user", "item"]

# By name: the table, the options, and the options of a previous split of the first 60% of the rows.
CASES = {
    "plain": (SAMPLE_FRAME, {"keys": KEYS}, None),
    "sizes": (SAMPLE_FRAME, {"keys": KEYS, "seed": 7, "test": 300, "val": "10%", "train": 0.4}, None),
    "no_keys": (SAMPLE_FRAME, {"no_keys": True, "stratify": "label"}, None),
    "keyless_rows": (SAMPLE_FRAME, {"keys": "sparse", "stratify": "label"}, None),
    "exact_ignore": (
        SAMPLE_FRAME,
        {"keys": KEYS, "exact": "title", "ignore": {"thumb": SAMPLE_FRAME["thumb"][0]}},
        None,
    ),
    "composite": (SAMPLE_FRAME, {"keys": "title+topic"}, None),
    "shared": (SAMPLE_FRAME, {"keys": "title=thumb"}, None),
    "whole_row": (SAMPLE_FRAME, {"keys": "*"}, None),
    "extract": (SAMPLE_FRAME, {"keys": "thumb", "extract": "thumb=[0-9a-f]{3}"}, None),
    "list": (
        SAMPLE_FRAME,
        {"keys": "words", "list": "words", "list_separator": ";"},
        None,
    ),
    "folds": (SAMPLE_FRAME, {"keys": KEYS, "folds": 4, "test": 0.1}, None),
    "stratify": (SAMPLE_FRAME, {"keys": KEYS, "stratify": ["label", "ctr"], "val": 0.1}, None),
    "stratify_lists": (SAMPLE_FRAME, {"keys": KEYS, "stratify": "tags", "folds": 3, "train": 0.5}, None),
    "stratify_text": (SAMPLE_FRAME, {"keys": KEYS, "stratify": "day", "text": "day"}, None),
    "warm": (SAMPLE_FRAME, {"keys": KEYS, "warm": 0.3, "train": 900, "stratify": "topic"}, None),
    "near": (RETYPED_FRAME, {"keys": KEYS, "near": ["title=0.8", "thumb"]}, None),
    "near_warm": (RETYPED_FRAME, {"keys": "title", "near": "title=0.8", "warm": 0.4}, None),
    "near_time": (RETYPED_FRAME, {"keys": "title", "near": "title=0.8", "time": "id", "val": 0.1}, None),
    "near_cut": (SAMPLE_FRAME, {"keys": KEYS, "near": "title=0.45", "giant": "cut"}, None),
    "giant_keep": (GIANT_FRAME, {"keys": GIANT_KEYS, "giant": "keep", "train": 0.4, "warm": 0.2}, None),
    "giant_cut": (GIANT_FRAME, {"keys": GIANT_KEYS, "giant": "cut", "val": 0.1, "stratify": "label"}, None),
    "time": (SAMPLE_FRAME, {"keys": KEYS, "time": "day", "val": 0.1, "gap": 5, "train": 1000}, None),
    "time_natural": (SAMPLE_FRAME, {"keys": KEYS, "time": "day", "since": 300, "warm": "natural"}, None),
    "time_warm": (SAMPLE_FRAME, {"keys": KEYS, "time": "day", "warm": 0.3, "folds": 3}, None),
    "keep": (SAMPLE_FRAME, {"seed": 2}, {"keys": KEYS, "val": 0.1, "stratify": "label"}),
    "keep_new_key": (SAMPLE_FRAME, {"keys": KEYS}, {"keys": "title", "folds": 3}),
    "keep_train": (SAMPLE_FRAME, {}, {"keys": KEYS, "train": 0.4}),
    "keep_near": (RETYPED_FRAME, {"near": "title=0.8"}, {"keys": "title"}),
    "keep_cut": (GIANT_FRAME.sort(pl.col("id") * 37 % 101, "id"), {}, {"keys": GIANT_KEYS, "giant": "cut"}),
}
EXPECTED_DIGESTS = {
    "list": "e29386707a187b80",
    "plain": "887ae4548ac7e18a",
    "sizes": "1369ee15fd53e562",
    "no_keys": "202c242848352585",
    "keyless_rows": "08b5159b0a3ced12",
    "exact_ignore": "7972258313e8f3a4",
    "composite": "2223bac7359d142f",
    "shared": "887ae4548ac7e18a",
    "whole_row": "36c0278e4f26371c",
    "extract": "3bb305408b0772ca",
    "folds": "89637663a0001a2b",
    "stratify": "1f0ed62a87a2f3e0",
    "stratify_lists": "57604430a194dd14",
    "stratify_text": "31271b2e25f3ee60",
    "warm": "50fef80d18342e57",
    "near": "c0c95d7f48dbb03e",
    "near_warm": "619125ff41a1ced7",
    "near_time": "d83b81479dfe3b3a",
    "near_cut": "e214d4de87ce7338",
    "giant_keep": "0a85dd6053757342",
    "giant_cut": "1852e3d3e65b7a42",
    "time": "fd378d98dc9b28ff",
    "time_natural": "a0c6f3c8e9d1dadf",
    "time_warm": "1485b4768217e7cb",
    "keep": "8ee369eaa4527460",
    "keep_new_key": "445f5d91a0fad26c",
    "keep_train": "aa6d86b33554600a",
    "keep_near": "1323934552410626",
    "keep_cut": "5d1fa1277b3885bd",
}
EXPECTED_MANIFEST_FIELDS = {
    "": (
        "format_version settings files history_entries rows keys components largest random_leak notes splits "
        "distribution set_aside rows_per_value strata margins giant ignored near linked_by_similarity time"
    ),
    ".settings": (
        "text keys exact ignore list_columns list_separator extract near files test val train folds stratify "
        "warm giant seed time time_format since gap format compression shards component_column keep "
        "files_folder"
    ),
    ".components": "count largest singletons sizes",
    ".largest": "rows split",
    ".splits.*": (
        "rows share components component_share mean_size largest sizes asked kept_share margin "
        "too_large_share warm_rows giant_rows"
    ),
    ".splits.*.margin": "low high",
    ".distribution": "verdict distance mean_ratio",
    ".margins": "",
    ".near.*": "kind threshold unreadable_rows weakest",
    ".near.*.weakest": "score rows values pictures files",
    ".time": "column periods unused",
    ".time.periods.*": "start end dates rows familiar familiar_by_key",
    ".time.periods.*.familiar": "rows share",
    ".time.periods.*.familiar_by_key.*": "rows share",
    ".time.unused": "no_time gap before_train familiar thinned",
    ".strata.*": "by_quantiles classes largest_gap components_of_rarest misses",
    ".strata.*.misses": "cause count worst",
    ".strata.*.misses.worst": "label split rows_expected most_in_one_component",
}


def compute_digest(name):
    """Hash each row's split name and warm mark."""
    frame, options, previous_options = CASES[name]
    if previous_options:
        splitkit.split(frame[: len(frame) * 6 // 10], out="previous", force=True, **previous_options)
        options = {**options, "keep": "previous"}
    split_names, warm_mask = splitkit.assign(frame, return_warm=True, **options)
    return hashlib.sha256(" ".join(split_names).encode() + np.packbits(warm_mask).tobytes()).hexdigest()[:16]


def collect_field_names(content, path="", fields=None):
    """Map the path of each JSON object to its field names. Names that come from the data become `*`."""
    fields = {} if fields is None else fields
    data_keyed = {"splits", "files", "sizes", "strata", "classes", "near", "periods", "familiar_by_key", "ignored"}
    if isinstance(content, list):
        for item in content:
            collect_field_names(item, path, fields)
    elif isinstance(content, dict) and not path.endswith(("classes", "ignored", "rarest", "rows_per_value")):
        is_data_keyed = path.rpartition(".")[2] in data_keyed
        if not is_data_keyed:
            fields[path] = " ".join(content)
        for name, value in content.items():
            collect_field_names(value, f"{path}.{'*' if is_data_keyed else name}", fields)
    return fields


def collect_manifest_fields():
    fields = {}
    for frame, options in [
        (RETYPED_FRAME, {"keys": "title", "near": "title=0.8", "time": "id"}),
        (SAMPLE_FRAME, {"keys": KEYS, "stratify": "day", "text": "day"}),
    ]:
        splitkit.split(frame, force=True, **options)
        collect_field_names(json.loads(Path("splits/_manifest.json").read_text()), fields=fields)
    return fields


@pytest.mark.parametrize("name", CASES)
def test_seed_gives_pinned_split(name):
    if name.endswith("cut") and (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("Mt-KaHyPar reproduces a cut on the same platform only.")

    assert compute_digest(name) == EXPECTED_DIGESTS[name]


def test_manifest_keeps_field_names():
    assert collect_manifest_fields() == EXPECTED_MANIFEST_FIELDS
