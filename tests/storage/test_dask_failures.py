import os
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from distributed import Client, WorkerPlugin

import splitkit
from splitkit.execution import dask_executor
from splitkit.splitting import pipeline
from splitkit.storage.location import Location
from tests.storage.support import (
    assert_same_rows,
    create_local_cluster,
    list_incomplete_uploads,
    list_object_keys,
    write_input_files,
)
from tests.support import KEYS, expect_error

pytestmark = pytest.mark.filterwarnings("default")


class WorkerKiller(WorkerPlugin):
    """Kills the worker that first finishes a task of this kind, before anyone hears of the result."""

    def __init__(self, task, marker):
        self.task, self.marker = task, marker

    def transition(self, key, start, finish, **_):
        if self.task in str(key) and (start, finish) == ("executing", "memory") and not self.marker.exists():
            self.marker.touch()
            os._exit(1)


@pytest.mark.parametrize("task", ["hash_partition", "match_bucket", "write_partition"])
def test_split_survives_killed_worker(client, task, tmp_path):
    paths = write_input_files()
    client.register_plugin(WorkerKiller(task, tmp_path / "died"), name="killer")
    try:
        splitkit.split(paths, keys=KEYS, client=client)
    finally:
        client.wait_for_workers(2, timeout=120)
        client.unregister_worker_plugin("killer")
    assert (tmp_path / "died").exists()
    splitkit.split(paths, keys=KEYS, out="local")
    assert_same_rows("splits", "local")
    assert [path.name for path in Path("splits").rglob(".*")] == [".huggingface.yaml"]


def test_workers_retry_uploads_like_local_run(store, bucket, client):
    attempts = Counter()

    def fail_first_attempts(request):
        attempts[request.method, request.path] += 1
        is_target = request.method == "PUT" and request.path.endswith("train/part-00001.parquet")
        return 503 if is_target and attempts[request.method, request.path] <= 4 else None

    store.fault = fail_first_attempts
    splitkit.split(write_input_files(), keys=KEYS, out=f"s3://{bucket}/out", client=client)
    assert attempts["PUT", f"/{bucket}/out/train/part-00001.parquet"] == 5
    assert attempts["PUT", f"/{bucket}/out/test/part-00001.parquet"] == 1  # so the task itself ran once


def test_task_retries_failed_short_read(store, bucket, client):
    def read_prefix(location):
        with location.translate_read_errors(), location.open_file() as stream:
            return stream.read(4)

    statuses = [503, 503]
    store.fault = lambda request: statuses.pop() if request.method == "GET" and statuses else None
    with dask_executor.open_dask_executor(client) as executor:
        assert executor.call(read_prefix, Location.parse_path(f"s3://{bucket}/in/0.parquet")) == b"PAR1"
    assert not statuses


@pytest.mark.parametrize("command", ["split", "check"])
def test_failed_run_waits_for_pending_writes(s3, store, bucket, client, command):
    slow_started, slow_ended = threading.Event(), threading.Event()

    def fail_during_slow_upload(request):
        if request.method == "PUT" and "part-00000" in request.path:
            slow_started.wait(20)
            return 403
        if request.method == "PUT" and not slow_started.is_set():
            slow_started.set()
            time.sleep(2)
            slow_ended.set()
        return None

    out, paths = f"s3://{bucket}/out", write_input_files()
    store.fault = fail_during_slow_upload
    with expect_error("Cannot write.*Check your credentials"):
        if command == "split":
            splitkit.split(paths, keys=KEYS, out=out, client=client)
        else:
            splitkit.split(paths, keys=KEYS, shards=True)
            splitkit.check("splits", clean=out, client=client)
    assert slow_ended.is_set()
    assert list_object_keys(s3, bucket, "out") == []


def test_failed_run_cancels_long_write(client):
    started, ended = Path("started").absolute(), Path("ended").absolute()

    def write_slowly(number, raise_if_cancelled):
        while number == 0 and not started.exists():
            time.sleep(0.01)
        if number == 0:
            raise splitkit.SplitkitError("failed")
        started.touch()
        for _ in range(3000):
            time.sleep(0.01)
            raise_if_cancelled()
        ended.touch()

    with expect_error("^failed"), dask_executor.open_dask_executor(client) as executor:
        list(executor.map_writes(write_slowly, [(0,), (1,)]))
    assert not any(client.processing().values())
    assert not ended.exists()


def test_split_aborts_upload_of_dead_worker(s3, bucket, client):
    s3.create_multipart_upload(Bucket=bucket, Key="out/train/part-00001.parquet")
    splitkit.split(write_input_files(), keys=KEYS, out=f"s3://{bucket}/out", client=client)
    assert list_incomplete_uploads(s3, bucket) == []


@pytest.fixture
def empty_client():
    """A cluster without workers. Those that it gets are threads, which start at once."""
    with create_local_cluster(n_workers=0, processes=False) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def run_before_writing(monkeypatch, action):
    original = pipeline.count_ignored_rows

    def run_action_first(*arguments):
        action()
        return original(*arguments)

    monkeypatch.setattr(pipeline, "count_ignored_rows", run_action_first)


@pytest.mark.parametrize("by_address", [False, True])
def test_split_starts_adaptive_cluster_without_workers(empty_client, by_address):
    empty_client.cluster.adapt(minimum=0, maximum=1, interval="100ms")
    client = empty_client.scheduler.address if by_address else empty_client
    assert splitkit.split(write_input_files(), keys=KEYS, client=client).rows == 2000


def test_client_accepts_cluster_without_closing(empty_client):
    empty_client.cluster.scale(1)
    assert splitkit.split(write_input_files(), keys=KEYS, client=empty_client.cluster).rows == 2000
    assert empty_client.submit(abs, -1).result() == 1


def test_client_rejects_closed_cluster(empty_client):
    empty_client.cluster.close()
    with expect_error("No Dask scheduler answers"):
        splitkit.split(write_input_files(), keys=KEYS, client=empty_client.cluster)


@pytest.mark.parametrize("value", [True, False, 8786, {}])
def test_client_rejects_other_types(value):
    with expect_error(f"client cannot be of type {type(value).__name__}"):
        splitkit.split(write_input_files(), keys=KEYS, client=value)


def test_split_times_out_without_workers(empty_client, monkeypatch):
    monkeypatch.setattr(dask_executor, "WORKER_TIMEOUT_SECONDS", 1)
    with expect_error("no workers"):
        splitkit.split(write_input_files(), keys=KEYS, client=empty_client)


def test_split_times_out_after_last_worker_closes(empty_client, monkeypatch):
    empty_client.cluster.scale(1)
    empty_client.wait_for_workers(1, timeout=120)
    monkeypatch.setattr(dask_executor, "WORKER_TIMEOUT_SECONDS", 1)
    (worker,) = empty_client.cluster.workers.values()
    run_before_writing(monkeypatch, lambda: empty_client.sync(worker.close))
    with expect_error("no workers"):
        splitkit.split(write_input_files(), keys=KEYS, client=empty_client)
    assert not Path("splits").exists()
    assert not [key for key in empty_client.futures if "write_partition" in key]


def test_split_reports_lost_scheduler(empty_client, monkeypatch):
    empty_client.cluster.scale(1)
    run_before_writing(monkeypatch, empty_client.cluster.close)
    with expect_error("scheduler was lost"):
        splitkit.split(write_input_files(), keys=KEYS, client=empty_client)
    assert not Path("splits").exists()


def test_split_rejects_scheduler_with_other_version(client, monkeypatch):
    """The scheduler runs in this process, so the patches reach it."""
    monkeypatch.setattr(splitkit, "__version__", "0.0.1")
    with expect_error("scheduler has splitkit 0.0.1"):
        splitkit.split(write_input_files(), keys=KEYS, client=client)
    monkeypatch.setattr(dask_executor, "VERSION_REFERENCE", "not_installed:__version__")
    with expect_error("scheduler lacks splitkit"):
        splitkit.split(write_input_files(), keys=KEYS, client=client)


@pytest.mark.parametrize("joins_late", [False, True])
def test_split_rejects_worker_with_other_version(client, monkeypatch, joins_late):
    def set_version(version):
        import splitkit.execution.dask_executor

        splitkit.__version__ = splitkit.execution.dask_executor.__version__ = version

    if joins_late:
        run_before_writing(monkeypatch, lambda: client.run(set_version, "0.0.1"))
    else:
        client.run(set_version, "0.0.1")
    try:
        with expect_error("worker has splitkit 0.0.1"):
            splitkit.split(write_input_files(), keys=KEYS, client=client)
    finally:
        client.run(set_version, splitkit.__version__)
