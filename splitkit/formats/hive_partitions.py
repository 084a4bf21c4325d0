"""The columns that Hive partitioning encodes in `key=value` directory names. Each is constant within a file."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from splitkit.core.arrow_types import ColumnBatch
from splitkit.formats.input_files import InputFile
from splitkit.formats.text_types import TEXT, TextKinds, classify_cells, convert_cells


@dataclass(frozen=True)
class HivePartitions:
    kinds_by_column: dict[str, TextKinds]

    @staticmethod
    def from_files(
        files: list[InputFile], stored_columns: Collection[str], text_columns: Collection[str]
    ) -> HivePartitions:
        """Infer the types of the partition columns. A column in `stored_columns` overrides the directory name."""
        kinds_by_column = {}
        for name in files[0].partition_values:
            if name not in stored_columns:
                values = pl.Series([file.partition_values[name] for file in files], dtype=pl.String)
                kinds_by_column[name] = TEXT if name in text_columns else classify_cells(values, is_key=True)
        return HivePartitions(kinds_by_column)

    @property
    def names(self) -> list[str]:
        return list(self.kinds_by_column)

    def get_dtype(self, name: str) -> pl.DataType:
        return convert_cells(pl.Series(dtype=pl.String), self.kinds_by_column[name]).dtype

    def build_column(self, name: str, file: InputFile, row_count: int) -> pl.Series:
        """Repeat the typed value that the partition column `name` has in `file`."""
        value = convert_cells(pl.Series([file.partition_values[name]], dtype=pl.String), self.kinds_by_column[name])
        return value.new_from_index(0, row_count)

    def encode_json_values(self, name: str, file: InputFile, row_count: int) -> pl.Series:
        """Repeat the JSON encoding of the value that the partition column `name` has in `file`."""
        value = json.dumps(self.build_column(name, file, 1).item(), ensure_ascii=False, default=str)
        return pl.Series([value]).new_from_index(0, row_count)

    def append_columns(self, batch: ColumnBatch, names: Sequence[str], file: InputFile, row_count: int) -> ColumnBatch:
        """Return the columns `names`. Those that `batch` lacks are built from the partition values of `file`."""
        return {name: batch[name] if name in batch else self.build_column(name, file, row_count) for name in names}
