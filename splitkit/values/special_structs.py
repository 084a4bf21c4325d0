"""The two kinds of struct that are compared by one field, and not by all of their fields.

- A media struct, {bytes, path}, is how Hugging Face stores an image, a sound or a video. Its value is the file.
- A chat part is one item of the content of a chat message. The part {"type": "text", "text": "hi"} equals "hi".
"""

import json

import polars as pl

from splitkit.values.series_operations import transform_where

_TEXT_PART_TYPES = ("text", "input_text", "output_text")


def is_media(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is a struct with a binary `bytes` field, or with a `path` field instead of the bytes.

    Other fields, such as a width, describe the file. Without any `bytes` field they make the struct an ordinary
    record, as in {path, line}. JSON has no binary type, so there `bytes` has the null type.
    """
    if not isinstance(dtype, pl.Struct):
        return False
    field_types = dtype.to_schema()
    if "bytes" in field_types:
        return can_hold_bytes(dtype) or (field_types["bytes"] == pl.Null and "path" in field_types)
    return [name for name, field_type in field_types.items() if field_type != pl.Null] == ["path"]


def can_hold_bytes(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is binary, or a media struct whose `bytes` field is binary."""
    return dtype == pl.Binary or (isinstance(dtype, pl.Struct) and dtype.to_schema().get("bytes") == pl.Binary)


def get_media_bytes(media: pl.Series) -> pl.Series:
    """Get the content of each media struct, or null where it has none."""
    return _get_field(media, "bytes").cast(pl.Binary)


def get_media_paths(media: pl.Series) -> pl.Series:
    """Get the path of each media struct, or null where it has none."""
    return _get_field(media, "path")


def _get_field(media: pl.Series, name: str) -> pl.Series:
    return media.struct.field(name).alias("") if name in media.struct.fields else pl.Series().clear(len(media))


def is_chat_part(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Struct) and {"type", "text"} <= dtype.to_schema().keys()


def unwrap_text_parts(items: pl.Series) -> pl.Series:
    """Replace each text part among list items by its text.

    The parts must be JSON text, which is how the JSON Lines reader returns objects in a field that also contains text.
    """
    if items.dtype != pl.String:
        return items
    return transform_where(items, items.str.starts_with('{"'), _unwrap_json_objects)


def encode_chat_parts(parts: pl.Series) -> pl.Series:
    """Encode structs as the JSON Lines reader encodes objects, so that an image part matches in either form."""
    json_texts = [
        part and json.dumps(_drop_null_fields(part), ensure_ascii=False, sort_keys=True, default=str)
        for part in parts.to_list()
    ]
    return pl.Series(json_texts, dtype=pl.String)


def _unwrap_json_objects(objects: pl.Series) -> pl.Series:
    text_part_mask = objects.str.json_path_match("$.type").is_in(_TEXT_PART_TYPES).fill_null(False)
    return objects.str.json_path_match("$.text").fill_null(objects).zip_with(text_part_mask, objects)


def _drop_null_fields(value: object) -> object:
    """Remove null fields recursively, because a struct has the fields of all rows, unlike a JSON object."""
    if not isinstance(value, dict):
        return value
    return {name: _drop_null_fields(field) for name, field in value.items() if field is not None}
