"""A real S3 server and a real Dask cluster, both started here on 127.0.0.1, and shared by these tests."""

import logging
import os
import threading
import uuid
from pathlib import Path

import boto3
import dask
import pytest
from distributed import Client
from werkzeug.serving import make_server

from tests.storage.support import SECRET, FaultInjectingStore, create_local_cluster, write_input_files


@pytest.fixture(scope="package")
def moto_store():
    return FaultInjectingStore()


@pytest.fixture(scope="package")
def s3(moto_store):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, moto_store, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        yield boto3.Session().client("s3")
    server.shutdown()
    server.server_close()


@pytest.fixture
def store(s3, moto_store):
    """The S3 server. Its `fault` can be set to a function that maps a request to an HTTP error status, or to None."""
    yield moto_store
    moto_store.fault = None


@pytest.fixture
def bucket(s3):
    """The name of a new bucket that has the sample table in five files below `in/`."""
    name = uuid.uuid4().hex
    s3.create_bucket(Bucket=name)
    for path in write_input_files():
        s3.put_object(Bucket=name, Key=path, Body=Path(path).read_bytes())
    return name


@pytest.fixture(scope="package")
def client(s3):
    # With the default timeout, the cluster would remove a worker that is restarting 15 seconds after an earlier exit.
    long_worker_timeout = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with (
        long_worker_timeout,
        create_local_cluster(n_workers=2) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
