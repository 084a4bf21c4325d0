"""Measurement of the wall time and peak memory of whole processes, and verification of the splits that they write."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

import duckdb

from tests.bench.workloads import BENCHMARK_DIRECTORY

OUTPUT_DIRECTORY = str(BENCHMARK_DIRECTORY / "out")
# A child process inherits its parent's peak memory, so this small intermediate process starts each command.
TIMER_SCRIPT = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - start, usage.ru_maxrss)
"""


@dataclass
class BenchmarkCase:
    """One row of a result table: a command and its measurements, one per round."""

    label: str
    command: list[str]
    verifier: Callable[[], None] | None = None
    expected_exit_code: int = 0
    elapsed_seconds: list[float] = field(default_factory=list)
    peak_megabytes: list[float] = field(default_factory=list)

    def measure_run(self):
        """Delete the output directory, run the command once, and record its wall time and peak memory."""
        shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
        result = subprocess.run(
            [sys.executable, "-c", TIMER_SCRIPT, *self.command], capture_output=True, text=True, check=True
        )
        exit_code, seconds, max_rss = result.stdout.split()
        assert int(exit_code) == self.expected_exit_code, f"{self.label}: {result.stderr}"
        self.elapsed_seconds.append(float(seconds))
        # The unit of ru_maxrss is bytes on macOS and kibibytes on Linux.
        self.peak_megabytes.append(int(max_rss) / 1e6 * (1 if sys.platform == "darwin" else 1024))


def build_cli_case(label, *arguments, **case_fields):
    """Build a case that runs splitkit with `arguments`."""
    return BenchmarkCase(label, [sys.executable, "-m", "splitkit", *map(str, arguments)], **case_fields)


def build_peer_case(label, *arguments, **case_fields):
    """Build a case that runs a program of `tests.bench.peers`, which the first of `arguments` names."""
    return BenchmarkCase(label, [sys.executable, "-m", "tests.bench.peers", *arguments], **case_fields)


def build_split_verifier(row_count, keys=(), test_fraction=None, output_format="parquet"):
    """Build a function that verifies the output directory with DuckDB.

    It asserts that each row was written once, that no value of `keys` (SQL expressions) is in two splits, and that the
    test split is within one row of `test_fraction`, if that is set.
    """

    def verify_split():
        split_expression = "split_part(split_part(filename, '/', 3), '.', 1)"
        reader = {"jsonl": "read_json"}.get(output_format, f"read_{output_format}")
        files = f"{reader}('{OUTPUT_DIRECTORY}/**/*.{output_format}', filename = true)"
        table = f"(select *, {split_expression} split_name from {files})"
        count_query = f"select count(*), count(distinct id), count_if(split_name = 'test') from {table}"
        ((written_count, distinct_count, test_count),) = duckdb.sql(count_query).fetchall()
        assert written_count == distinct_count == row_count
        assert test_fraction is None or abs(test_count - test_fraction * row_count) <= 1
        for key in keys:
            leak_query = (
                f"select 1 from {table} where split_name != 'unused' "
                f"group by hash({key}) having min(split_name) != max(split_name) limit 1"
            )
            assert not duckdb.sql(leak_query).fetchall()

    return verify_split


def compare_cases(title, cases, round_count):
    """Run `cases` round-robin, and print a Markdown table of their medians and their ratios to the first case."""
    for round_index in range(round_count):
        for case in cases:
            case.measure_run()
            if case.verifier and round_index == round_count - 1:
                case.verifier()
    print(f"\n| {title} | Seconds | Peak MB | Time ratio | Memory ratio |\n|---|--:|--:|--:|--:|")
    baseline_seconds, baseline_megabytes = median(cases[0].elapsed_seconds), median(cases[0].peak_megabytes)
    for case in cases:
        seconds, megabytes = median(case.elapsed_seconds), median(case.peak_megabytes)
        ratios = f"{seconds / baseline_seconds:.2f} | {megabytes / baseline_megabytes:.2f}"
        print(f"| {case.label} | {seconds:.2f} | {megabytes:,.0f} | {ratios} |", flush=True)
