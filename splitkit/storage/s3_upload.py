"""A writable stream to one S3 object. Arrow's own stream cannot be aborted, and queues parts without bound."""

import io
import threading
from collections.abc import Buffer
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from splitkit.errors import StorageError
from splitkit.storage.s3 import S3Bucket

PART_BYTES = 16 << 20
MAX_PART_COUNT = 10_000
# This limit covers all uploads of the process, so that the memory for pending parts does not grow with the file count.
MAX_PENDING_PART_COUNT = 6
_pending_part_slots = threading.BoundedSemaphore(MAX_PENDING_PART_COUNT)


def compute_part_bytes(part_index: int) -> int:
    """Return the size of a part: constant for the first 108 GB, as some stores require, and then doubling to 4 GiB."""
    return PART_BYTES << max(0, (part_index - 6000) // 450)


class S3UploadStream(io.RawIOBase):
    """A multipart upload that is completed if its `with` block ends without an exception, and is aborted otherwise.

    `close` does not complete it, because encoders also close their target after a failure.
    """

    def __init__(self, bucket: S3Bucket, path: str) -> None:
        self._bucket, self._path = bucket, path
        self._buffer = bytearray()
        self._position = 0
        self._upload_id: str | None = None
        self._part_futures: list[Future[dict[str, int | str]]] = []
        self._pool = ThreadPoolExecutor(MAX_PENDING_PART_COUNT)
        self._error: Exception | None = None

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Buffer) -> int:
        """Buffer `data`, and block while MAX_PENDING_PART_COUNT parts are being sent."""
        unbuffered = memoryview(data).cast("B")
        byte_count = len(unbuffered)
        while unbuffered:
            free_byte_count = compute_part_bytes(len(self._part_futures)) - len(self._buffer)
            if not free_byte_count:
                self._submit_part()
            self._buffer += unbuffered[:free_byte_count]
            unbuffered = unbuffered[free_byte_count:]
        self._position += byte_count
        return byte_count

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                self._complete_upload()
            elif self._error:  # Polars replaces an exception from `write` with a less specific one.
                raise self._error
        finally:
            self._pool.shutdown()  # A part that is still in flight could be stored after the abort.
            if self._upload_id:
                with suppress(OSError):  # The cleanup of the output directory retries, and reports a failure.
                    self._bucket.abort_upload(self._path, self._upload_id)

    def _submit_part(self) -> None:
        """Send the buffer as the next part on a pool thread. Raises the error of an earlier part, if any."""
        try:
            if self._error:
                raise self._error
            if len(self._part_futures) == MAX_PART_COUNT:
                raise StorageError(
                    f"s3://{self._path} exceeds the limit of {MAX_PART_COUNT:,} parts for one object.",
                    t"Pass --shards.",
                )
            if self._upload_id is None:
                self._upload_id = self._bucket.send_request("create_multipart_upload", self._path)["UploadId"]
        except Exception as error:
            self._error = error
            raise
        _pending_part_slots.acquire()
        self._part_futures.append(self._pool.submit(self._send_part, len(self._part_futures) + 1, self._buffer))
        self._buffer = bytearray()

    def _send_part(self, part_number: int, body: bytearray) -> dict[str, int | str]:
        try:
            response = self._bucket.send_request(
                "upload_part", self._path, UploadId=self._upload_id, PartNumber=part_number, Body=body
            )
            return {"PartNumber": part_number, "ETag": response["ETag"]}
        except Exception as error:
            self._error = error
            raise
        finally:
            _pending_part_slots.release()

    def _complete_upload(self) -> None:
        """Create the object. Content that fits in one part needs only one request."""
        if self._upload_id is None and self._error is None:
            self._bucket.send_request("put_object", self._path, Body=self._buffer)
            return
        self._submit_part()
        parts = {"Parts": [future.result() for future in self._part_futures]}
        self._bucket.send_request(
            "complete_multipart_upload", self._path, UploadId=self._upload_id, MultipartUpload=parts
        )
        self._upload_id = None
