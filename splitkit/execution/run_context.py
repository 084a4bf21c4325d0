"""The resources of one call of a public function, and the opening of its inputs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from splitkit.config.key_syntax import WHOLE_ROW, has_key_columns
from splitkit.config.options import RunConfig
from splitkit.config.validation import DataArgument, parse_path_argument
from splitkit.core.arrays import CHUNK_LENGTH, raise_mmap_threshold
from splitkit.errors import InvalidOptionError, StoredSplitError
from splitkit.execution.executor import Executor
from splitkit.execution.stored_split import StoredSplit
from splitkit.formats.dataframes import FrameTable, is_frame
from splitkit.formats.file_discovery import find_files
from splitkit.formats.input_files import InputFile
from splitkit.formats.registry import open_files
from splitkit.formats.table import ReaderConfig, ScanRequest, Table, TableSource
lazy from splitkit.execution.dask_executor import open_dask_executor


@dataclass(frozen=True)
class RunContext:
    executor: Executor
    cleanup: ExitStack
    """Closes the run's temporary files and connections when it ends."""

    def open_input(
        self, data: DataArgument, config: RunConfig, other_columns: Sequence[str] = (), frame_label: str = "The frame"
    ) -> TableSource:
        """Open paths or a frame as one table.

        The header of a text file is the first line that holds the columns that `config` and `other_columns` name.
        """
        inputs = list_inputs(data)
        if any(map(is_frame, inputs)):
            if len(inputs) > 1:
                raise InvalidOptionError("Several frames cannot form one table.", "Concatenate them first.")
            if self.executor.is_distributed:
                raise InvalidOptionError(
                    "A cluster cannot read a frame in memory.", "Write it to a file, or drop the client."
                )
            return FrameTable(inputs[0], frame_label, config.text)
        files, notes = find_files(inputs, self.cleanup)
        names = [*config.keys, config.time, *config.stratify, *other_columns]
        column_names = [name for name in names if name and name != WHOLE_ROW]
        reader_config = ReaderConfig(
            files[0].label,
            config,
            partial(has_key_columns, keys=column_names) if column_names else None,
            notes=tuple(notes),
            # Such a key takes whichever of its columns a file has, so a column that first appears late matters.
            needs_every_column=any(WHOLE_ROW in key or "=" in key for key in config.keys),
        )
        return self.executor.call(open_files, files, reader_config)

    def open_splits(self, split: StoredSplit, split_names: Sequence[str]) -> TableSource:
        """Open the files of `split_names` as one table."""
        locations = [split.directory / file for name in split_names for file in split.manifest.files[name]]
        if missing := [location for location in locations if not location.exists()]:
            raise StoredSplitError(f"{missing[0].label} is missing.", "Restore it, or make the split again.")
        reader_config = ReaderConfig(split.directory.label, split.config, is_splitkit_output=True)
        return self.executor.call(open_files, list(map(InputFile.from_location, locations)), reader_config)

    def infer_schema(self, source: TableSource, request: ScanRequest) -> Table:
        """Validate the rows of `source`, and infer the types of the columns in `request`."""
        return source.infer_schema_in_partitions(request, self.executor.map).table


def list_inputs(data: DataArgument) -> list[Any]:
    """List the paths and frames that `data` holds."""
    inputs = list(data) if isinstance(data, list | tuple | Iterator) else [data]
    return [item if is_frame(item) else parse_path_argument("An input", item) for item in inputs]


@contextmanager
def open_run_context(client: object = None) -> Iterator[RunContext]:
    """Start a run on a Dask `client`, or on this machine if that is None."""
    raise_mmap_threshold(32 * CHUNK_LENGTH)
    with ExitStack() as cleanup:
        yield RunContext(Executor() if client is None else cleanup.enter_context(open_dask_executor(client)), cleanup)
