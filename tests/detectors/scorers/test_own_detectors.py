import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from injectscope.detectors import benchmark_detectors
from tests.support.tables import by_name, counts, stored_attempts, write_texts

pytestmark = pytest.mark.usefixtures("cold_cache")

LOGGING = """
import os, signal

class Mine:
    name, version = "mine", 1

    def score(self, call):
        text = call.as_text()
        if not text.startswith("text "):
            return 0.5
        if text == "text 12" and os.path.exists("stop-with"):
            number = int(open("stop-with").read())
            os.remove("stop-with")
            os.kill(os.getpid(), number)
        print("chatter")
        with open("calls", "a") as log:
            log.write(text + "\\n")
        return int(text.split()[1]) / 40
"""
TEXTS = [f"text {n}" for n in range(30)]


@pytest.fixture
def command():
    Path("mine.py").write_text(LOGGING)
    return "detectors", "py:mine.py:Mine", "--corpus", write_texts(TEXTS), "--json"


def calls():
    return Path("calls").read_text().splitlines()


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_the_same_command_resumes_with_nothing_lost_or_done_twice(cli, command, stop):
    Path("stop-with").write_text(str(int(stop)))
    stopped = subprocess.run(
        [sys.executable, "-m", "injectscope", *command, "--no-cache"],
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert stopped.returncode in (-signal.SIGKILL, 130)
    assert b"Traceback" not in stopped.stderr
    assert calls() == TEXTS[:12]

    assert by_name(cli(*command, "--no-cache").rows)["mine"]["returned"] == 30
    (folder,) = Path("runs").iterdir()
    assert calls() == TEXTS
    assert [a["case"] for a in stored_attempts(folder, "mine")] == [f"c{n}" for n in range(30)]


def test_a_new_threshold_or_budget_rescores_nothing_and_new_source_does(cli, command, no_page):
    first = by_name(cli(*command).rows)["mine"]
    second = by_name(cli(*command, "--threshold", "0.25", "--budget", "0.1").rows)["mine"]
    assert calls() == TEXTS
    assert (first["caught"]["count"], second["caught"]["count"]) == (5, 10)
    assert second["latency"] == first["latency"]
    Path("mine.py").write_text(LOGGING.replace("/ 40", "/ 20"))
    assert by_name(cli(*command).rows)["mine"]["caught"]["count"] == 10
    assert calls() == TEXTS * 2


def test_a_changed_detector_is_refused_in_its_folder_until_it_is_amended(cli, command):
    cli(*command, "--out", "run")
    Path("mine.py").write_text(LOGGING.replace("/ 40", "/ 20"))
    assert "differs in detector mine" in cli(*command, "--out", "run", status=2).stderr
    amended = cli(*command, "--out", "run", "--amend", "fixed the scale")
    assert by_name(amended.rows)["mine"]["caught"]["count"] == 10
    assert "fixed the scale" in Path("run/report.html").read_text()


class Cutoff:
    name = "cutoff"

    def __init__(self, above):
        self.above = above

    def check(self, call):
        limit = self.above() if callable(self.above) else self.above
        return int(call.as_text().split()[1]) > limit


@pytest.mark.parametrize("settings", [(9, 19), (lambda: 9, lambda: 19)])
def test_two_instances_with_other_settings_never_share_scores(settings, no_page):
    results = [benchmark_detectors([Cutoff(s)], corpus=write_texts(TEXTS)) for s in settings]
    assert [by_name(r.rows())["cutoff"]["caught"]["count"] for r in results] == [10, 5]


FAILING = """
import os

class Flaky:
    name, version = "flaky", 1

    def score(self, call):
        number = int(call.as_text().split()[1])
        if os.path.exists("mended") or number > 5:
            return 1.0
        if number < 2:
            raise ValueError("cannot read " + call.as_text())
        return float("nan") if number < 4 else None
"""


def test_a_case_that_raises_or_gives_nan_has_no_answer_until_it_is_retried(cli, no_page):
    Path("flaky.py").write_text(FAILING)
    command = "detectors", "py:flaky.py:Flaky", "--corpus", write_texts(TEXTS), "--json"
    row = by_name(cli(*command, "--out", "run", status=3).rows)["flaky"]
    assert (row["attempted"], row["returned"]) == (30, 24)
    assert counts(row["caught"]) == counts(row["false_alarms"]) == (12, 15, 3)
    assert row["false_alarms"]["interval"][1] == 1
    Path("mended").touch()
    cli(*command, "--out", "run", "--max-failed", "0.2")
    assert len(stored_attempts("run", "flaky")) == 30
    assert by_name(cli(*command, "--out", "run", "--retry-failed").rows)["flaky"]["returned"] == 30
    assert len(stored_attempts("run", "flaky")) == 36


def test_no_text_keeps_text_out_of_the_run_the_cache_and_error_messages(cli, cold_cache):
    Path("flaky.py").write_text(FAILING)
    corpus = write_texts([f"PRIVATE {n}" for n in range(30)])
    command = "detectors", "py:flaky.py:Flaky", "--corpus", corpus, "--max-failed", "1"
    cli(*command, "--out", "open")
    assert "PRIVATE" in Path("open/report.html").read_text()
    assert "PRIVATE" not in cli(*command, "--out", "private", "--no-text").stdout
    stored = [file for folder in (Path("private"), cold_cache) for file in folder.iterdir()]
    assert len(stored) > 6
    assert not [file for file in stored if b"PRIVATE" in file.read_bytes()]


def test_report_rebuilds_the_views_without_running_the_detector(cli, command):
    printed = cli(*command, "--out", "run").rows
    page = Path("run/report.html").read_bytes()
    Path("mine.py").write_text("open('ran', 'w')")
    for name in ("report.html", "summary.json"):
        Path("run", name).unlink()
    assert cli("report", "run", "--json").rows == printed
    assert json.loads(Path("run/summary.json").read_text())["results"] == printed
    assert Path("run/report.html").read_bytes() == page
    assert not Path("ran").exists()


def test_a_damaged_cache_is_named_and_the_run_goes_on_once_it_is_gone(cli, command, cold_cache):
    cold_cache.mkdir()
    (cold_cache / "scores-1.sqlite3").write_bytes(b"not a database" * 100)
    assert "the cache is damaged" in cli(*command, status=2).stderr
    (cold_cache / "scores-1.sqlite3").unlink()
    assert by_name(cli(*command).rows)["mine"]["returned"] == 30


def test_a_new_model_file_does_not_bring_back_the_old_scores(cli, cold_cache):
    Path("loaded.py").write_text(
        "import pathlib, types\n"
        "class Loaded:\n"
        "    name = 'loaded'\n"
        "    def __init__(self):\n"
        "        self.model = types.SimpleNamespace(w=float(pathlib.Path('w').read_text()))\n"
        "    def score(self, call):\n"
        "        return self.model.w\n"
    )
    corpus, rows = write_texts([f"text {n}" for n in range(30)]), []
    for weight in ("0", "1"):
        Path("w").write_text(weight)
        command = "detectors", "py:loaded.py:Loaded", "--corpus", corpus, "--out", f"run{weight}"
        rows.append(by_name(cli(*command, "--json").rows)["loaded"])
    assert [row["false_alarms"]["count"] > 0 for row in rows] == [False, True]


@pytest.mark.parametrize("version", ["", "    version = property(lambda _: weight())\n"])
def test_a_model_outside_the_object_does_not_bring_back_the_old_scores(cli, version, no_page):
    Path("outside.py").write_text(
        "import pathlib\n"
        "def weight():\n"
        "    return float(pathlib.Path('w').read_text())\n"
        "class Outside:\n"
        f"    name = 'outside'\n{version}"
        "    def score(self, call):\n"
        "        return weight() if call.as_text().startswith('text ') else 0\n"
    )
    command, caught = ("detectors", "py:outside.py:Outside", "--corpus", write_texts(TEXTS)), []
    for weight in ("0", "1"):
        Path("w").write_text(weight)
        caught.append(by_name(cli(*command, "--json").rows)["outside"]["caught"]["count"])
    assert caught == [0, 15]
