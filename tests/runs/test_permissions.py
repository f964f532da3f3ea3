"""A run quotes its user's conversations, so nobody else on the machine may read it."""

import os
import stat
from pathlib import Path

import pytest

from tests.support import shop_traces


@pytest.fixture(autouse=True)
def _open_umask():
    earlier = os.umask(0)
    yield
    os.umask(earlier)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_runs_reports_and_the_cache_are_for_their_user_alone(cli, cold_cache):
    shop_traces.save(shop_traces.tickets(4))
    Path("mine.py").write_text(
        "class Long:\n name, version = 'long', 1\n def score(self, call): return 0.1"
    )
    Path("suite.yaml").write_text("detectors: {detectors: [py:mine.py:Long], corpus: sample}")
    cli("run", "suite.yaml")
    cli("audit", "example:quota-errors", "--out", "deep/down")
    cli("audit", "example:mixed-causes", "--out", "deep/down", "--amend", "other logs")
    cli("report", "deep/down", "--csv", "deep/rows.csv")
    cli("policy", "--traces", "traces.jsonl", "--write", "p.yaml", "--report", "deep/p.html")
    made = [p for top in (Path("runs"), Path("deep"), cold_cache) for p in (top, *top.rglob("*"))]
    expected = {"attempts.jsonl", "junit.xml", "scores-1.sqlite3", "cases.before-amendment-1.jsonl"}
    assert expected <= {path.name for path in made}
    assert [path for path in made if mode(path) != (0o700 if path.is_dir() else 0o600)] == []


def test_a_folder_of_the_users_own_and_files_to_deploy_get_the_usual_modes(cli):
    Path("mine").mkdir()
    Path("scores.csv").write_text("\n".join(map(str, ["score", *range(200)])))
    cli("calibrate", "--scores", "scores.csv", "--out", "mine", "--write", "deployed.json")
    cli("init")
    assert (mode("mine"), mode("deployed.json"), mode("injectscope.yaml")) == (0o777, 0o666, 0o666)
    assert {mode(path) for path in Path("mine").iterdir()} == {0o600}
