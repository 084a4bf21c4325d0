"""The benchmark's suites and command line.

Usage: python -m tests.bench [SUITE ...] [--rows N] [--rounds N]

Each suite takes the value of --rows, and yields the title and the cases of each table that it prints.
"""

import argparse
import compileall
import subprocess

lazy from distributed import LocalCluster

from tests.bench.measure import OUTPUT_DIRECTORY, build_cli_case, build_peer_case, build_split_verifier, compare_cases
from tests.bench.near import build_near_shapes_suite, build_near_suite
from tests.bench.workloads import BENCHMARK_DIRECTORY, prepare_input

KEYS = ["title", "thumb"]
LAYOUTS_BY_FORMAT_NAME = frozendict({"CSV": "csv", "JSON Lines": "jsonl", "Arrow": "arrow"})


def build_split_case(label, input_path, *flags, keys="title,thumb", **case_fields):
    return build_cli_case(label, "split", input_path, "--keys", keys, "--out", OUTPUT_DIRECTORY, *flags, **case_fields)


def build_score_case(label, row_count, *flags):
    return build_cli_case(
        label, "score", prepare_input("predictions", row_count), "--truth", "y", "--pred", "p", *flags
    )


def build_main_suite(row_count):
    """Compare a plain split with Polars + SciPy and with a copy, and measure the startup time."""
    for layout in "parquet", "csv":
        input_path = prepare_input("items", row_count, layout)
        yield (
            f"{row_count:,} rows, {layout}",
            [
                build_split_case("splitkit", input_path, verifier=build_split_verifier(row_count, KEYS, 0.2)),
                build_peer_case(
                    "Polars + SciPy",
                    "polars_scipy",
                    input_path,
                    OUTPUT_DIRECTORY,
                    verifier=build_split_verifier(row_count, KEYS),
                ),
                build_peer_case(
                    "plain copy", "copy", input_path, OUTPUT_DIRECTORY, verifier=build_split_verifier(row_count)
                ),
            ],
        )
    input_path = prepare_input("items", 1000)
    yield (
        "1,000 rows",
        [
            build_split_case("splitkit", input_path, verifier=build_split_verifier(1000, KEYS, 0.2)),
            build_peer_case("Polars + SciPy", "polars_scipy", input_path, OUTPUT_DIRECTORY),
            build_cli_case("`--help`", "--help"),
        ],
    )


def build_text_suite(row_count):
    """Compare splits that read and write the same text format, and JSON Lines to Parquet, with Polars + SciPy."""
    inputs = {
        "CSV to CSV": ("items", row_count, "csv"),
        "CSV to CSV, 50 float columns": ("features", row_count // 10, "bare.csv"),
        "JSON Lines to JSON Lines": ("items", row_count, "jsonl"),
    }
    for title, (shape, input_row_count, layout) in inputs.items():
        input_path, output_format = prepare_input(shape, input_row_count, layout), layout.rpartition(".")[2]
        splitkit_case = build_split_case(
            "splitkit",
            input_path,
            "--format",
            output_format,
            verifier=build_split_verifier(input_row_count, KEYS, 0.2, output_format),
        )
        yield (
            f"{title}, {input_row_count:,} rows",
            [splitkit_case, build_peer_case("Polars + SciPy", "polars_scipy_text", input_path, OUTPUT_DIRECTORY)],
        )
    input_path = prepare_input("items", row_count, "jsonl")
    splitkit_case = build_split_case("splitkit", input_path, verifier=build_split_verifier(row_count, KEYS, 0.2))
    yield (
        f"JSON Lines to Parquet, {row_count:,} rows",
        [splitkit_case, build_peer_case("Polars + SciPy", "polars_scipy", input_path, OUTPUT_DIRECTORY)],
    )


def build_small_suite(row_count):
    """Measure each command on 1,000 rows, where startup time dominates. `row_count` has no effect."""
    input_path, predictions_path = prepare_input("items", 1000), prepare_input("predictions", 1000)
    yield (
        "1,000 rows",
        [
            build_split_case("Parquet", input_path),
            *(
                build_split_case(name, prepare_input("items", 1000, layout))
                for name, layout in LAYOUTS_BY_FORMAT_NAME.items()
            ),
            build_split_case("`--stratify label --folds 5`", input_path, "--stratify", "label", "--folds", 5),
            build_split_case("`--time id`", input_path, "--time", "id"),
            build_split_case("`--near title`", input_path, "--near", "title"),
            build_cli_case("`report FILE`", "report", input_path),
            build_cli_case(
                "`check`",
                "check",
                input_path,
                prepare_input("items", 1000, "csv"),
                "--keys",
                "title,thumb",
                expected_exit_code=1,
            ),
            build_cli_case("`score`", "score", predictions_path, "--truth", "y", "--pred", "p", "--keys", "g"),
            build_peer_case("`splitkit.assign`", "assign", input_path),
        ],
    )


def build_large_suite(row_count):
    """Measure the scaling to ten times `row_count`, and to rows of 40 kB."""
    yield (
        "Scale",
        [
            build_split_case(f"{row_count:,} rows", prepare_input("items", row_count)),
            build_split_case(
                f"{10 * row_count:,} rows",
                prepare_input("items", 10 * row_count),
                verifier=build_split_verifier(10 * row_count, KEYS, 0.2),
            ),
            build_split_case(
                f"{row_count // 100:,} rows of 40 kB",
                prepare_input("payload", row_count // 100),
                verifier=build_split_verifier(row_count // 100, KEYS, 0.2),
            ),
        ],
    )


def build_options_suite(row_count):
    """Measure each option and command relative to a plain split."""
    input_path, previous_directory, verifier = (
        prepare_input("items", row_count),
        BENCHMARK_DIRECTORY / "old",
        build_split_verifier(row_count, KEYS, 0.2),
    )
    command = build_cli_case(
        "", "split", input_path, "--keys", "title,thumb", "--train", 0.7, "--out", previous_directory, "-fq"
    ).command
    subprocess.run(command, check=True)
    yield (
        "Option",
        [
            build_split_case("plain split", input_path),
            build_cli_case("`report FILE`", "report", input_path),
            build_cli_case("`report FILE --keys`", "report", input_path, "--keys", "title,thumb"),
            build_cli_case("`check DIR`", "check", previous_directory),
            build_cli_case(
                "`check`, with leaks",
                "check",
                previous_directory / "train.parquet",
                previous_directory / "unused.parquet",
                previous_directory / "test.parquet",
                "--keys",
                "title,category",
                expected_exit_code=1,
            ),
            build_split_case("`--stratify label`", input_path, "--stratify", "label", verifier=verifier),
            build_split_case("`--stratify ctr,category`", input_path, "--stratify", "ctr,category", verifier=verifier),
            build_split_case("`--folds 10`", input_path, "--folds", 10, verifier=build_split_verifier(row_count, KEYS)),
            build_split_case("`--train 0.3`", input_path, "--train", 0.3, verifier=verifier),
            build_split_case(
                "`--warm 0.3`", input_path, "--warm", 0.3, verifier=build_split_verifier(row_count, (), 0.2)
            ),
            build_split_case("`--keep`", input_path, "--keep", previous_directory, "--train", "", verifier=verifier),
            build_split_case("`--time`", input_path, "--time", "id", verifier=build_split_verifier(row_count, KEYS)),
            build_split_case(
                "`--time --warm natural`",
                input_path,
                "--time",
                "id",
                "--warm",
                "natural",
                verifier=build_split_verifier(row_count, (), 0.2),
            ),
            build_split_case(
                "`--time --warm 0.3`",
                input_path,
                "--time",
                "id",
                "--warm",
                0.3,
                verifier=build_split_verifier(row_count),
            ),
            build_split_case("`--extract`", input_path, "--extract", "thumb=[0-9]+", verifier=verifier),
            build_split_case("`--keys '*'`", input_path, keys="*", verifier=build_split_verifier(row_count, (), 0.2)),
            build_split_case("`--format jsonl`", input_path, "--format", "jsonl"),
            build_split_case("`--component-column`", input_path, "--component-column", "c", verifier=verifier),
            build_split_case("`--shards`", input_path, "--shards", verifier=verifier),
            build_split_case("`--format csv`", input_path, "--format", "csv"),
            build_split_case(
                "`title+thumb`",
                input_path,
                keys="title+thumb",
                verifier=build_split_verifier(row_count, ["title || thumb"], 0.2),
            ),
            build_split_case("`title=thumb`", input_path, keys="title=thumb", verifier=verifier),
            build_split_case("fields of a struct", prepare_input("structs", row_count), keys="meta.title,meta.thumb"),
        ],
    )
    yield (
        "In memory",
        [
            build_peer_case("`splitkit.assign`", "assign", input_path),
            build_peer_case("Polars + SciPy", "polars_scipy_assign", input_path),
        ],
    )


def build_shapes_suite(row_count):
    """Measure the effect of key types, value distributions and file layouts."""
    verifier, lists_path = build_split_verifier(row_count, KEYS, 0.2), prepare_input("lists", row_count)
    yield (
        "With a list column",
        [
            build_split_case("plain keys", lists_path),
            build_split_case("the list as key", lists_path, keys="links", verifier=verifier),
        ],
    )
    yield (
        "Shape",
        [
            build_split_case("reference", prepare_input("items", row_count)),
            build_split_case("integer keys", prepare_input("integers", row_count), verifier=verifier),
            build_split_case("non-ASCII titles", prepare_input("foreign", row_count), verifier=verifier),
            build_split_case("accents in one title of 30", prepare_input("accents", row_count), verifier=verifier),
            build_split_case(
                "Chinese titles, full-width commas", prepare_input("chinese", row_count), verifier=verifier
            ),
            build_split_case(
                "six keys", prepare_input("six-keys", row_count), keys="title,thumb,k0,k1,k2,k3", verifier=verifier
            ),
            build_split_case("all rows distinct", prepare_input("distinct", row_count), verifier=verifier),
            build_split_case("a dictionary column", prepare_input("categories", row_count), verifier=verifier),
            build_split_case(
                "one value on half the rows, `--giant keep`",
                prepare_input("half", row_count),
                "--giant",
                "keep",
                verifier=build_split_verifier(row_count, KEYS),
            ),
            build_split_case("the same, diagnosed", prepare_input("half", row_count), expected_exit_code=2),
            build_cli_case(
                "one shuffled chain, `report`", "report", prepare_input("chain", row_count), "--keys", "title,thumb"
            ),
            build_split_case("Arrow IPC", prepare_input("items", row_count, "arrow"), verifier=verifier),
            build_split_case("5,000 files", prepare_input("items", row_count, "files"), verifier=verifier),
            build_split_case(
                "PyArrow's default row groups", prepare_input("items", row_count, "large-groups"), verifier=verifier
            ),
            build_split_case("one row group", prepare_input("items", row_count, "one-group"), verifier=verifier),
            build_split_case(f"2 kB titles, {row_count // 20:,} rows", prepare_input("documents", row_count // 20)),
        ],
    )
    input_path = prepare_input("columns", row_count // 100)
    yield (
        f"1,000 columns, {row_count // 100:,} rows",
        [
            build_split_case("splitkit", input_path, verifier=build_split_verifier(row_count // 100, KEYS, 0.2)),
            build_peer_case("Polars + SciPy", "polars_scipy", input_path, OUTPUT_DIRECTORY),
            build_cli_case("`report FILE`", "report", input_path),
        ],
    )


def build_csv_suite(row_count):
    """Compare splits of CSV inputs of several shapes with Polars + SciPy."""
    inputs = {
        "commas in titles, all text quoted": ("commas", row_count, "csv"),
        "the same, quoted only where needed": ("commas", row_count, "bare.csv"),
        "a timestamp column": ("times", row_count, "bare.csv"),
        "5,000 files": ("items", row_count, "files.csv"),
        f"50 float columns, {row_count // 10:,} rows": ("features", row_count // 10, "bare.csv"),
        f"1,000 columns, {row_count // 100:,} rows": ("columns", row_count // 100, "csv"),
    }
    for title, (shape, input_row_count, layout) in inputs.items():
        input_path = prepare_input(shape, input_row_count, layout)
        yield (
            f"CSV: {title}",
            [
                build_split_case("splitkit", input_path, verifier=build_split_verifier(input_row_count, KEYS, 0.2)),
                build_peer_case("Polars + SciPy", "polars_scipy", input_path, OUTPUT_DIRECTORY),
            ],
        )


def build_statistics_suite(row_count):
    """Compare `score` with SciPy's bootstrap, and stratification with scikit-learn and with a plain split."""
    bootstrap_row_count = row_count * 8 // 100
    yield (
        "Score",
        [
            build_score_case(f"RMSE, {bootstrap_row_count:,} rows", bootstrap_row_count, "-m", "rmse"),
            build_peer_case(
                "scipy.stats.bootstrap, the same", "scipy_bootstrap", prepare_input("predictions", bootstrap_row_count)
            ),
            build_score_case(f"AUROC, {row_count // 10:,} rows, with keys", row_count // 10, "-m", "auroc", "-k", "g"),
            build_score_case(f"RMSE, {row_count:,} rows, with keys", row_count, "-m", "rmse", "-k", "g"),
        ],
    )
    input_path = prepare_input("predictions", row_count // 30)
    yield (
        f"Stratified folds, {row_count // 30:,} rows",
        [
            build_split_case("splitkit", input_path, "--stratify", "y", "--folds", 5, keys="g"),
            build_peer_case("StratifiedGroupKFold", "stratified_group_k_fold", input_path),
        ],
    )

    input_path = prepare_input("classes", row_count // 50)
    yield (
        f"{row_count // 500:,} classes, {row_count // 50:,} rows",
        [
            build_split_case("plain split", input_path, keys="g"),
            build_split_case("`--stratify`", input_path, "--stratify", "y", keys="g"),
            build_split_case("`--stratify --folds 5`", input_path, "--stratify", "y", "--folds", 5, keys="g"),
        ],
    )


def build_cut_suite(row_count):
    """Measure `--giant cut` on a clustered graph and on a random graph."""
    verifier = build_split_verifier(row_count // 2, ["user", "film"])
    yield (
        f"Cutting a giant of {row_count // 2:,} rows",
        [
            build_split_case(
                label, prepare_input(shape, row_count // 2), "--giant", "cut", keys="user,film", verifier=verifier
            )
            for label, shape in (("users and films in regions", "ratings"), ("sparse and random", "sparse"))
        ],
    )


def build_cluster_suite(row_count):
    """Compare a split on a local Dask cluster with one in a single process."""
    row_count *= 5
    input_path, verifier = prepare_input("items", row_count), build_split_verifier(row_count, KEYS, 0.2)
    with LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", threads_per_worker=1) as cluster:
        scheduler_flags = "--scheduler", cluster.scheduler_address
        yield (
            f"{row_count:,} rows",
            [
                build_split_case("one machine, `--shards`", input_path, "--shards"),
                build_split_case("Dask driver", input_path, *scheduler_flags, verifier=verifier),
                build_split_case(
                    "Dask driver, all rows distinct",
                    prepare_input("distinct", row_count),
                    *scheduler_flags,
                    verifier=verifier,
                ),
            ],
        )


SUITES = frozendict(
    main=build_main_suite,
    text=build_text_suite,
    options=build_options_suite,
    small=build_small_suite,
    large=build_large_suite,
    shapes=build_shapes_suite,
    csv=build_csv_suite,
    near=build_near_suite,
    near_shapes=build_near_shapes_suite,
    statistics=build_statistics_suite,
    cut=build_cut_suite,
    cluster=build_cluster_suite,
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=f"Suites: {', '.join(SUITES)}, or all.")
    parser.add_argument("suites", nargs="*", default=["main"])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    # pip has precompiled the peers' libraries. Under PYTHONDONTWRITEBYTECODE, splitkit would be compiled on each run.
    compileall.compile_dir("splitkit", quiet=1)
    for name in SUITES if arguments.suites == ["all"] else arguments.suites:
        for title, cases in SUITES[name](arguments.rows):
            compare_cases(title, cases, arguments.rounds)
