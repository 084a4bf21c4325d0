import pytest

import splitkit
from tests.formats.test_table_formats import METADATA_FILES
from tests.support import SAMPLE, expect_error


@pytest.mark.parametrize(("title", "metadata_file"), METADATA_FILES)
def test_report_rejects_table_format_on_s3(s3, bucket, title, metadata_file):
    s3.put_object(Bucket=bucket, Key="lake/events/day=1/a.parquet", Body=SAMPLE.read_bytes())
    s3.put_object(Bucket=bucket, Key=f"lake/events/{metadata_file}", Body=b"{}")

    for source in "lake/events", "lake/events/day=1", "lake", "lake/**/*.parquet":
        with expect_error(f"^s3://{bucket}/lake/events is an? {title} table"):
            splitkit.report(f"s3://{bucket}/{source}", keys="id")


def test_report_reads_prefix_without_permission_to_list_parent(store, bucket):
    store.fault = lambda request: None if request.args.get("prefix", "in/").startswith("in/") else 403

    assert splitkit.report(f"s3://{bucket}/in", keys="id").rows == 2000
