"""Connections to S3 and S3-compatible stores. Arrow reads and lists; botocore resolves the settings and writes."""

import base64
import hashlib
import os
import re
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from pyarrow import fs
lazy from botocore import UNSIGNED
lazy from botocore.client import BaseClient
lazy from botocore.config import Config
lazy from botocore.exceptions import BotoCoreError, ClientError
lazy from botocore.session import Session

from splitkit.errors import StorageError

# With exponential backoff, these retries take up to one or two minutes.
MAX_RETRY_COUNT = 10
# Cleanup often follows an outage, and must not delay the error message by minutes for each request.
MAX_CLEANUP_RETRY_COUNT = 2

# Arrow writes the error codes in upper case, and botocore as S3 does.
_TRANSIENT_ERROR_PATTERN = (
    r"SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIMEOUT|RequestTimeout|HTTP status (5|429)"
)
_HINT_BY_ERROR_PATTERN = frozendict(
    {
        "SSL|certificate": "Check the endpoint, or set AWS_CA_BUNDLE to the certificate of its authority.",
        "NETWORK_CONNECTION|endpoint URL": "The store does not respond. Check the endpoint and the network.",
        "NO_SUCH_BUCKET|NoSuchBucket|Bucket '.*' not found": "Check the bucket's name, and the endpoint.",
        "ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|ExpiredToken|HTTP status 403": (
            "Check your credentials, and what they permit."
        ),
    }
)

type AwsEnvironment = frozenset[tuple[str, str]]


class BusyStoreError(StorageError):
    """A transient failure of an object store, such as throttling. A retry may succeed."""


class S3RequestError(OSError):
    """A request through botocore failed. `status_code` is None if there was no response."""

    status_code: int | None = None


@dataclass(frozen=True)
class S3Bucket:
    """The settings of a connection. Dask workers receive these, because a pickled connection loses its retry count."""

    name: str
    endpoint: str | None
    """None for AWS itself."""
    addressing_style: str
    max_retry_count: int

    @staticmethod
    def from_name(name: str) -> S3Bucket:
        """Resolve the settings from the environment and the AWS config file, without a request."""
        try:
            endpoint, addressing_style = _resolve_endpoint(_get_environment(), repr(Session().full_config))
        except (BotoCoreError, ValueError) as error:
            raise StorageError(
                f"{str(error).rstrip('.')}.", "Check AWS_PROFILE, the other AWS_ variables and your AWS config file."
            ) from None
        return S3Bucket(name, endpoint, addressing_style, MAX_RETRY_COUNT)

    @property
    def filesystem(self) -> fs.S3FileSystem:
        return _create_filesystem(self, _get_environment())

    def send_request(self, operation: str, path: str | None, *, is_cleanup: bool = False, **parameters: Any) -> Any:
        """Call the botocore method `operation` on the object at `path` ("bucket/key"), or on the bucket if None.

        Raises:
            S3RequestError: The request failed after all retries, of which there are fewer if `is_cleanup`.
        """
        if path is not None:
            parameters["Key"] = path.removeprefix(f"{self.name}/")
        if "Body" in parameters:
            digest = hashlib.md5(parameters["Body"], usedforsecurity=False).digest()
            parameters["ContentMD5"] = base64.b64encode(digest).decode()
        retry_count = min(self.max_retry_count, MAX_CLEANUP_RETRY_COUNT) if is_cleanup else self.max_retry_count
        try:
            client = _create_client(
                replace(self, max_retry_count=retry_count), self.filesystem.region, _get_environment()
            )
            return getattr(client, operation)(Bucket=self.name, **parameters)
        except ClientError as error:
            status_code = error.response["ResponseMetadata"]["HTTPStatusCode"]
            request_error = S3RequestError(f"{error} (HTTP status {status_code})")
            request_error.status_code = status_code
            raise request_error from error
        except BotoCoreError as error:
            raise S3RequestError(str(error)) from error

    def list_uploads(self, directory: str) -> list[tuple[str, str]]:
        """List the path and ID of each incomplete upload below `directory`. These are invisible, yet billed."""
        parameters = {"Prefix": f"{directory}/".removeprefix(f"{self.name}/")}
        uploads = []
        while True:
            page = self.send_request("list_multipart_uploads", None, is_cleanup=True, **parameters)
            uploads += [(f"{self.name}/{upload['Key']}", upload["UploadId"]) for upload in page.get("Uploads", [])]
            if not page.get("IsTruncated"):
                return uploads
            parameters |= {"KeyMarker": page["NextKeyMarker"], "UploadIdMarker": page["NextUploadIdMarker"]}

    def abort_upload(self, path: str, upload_id: str) -> None:
        self.send_request("abort_multipart_upload", path, is_cleanup=True, UploadId=upload_id)


def _get_environment() -> AwsEnvironment:
    """Get the cache key of a connection: Arrow and botocore read these variables only when they create one."""
    return frozenset(item for item in os.environ.items() if item[0].startswith(("AWS_", "REQUESTS_CA_BUNDLE")))


def _create_unsigned_client(region: str | None = None, *, ignores_endpoint: bool | None = None) -> closing[BaseClient]:
    """Create a client that skips the lookup of credentials, which can take seconds."""
    config = Config(signature_version=UNSIGNED, connect_timeout=10, ignore_configured_endpoint_urls=ignores_endpoint)
    return closing(Session().create_client("s3", region, config=config))


@cache
def _resolve_endpoint(environment: AwsEnvironment, config_text: str) -> tuple[str | None, str]:
    """Query botocore for the configured endpoint, if any, and the addressing style. The arguments are the cache key."""
    with _create_unsigned_client() as client, _create_unsigned_client(ignores_endpoint=True) as aws_client:
        endpoint = None if client.meta.endpoint_url == aws_client.meta.endpoint_url else client.meta.endpoint_url
        return endpoint, (client.meta.config.s3 or {}).get("addressing_style", "auto")


def _fetch_region(bucket_name: str) -> str:
    """Fetch the region of a bucket from AWS, whose response includes it even if access is denied."""
    try:
        with _create_unsigned_client(os.environ.get("AWS_REGION"), ignores_endpoint=True) as client:
            response = client.head_bucket(Bucket=bucket_name)
    except ClientError as error:
        response = error.response
    except BotoCoreError as error:
        raise S3RequestError(str(error)) from error
    metadata = response["ResponseMetadata"]
    if region := metadata["HTTPHeaders"].get("x-amz-bucket-region"):
        return str(region)
    raise S3RequestError(f"Bucket {bucket_name!r} not found (HTTP status {metadata['HTTPStatusCode']})")


@cache
def _create_filesystem(bucket: S3Bucket, environment: AwsEnvironment) -> fs.S3FileSystem:
    """Create Arrow's connection for reading, with the endpoint, addressing style and CA bundle that botocore uses."""
    session = Session()
    ca_bundle = session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
    endpoint, region, is_virtual = bucket.endpoint, None, bucket.addressing_style == "virtual"
    if endpoint is None:
        region, is_virtual = _fetch_region(bucket.name), bucket.addressing_style != "path"
        # Arrow has no option for either setting, but an explicit endpoint has the effect of both.
        if not is_virtual or session.get_config_variable("ignore_configured_endpoint_urls"):
            with _create_unsigned_client(region, ignores_endpoint=True) as client:
                endpoint = client.meta.endpoint_url
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region,
        force_virtual_addressing=is_virtual,
        tls_ca_file_path=ca_bundle,
        retry_strategy=fs.AwsDefaultS3RetryStrategy(bucket.max_retry_count),
    )


@cache
def _create_client(bucket: S3Bucket, region: str, environment: AwsEnvironment) -> BaseClient:
    """Create botocore's connection for writing."""
    session = Session()
    config = Config(
        signature_version=None if session.get_credentials() else UNSIGNED,  # Arrow also falls back to unsigned.
        ignore_configured_endpoint_urls=True,  # A Dask worker must use the endpoint of the driver.
        s3={"addressing_style": bucket.addressing_style},
        request_checksum_calculation="when_required",  # Every store accepts Content-MD5, but not the newer checksums.
        connect_timeout=10,
        retries={"mode": "standard", "max_attempts": bucket.max_retry_count},
    )
    return session.create_client("s3", region, endpoint_url=bucket.endpoint, config=config)


def build_store_error(cause: str, library_error: BaseException, default_hint: str) -> StorageError:
    """Build an error with the type and hint that fit `library_error`. Arrow reports error codes only as text."""
    if re.search(_TRANSIENT_ERROR_PATTERN, str(library_error)):
        return BusyStoreError(cause, "The store is busy or faulty. Run again later.")
    hints = (hint for pattern, hint in _HINT_BY_ERROR_PATTERN.items() if re.search(pattern, str(library_error)))
    return StorageError(cause, next(hints, default_hint))
