import datasets
import pyarrow.parquet as pq
import pytest
from PIL import Image

import splitkit
from tests.support import expect_error

pytestmark = pytest.mark.filterwarnings("ignore")
FEATURES = datasets.Features(
    {
        "id": datasets.Value("int64"),
        "label": datasets.ClassLabel(names=["no", "yes"]),
        "image": datasets.Image(),
        "grid": datasets.Array2D((1, 2), "int32"),
    }
)


@pytest.fixture
def dataset():
    images = [Image.new("L", (2, 2), row // 2) for row in range(20)]
    columns = {"id": range(20), "label": [0, 1] * 10, "image": images, "grid": [[[row, 1]] for row in range(20)]}
    return datasets.Dataset.from_dict(columns, FEATURES)


def assert_splits_load_as_dataset(tmp_path, expected_row_count):
    loaded_splits = datasets.load_dataset("splits", cache_dir=tmp_path / "cache")
    assert loaded_splits["test"].features == FEATURES
    assert sum(loaded_splits.num_rows.values()) == expected_row_count
    for row in loaded_splits["test"]:
        assert (row["grid"], row["image"].getpixel((0, 0))) == ([[row["id"], 1]], row["id"] // 2)


def test_split_preserves_features_and_skips_caches_of_saved_dataset(dataset, tmp_path):
    dataset.save_to_disk("saved", num_shards=3)
    datasets.load_from_disk("saved").filter(lambda row: row["id"] < 5)
    assert list((tmp_path / "saved").glob("cache-*.arrow"))
    report = splitkit.split("saved", keys="image")
    assert (report.components.count, report.notes) == (10, [])
    assert_splits_load_as_dataset(tmp_path, 20)


def test_split_reads_shuffled_dataset_in_shuffled_order(dataset, tmp_path):
    shuffled_dataset = dataset.select(range(4, 20)).shuffle(seed=1).with_format("numpy", columns=["id"])
    row_ids = [int(row_id) for row_id in shuffled_dataset["id"]]
    component_ids = splitkit.components(shuffled_dataset, keys="image")
    assert (
        len(set(component_ids)) == len(set(zip(component_ids, [row_id // 2 for row_id in row_ids], strict=True))) == 8
    )
    splitkit.split(shuffled_dataset, keys="image")
    train_ids = pq.read_table("splits/train.parquet")["id"].to_pylist()
    assert train_ids == [row_id for row_id in row_ids if row_id in train_ids]
    assert_splits_load_as_dataset(tmp_path, 16)


def test_split_rejects_dataset_dict_and_iterable_dataset(dataset):
    dataset_dict = datasets.DatasetDict(train=dataset, test=dataset)
    dataset_dict.save_to_disk("both")
    with expect_error("both is a DatasetDict.*both/test both/train"):
        splitkit.split("both", keys="id")
    assert splitkit.check(["both/train", "both/test"], keys="id").leak
    with expect_error("one of its splits: train, test"):
        splitkit.split(dataset_dict, keys="id")
    with expect_error("without streaming"):
        splitkit.split(dataset.to_iterable_dataset(), keys="id")
    datasets.DatasetDict(train=dataset).save_to_disk("one")
    assert splitkit.report("one", keys="id").rows == 20
