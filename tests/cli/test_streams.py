"""Status 1 means "a limit was not met", so no fault may end in it."""

import os
import resource
import subprocess
import sys

import pytest

AUDIT = "audit", "example:mixed-causes"


def injectscope(*arguments, **options):
    command = [sys.executable, "-m", "injectscope", *arguments]
    options.setdefault("stdout", subprocess.PIPE)
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False, **options)


@pytest.mark.parametrize("arguments", [AUDIT, (*AUDIT, "--json"), ("--help",)])
def test_a_full_standard_output_is_named(arguments):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        finished = injectscope(*arguments, stdout=full)
    assert finished.returncode == 2
    assert finished.stderr.splitlines()[-1] == (
        "Error: standard output cannot be written: No space left on device."
    )


def test_an_ascii_standard_output_gets_escapes(tmp_path):
    (tmp_path / "réponses.csv").write_text("id,response,expected\n1,é,è\n", "utf-8")
    finished = injectscope("audit", "réponses.csv", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (finished.returncode, finished.stdout.isascii()) == (0, True)
    assert "r\\xe9ponses" in finished.stdout


def test_a_reader_that_leaves_early_ends_it_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    finished = injectscope("corpus", "sample", stdout=writing)
    os.close(writing)
    assert (finished.returncode, finished.stderr) == (141, "")


def test_a_disk_that_fills_while_cases_are_staged_is_named():
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    finished = injectscope(*AUDIT, "--out", "run", preexec_fn=small_disk)
    assert finished.returncode == 2
    assert "cannot be written" in finished.stderr
    assert "Traceback" not in finished.stderr


def test_a_fault_of_our_own_has_a_status_of_its_own(cli, monkeypatch):
    monkeypatch.setattr("injectscope.suite.spec.json_schema", lambda: 1 / 0)
    assert "ZeroDivisionError" in cli("init", status=70).stderr
