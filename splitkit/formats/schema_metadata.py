"""The schema metadata in which other libraries describe columns: Hugging Face, GeoParquet, Spark and pandas.

A key whose value does not have the documented structure is copied unchanged.
"""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from splitkit.core.arrow_types import iterate_nested_fields
from splitkit.errors import InvalidInputError

HUGGING_FACE_KEY = b"huggingface"
GEO_KEY = b"geo"
PANDAS_KEY = b"pandas"
SPARK_KEY = b"org.apache.spark.sql.parquet.row.metadata"
AVRO_KEY = b"parquet.avro.schema"
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)
_SPARK_TYPES = frozendict(
    {
        pa.bool_(): "boolean",
        pa.int64(): "long",
        pa.float64(): "double",
        pa.large_string(): "string",
        pa.date32(): "date",
    }
)
_DEFAULT_CRS = "OGC:CRS84"


def _parse_key(schema: pa.Schema, key: bytes) -> Any:
    return json.loads((schema.metadata or {})[key])


def edit_metadata(schema: pa.Schema, key: bytes, edit: Callable[[Any], None]) -> pa.Schema:
    """Apply `edit` to the parsed JSON value of `key`. The bytes are preserved if it changes nothing."""
    with suppress(*_PARSE_ERRORS):
        content = _parse_key(schema, key)
        edit(content)
        if content != _parse_key(schema, key):
            return schema.with_metadata(schema.metadata | {key: json.dumps(content)})
    return schema


def _drop_key(schema: pa.Schema, key: bytes) -> pa.Schema:
    if key not in (schema.metadata or {}):
        return schema
    return schema.with_metadata({name: value for name, value in schema.metadata.items() if name != key})


def merge_metadata(schema: pa.Schema, labels: list[str], file_schemas: list[pa.Schema]) -> pa.Schema:
    """Make the metadata of `schema`, which is that of the first file, valid for the rows of all files.

    Raises:
        InvalidInputError: If two files give different meanings to the values of a column.
    """
    if len(file_schemas) == 1:
        return schema
    declarations: dict[tuple[str, str], tuple[Any, str]] = {}
    geometries: list[Any] = []
    for index, (label, file_schema) in enumerate(zip(labels, file_schemas, strict=True)):
        if index and file_schema.equals(file_schemas[index - 1], check_metadata=True):
            continue
        for path, attribute, value in _find_declarations(file_schema):
            previous_value, previous_label = declarations.setdefault((path, attribute), (value, label))
            # Classes that are appended leave the meaning of the existing ids unchanged.
            are_lists = isinstance(value, list) and isinstance(previous_value, list)
            if are_lists and value[: len(previous_value)] == previous_value:
                declarations[path, attribute] = value, label
            elif value != (previous_value[: len(value)] if are_lists else previous_value):
                raise InvalidInputError(
                    f"The column {path!r} has the {attribute} {previous_value!s:.100} in {previous_label} but "
                    f"{value!s:.100} in {label}, so equal values have different meanings.",
                    f"Convert the files to the same {attribute}, or split them separately.",
                )
        with suppress(*_PARSE_ERRORS):
            geometries += _parse_key(file_schema, GEO_KEY)["columns"].items()

    def extend_class_names(content: Any) -> None:
        for path, feature in _find_class_labels(content["info"]["features"]):
            feature["names"] = declarations[path, "class names"][0]

    def drop_file_statistics(content: Any) -> None:
        for name, other_geometry in geometries:
            geometry = content["columns"].get(name, {})
            for attribute in "bbox", "orientation":
                if geometry.get(attribute) != other_geometry.get(attribute):
                    geometry.pop(attribute, None)
            if geometry.get("geometry_types") != other_geometry.get("geometry_types"):
                geometry["geometry_types"] = []  # An empty list means that the types are unknown.

    return edit_metadata(edit_metadata(schema, HUGGING_FACE_KEY, extend_class_names), GEO_KEY, drop_file_statistics)


def _find_declarations(schema: pa.Schema) -> Iterator[tuple[str, str, Any]]:
    """Yield the column path, name and value of each attribute that determines what stored values mean."""
    with suppress(*_PARSE_ERRORS):
        for path, feature in _find_class_labels(_parse_key(schema, HUGGING_FACE_KEY)["info"]["features"]):
            yield path, "class names", feature["names"]
    with suppress(*_PARSE_ERRORS):
        for field in _parse_key(schema, SPARK_KEY)["fields"]:
            if class_names := field["metadata"].get("ml_attr", {}).get("vals"):
                yield field["name"], "class names", class_names
    with suppress(*_PARSE_ERRORS):
        for name, geometry in _parse_key(schema, GEO_KEY)["columns"].items():
            yield from _get_geometry_declarations(name, {"crs": _DEFAULT_CRS} | geometry)
    # An extension type that is not registered in this process is read as its storage type, with these keys.
    for column in schema:
        for field in iterate_nested_fields(column):
            with suppress(*_PARSE_ERRORS):
                extension_name = field.metadata[b"ARROW:extension:name"].decode()
                parameters = json.loads(field.metadata.get(b"ARROW:extension:metadata") or "{}")
                path = column.name if field is column else f"{column.name}.{field.name}"
                if not extension_name.startswith("geoarrow."):
                    yield path, "extension type", (extension_name, parameters)
                elif parameters.get("crs"):
                    yield from _get_geometry_declarations(path, parameters)


def _find_class_labels(feature: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each ClassLabel with its path. Lists add nothing to the path, since they have several serializations."""
    if isinstance(feature, list):
        yield from _find_class_labels(feature[0], path)
    elif not isinstance(feature.get("_type"), str):
        for name, child in feature.items():
            yield from _find_class_labels(child, f"{path}.{name}" if path else name)
    elif "feature" in feature:
        yield from _find_class_labels(feature["feature"], path)
    elif feature["_type"] == "ClassLabel" and feature.get("names"):
        yield path, feature


def _get_geometry_declarations(name: str, geometry: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    crs = geometry["crs"]
    # The PROJJSON of one CRS differs between versions of PROJ, but its identifier does not.
    if isinstance(crs, dict):
        crs = "{authority}:{code}".format_map(crs["id"]) if "id" in crs else crs | {"$schema": None}
    # These two differ only in axis order, and the stored order is always longitude, latitude.
    yield name, "CRS", _DEFAULT_CRS if crs == "EPSG:4326" else crs
    yield name, "edges", geometry.get("edges") or "planar"
    yield name, "epoch", geometry.get("epoch")


def declare_text_columns(schema: pa.Schema, names: Collection[str]) -> pa.Schema:
    """Replace each description of the previous type of the columns `names`, which are now text."""

    def edit_pandas(content: Any) -> None:
        for column in content["columns"]:
            if column.get("field_name", column["name"]) in names:
                column |= {"pandas_type": "unicode", "numpy_type": "object", "metadata": None}

    def edit_hugging_face(content: Any) -> None:
        features = content["info"]["features"]
        features |= {name: {"dtype": "large_string", "_type": "Value"} for name in names if name in features}

    def edit_spark(content: Any) -> None:
        for field in content["fields"]:
            if field["name"] in names:
                field |= {"type": "string", "metadata": {}}

    for key, edit in (PANDAS_KEY, edit_pandas), (HUGGING_FACE_KEY, edit_hugging_face), (SPARK_KEY, edit_spark):
        schema = edit_metadata(schema, key, edit)
    return _drop_key(schema, AVRO_KEY)


def declare_added_columns(schema: pa.Schema) -> pa.Schema:
    """Complete or drop the Spark and Avro schemas, whose readers see only the columns that these list."""
    with suppress(*_PARSE_ERRORS):
        if {field["name"] for field in _parse_key(schema, AVRO_KEY)["fields"]} != set(schema.names):
            schema = _drop_key(schema, AVRO_KEY)
    with suppress(*_PARSE_ERRORS):
        declared_names = {field["name"] for field in _parse_key(schema, SPARK_KEY)["fields"]}
        added_fields = [
            {"name": field.name, "type": _SPARK_TYPES.get(field.type), "nullable": True, "metadata": {}}
            for field in schema
            if field.name not in declared_names
        ]
        if not all(field["type"] for field in added_fields):
            return _drop_key(schema, SPARK_KEY)  # Spark then uses the Parquet schema.
        return edit_metadata(schema, SPARK_KEY, lambda content: content["fields"].extend(added_fields))
    return schema
