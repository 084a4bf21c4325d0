"""Splits on S3: object names, error messages and AWS settings, against a moto server on 127.0.0.1."""

import pickle
from pathlib import Path

import pytest

import splitkit
from splitkit.formats.input_files import InputFile
from splitkit.storage import s3 as s3_module
from splitkit.storage.location import Location
from tests.storage.support import (
    SAMPLE_FRAME,
    SECRET,
    assert_same_rows,
    download_directory,
    list_incomplete_uploads,
    list_object_keys,
    make_random_frame,
    write_input_files,
)
from tests.support import KEYS, SAMPLE, expect_error, run_cli, run_cli_json, write_content, write_frame

pytestmark = [pytest.mark.filterwarnings("default"), pytest.mark.usefixtures("s3")]


@pytest.mark.parametrize(("source", "shards"), [("in", False), ("in/*.parquet", True)])
def test_split_on_s3_matches_local_split(s3, bucket, source, shards):
    output_url = f"s3://{bucket}/out"
    report = splitkit.split(f"s3://{bucket}/{source}", keys=KEYS, out=output_url, shards=shards)
    assert report == splitkit.report(output_url) == splitkit.split(SAMPLE, keys=KEYS)
    assert not splitkit.check(output_url).leak
    with expect_error("is not empty"):
        splitkit.split(SAMPLE, keys=KEYS, out=output_url, force=True)
    assert_same_rows(download_directory(s3, bucket, "out"), "splits")
    assert Path("out/.huggingface.yaml").read_text().count("- split:") == 2
    splitkit.split(SAMPLE, keep=output_url, seed=9, out="extended")
    assert_same_rows("extended", "splits")


def test_split_reads_and_writes_csv(s3, bucket):
    s3.upload_file(str(SAMPLE.with_suffix(".csv")), bucket, "data.csv")
    splitkit.split(f"s3://{bucket}/data.csv", keys=KEYS, out=f"s3://{bucket}/out", format="csv")
    assert splitkit.check(f"s3://{bucket}/out").rows == 2000


def test_commands_reject_directory_without_manifest(s3, bucket):
    splitkit.split(SAMPLE, keys=KEYS, out=f"s3://{bucket}/out")
    s3.delete_object(Bucket=bucket, Key="out/_manifest.json")
    for command in splitkit.report, splitkit.check:
        with expect_error("no finished split"):
            command(f"s3://{bucket}/out")


@pytest.mark.parametrize("name", ["in#2", "50% a%20b+c é", "a?b=c", "d[12]? a:b@c"])
def test_special_characters_in_keys_stay_literal(s3, bucket, name):
    s3.upload_file(write_frame(SAMPLE_FRAME.head(100)), bucket, f"{name}/{name}.parquet")
    assert splitkit.report(f"s3://{bucket}/{name}/{name}.parquet", keys=KEYS).rows == 100
    assert splitkit.split(f"s3://{bucket}/{name}/", keys=KEYS, out=f"s3://{bucket}/run {name}").rows == 100
    assert f"run {name}/train.parquet" in list_object_keys(s3, bucket, "run")
    assert splitkit.report(f"s3://{bucket}/run {name}").rows == 100


@pytest.mark.parametrize(
    ("pattern", "expected_row_count"),
    [("in/?.parquet", 2000), ("in/[12].parquet", 800), ("i?/0.parquet", 400), ("da?e=*/*.parquet", 400)],
)
def test_glob_matches_object_keys(s3, bucket, pattern, expected_row_count):
    s3.upload_file("in/0.parquet", bucket, "date=1/0.parquet")
    assert splitkit.report(f"s3://{bucket}/{pattern}", keys=KEYS).rows == expected_row_count


def test_listing_skips_directory_markers(s3, bucket):
    for name in "2023", "v1.2":
        s3.upload_file(write_frame(SAMPLE_FRAME.head(10)), bucket, f"in/{name}/0.parquet")
    for marker in "in", "in/", "in/2023", "in/2023/", "in/2023_$folder$", "in/v1.2", "in/2024", "out/a_$folder$":
        s3.put_object(Bucket=bucket, Key=marker)
    expected_notes = splitkit.report("in", keys=KEYS).notes
    for source in "in", "in/**":
        report = splitkit.report(f"s3://{bucket}/{source}", keys=KEYS)
        assert (report.rows, report.notes) == (2020, expected_notes)
    splitkit.split(SAMPLE, keys=KEYS, out=f"s3://{bucket}/out")


def test_listing_includes_empty_data_file(s3, bucket):
    s3.put_object(Bucket=bucket, Key="in/9.parquet")
    assert "9.parquet" in Location.parse_path(f"s3://{bucket}/in").list_files()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://dummy:{secret}@{bucket}/in", "holds a password"),
        ("s3://{secret}@{bucket}/in", "holds a password"),
        ("s3://{bucket}/nothing?token={secret}", "No file matches"),
        ("s3://{bucket}/nothing?token=a/{secret}", "No file matches"),
        ("s3://{bucket}/denied?token={secret}", "Check your credentials"),
        ("s3://{bucket}?token={secret}", "names no bucket"),
        ("s3://{bucket}/in?secret_key={secret}&region=us-east-1", "holds options"),
        ("s3://", "names no bucket"),
    ],
)
def test_error_message_omits_credentials(store, bucket, url, message):
    store.fault = lambda request: 403 if "denied" in request.path else None
    with expect_error(message) as error:
        splitkit.report(url.format(bucket=bucket, secret=SECRET), keys=KEYS)
    assert SECRET not in str(error.value)


def test_split_reports_missing_bucket():
    with expect_error("Check the bucket's name"):
        splitkit.split(SAMPLE, keys=KEYS, out="s3://no-bucket/x")


def test_busy_store_error_omits_permissions_hint(store, bucket, monkeypatch):
    monkeypatch.setattr(s3_module, "MAX_RETRY_COUNT", 1)
    for method in "GET", "PUT":
        store.fault = lambda request, method=method: 503 if request.method == method and "." in request.path else None
        with expect_error("is busy") as error:
            splitkit.split(f"s3://{bucket}/in", keys=KEYS, out=f"s3://{bucket}/out")
        assert "permissions" not in str(error.value)


def test_failed_run_deletes_output_files(s3, bucket, monkeypatch):
    monkeypatch.setattr(InputFile, "validate_unchanged", lambda file: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        splitkit.split(SAMPLE, keys=KEYS, out=f"s3://{bucket}/out")
    assert list_object_keys(s3, bucket, "out") == []


@pytest.mark.parametrize("index_name", ["_manifest.json", "_clean.json"])
def test_failed_index_write_deletes_output_files(s3, store, bucket, index_name):
    store.fault = lambda request: 403 if request.method == "PUT" and request.path.endswith(index_name) else None
    with expect_error("Cannot write"):
        if index_name == "_manifest.json":
            splitkit.split(SAMPLE, keys=KEYS, out=f"s3://{bucket}/out")
        else:
            splitkit.check(write_input_files(), keys=KEYS, clean=f"s3://{bucket}/out")
    assert list_object_keys(s3, bucket, "out") == []


@pytest.mark.parametrize("method", ["PUT", "POST"], ids=["upload part", "complete upload"])
def test_failed_run_aborts_only_uploads_of_output_files(s3, store, bucket, method):
    unrelated_keys = ["out/notes.txt", "out2/train.parquet"]
    for key in unrelated_keys:
        s3.create_multipart_upload(Bucket=bucket, Key=key)
    store.fault = lambda request: 403 if request.method == method and "uploadId" in request.args else None
    with expect_error("Cannot write.*Check your credentials"):
        splitkit.split(write_frame(make_random_frame(25)), no_keys=True, out=f"s3://{bucket}/out")
    assert (list_object_keys(s3, bucket, "out"), list_incomplete_uploads(s3, bucket)) == ([], unrelated_keys)


AWS_CONFIG = """
[default]
endpoint_url = http://127.0.0.1:1
[profile custom]
endpoint_url = http://127.0.0.1:2
[profile both]
endpoint_url = http://127.0.0.1:3
services = local
[profile virtual]
endpoint_url = http://localhost:7
s3 =
  addressing_style = virtual
[profile path]
s3 =
  addressing_style = path
[profile ignoring]
endpoint_url = http://127.0.0.1:8
ignore_configured_endpoint_urls = true
[profile certificate]
endpoint_url = https://127.0.0.1:9
ca_bundle = profile.pem
[profile no_services]
services = absent
[services local]
s3 =
  endpoint_url = http://127.0.0.1:4
"""


@pytest.fixture
def aws_profiles(monkeypatch):
    """An AWS config file with several aws_profiles. The tests that use it inspect settings, and send no request."""
    monkeypatch.setattr(s3_module, "_fetch_region", lambda bucket_name: "eu-west-1")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(Path(write_content(AWS_CONFIG, "config")).absolute()))


@pytest.mark.parametrize(
    ("settings", "expected_port"),
    [
        ({}, 1),
        ({"AWS_PROFILE": "custom"}, 2),
        ({"AWS_PROFILE": "both"}, 4),
        ({"AWS_PROFILE": "both", "AWS_ENDPOINT_URL": "http://127.0.0.1:5"}, 5),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:5", "AWS_ENDPOINT_URL_S3": "http://127.0.0.1:6"}, 6),
    ],
)
def test_endpoint_precedence_matches_aws_cli(aws_profiles, monkeypatch, settings, expected_port):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    location = pickle.loads(pickle.dumps(Location.parse_path("s3://bucket/key")))
    _, (options,) = location.filesystem.__reduce__()
    assert options["endpoint_override"] == f"http://127.0.0.1:{expected_port}"


AWS_ENDPOINT = "https://s3.eu-west-1.amazonaws.com"
IGNORED_ENDPOINT = {"AWS_ENDPOINT_URL": "http://127.0.0.1:5", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "true"}


@pytest.mark.parametrize(
    ("settings", "expected_endpoint", "expected_object_url"),
    [
        ({}, "http://127.0.0.1:1", "http://127.0.0.1:1/bucket/key"),
        ({"AWS_PROFILE": "virtual"}, "http://localhost:7", "http://bucket.localhost:7/key"),
        ({"AWS_PROFILE": "path"}, AWS_ENDPOINT, f"{AWS_ENDPOINT}/bucket/key"),
        ({"AWS_PROFILE": "ignoring"}, AWS_ENDPOINT, "https://bucket.s3."),
        (IGNORED_ENDPOINT, AWS_ENDPOINT, "https://bucket.s3."),
    ],
)
def test_reader_and_writer_resolve_same_address(
    aws_profiles, monkeypatch, settings, expected_endpoint, expected_object_url
):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)

    location = Location.parse_path("s3://bucket/key")
    _, (reader_options,) = location.filesystem.__reduce__()
    writer = s3_module._create_client(location.store, location.filesystem.region, s3_module._get_environment())
    object_url = writer.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "key"})  # No request is sent.

    assert reader_options["endpoint_override"] == writer.meta.endpoint_url == expected_endpoint
    assert reader_options["force_virtual_addressing"] == ("//bucket." in expected_object_url)
    assert object_url.startswith(expected_object_url)


def test_ca_bundle_variable_overrides_profile(aws_profiles, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "certificate")
    assert Location.parse_path("s3://bucket/key").filesystem.__reduce__()[1][0]["tls_ca_file_path"] == "profile.pem"
    monkeypatch.setenv("AWS_CA_BUNDLE", "variable.pem")
    assert Location.parse_path("s3://bucket/key").filesystem.__reduce__()[1][0]["tls_ca_file_path"] == "variable.pem"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("AWS_PROFILE", "no_services", "absent"), ("AWS_ENDPOINT_URL", "127.0.0.1:5", "Invalid endpoint")],
)
def test_parse_path_rejects_invalid_aws_setting(aws_profiles, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with expect_error(f"{message}.*AWS config file"):
        Location.parse_path("s3://bucket/key")


def test_parse_path_rejects_missing_profile(aws_profiles, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "absent")
    with expect_error("absent.*Check AWS_PROFILE"):
        Location.parse_path("s3://bucket/key")


def test_cli_commands_accept_remote_split(bucket):
    output_url = f"s3://{bucket}/out"
    command = ["split", f"s3://{bucket}/in", "--keys", "title,thumb", "--out", output_url]
    result = run_cli_json(*command)
    assert result == run_cli_json("report", output_url) == splitkit.split(SAMPLE, keys=KEYS).to_dict()
    assert run_cli("check", output_url).returncode == 0
    assert "is not empty" in run_cli(*command, "--force").stderr


def test_cli_prints_one_line_error_without_credentials(bucket):
    for arguments in (
        [f"s3://dummy:{SECRET}@{bucket}/in"],
        [f"s3://{bucket}/nothing?token={SECRET}"],
        [SAMPLE, "-o", "s3://no-bucket/x"],
    ):
        result = run_cli("split", *arguments, "--keys", "title")
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert SECRET not in result.stderr and "splitkit: Unexpected" not in result.stderr
