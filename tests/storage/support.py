"""Helpers for the tests that use an S3 server or a Dask cluster on 127.0.0.1."""

from pathlib import Path

import numpy as np
import polars as pl
from distributed import LocalCluster
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response

from tests.support import SAMPLE, read_splits, write_frame

SAMPLE_FRAME = pl.read_parquet(SAMPLE)
SECRET = "dummy-secret-key"
ERROR_CODES = {403: "AccessDenied", 501: "NotImplemented", 503: "SlowDown"}


class FaultInjectingStore:
    """A WSGI application that passes each request to `fault`, which may delay or fail it, and then to moto."""

    def __init__(self):
        self.moto = DomainDispatcherApplication(create_backend_app)
        self.fault = None

    def __call__(self, environ, start_response):
        request = Request(environ)
        status = self.fault(request) if self.fault else None
        if not status:
            return self.moto(environ, start_response)
        request.get_data()
        body = f"<Error><Code>{ERROR_CODES[status]}</Code><Message>No</Message></Error>"
        return Response(body, status, mimetype="application/xml")(environ, start_response)


def create_local_cluster(**options):
    return LocalCluster(
        host="127.0.0.1",
        protocol="tcp://",
        threads_per_worker=1,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        **options,
    )


def write_input_files(source=SAMPLE_FRAME, suffix="parquet", rows_per_file=400):
    return [write_frame(part, f"in/{index}.{suffix}") for index, part in enumerate(source.iter_slices(rows_per_file))]


def make_random_frame(megabyte_count):
    """Make a frame of incompressible rows. An upload of over 16 MiB has several parts."""
    rng = np.random.default_rng(0)
    return pl.DataFrame({"payload": [rng.bytes(10_000) for _ in range(100 * megabyte_count)]}).with_row_index("id")


def list_object_keys(s3, bucket, prefix):
    """List the keys that start with `prefix`, without the directory markers that Arrow creates on deletion."""
    objects = s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])
    return [item["Key"] for item in objects if not item["Key"].endswith("/")]


def list_incomplete_uploads(s3, bucket):
    return [upload["Key"] for upload in s3.list_multipart_uploads(Bucket=bucket).get("Uploads", [])]


def download_directory(s3, bucket, prefix):
    for key in list_object_keys(s3, bucket, prefix):
        Path(key).parent.mkdir(parents=True, exist_ok=True)
        s3.download_file(bucket, key, key)
    return prefix


def assert_same_rows(actual_directory, expected_directory):
    actual_splits, expected_splits = read_splits(actual_directory), read_splits(expected_directory)
    assert list(actual_splits) == list(expected_splits)
    assert all(actual_splits[name].equals(expected_splits[name]) for name in actual_splits)
