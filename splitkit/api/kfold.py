"""splitkit's folds as a scikit-learn splitter."""

from collections.abc import Iterator
from typing import Any

lazy from sklearn.utils.metadata_routing import MetadataRequest

from splitkit.config.resolution import parse_options, resolve_config
from splitkit.config.validation import (
    ColumnEntries,
    ColumnNames,
    DurationArgument,
    GiantChoice,
    SizeArgument,
    TimeArgument,
    parse_integer,
    reject_unknown_keywords,
)
from splitkit.splitting.cross_validation import GROUPS_COLUMN, FoldGenerator, FoldIndices
from splitkit.storage.location import PathArgument


class ComponentKFold:
    """The folds of `splitkit split --folds`, for scikit-learn's `cv=`.

    The key columns are taken from `X`, or from `groups` if that is given: a frame, a matrix, or one value
    for each row. Without `keys`, each column of `groups` is a key.
    Rows that are unused or held out as test are in no fold.

    Args:
        n_splits: How many pairs of training and scored rows to give.
        time: Make n_splits + 1 consecutive periods by this column. Each but the first is scored once, by a model
            that is trained on those before it.
        stratify: Columns whose classes each get the same share, or True for each column of the `y` of `split`.

    The other options are those of `splitkit.split`.
    """

    @reject_unknown_keywords
    def __init__(
        self,
        n_splits: int = 5,
        *,
        keys: ColumnNames | None = None,
        no_keys: bool = False,
        exact: ColumnNames | None = None,
        ignore: ColumnEntries | None = None,
        list: ColumnNames | None = None,
        list_separator: str | None = None,
        extract: ColumnEntries | None = None,
        near: ColumnEntries | None = None,
        files: ColumnNames | None = None,
        test: SizeArgument | None = None,
        val: SizeArgument | None = None,
        train: SizeArgument | None = None,
        stratify: ColumnNames | bool | None = None,
        warm: SizeArgument | None = None,
        giant: GiantChoice | None = None,
        keep: PathArgument | None = None,
        allow_missing: bool = False,
        seed: int | None = None,
        time: str | None = None,
        time_format: str | None = None,
        since: TimeArgument | None = None,
        gap: DurationArgument | None = None,
        text: ColumnNames | None = None,
    ) -> None:
        keywords = {name: value for name, value in locals().items() if name not in ("self", "n_splits")}
        self.n_splits = parse_integer("n_splits", n_splits)
        self._keywords = {name: value for name, value in keywords.items() if value is not None and value is not False}
        # The first period is only ever trained on.
        overrides = {
            "folds": self.n_splits + 1 if time else self.n_splits,
            "stratify": None if isinstance(stratify, bool) else stratify,
        }
        options = parse_options(keywords | overrides)
        resolve_config(
            {**options, "keys": (GROUPS_COLUMN,), "no_keys": False}
        )  # rejects an invalid option before a search starts
        self._generator = FoldGenerator(self.n_splits, options, stratify is True, keep, allow_missing)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def get_metadata_routing(self) -> object:
        """Request `groups`, as GroupKFold does."""
        request = MetadataRequest(owner=type(self).__name__)
        request.split.add_request(param=GROUPS_COLUMN, alias=True)
        return request

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[FoldIndices]:
        """Yield for each fold the indices of the rows to train on, and of those to score."""
        return self._generator.iterate_folds(X, y, groups)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._keywords.items())
        return f"ComponentKFold({self.n_splits}{options})"
