"""Uploads and the lock of an output prefix, against a moto server on 127.0.0.1."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import boto3
import numpy as np
import polars as pl
import pytest
from werkzeug.serving import make_server, make_ssl_devcert

import splitkit
from splitkit.output import row_writer
from splitkit.splitting import pipeline
from splitkit.storage import s3 as s3_module
from splitkit.storage import s3_upload
from splitkit.storage.location import Location
from tests.storage.support import list_incomplete_uploads, list_object_keys, make_random_frame, write_input_files
from tests.support import KEYS, SAMPLE, expect_error, write_frame

pytestmark = [pytest.mark.filterwarnings("default"), pytest.mark.usefixtures("s3")]

LOCK_KEY = "out/.splitkit-lock"
SPLIT_KEYS = ["out/.huggingface.yaml", "out/_manifest.json", "out/test.parquet", "out/train.parquet"]
MIN_PART_BYTES = 5 << 20


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(s3_upload, "PART_BYTES", MIN_PART_BYTES)


def interrupt_writing(monkeypatch):
    """Raise KeyboardInterrupt once the writers have three quarters of their rows."""
    original_put = row_writer._BackgroundFileWriter.put_batch

    def raise_interrupt(*progress):
        raise KeyboardInterrupt

    monkeypatch.setattr(
        row_writer._BackgroundFileWriter,
        "put_batch",
        lambda writer, batch: original_put(writer, batch.slice(0, len(batch) * 3 // 4)),
    )
    monkeypatch.setattr(row_writer, "report_progress", raise_interrupt)


def list_split_keys(s3, bucket):
    return [key for key in list_object_keys(s3, bucket, "out") if not key.endswith("_history.parquet")]


def is_lock_request(request, method="PUT"):
    return request.method == method and request.path.endswith(LOCK_KEY)


@pytest.mark.parametrize(
    ("output_format", "compression"),
    [("csv", "none"), ("csv", "gzip"), ("csv", "zstd"), ("jsonl", "none"), ("parquet", "zstd")],
)
def test_interrupt_creates_no_object_without_delete_permission(
    s3, store, bucket, monkeypatch, output_format, compression
):
    store.fault = lambda request: 403 if request.method == "DELETE" else None
    interrupt_writing(monkeypatch)

    with pytest.raises(KeyboardInterrupt) as error:
        splitkit.split(
            SAMPLE.with_suffix(".csv"),
            keys=KEYS,
            out=f"s3://{bucket}/out",
            format=output_format,
            compression=compression,
        )

    assert list_object_keys(s3, bucket, "out") == [LOCK_KEY]
    (note,) = error.value.__notes__
    assert f"s3://{bucket}/out: .splitkit-lock" in note


@pytest.mark.parametrize("denied_operation", [None, "list", "abort"])
def test_interrupt_aborts_or_names_multipart_upload(s3, store, bucket, monkeypatch, small_parts, denied_operation):
    part_numbers = []

    def deny_operation(request):
        part_numbers.extend(request.args.getlist("partNumber"))
        operation = {"GET": "uploads" in request.args and "list", "DELETE": "uploadId" in request.args and "abort"}
        return 403 if denied_operation and operation.get(request.method) == denied_operation else None

    store.fault = deny_operation
    interrupt_writing(monkeypatch)

    with pytest.raises(KeyboardInterrupt) as error:
        splitkit.split(write_frame(make_random_frame(12)), no_keys=True, out=f"s3://{bucket}/out")

    store.fault = None
    notes = "".join(getattr(error.value, "__notes__", []))
    assert part_numbers
    assert list_object_keys(s3, bucket, "out") == []
    assert list_incomplete_uploads(s3, bucket) == (["out/train.parquet"] if denied_operation == "abort" else [])
    assert ("train.parquet" in notes) == (denied_operation == "abort")
    assert bool(notes) == bool(denied_operation)


def test_failure_note_lists_undeletable_files(store, bucket):
    store.fault = lambda request: 403 if request.method == "DELETE" or "_manifest" in request.path else None
    # Unlike `expect_error`, `match` also searches the notes of the exception.
    with pytest.raises(splitkit.SplitkitError, match=r"Cannot delete .*\.splitkit-lock.* test/, train/\."):
        splitkit.split(write_input_files(), keys=KEYS, out=f"s3://{bucket}/out", shards=True)


def test_split_succeeds_without_delete_permission(store, bucket):
    store.fault = lambda request: 403 if request.method == "DELETE" else None
    splitkit.split(SAMPLE, keys=KEYS, out=f"s3://{bucket}/out")
    assert not splitkit.check(f"s3://{bucket}/out").problems
    with expect_error("is not empty"):
        splitkit.split(SAMPLE, keys=KEYS, out=f"s3://{bucket}/out")


@pytest.mark.parametrize("byte_count", [0, 1, MIN_PART_BYTES, 2 * MIN_PART_BYTES, 2 * MIN_PART_BYTES + 1])
def test_upload_preserves_content(s3, bucket, small_parts, byte_count):
    content = np.random.default_rng(0).bytes(byte_count)

    with Location.parse_path(f"s3://{bucket}/object").create_file() as stream:
        stream.write(content[:1000])
        stream.write(content[1000:])

    assert s3.get_object(Bucket=bucket, Key="object")["Body"].read() == content


def test_split_reports_cause_of_part_failure_during_encoding(s3, store, bucket, monkeypatch):
    monkeypatch.setattr(s3_upload, "PART_BYTES", 1000)
    store.fault = lambda request: 403 if request.args.get("partNumber") == "2" else None
    with expect_error("Cannot write.*AccessDenied.*Check your credentials"):
        splitkit.split(SAMPLE, keys=KEYS, out=f"s3://{bucket}/out")
    assert (list_object_keys(s3, bucket, "out"), list_incomplete_uploads(s3, bucket)) == ([], [])


def test_part_sizes_fit_s3_limits():
    sizes = [s3_upload.compute_part_bytes(part_index) for part_index in range(10_000)]
    assert 5 << 20 <= min(sizes) <= max(sizes) <= 5 << 30
    assert sum(sizes) >= 3_500 * 10**9


def test_upload_rejects_too_many_parts(s3, bucket, monkeypatch):
    monkeypatch.setattr(s3_upload, "PART_BYTES", 1000)
    monkeypatch.setattr(s3_upload, "MAX_PART_COUNT", 2)
    with expect_error("limit of 2 parts.*--shards"):
        splitkit.split(SAMPLE, keys=KEYS, out=f"s3://{bucket}/out")
    assert (list_object_keys(s3, bucket, "out"), list_incomplete_uploads(s3, bucket)) == ([], [])


def test_write_blocks_at_pending_part_limit(store, bucket, monkeypatch):
    monkeypatch.setattr(s3_upload, "PART_BYTES", 1000)
    received_parts, backlog_sizes = [], []

    def count_part(request):
        received_parts.extend(request.args.getlist("partNumber"))

    store.fault = count_part
    # The parts are too small to complete the upload. In memory, writing is far faster than any request.
    with pytest.raises(KeyboardInterrupt), Location.parse_path(f"s3://{bucket}/object").create_file() as stream:
        for written_part_count in range(1, 41):
            stream.write(bytes(1000))
            backlog_sizes.append(written_part_count - len(received_parts))
        raise KeyboardInterrupt

    assert max(backlog_sizes) <= s3_upload.MAX_PENDING_PART_COUNT + 1


def test_one_of_two_simultaneous_runs_fails(s3, store, bucket):
    # Connect first: Arrow holds the GIL while it connects, which would block moto's reply to the other thread.
    Location.parse_path(f"s3://{bucket}/out").list_files()
    barrier, is_first_answered = threading.Barrier(2, timeout=60), threading.Event()

    def synchronize_lock_requests(request):
        if is_lock_request(request) and barrier.wait():
            is_first_answered.wait(60)  # The conditional write of moto is not atomic.
        elif request.method == "PUT" and not is_lock_request(request):
            is_first_answered.set()

    store.fault = synchronize_lock_requests
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(splitkit.split, SAMPLE, keys=KEYS, seed=seed, out=f"s3://{bucket}/out") for seed in (1, 2)]

    (successful_run,) = [run for run in runs if run.exception() is None]
    (failed_run,) = [run for run in runs if run is not successful_run]
    assert isinstance(failed_run.exception(), splitkit.SplitkitError)
    assert splitkit.report(f"s3://{bucket}/out") == successful_run.result()
    assert not splitkit.check(f"s3://{bucket}/out").problems


@pytest.mark.parametrize(
    ("other_keys", "message"),
    [([LOCK_KEY, "out/test.parquet"], "another run is writing there, or was killed"), (SPLIT_KEYS, "is not empty")],
    ids=["other run is writing", "other run has finished"],
)
def test_losing_run_leaves_other_files_and_uploads(s3, bucket, monkeypatch, other_keys, message):
    original = pipeline.count_ignored_rows

    def start_other_run(*arguments):
        for key in other_keys:
            s3.put_object(Bucket=bucket, Key=key, Body=b"other")
        s3.create_multipart_upload(Bucket=bucket, Key="out/train.parquet")
        return original(*arguments)

    monkeypatch.setattr(pipeline, "count_ignored_rows", start_other_run)
    for _ in "after the first pass", "at the start":
        with expect_error(message):
            splitkit.split(SAMPLE, keys=KEYS, out=f"s3://{bucket}/out")
        assert list_object_keys(s3, bucket, "out") == other_keys
        assert list_incomplete_uploads(s3, bucket) == ["out/train.parquet"]
        assert {s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in other_keys} == {b"other"}


def test_lock_acquisition_survives_lost_response(s3, store, bucket):
    def store_then_fail(request):
        if is_lock_request(request):
            store.fault = None
            s3.put_object(Bucket=bucket, Key=LOCK_KEY, Body=request.get_data())
            return 503
        return None

    store.fault = store_then_fail
    splitkit.split(SAMPLE, keys=KEYS, out=f"s3://{bucket}/out")
    assert list_split_keys(s3, bucket) == SPLIT_KEYS


def test_split_succeeds_on_store_without_conditional_writes(s3, store, bucket):
    store.fault = lambda request: 501 if "If-None-Match" in request.headers else None
    splitkit.split(SAMPLE, keys=KEYS, out=f"s3://{bucket}/out")
    assert list_split_keys(s3, bucket) == SPLIT_KEYS


@pytest.mark.parametrize("leak_prefix", ["out", "out/leaks"])
def test_check_writes_leaks_and_clean_files_below_one_prefix(s3, bucket, leak_prefix):
    paths = [
        write_frame(pl.DataFrame({"key": values}), name) for name, values in [("a.csv", [1, 2]), ("b.csv", [2, 3])]
    ]
    splitkit.check(paths, keys="key", out=f"s3://{bucket}/{leak_prefix}", clean=f"s3://{bucket}/out")
    keys = list_object_keys(s3, bucket, "out")
    assert {"out/_clean.json", f"{leak_prefix}/_leaks.json"} <= set(keys)
    assert not any(key.endswith("lock") for key in keys)


def test_ca_bundle_applies_to_reads_and_writes(store, bucket, monkeypatch, tmp_path):
    certificate_path, key_path = make_ssl_devcert(str(tmp_path / "server"), host="localhost")
    server = make_server("127.0.0.1", 0, store, threaded=True, ssl_context=(certificate_path, key_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setattr(s3_module, "MAX_RETRY_COUNT", 0)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://localhost:{server.port}")
    monkeypatch.setenv("no_proxy", "localhost")
    try:
        with expect_error("AWS_CA_BUNDLE"):
            splitkit.report(f"s3://{bucket}/in", keys=KEYS)
        monkeypatch.setenv("AWS_CA_BUNDLE", certificate_path)
        assert splitkit.split(f"s3://{bucket}/in", keys=KEYS, out=f"s3://{bucket}/out").rows == 2000
    finally:
        server.shutdown()
        server.server_close()


def test_fetch_region_reads_response_header(s3, monkeypatch):
    s3.create_bucket(Bucket="in-ireland", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    loopback_client = boto3.Session().client("s3", endpoint_url=s3.meta.endpoint_url)
    monkeypatch.setattr(s3_module, "_create_unsigned_client", lambda *_, **__: closing(loopback_client))

    assert s3_module._fetch_region("in-ireland") == "eu-west-1"
    with pytest.raises(OSError, match="'absent' not found"):
        s3_module._fetch_region("absent")
