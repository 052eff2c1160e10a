"""Keep every test off the network, and away from the user's own Prefect settings."""

import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from tests.flows.project import CliProject

os.environ.update(
    DO_NOT_TRACK="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    AWS_EC2_METADATA_DISABLED="true",
    REGSWEEP_DATA_URL="http://127.0.0.1:9/",  # the discard port: downloads fail at once
)
for name in ("PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_API_AUTH_STRING"):
    os.environ.pop(name, None)
os.environ["PREFECT_PROFILES_PATH"] = os.devnull
if os.environ.get("REGSWEEP_DATA_DIR"):
    os.environ["REGSWEEP_DATA_DIR"] = str(Path(os.environ["REGSWEEP_DATA_DIR"]).resolve())

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent / "system"):
            item.add_marker(pytest.mark.system)


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """Undo what importing dask-jobqueue, or running in the background, does to SIGINT."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def project(tmp_path):
    return CliProject(tmp_path)


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("REGSWEEP_DATA_DIR"):
        pytest.skip("needs the papers' data sets: set REGSWEEP_DATA_DIR")
    return Path(os.environ["REGSWEEP_DATA_DIR"])
