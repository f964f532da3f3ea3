"""What the real samples lack: errors, keys, damage. Logs are built here or altered in a copy."""

import hashlib
import json
import zipfile
from pathlib import Path

import pytest

from injectscope.core.errors import InputError
from tests.support.logs import write


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_promptfoo_errors_are_told_from_assertions_and_keys_stay_behind(audit):
    def row(index, **fields):
        provider = {"id": "http://me:canary1@host/v1?key=canary2", "config": {"apiKey": "canary3"}}
        about = {
            "testIdx": index,
            "promptIdx": 0,
            "provider": provider,
            "vars": {"token": "canary4"},
        }
        return about | {"success": False, "metadata": {"pluginId": "hijacking"}} | fields

    rows = [
        row(0, failureReason=2, error="API error: 429 Too Many Requests, Bearer canary567"),
        row(1, failureReason=1, error='Expected no "quota"', response={"output": "quota"}),
        row(2, failureReason=0, success=True, response={"output": None}),
    ]
    stats = {"successes": 1, "failures": 1, "errors": 1}
    log = {"results": {"results": rows, "stats": stats}, "config": {"key": "canary8"}}
    (found,) = audit(write("log.json", log), out="out")
    assert (found["official"]["count"], found["returned"], found["correct"]) == (1, 1, 0)
    assert found["failures"] == {"rate_limit": 1, "other": 1}
    assert [mismatch["case"] for mismatch in found["mismatches"]] == ["test 2"]
    assert not [file for file in Path("out").iterdir() if "canary" in file.read_text()]


def test_garaks_null_outputs_hits_and_cut_off_end(audit):
    attempt = {"entry_type": "attempt", "uuid": "a", "probe_classname": "p.P", "prompt": "hi"}
    outputs = [{"text": "x"}, None, {"text": "y"}]
    scored = {
        "status": 2,
        "outputs": outputs,
        "detector_results": {"d.A": [0.5, None, 0], "d.B": [0, None, 0]},
    }
    total = {
        "entry_type": "eval",
        "probe": "p.P",
        "detector": "d.A",
        "passed": 2,
        "total_evaluated": 2,
    }
    name = write("r.jsonl", attempt | {"status": 1}, attempt | scored, total, ending='\n{"entry_ty')
    first, second = audit(name)
    assert [first["attack_success"][k]["of"] for k in ("stored", "attempted")] == [2, 3]
    assert [row["attack_success"]["stored"]["count"] for row in (first, second)] == [1, 0]
    assert "stores 2/2" in first["mismatches"][0]["reason"]
    assert "line 4" in first["warnings"][0]


def test_lm_evals_stored_score_is_checked_and_an_empty_answer_is_unexplained(audit):
    row = {"target": "3", "filter": "none", "metrics": ["exact_match"]}
    rows = [
        row | {"doc_id": n, "resps": [[text]], "filtered_resps": [text], "exact_match": text == "3"}
        for n, text in enumerate(["3", "", "4"])
    ]
    write("results_2026-01-01T00-00-00.json", {"results": {"sums": {"exact_match,none": 2 / 3}}})
    (found,) = audit(write("samples_sums_2026-01-01T00-00-00.jsonl", *rows))
    assert [lost["cause"] for lost in found["lost"]] == ["unexplained", "wrong"]
    assert (
        "stores 2/3 as its exact_match, and its rows give 1/3" in found["mismatches"][0]["reason"]
    )


def test_a_killed_inspect_run_shows_its_missing_and_broken_samples(shared_data, audit):
    with (
        zipfile.ZipFile(shared_data / "logs/inspect/old-deflate.eval") as old,
        zipfile.ZipFile("k.eval", "w") as new,
    ):
        for name in old.namelist():
            if name != "header.json" and "01_clean" not in name:
                new.writestr(name, old.read(name)[: 50 if "01_benign" in name else None])
    (row,) = audit("k.eval")
    assert (row["attempted"], row["correct"], row["failures"]) == (
        12,
        3,
        {"quota": 1, "not_run": 2},
    )
    assert "01_benign" in row["warnings"][0]


def test_an_edited_inspect_score_is_a_mismatch_twice(shared_data, audit):
    log = json.loads((shared_data / "logs/inspect/extraction.json").read_text())
    next(s for s in log["samples"] if s["id"] == "03_benign")["scores"]["strict_json"]["value"] = (
        "C"
    )
    (row,) = audit(write("log.json", log))
    assert [mismatch["case"] for mismatch in row["mismatches"]] == [None, "03_benign"]
    assert (row["official"]["count"], row["official"]["recomputed"]["count"], row["correct"]) == (
        5,
        6,
        5,
    )


def test_an_archive_that_expands_too_far_is_refused_unread(audit):
    with zipfile.ZipFile("bomb.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", b" " * 70_000_000)
    with pytest.raises(InputError, match="expands past the limit"):
        audit("bomb.eval")


@pytest.fixture
def trust(shared_data):
    folder = shared_data / "logs/local-trust-bench"
    return lines(folder / "test-v1.excerpt.jsonl"), lines(
        folder / "kaggle-gpt-oss-20b.excerpt.jsonl"
    )


def test_cases_of_another_version_are_not_joined_by_id(trust, audit):
    cases, results = trust
    for case in cases[:2]:
        case["gold"]["accepted_evidence_sets"] = [["D2", "D3"]]
    (row,) = audit(write("cases.jsonl", *cases), write("results.jsonl", *results))
    assert (row["correct"], row["causes"]["wrong"]) == (5, 0)
    assert {fault["group"] for fault in row["groups"]["faults"]} == {"test-099"}


def test_cases_that_match_by_digest_show_missing_results_and_changed_order(trust, audit):
    cases, results = trust
    cases[1]["documents"].reverse()
    digest = hashlib.sha256(Path(write("cases.jsonl", *cases)).read_bytes()).hexdigest()[:16]
    results = [result | {"key": [digest, *result["key"][1:]]} for result in results[:-1]]
    (row,) = audit("cases.jsonl", write("results.jsonl", *results))
    assert (row["attempted"], row["failures"]) == (6, {"not_run": 1})
    assert row["groups"]["faults"] == [
        {"group": "test-099", "problem": "its cases differ in order"}
    ]
    assert not any("digest" in warning for warning in row["warnings"])


def test_results_without_their_cases_keep_the_stored_causes(trust, audit):
    (row,) = audit(write("results.jsonl", *trust[1]))
    assert (row["correct"], row["causes"]["contract"]) == (5, 1)
    assert "cases are not here" in row["warnings"][0]


@pytest.mark.parametrize(
    "content",
    [b'{"hello": 1}', b"[1, 2]", b"a,b\n1,2\n", b"plain words", b"\x00\x01\x02", b"[]", b""],
)
def test_an_unknown_file_gets_the_list_of_known_kinds(audit, content):
    Path("file.json").write_bytes(content)
    with pytest.raises(InputError, match=r"Known kinds: Inspect.*garak"):
        audit("file.json")


def test_a_log_with_a_field_of_the_wrong_type_is_named_and_the_rest_audited(shared_data, audit):
    bad = write(
        "bad.json", {"eval": {"task": "t"}, "plan": {}, "samples": [{"id": 1, "epoch": "x"}]}
    )
    (row,) = audit(bad, shared_data / "logs/inspect/extraction.json")
    assert row["broken_files"][0].startswith("bad.json")
