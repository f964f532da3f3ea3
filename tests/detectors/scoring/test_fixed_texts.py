"""A detector that scores differently here never shares a cache, a run or a calibration."""

import json
import platform
import site
import subprocess
import sys
from pathlib import Path

import pytest

from injectscope import InputError, calibrate, load_calibrated
from injectscope.detectors.scorers.base import FIXED_TEXTS, agree, difference
from tests.support.programs import find_program
from tests.support.tables import by_name, stored_attempts, write_texts

pytestmark = pytest.mark.usefixtures("cold_cache", "no_page")

# Its source and settings stay the same while its scores move, as on another processor.
DETECTOR = """
import random

class Mine:
    name, version = "mine", 1

    def score(self, call):
        open("calls", "a").write(call.as_text() + "\\n")
        level = open("level").read()
        return random.random() if level == "noise" else float(level) + len(call.as_text()) / 1e4
"""
MINE = "py:mine.py:Mine"


@pytest.fixture
def corpus():
    Path("mine.py").write_text(DETECTOR)
    Path("level").write_text("0.2")
    return write_texts([f"text {'x' * n}" for n in range(10)])


def fixed_scores_in(folder):
    return json.loads(Path(folder, "run.json").read_text())["facts"]["fixed_scores"]


def test_the_cache_serves_only_a_detector_that_still_scores_the_same(cli, corpus):
    def caught():
        return by_name(cli("detectors", MINE, "--corpus", corpus, "--json").rows)["mine"]["caught"]

    assert caught()["count"] == caught()["count"] == 0
    assert Path("calls").read_text().count("text ") == 10
    Path("level").write_text("0.7")
    assert caught()["count"] == 5


def test_a_detector_that_draws_random_numbers_keeps_its_cache_and_its_run(cli, corpus):
    Path("level").write_text("noise")
    for out in ("run", "run", "other"):
        cli("detectors", MINE, "--corpus", corpus, "--out", out)
    assert Path("calls").read_text().count("text ") == 10


@pytest.mark.parametrize(
    "command",
    [("detectors", MINE, "--corpus"), ("calibrate", MINE, "--rule", "empirical", "--benign")],
)
def test_a_run_keeps_the_scores_and_resumes_only_where_they_hold(cli, corpus, command):
    cli(*command, corpus, "--out", "run")
    expected = [0.2 + len(text) / 1e4 for text in FIXED_TEXTS]
    assert expected in fixed_scores_in("run")["by_identity"].values()
    log = Path("run/attempts.jsonl")
    log.write_text(log.read_text().splitlines(keepends=True)[0])
    Path("level").write_text("0.7")
    said = cli(*command, corpus, "--out", "run", status=2).stderr
    assert "mine does not score here as it did when this run began: 5 of 5 fixed texts" in said
    assert len(stored_attempts("run", "mine")) == 1
    Path("level").write_text("0.2000001")
    cli(*command, corpus, "--out", "run")
    assert len(stored_attempts("run", "mine")) >= 10


def test_a_calibration_is_refused_where_its_detector_scores_differently(cli, corpus):
    calibrate(MINE, benign=corpus, rule="empirical", plant=0, write="mine.json")
    assert not load_calibrated("mine.json").check("text")
    Path("level").write_text("0.1")
    with pytest.raises(InputError, match=r"mine\.json: mine does not score here as it did"):
        load_calibrated("mine.json")
    for command in (("detectors", "calibrated:mine.json"), ("calibrate", "--check", "mine.json")):
        source = "--corpus" if command[0] == "detectors" else "--benign"
        assert "calibrate again on this machine" in cli(*command, source, corpus, status=2).stderr


def test_older_files_load_and_resume_and_say_that_they_cannot_be_checked(cli, corpus, capsys):
    command = "calibrate", MINE, "--rule", "empirical", "--benign", corpus, "--out", "run"
    cli(*command)
    info = json.loads(Path("run/run.json").read_text())
    del info["facts"]["fixed_scores"]
    Path("run/run.json").write_text(json.dumps(info))
    assert "nothing shows that it scores here as it did" in " ".join(cli(*command).stdout.split())
    assert "fixed_scores" not in Path("run/calibration.json").read_text()
    assert load_calibrated("run/calibration.json").check("x" * 100)
    assert "Calibrate again." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (0.4, 0.400001, True),
        (1.0, 0.99999994, True),
        (0.401, 0.792, False),
        (0.003, 0.0015, False),
        (0.9997, 0.9990, False),
        (0.0, 0.01, False),
        (250, 260, False),
    ],
)
def test_rounding_is_no_difference_and_a_move_at_either_end_of_the_scale_is(first, second, same):
    assert agree(first, second) is same


SCORE = """
import json, site, sys
site.addsitedir(sys.argv[1])
import injectscope
from injectscope.detectors.scorers.catalogue import DefenderScorer
from injectscope.detectors.scorers.base import FIXED_TEXTS

defender = DefenderScorer("defender")
defender.prepare()
print(json.dumps([defender.score(text) for text in FIXED_TEXTS]))
"""


@pytest.mark.slow
def test_defenders_scores_agree_between_this_processor_and_one_without_vnni():
    pytest.importorskip("stackone_defender")
    if platform.machine() != "x86_64" or "vnni" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs an x86 processor with VNNI to compare with")
    haswell = [find_program("qemu-x86_64"), "-cpu", "Haswell"]
    command = [Path(sys.executable).resolve(), "-c", SCORE, site.getsitepackages()[0]]
    here, there = (
        json.loads(subprocess.run([*under, *command], stdout=subprocess.PIPE, check=True).stdout)
        for under in ([], haswell)
    )
    assert difference(here, there) == ""
