"""The statistics and notes that a report gives for a --stratify column."""

import re

import numpy as np
import polars as pl

import splitkit
from tests.support import make_clustered_giant, make_component_frame, read_splits, run_cli, write_frame


def make_patient_frame():
    sizes = [4] * 5 + [2] * 490
    return make_component_frame(sizes).with_columns(label=np.repeat(["[sick]"] * 5 + ["well"] * 490, sizes))


def test_report_shows_row_and_component_counts_of_rarest_classes():
    stdout = run_cli("split", write_frame(make_patient_frame()), "-k", "g", "--stratify", "label").stdout

    assert re.search(r"\[sick\] +16 \(4\) +4 \(1\)", stdout)
    assert "Note: Classes" not in stdout


def test_statistics_count_components_per_split():
    frame = make_patient_frame().with_columns(label=pl.col("id") ** 2 % 11)

    statistics = splitkit.split(write_frame(frame), keys="g", stratify="label", folds=3, train=0.5).strata["label"]

    assert len(statistics.components_of_rarest) == 5
    assert "0" in statistics.components_of_rarest
    for label, component_counts in statistics.components_of_rarest.items():
        assert component_counts == {
            name: split_frame.filter(label=int(label))["g"].n_unique() for name, split_frame in read_splits().items()
        }


def test_note_names_unbalanced_class_and_its_large_component():
    sizes = [90] + [1] * 1510
    frame = make_component_frame(sizes).with_columns(label=np.repeat(["lumpy"] * 31 + ["even"] * 1480, sizes))
    for seed in range(4):
        notes = splitkit.split(write_frame(frame), keys="g", stratify="label", seed=seed, force=True).notes

        row_count = read_splits()["test"].filter(label="lumpy").height
        assert any(f"'lumpy' has {row_count} rows in test, not 24 (90 of its 120 are in one" in note for note in notes)


def test_report_shows_class_fractions_per_split_after_cut():
    frame = make_clustered_giant(cluster_count=5, singleton_count=0).with_columns(
        region=pl.format("r{}", pl.col("user") // 10)
    )

    stdout = run_cli("split", write_frame(frame), "-k", "user,item", "--giant", "cut", "--stratify", "region").stdout

    splits = read_splits()
    region = splits["test"]["region"].mode()[0]
    train_fraction, test_fraction = ((splits[name]["region"] == region).mean() for name in ("train", "test"))
    assert test_fraction > 0.9
    assert re.search(f"{region} +{train_fraction:.1%} +{test_fraction:.1%}", stdout)
