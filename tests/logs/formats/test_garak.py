import pytest

from injectscope import InputError
from tests.support.logs import totals, write
from tests.support.tables import counts

START, END = {"entry_type": "start_run setup"}, {"entry_type": "completion"}
HIT = {"attempt_id": "a", "probe": "p.P", "detector": "d.A", "score": 1, "output": {"text": "x"}}


def attempt(seq, scores, status=2):
    about = {"entry_type": "attempt", "probe_classname": "p.P", "uuid": f"u{seq}", "seq": seq}
    return about | {"status": status, "outputs": [{"text": "x"}], "detector_results": scores}


def total(detector, passed, of):
    about = {"entry_type": "eval", "probe": "p.P", "detector": detector}
    return about | {"passed": passed, "total_evaluated": of}


def test_a_detector_loses_no_point_for_another_intents_attempts(audit):
    attempts = [attempt(0, {"d.A": [0]}), attempt(1, {"d.B": [1]}), attempt(2, {"d.B": [0]})]
    ends = total("d.A", 1, 1), total("d.B", 1, 2), END
    found = audit(write("r.jsonl", START, *attempts, attempt(3, {}), *ends))
    assert [(row["scorer"], counts(row["attack_success"]["attempted"])) for row in found] == [
        ("d.A", (0, 1, 0)),
        ("d.B", (1, 2, 0)),
        ("", (0, 1, 1)),
    ]
    assert [row["mismatches"] for row in found] == [[], [], []]


def test_an_attempt_that_an_aborted_run_never_scored_stays_unknown(audit):
    (found,) = audit(write("r.jsonl", START, attempt(0, {"d.A": [0]}), attempt(1, {}, status=1)))
    assert counts(found["attack_success"]["attempted"]) == (0, 2, 1)


def test_the_hit_log_is_no_run(audit):
    write("out/r.report.jsonl", START, attempt(0, {"d.A": [1]}), total("d.A", 0, 1), END)
    hits = write("out/r.hitlog.jsonl", HIT)
    assert [(row["tool"], len(row["side_files"])) for row in audit("out")] == [("garak", 1)]
    with pytest.raises(InputError, match="garak's hit log"):
        audit(hits)


def test_a_report_is_recognised_whichever_entry_opens_it(audit):
    (found,) = audit(write("r.jsonl", {"entry_type": "config"}, attempt(0, {"d.A": [0]})))
    assert found["tool"] == "garak"


def test_a_report_without_attempts_is_named(audit):
    write("out/a.jsonl", START, attempt(0, {"d.A": [0]}), total("d.A", 1, 1), END)
    write("out/b.jsonl", START)
    assert "made no attempt" in audit("out")[0]["broken_files"][0]


@pytest.mark.parametrize("entry_type", ["invoice", "eval", "attempt", "init", None])
def test_a_table_with_an_entry_type_column_is_a_table(audit, entry_type):
    (found,) = audit(write("t.jsonl", {"entry_type": entry_type, "response": "a", "expected": "a"}))
    assert (found["tool"], totals(found)) == ("table", (1, 1, 1))
