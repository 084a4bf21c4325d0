"""What `check` writes: each file's leaking rows with --out, or each file without them with --clean."""

import posixpath
import re
from dataclasses import dataclass

import numpy as np

from splitkit.auditing.inputs import AuditInput
from splitkit.config.options import parse_output_format
from splitkit.config.validation import parse_boolean, parse_path_argument
from splitkit.core.arrays import BoolArray, IntArray
from splitkit.execution.executor import Executor
from splitkit.execution.run_context import RunContext
from splitkit.formats.table import ExtraColumns, Table
from splitkit.output.directory import OutputDirectory, acquire_output_directory
from splitkit.output.row_writer import WriteDestination, write_table
from splitkit.results.check_report import Check
from splitkit.results.manifest import CLEAN_INDEX_FILE_NAME, LEAK_INDEX_FILE_NAME, encode_index
from splitkit.storage.location import Location, PathArgument

ROW_NUMBER_COLUMN = "_row"


@dataclass(frozen=True)
class AuditResult:
    check: Check
    tables: list[Table]
    file_bounds: IntArray
    """The first row of each file, and the end of the last."""
    leak_mask: BoolArray


@dataclass(frozen=True)
class RowExport:
    executor: Executor
    directory: OutputDirectory
    output_names: dict[str, str]
    """By the label of each input file: the name of its output, without a suffix."""
    exports_leaks: bool
    """Whether the leaking rows are written, with their row numbers, or all others."""

    def write_files(self, result: AuditResult) -> list[str]:
        """Write each file in its own format, and commit the directory. Returns notes."""
        names, row_counts = list(self.output_names.values()), np.diff(result.file_bounds)
        export_mask = result.leak_mask if self.exports_leaks else ~result.leak_mask
        written_files: dict[str, list[str]] = {}
        stop = 0
        for table in result.tables:
            start, stop = stop, stop + table.row_count
            file_indices = [index for index in range(len(names)) if start <= result.file_bounds[index] < stop]
            # An index after the last output omits the row.
            row_outputs = np.arange(len(file_indices), dtype=np.uint8).repeat(row_counts[file_indices])
            row_outputs[~export_mask[start:stop]] = len(file_indices)
            extra_columns: ExtraColumns = {}
            if self.exports_leaks:
                row_numbers = [np.arange(1, count + 1, dtype=np.uint32) for count in row_counts[file_indices]]
                extra_columns[_choose_row_number_column(table.columns.names)] = np.concatenate(row_numbers)
            destination = WriteDestination(
                self.directory, parse_output_format(table.format), [names[index] for index in file_indices]
            )
            written_files |= write_table(
                table,
                row_outputs,
                extra_columns,
                destination,
                self.executor.map_writes,
                shards=self.executor.is_distributed,
            )
        files_by_label = {
            label: written_files[name] for label, name in self.output_names.items() if written_files.get(name)
        }
        self.directory.commit_files(encode_index({"files": files_by_label}))
        emptied_labels = (
            [] if self.exports_leaks else [label for label in self.output_names if label not in files_by_label]
        )
        return [f"Every row of {label} leaks, so it has no clean file." for label in emptied_labels]


def acquire_exports(
    context: RunContext, audit_input: AuditInput, out: PathArgument | None, clean: PathArgument | None, force: bool
) -> list[RowExport]:
    """Lock the directories `out` and `clean` until the run ends, and reserve their file names before the scan."""
    exports: list[RowExport] = []
    labels, executor = audit_input.labels, context.executor
    input_locations = [file.location for source in audit_input.sources for file in source.files]
    for flag, path, exports_leaks in ("--out", out, True), ("--clean", clean, False):
        if path is None:
            continue
        location, index_name = (
            Location.parse_path(parse_path_argument(flag, path)),
            LEAK_INDEX_FILE_NAME if exports_leaks else CLEAN_INDEX_FILE_NAME,
        )
        siblings = [export.directory for export in exports]
        directory = context.cleanup.enter_context(
            acquire_output_directory(location, index_name, parse_boolean("--force", force), siblings)
        )
        names = [f"leaks_{number}" for number in range(1, len(labels) + 1)] if exports_leaks else _choose_stems(labels)
        for source in audit_input.sources:
            directory.reserve_output_names(
                names, parse_output_format(source.format).suffix, input_locations, shards=executor.is_distributed
            )
        exports.append(RowExport(executor, directory, dict(zip(labels, names, strict=True)), exports_leaks))
    return exports


def _choose_row_number_column(column_names: list[str]) -> str:
    name = ROW_NUMBER_COLUMN
    while name in column_names:
        name = f"_{name}"
    return name


def _choose_stems(labels: list[str]) -> list[str]:
    """Derive a safe file stem from each label, numbered if that is needed to tell them apart."""
    base_names = [posixpath.basename(label.rstrip("/")) for label in labels]
    stems = [re.sub(r"(\.\w+)?(\.gz|\.zst)?$", "", name, count=1) for name in base_names]
    stems = [re.sub(r"[^\w.-]", "_", stem).lstrip("._-") for stem in stems]
    if all(stems) and len({stem.casefold() for stem in stems}) == len(stems):
        return stems
    return [f"{number}_{stem}".rstrip("_") for number, stem in enumerate(stems, 1)]
