"""Parquet, Arrow, Hugging Face and frame inputs preserve every value and row, or are rejected."""

import datetime as dt
import json
import uuid
from decimal import Decimal
from pathlib import Path

import datasets
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import splitkit
from splitkit.formats.parquet import reader
from tests.support import expect_error

SPARK_KEY = b"org.apache.spark.sql.parquet.row.metadata"
FILE_FORMATS = ["parquet", "arrow", "arrows"]


def write_input(table, name, **parquet_options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".parquet"):
        pq.write_table(table, name, **parquet_options)
    else:
        with (pa.ipc.new_file if name.endswith(".arrow") else pa.ipc.new_stream)(name, table.schema) as writer:
            writer.write_table(table)
    return name


def write_inputs(tables, suffix="parquet"):
    return [write_input(table, f"{index}.{suffix}") for index, table in enumerate(tables)]


def read_outputs():
    return pa.concat_tables(pq.read_table(f"splits/{name}.parquet") for name in ("train", "test"))


def read_values_by_id(column="v"):
    return [row[column] for row in sorted(read_outputs().to_pylist(), key=lambda row: row["id"])]


def make_tables(columns, metadata=None):
    """Make one table per column, with consecutive ids across the tables."""
    tables, first_id = [], 0
    for column, table_metadata in zip(columns, metadata or [None] * len(columns), strict=True):
        tables.append(pa.table({"id": range(first_id, first_id + len(column)), "v": column}, metadata=table_metadata))
        first_id += len(column)
    return tables


def make_labeled_table(class_names, nest_feature=lambda feature: feature, value=0):
    features = datasets.Features(id=datasets.Value("int64"), v=nest_feature(datasets.ClassLabel(names=class_names)))
    return pa.table({"id": range(10), "v": [value] * 10}, features.arrow_schema)


@pytest.mark.parametrize("suffix", FILE_FORMATS)
@pytest.mark.parametrize(
    ("nest_feature", "value"),
    [
        (lambda feature: feature, 0),
        (datasets.List, [0]),
        (lambda feature: {"_type": datasets.LargeList({"feature": feature})}, {"_type": [{"feature": 0}]}),
    ],
)
def test_split_rejects_conflicting_class_names(nest_feature, value, suffix):
    tables = [make_labeled_table(names, nest_feature, value) for names in (["oak", "elm"], ["elm", "oak"])]
    paths = write_inputs([tables[0].replace_schema_metadata(), *tables], suffix)

    with expect_error(rf"class names \['oak', 'elm'\] in 1.{suffix} but \['elm', 'oak'\] in 2.{suffix}"):
        splitkit.split(paths, keys="id")


def test_split_merges_appended_class_names():
    tables = [make_labeled_table(names) for names in (["oak"], ["oak", "elm", "ash"], ["oak", "elm"])]

    splitkit.split(write_inputs(tables), keys="id")

    assert datasets.Features.from_arrow_schema(read_outputs().schema)["v"].names == ["oak", "elm", "ash"]


@pytest.mark.parametrize("other_metadata", [{}, {"huggingface": "not JSON", "geo": "[]", "writer": "other"}])
def test_split_accepts_metadata_without_declaration(other_metadata):
    table = make_labeled_table(["oak", "elm"])

    splitkit.split(write_inputs([table, table.replace_schema_metadata(other_metadata)]), keys="id")

    assert read_outputs().schema.metadata == table.schema.metadata


def write_geoparquet(*geometries):
    metadata = [{"geo": json.dumps({"columns": {"v": {"encoding": "WKB", **geometry}}})} for geometry in geometries]
    return write_inputs(make_tables([[b"wkb"] * 5] * len(geometries), metadata))


@pytest.mark.parametrize(
    "geometry", [{"crs": {"id": {"authority": "EPSG", "code": 3857}}}, {"crs": None}, {"edges": "spherical"}]
)
def test_split_rejects_conflicting_coordinate_systems(geometry):
    with expect_error("'v' has the (CRS OGC:CRS84|edges planar) in 0.parquet"):
        splitkit.split(write_geoparquet({}, geometry), keys="id")


def test_split_merges_equivalent_coordinate_systems_without_file_statistics():
    crs = {"name": "WGS 84", "id": {"authority": "EPSG", "code": 4326}}
    paths = write_geoparquet(
        {"bbox": [0, 0, 1, 1], "geometry_types": ["Point"]},
        {"bbox": [5, 5, 6, 6], "geometry_types": ["Polygon"], "crs": crs},
    )

    splitkit.split(paths, keys="id")

    geometry = json.loads(read_outputs().schema.metadata[b"geo"])["columns"]["v"]
    assert geometry == {"encoding": "WKB", "geometry_types": []}


@pytest.mark.parametrize(("extension_name", "parameter"), [("geoarrow.wkb", "crs"), ("example.length", "unit")])
def test_split_rejects_conflicting_extension_parameters(extension_name, parameter):
    tables = []
    for value in "ab":
        metadata = {"ARROW:extension:name": extension_name, "ARROW:extension:metadata": json.dumps({parameter: value})}
        tables.append(pa.table([[b"1"] * 5], schema=pa.schema([pa.field("v", pa.binary(), metadata=metadata)])))

    with expect_error("different meanings"):
        splitkit.split(write_inputs(tables, "arrow"), no_keys=True)


def make_categories(categories, ordered=False):
    return pa.DictionaryArray.from_arrays(pa.array(range(len(categories)), pa.int8()), categories, ordered=ordered)


def combine_tables(tables, container):
    if container == "frame":
        return pa.concat_tables(tables)
    if container == "stream":
        return write_input(pa.concat_tables(tables), "data.arrows")
    if container == "row groups":
        return write_input(pa.concat_tables(tables), "data.parquet", row_group_size=len(tables[0]))
    return write_inputs(tables, container)


@pytest.mark.parametrize("container", ["parquet", "arrow", "stream", "row groups", "frame"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_split_widens_dictionary_index_for_all_categories(container, is_nested):
    columns = [make_categories([f"{prefix}{index}" for index in range(90)]) for prefix in "abc"]
    if is_nested:
        columns = [pa.ListArray.from_arrays(range(91), column) for column in columns]

    splitkit.split(combine_tables(make_tables(columns), container), keys="id", component_column="c")

    assert read_values_by_id() == pa.chunked_array(columns).to_pylist()
    assert len(pd.read_parquet("splits/train.parquet")) == 216


def test_split_preserves_dictionary_index_if_all_categories_fit():
    tables = make_tables([make_categories(list("abcde")), make_categories(list("defgh"))])

    splitkit.split(write_inputs(tables), keys="id")

    assert read_outputs().schema == tables[0].schema


@pytest.mark.parametrize("container", ["parquet", "arrow", "stream", "frame"])
def test_split_completes_subsets_of_ordered_categories(container):
    sizes = ["XS", "S", "M", "L", "XL"]
    columns = [make_categories(categories, ordered=True) for categories in (["S", "XL"], sizes, ["M"])]

    splitkit.split(combine_tables(make_tables(columns), container), keys="id", test=0.5)

    assert read_values_by_id() == ["S", "XL", *sizes, "M"]
    for name in "train", "test":
        assert pd.read_parquet(f"splits/{name}.parquet")["v"].dtype == pd.CategoricalDtype(sizes, ordered=True)


def test_split_completes_subsets_of_polars_enum():
    for index, categories in enumerate([["S", "L"], ["S", "M", "L"]]):
        pl.DataFrame({"v": pl.Series(categories * 5, dtype=pl.Enum(categories))}).write_parquet(f"{index}.parquet")

    splitkit.split("*.parquet", no_keys=True)

    values = pl.read_parquet("splits/*.parquet")["v"]
    assert (values.dtype, (values == "M").sum()) == (pl.Enum(["S", "M", "L"]), 5)


@pytest.mark.parametrize("other_categories", [["L", "M", "S"], ["XS", "XL"]])
def test_split_rejects_conflicting_category_orders_only_for_categorical_output(other_categories):
    columns = [make_categories(categories, ordered=True) for categories in (["S", "M", "L"], other_categories)]
    paths = write_inputs(make_tables(columns))

    with expect_error("ordered categories of the column 'v'.*--text v"):
        splitkit.split(paths, keys="id")
    splitkit.split(paths, keys="id", format="csv", out="csv")
    splitkit.split(paths, keys="id", text="v")

    assert read_values_by_id() == ["S", "M", "L", *other_categories]


@pytest.mark.parametrize("use_dictionary", [False, True])
@pytest.mark.parametrize("page_version", ["1.0", "2.0"])
def test_reader_verifies_page_checksums(use_dictionary, page_version):
    values = [f"value {index:03}" for index in range(200)]
    options = {"use_dictionary": use_dictionary, "data_page_version": page_version, "write_statistics": False}
    (table,) = make_tables([values])
    path = Path(
        write_input(table, "data.parquet", compression="none", write_page_checksum=True, row_group_size=100, **options)
    )
    splitkit.split(path, keys="id")
    assert read_values_by_id() == values

    path.write_bytes(path.read_bytes().replace(b"value 150", b"value 151"))

    for split_options in {"keys": "id"}, {"keys": "id", "format": "csv"}:
        with expect_error("Cannot read data.parquet.*checksum"):
            splitkit.split(path, out="damaged", **split_options)
    with expect_error("Cannot read data.parquet.*checksum"):
        splitkit.report(path, keys="v")


@pytest.mark.parametrize(
    "write_parquet", [pl.DataFrame.write_parquet, lambda frame, path: pq.write_table(frame.to_arrow(), path)]
)
def test_reader_uses_polars_for_file_without_checksums(write_parquet, monkeypatch):
    write_parquet(pl.DataFrame({"id": range(10), "v": ["a"] * 10}), "data.parquet")
    monkeypatch.delattr(reader.ParquetTable, "_read_with_arrow")

    assert splitkit.split("data.parquet", keys="id").rows == 10


def make_indexed_table(index):
    return pa.Table.from_pandas(pd.DataFrame({"id": range(len(index))}, index))


@pytest.mark.parametrize("container", [*FILE_FORMATS, "frame"])
@pytest.mark.parametrize("row_count", [6, 20])
def test_split_drops_stale_range_index(container, row_count):
    # Each half of 20 rows has the length of the stale index.
    table = pa.concat_tables([make_indexed_table(pd.RangeIndex(50, 60, name="n"))] * 2)[:row_count]

    splitkit.split(table if container == "frame" else write_input(table, f"data.{container}"), no_keys=True, test=0.5)

    train = pd.read_parquet("splits/train.parquet")
    assert (list(train), train.index.name, list(train.index)) == (["id"], None, list(range(row_count // 2)))


def test_split_preserves_valid_range_index_beside_stale_index():
    table = make_indexed_table(pd.RangeIndex(50, 55, name="n"))

    splitkit.split(write_inputs([table[2:], table]), keys="id")

    rows = {(row["id"], row["n"]) for row in read_outputs().to_pylist()}
    assert rows == {(2, None), (3, None), (4, None), (0, 50), (1, 51), (2, 52), (3, 53), (4, 54)}


def test_split_preserves_range_index_of_arrow_table():
    splitkit.split(make_indexed_table(pd.RangeIndex(50, 60, name="n")), keys="id")

    train = pd.read_parquet("splits/train.parquet")
    assert list(train.index) == list(train["id"] + 50)


@pytest.mark.parametrize("suffix", FILE_FORMATS)
@pytest.mark.parametrize("row_counts", [(10, 10), (0, 10), (10, 0), (1000, 10)])
def test_split_rejects_concatenated_files(suffix, row_counts):
    paths = write_inputs(make_tables([pa.repeat(7, row_count) for row_count in row_counts]), suffix)
    Path("joined").write_bytes(b"".join(Path(path).read_bytes() for path in paths))

    # If the layouts differ, Arrow may detect the invalid offsets first.
    with expect_error("concatenated" if row_counts == (10, 10) else "concatenated|Cannot read joined"):
        splitkit.split("joined", keys="id")


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_reader_accepts_only_zero_padding_after_stream(compression):
    content = Path(write_input(pa.table({"id": range(10)}), "data.arrows")).read_bytes()
    for name, trailer in ("padded", bytes(64)), ("damaged", b"\0\0x"):
        with pa.output_stream(name, compression) as stream:
            stream.write(content + trailer)

    assert splitkit.report("padded", keys="id").rows == 10
    with expect_error("bytes after the end of its Arrow stream"):
        splitkit.report("damaged", keys="id")


def write_spark_part(path, value_type):
    fields = [
        {"name": "id", "type": "long", "nullable": True, "metadata": {"comment": "row id"}},
        {"name": "v", "type": "short", "nullable": True, "metadata": {}},
    ]
    metadata = {SPARK_KEY: json.dumps({"type": "struct", "fields": fields})}
    metadata["parquet.avro.schema"] = json.dumps({"fields": [{"name": "id"}, {"name": "v"}]})
    write_input(pa.table({"id": range(10), "v": pa.array([1] * 10, value_type)}, metadata=metadata), path)


@pytest.mark.parametrize("value_type", [pa.int16(), pa.time32("ms")], ids=["Polars writer", "Arrow writer"])
def test_spark_schema_lists_added_columns(value_type):
    for year in 2020, 2021:
        write_spark_part(f"data/year={year}/city=Oslo/part.parquet", value_type)

    splitkit.split("data", keys="id", warm=0.5, component_column="c")

    metadata = pq.read_metadata("splits/test.parquet").metadata
    fields = json.loads(metadata[SPARK_KEY])["fields"]
    expected_types = {"id": "long", "v": "short", "year": "long", "city": "string", "c": "long", "_warm": "boolean"}
    assert {field["name"]: field["type"] for field in fields} == expected_types
    assert fields[0]["metadata"] == {"comment": "row id"}
    assert b"parquet.avro.schema" not in metadata


def test_split_drops_spark_schema_for_added_column_without_spark_type():
    write_spark_part("data/at=2020-01-02 03%3A04%3A05/part.parquet", pa.int16())

    splitkit.split("data", keys="id")

    assert SPARK_KEY not in pq.read_metadata("splits/test.parquet").metadata


TEXT_CASES = [
    (pa.scalar(2**64 - 1, pa.uint64()), "18446744073709551615"),
    (pa.scalar(0.1, pa.float32()), "0.1"),
    (pa.scalar(Decimal("1.50")), "1.50"),
    (pa.scalar(True), "true"),
    (pa.scalar("007"), "007"),
    (pa.scalar(dt.date(2020, 1, 2)), "2020-01-02"),
    (pa.scalar(dt.time(1, 2, 3, 4)), "01:02:03.000004000"),
    (pa.scalar(1, pa.timestamp("ns")), "1970-01-01T00:00:00.000000001"),
    (pa.scalar(1, pa.timestamp("ms", "Asia/Tokyo")), "1970-01-01T00:00:00.001+0000"),
    (pa.scalar(uuid.UUID(int=1).bytes, pa.uuid()), "00000000-0000-0000-0000-000000000001"),
]


@pytest.mark.parametrize("container", ["parquet", "arrows", "frame"])
@pytest.mark.parametrize(("scalar", "expected_text"), TEXT_CASES, ids=[text for _, text in TEXT_CASES])
def test_text_option_converts_values(scalar, expected_text, container):
    (table,) = make_tables([pa.array([scalar.as_py(), None] * 3, scalar.type)])

    splitkit.split(table if container == "frame" else write_input(table, f"data.{container}"), keys="id", text="V")

    assert read_values_by_id() == [expected_text, None] * 3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("container", ["parquet", "frame"])
def test_text_option_updates_pandas_and_hugging_face_metadata(container):
    frame = pd.DataFrame({"id": range(10), "v": pd.array([7] * 10, "Int64")})
    dataset = datasets.Dataset(make_labeled_table(["oak"])).shuffle(seed=0)
    if container == "parquet":
        frame.to_parquet("pandas.parquet")
        dataset.to_parquet("dataset.parquet")
        frame, dataset = "pandas.parquet", "dataset.parquet"

    splitkit.split(frame, keys="id", text="v", out="pandas")
    splitkit.split(dataset, keys="id", text="v,id")

    assert list(pd.read_parquet("pandas/test.parquet")["v"]) == ["7", "7"]
    features = json.loads(read_outputs().schema.metadata[b"huggingface"])["info"]["features"]
    assert features["v"] == {"dtype": "large_string", "_type": "Value"}
    assert sorted(read_outputs()["id"].to_pylist()) == list("0123456789")


def test_text_option_updates_spark_metadata_and_applies_to_partitions():
    write_spark_part("data/year=2020/part.parquet", pa.int16())

    splitkit.split("data", keys="id", text="v,YEAR")

    fields = json.loads(read_outputs().schema.metadata[SPARK_KEY])["fields"]
    assert [field["type"] for field in fields] == ["long", "string", "string"]
    assert read_values_by_id("year") == ["2020"] * 10


def test_text_option_accepts_files_with_different_types():
    splitkit.split(write_inputs(make_tables([[1, 2, 3], ["007", "x"]])), keys="id", text="v")

    assert read_values_by_id() == ["1", "2", "3", "007", "x"]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"id": range(3), "v": [1, "2", 2**100]}, index=[7, 7, 5]),
        pl.DataFrame({"id": range(3), "v": pl.Series([1, 2, 2**100], dtype=pl.Int128)}),
    ],
    ids=["pandas", "Polars"],
)
def test_text_option_converts_frame_columns_without_arrow_type(frame):
    original_values = list(frame["v"])

    splitkit.split(frame, keys="id", text="v")

    assert read_values_by_id() == ["1", "2", str(2**100)]
    assert list(frame["v"]) == original_values


@pytest.mark.parametrize("container", ["parquet", "arrow", "pandas", "Arrow table"])
@pytest.mark.parametrize("value", [[1], b"x", dt.timedelta(1), pd.Period("2020-01")], ids=str)
def test_text_option_rejects_unknown_columns_and_types_without_text(value, container):
    source = pd.DataFrame({"id": range(5), "v": [value] * 5})
    if container != "pandas":
        source = pa.Table.from_pandas(source)
    if container in FILE_FORMATS:
        source = write_input(source, f"data.{container}")

    with expect_error("--text names the column 'v'.*no text form"):
        splitkit.report(source, keys="id", text="v")
    with expect_error("no column 'other'"):
        splitkit.report(source, keys="id", text="other")


@pytest.mark.parametrize(
    "value_type", [pa.int64(), pa.float64(), pa.timestamp("us"), pa.timestamp("ms", "UTC")], ids=str
)
@pytest.mark.parametrize("key_options", [{"keys": "v"}, {"no_keys": True}], ids=str)
def test_check_and_keep_accept_directory_with_unapplied_text_setting(value_type, key_options):
    (table,) = make_tables([pa.array(range(40)).cast(value_type)])
    path = write_input(table, "data.parquet")
    splitkit.split(path, **key_options)
    # 0.2.0 stored the setting, but did not apply it to Parquet.
    manifest_path = Path("splits/_manifest.json")
    manifest = json.loads(manifest_path.read_text())
    manifest["settings"]["text"] = ["v"]
    manifest_path.write_text(json.dumps(manifest))

    splitkit.split(path, keep="splits", seed=99, out="kept")

    assert not splitkit.check("splits").leak
    kept_test = pq.read_table("kept/test.parquet")
    assert kept_test["id"].equals(pq.read_table("splits/test.parquet")["id"])
    assert kept_test["v"].type == pa.large_string()


def make_nested_table(nesting, depth):
    column = pa.array(range(5))
    for _ in range(depth):
        is_list = nesting == "list"
        column = pa.ListArray.from_arrays(range(6), column) if is_list else pa.StructArray.from_arrays([column], ["f"])
    return pa.table({"id": range(5), "v": column})


def make_nested_input(container, nesting, depth):
    table = make_nested_table(nesting, depth)
    if container == "parquet":
        return write_input(table, "data.parquet")
    if container == "pandas":
        return pd.DataFrame(table.to_pydict())
    if container == "Arrow table":
        return table
    frame = pl.DataFrame({"id": range(5), "v": pl.Series("v", table["v"])})
    if container == "Polars":
        return frame
    frame.write_ipc("data.arrow")  # PyArrow does not write what it cannot read
    return "data.arrow"


@pytest.mark.parametrize(
    ("container", "nesting", "max_depth"),
    [
        *((container, "list", 49) for container in ("parquet", "arrow", "Arrow table", "pandas", "Polars")),
        *((container, "struct", 98) for container in ("parquet", "Arrow table", "pandas")),
        ("arrow", "struct", 63),
        ("Polars", "struct", 62),
    ],
)
def test_split_accepts_nesting_only_up_to_limit(container, nesting, max_depth):
    splitkit.split(make_nested_input(container, nesting, max_depth), keys="v")
    assert read_values_by_id() == make_nested_table(nesting, max_depth)["v"].to_pylist()

    for depth in max_depth + 1, 200:
        with expect_error(r"nested deeper than \d+ levels.*Flatten the column"):
            splitkit.split(make_nested_input(container, nesting, depth), keys="id", out="deeper")


@pytest.mark.parametrize("key", ["id", "v"])
def test_split_rejects_cyclic_objects(key):
    cyclic_list = []
    cyclic_list += [cyclic_list, cyclic_list]

    with expect_error("'v' is nested deeper than 98 levels"):
        splitkit.split(pd.DataFrame({"id": range(5), "v": pd.Series([cyclic_list, [], [], [], []])}), keys=key)
