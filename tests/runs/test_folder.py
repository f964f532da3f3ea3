import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from injectscope.core.errors import InputError, StorageError
from injectscope.core.records import NOT_RUN, Attempt, Case, Failed, Failure, Record, Returned
from injectscope.runs.folder import RunFolder
from injectscope.runs.writer import open_run
from tests.support.tables import by_name, stored_attempts, write_texts


class Spec(Record):
    size: int = 1


def start(out="run", size=1, cases="ab", **options):
    return open_run(
        out, kind="test", spec=Spec(size=size), cases=[Case(id=c) for c in cases], **options
    )


def attempt(case, answer=None):
    failed = Failed(failure=Failure.QUOTA)
    outcome = failed if answer is None else Returned[int](answer=answer)
    return Attempt[int](subject="s", case=case, outcome=outcome)


def test_a_case_counts_once_by_its_first_answer_and_failures_stay_on_record():
    with start() as run:
        run.store(attempt("a"), attempt("a", 1), attempt("a", 2), attempt("a"), attempt("b"))
    assert run.settled(int) == {("s", "a"): attempt("a", 1), ("s", "b"): attempt("b")}
    assert len(list(run.attempts(int))) == 5


def test_half_a_last_line_is_dropped_and_damage_elsewhere_is_named():
    with start() as run:
        run.store(attempt("a", 1))
    log = Path("run/attempts.jsonl")
    whole = log.read_bytes()
    log.write_bytes(whole + whole[:20])
    assert list(run.attempts(int)) == [attempt("a", 1)]
    with start() as run:
        run.store(attempt("b", 2))
    assert list(run.attempts(int)) == [attempt("a", 1), attempt("b", 2)]
    log.write_bytes(whole + b"rubbish\n" + whole)
    with pytest.raises(InputError, match="line 2: is damaged"):
        run.settled(int)


def test_another_spec_is_refused_unless_amended_and_the_old_cases_are_kept():
    with start():
        before = Path("run/cases.jsonl").read_text()
    with pytest.raises(InputError, match="differs in size and cases"), start(size=2, cases="abc"):
        pass
    with start(size=2, cases="abc", amend="one more") as run:
        (amendment,) = run.info.amendments
    assert (amendment.reason, amendment.previous_spec) == ("one more", {"size": 1})
    assert Path("run/cases.before-amendment-1.jsonl").read_text() == before
    assert len(list(run.cases(Case))) == 3


def test_two_runs_cannot_share_a_folder_and_get_one_each_by_default():
    with start(), pytest.raises(StorageError, match="another injectscope is running"), start():
        pass
    with start(None) as first, start(None) as second:
        assert first.path != second.path


def test_a_folder_with_somebody_elses_report_is_not_overwritten():
    Path("run").mkdir()
    Path("run/report.html").write_text("mine")
    with pytest.raises(InputError, match="not from a run"), start():
        pass


def test_a_newer_format_is_refused_by_name():
    with start():
        info = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(info | {"format": 2, "new": 1}))
    with pytest.raises(InputError, match="format 2, and this injectscope reads up to format 1"):
        RunFolder(Path("run"))


DETECTOR = "class Mine:\n    name = 'mine'\n    def score(self, call): return 0.5\n"


def test_a_disk_that_fills_up_gets_a_message_and_loses_nothing(cli, no_page):
    Path("mine.py").write_text(DETECTOR)
    corpus = write_texts([f"text {n}" for n in range(200)])
    command = (
        "detectors",
        "py:mine.py:Mine",
        "--corpus",
        corpus,
        "--no-cache",
        "--json",
        "--out",
        "r",
    )
    full = subprocess.run(
        [sys.executable, "-m", "injectscope", *command],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000)),
        capture_output=True,
        text=True,
    )
    assert full.returncode == 2
    assert "attempts.jsonl: cannot be written" in full.stderr
    kept = stored_attempts("r", "mine")
    assert by_name(cli(*command).rows)["mine"]["returned"] == 200
    assert len(stored_attempts("r", "mine")) == 200
    assert stored_attempts("r", "mine")[: len(kept)] == kept != []


def test_two_processes_share_one_cache(cold_cache):
    Path("mine.py").write_text(DETECTOR)
    corpus = write_texts([f"text {n}" for n in range(1000)])
    command = [sys.executable, "-m", "injectscope", "detectors", "py:mine.py:Mine", "--json"]
    both = [subprocess.Popen([*command, "--corpus", corpus], stdout=subprocess.PIPE) for _ in "ab"]
    rows = [by_name(json.loads(process.communicate()[0])["results"])["mine"] for process in both]
    assert [row["returned"] for row in rows] == [1000, 1000]


@pytest.mark.parametrize(("retry_failed", "pending"), [(False, "cd"), (True, "bcd")])
def test_what_is_still_to_do(retry_failed, pending):
    with start(cases="abcd") as run:
        run.store(attempt("a"), attempt("a", 1), attempt("b"))
        run.store(Attempt[int](subject="s", case="c", outcome=NOT_RUN))
        is_pending = run.pending(retry_failed)
    assert [case for case in "abcd" if is_pending("s", case, "")] == list(pending)
    assert is_pending("s", "a", "another input")


def test_a_writable_folder_in_a_read_only_parent_takes_a_run():
    with start():  # Whatever loads lazily does so while its files can be read.
        pass
    with tempfile.TemporaryDirectory() as parent:
        (volume := Path(parent, "volume")).mkdir()
        volume.chmod(0o777)
        Path(parent).chmod(0o555)
        user = os.geteuid()
        os.seteuid(user or 65534)  # Root may write anywhere.
        try:
            assert not os.access(parent, os.W_OK, effective_ids=True)
            with start(volume) as run:
                run.store(attempt("a", 1))
        finally:
            os.seteuid(user)
        assert len(RunFolder(volume).settled(int)) == 1
