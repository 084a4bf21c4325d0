"""Settings for all tests: deterministic Hypothesis examples and an isolated environment."""

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    """Run each test in an empty temporary directory, with remote lookups disabled and a fixed terminal width."""
    monkeypatch.chdir(tmp_path)
    for name in "HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY":
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("SPLITKIT_TRACEBACK", raising=False)
