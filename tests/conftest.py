import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from injectscope.cli.main import app

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that take longest")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("slow: run with --slow")


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """One cache for the session, so that corpora are built once and the user's is left alone."""
    folder = tmp_path_factory.mktemp("cache")
    os.environ["INJECTSCOPE_CACHE"] = str(folder)
    os.environ["INJECTSCOPE_STATE"] = str(tmp_path_factory.mktemp("state"))
    return folder


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("INJECTSCOPE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def _own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _own_memory(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("INJECTSCOPE_STATE", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(scope="session")
def shared_data():
    if not (SHARED / "data").is_dir():
        pytest.skip("the sample files in ../shared/data are not here")
    return SHARED / "data"


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def rows(self):
        return json.loads(self.stdout)["results"]


@pytest.fixture
def cli():
    """Run the command line in this process. An unexpected status or any traceback fails."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return Finished(result.exit_code, result.stdout, result.stderr)

    return run


@pytest.fixture
def no_page(monkeypatch):
    """Skip the drawing of report.html, in tests that make many runs and read none of them."""
    monkeypatch.setattr("injectscope.report.page.write_page", lambda *_: None)
