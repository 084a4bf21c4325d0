"""The limits on the nesting depth of typed columns. Beyond them the libraries fail, or overflow the stack."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from splitkit.core.arrow_types import is_any_list
from splitkit.errors import InvalidInputError

# Arrow reads a Parquet schema of 100 levels, including the root and the leaf.
MAX_DEPTH = 98
_LIMIT_DESCRIPTION = f"{MAX_DEPTH} levels, where a list or a map counts as two"
_HINT = "Flatten the column, or store it as JSON text."
_CONTAINER_TYPES = (list, tuple, set, dict, np.ndarray)
# Arrow has no exception type for these, so they are identified by their messages.
_CAUSE_BY_MESSAGE = frozendict(
    {
        "schema too deeply nested": f"has a column that is nested deeper than {_LIMIT_DESCRIPTION}",
        "Max recursion depth": "has a column that is nested deeper than 63 levels, the limit of Arrow files",
        "Recursion level in ArrowSchema": (
            "has a column that is nested deeper than 62 levels, the limit of Polars' export"
        ),
        "flatbuffer": "is damaged, or has a column that is nested deeper than 63 levels, the limit of Arrow files",
    }
)


@contextmanager
def translate_depth_errors(label: str) -> Iterator[None]:
    """Convert an Arrow error about nesting depth into an InvalidInputError that names the input `label`."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        for message, cause in _CAUSE_BY_MESSAGE.items():
            if message in str(error) and not getattr(error, "errno", None):
                raise InvalidInputError(f"{label} {cause}.", _HINT) from None
        raise


def validate_type_depth(column_type: pa.DataType | pl.DataType, name: str) -> None:
    """Reject an Arrow or Polars type that exceeds `MAX_DEPTH`, without recursion."""
    pending = [(column_type, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise _build_depth_error(name)
        if isinstance(node, pl.List | pl.Array):
            pending.append((node.inner, depth + 2))
        elif isinstance(node, pl.Struct):
            pending += [(field.dtype, depth + 1) for field in node.fields]
        elif isinstance(node, pa.DataType):
            # The child of a map is a struct, which is its second level.
            child_depth = depth + (2 if is_any_list(node) else 1)
            pending += [(node.field(index).type, child_depth) for index in range(node.num_fields)]


def validate_object_depth(values: Any, name: str) -> None:
    """Reject Python objects that are cyclic or exceed `MAX_DEPTH`. Arrow converts them with unbounded recursion."""
    if not _has_objects(values):
        return
    for _ in range(MAX_DEPTH + 1):
        if not any(issubclass(value_type, _CONTAINER_TYPES) for value_type in set(map(type, values))):
            return
        containers = {
            id(value): value for value in values if isinstance(value, _CONTAINER_TYPES) and _has_objects(value)
        }
        values = [*_get_items(container) for container in containers.values()]
    raise _build_depth_error(name)


def _has_objects(values: Any) -> bool:
    return str(getattr(values, "dtype", "object")) == "object"


def _get_items(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else getattr(container, "flat", container)


def _build_depth_error(name: str) -> InvalidInputError:
    return InvalidInputError(f"The column {name!r} is nested deeper than {_LIMIT_DESCRIPTION}.", _HINT)
