"""The folds of `ComponentKFold`: building a table from scikit-learn's arguments, and running the pipeline on it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from splitkit.errors import InvalidOptionError
from splitkit.execution.run_context import open_run_context
from splitkit.formats.dataframes import FrameTable, is_frame
from splitkit.keys.binding import INTERNAL_COLUMN_PREFIX
from splitkit.splitting.array_inputs import convert_labels, convert_to_columns, is_table, read_column
from splitkit.splitting.commands import resolve_split_config
from splitkit.splitting.pipeline import run_pipeline
from splitkit.storage.location import PathArgument

GROUPS_COLUMN = "groups"
LABEL_COLUMN = f"{INTERNAL_COLUMN_PREFIX}y"

# The indices of the rows to train on, and of those to score.
type FoldIndices = tuple[NDArray[np.intp], NDArray[np.intp]]


@dataclass(frozen=True)
class FoldGenerator:
    fold_count: int
    options: Mapping[str, Any]
    stratifies_by_y: bool
    keep: PathArgument | None
    allow_missing: bool

    def iterate_folds(self, features: Any, y: Any, groups: Any) -> Iterator[FoldIndices]:
        """Yield each fold. With `time`, a fold is trained on all earlier periods and scored on the next."""
        table, options = self._build_table(features, y, groups)
        config, previous = resolve_split_config(options, self.keep, self.allow_missing)
        with open_run_context() as context:
            row_splits = run_pipeline(context, table, config, previous).row_splits
        for fold in range(self.fold_count):
            if config.time:
                yield np.flatnonzero(row_splits <= fold), np.flatnonzero(row_splits == fold + 1)
            else:
                yield (
                    np.flatnonzero((row_splits != fold) & (row_splits < self.fold_count)),
                    np.flatnonzero(row_splits == fold),
                )

    def _build_table(self, features: Any, y: Any, groups: Any) -> tuple[FrameTable, dict[str, Any]]:
        """Return the key columns with the other columns that the options name, and the options for that table."""
        options, row_count = dict(self.options), features.shape[0] if hasattr(features, "shape") else len(features)
        if groups is None:
            needs_placeholder = options.get("no_keys") and not is_frame(features)
            table = FrameTable(pl.DataFrame({"row": np.arange(row_count)}) if needs_placeholder else features)
        else:
            table, options["keys"] = self._convert_groups(groups)
        if table.row_count != row_count:
            cause = f"X has {row_count:,} rows, but groups has {table.row_count:,}."
            raise InvalidOptionError(cause, "Give one group for each row.")

        def include_column(name: str) -> str:
            """Copy a column that `groups` lacks from the features, and return its name in the table."""
            nonlocal table
            if table.columns.has_column(name) or not is_frame(features):
                return name
            feature_table = FrameTable(features)
            table = table.add_column(
                INTERNAL_COLUMN_PREFIX + name, read_column(feature_table, feature_table.columns.resolve_path(name))
            )
            return INTERNAL_COLUMN_PREFIX + name

        if "time" in options:
            options["time"] = include_column(options["time"])
        options["stratify"] = tuple(map(include_column, options.get("stratify", ())))
        text_columns = list(map(include_column, options.get("text", ())))
        options["text"] = tuple(table.columns.find_columns(text_columns))
        if self.stratifies_by_y:
            label_columns = [] if y is None else convert_labels(y)
            if not label_columns or len(label_columns[0]) != row_count:
                cause = "stratify=True needs y, with one label for each row."
                raise InvalidOptionError(cause, "Pass it to split or fit.", flag="--stratify")
            for index, column in enumerate(label_columns):
                name = f"{LABEL_COLUMN}{index or ''}"
                table, options["stratify"] = table.add_column(name, column), (*options["stratify"], name)
        return table, options

    def _convert_groups(self, groups: Any) -> tuple[FrameTable, tuple[str, ...]]:
        """Return `groups` as a table, and its keys."""
        keys = self.options.get("keys", ())
        if is_table(groups):
            table = FrameTable(groups)
            if keys or self.options.get("no_keys") or self.keep is not None:
                return table, keys
            other_columns = {
                table.columns.resolve_path(name).column
                for entry in (self.options.get("time", ""), *self.options.get("stratify", ()))
                for name in table.columns.split_expression(entry, ",")
                if name and table.columns.has_column(name)
            }
            return table, tuple(name for name in table.columns.names if name not in other_columns)
        columns = convert_to_columns(groups, GROUPS_COLUMN)
        if len(columns) == 1 and keys:
            raise InvalidOptionError(
                "ComponentKFold got both keys and one group per row.", "Give one of them.", flag="--keys"
            )
        # The columns of a matrix are numbered, as in pandas.
        names = (GROUPS_COLUMN,) if len(columns) == 1 else tuple(map(str, range(len(columns))))
        return FrameTable(pl.DataFrame(dict(zip(names, columns, strict=True)))), keys or names
