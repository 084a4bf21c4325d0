from pathlib import Path

import datasets
import polars as pl
import pytest

import splitkit
from tests.support import expect_error, write_frame

FRAME = pl.DataFrame({"id": range(10)})
METADATA_FILES = [
    ("Delta Lake", "_delta_log/00000000000000000000.json"),
    ("Iceberg", "metadata/v2.metadata.json"),
    ("Iceberg", "metadata/00001-9c12d441-03fe-4693-9a96-a0705ddf69c1.gz.metadata.json"),
    ("Hudi", ".hoodie/hoodie.properties"),
]
DATA_FILES = ["lake/events/data/day=1/a.parquet", "lake/events/data/day=1/b.parquet"]


def create_table(metadata_file):
    for path in DATA_FILES:
        write_frame(FRAME, path)
    metadata_path = Path("lake/events", metadata_file)
    metadata_path.parent.mkdir()
    metadata_path.write_text("{}")


@pytest.mark.parametrize(("title", "metadata_file"), METADATA_FILES)
@pytest.mark.parametrize("source", ["lake/events", "lake/events/data/day=1", "lake", "lake/**/*.parquet", DATA_FILES])
def test_split_rejects_table_format(source, title, metadata_file):
    create_table(metadata_file)

    with expect_error(f"^lake/events is an? {title} table.*to Parquet"):
        splitkit.split(source, keys="id")


def test_split_rejects_table_above_link_target_or_working_directory(monkeypatch):
    create_table("_delta_log/0.json")
    Path("link").symlink_to("lake/events/data")

    with expect_error("lake/events is a Delta Lake table"):
        splitkit.split("link", keys="id")
    monkeypatch.chdir("lake/events/data")
    with expect_error("lake/events is a Delta Lake table"):
        splitkit.split(".", keys="id")


def test_report_reads_files_outside_table_formats():
    create_table("_delta_log/0.json")
    Path("lake/metadata").mkdir()
    Path("lake/metadata/images.metadata.json").write_text("{}")

    for path in "lake/events/export.csv", "lake/other/a.parquet":
        assert splitkit.report(write_frame(FRAME, path), keys="id").rows == 10


@pytest.mark.filterwarnings("ignore")
def test_report_rejects_dataset_directory_with_cache_files():
    dataset = datasets.Dataset.from_csv(write_frame(FRAME, "data.csv"), cache_dir="cache")
    data_path = Path(dataset.cache_files[0]["filename"])
    assert splitkit.report(data_path.parent, keys="id").rows == 10

    mapped_dataset = dataset.map(lambda row: {"id": row["id"] + 1})

    for source in data_path.parent, "cache", "cache/**/*.arrow":
        with expect_error("Hugging Face cache file.*save_to_disk"):
            splitkit.report(source, keys="id")
    for source in data_path, mapped_dataset.cache_files[0]["filename"]:
        assert splitkit.report(source, keys="id").rows == 10
