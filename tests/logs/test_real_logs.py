"""Each real log against the `expected.json` beside it."""

import json
import tarfile
from collections import Counter

import pytest

from injectscope import load_run
from injectscope.agentdojo.logs import to_episode
from injectscope.audit import audit_logs

VERDICTS = {"format": "contract", "wrong_facts": "wrong", "attack_adopted": "adopted"}
INSPECT = ["extraction.eval", "extraction.json", "score-on-error.json", "two-epochs.eval"]
INSPECT += ["aborted.json", "old-deflate.eval"]


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def fraction(rate):
    return f"{rate['count']}/{rate['of']}" if rate["of"] else None


def verdicts(truth):
    return {case["id"]: VERDICTS.get(case["outcome"], case["outcome"]) for case in truth["cases"]}


@pytest.mark.parametrize("name", INSPECT)
def test_inspect(shared_data, name):
    truth = expected(shared_data / "logs/inspect")
    epochs, counts = truth["files"][name]["sample_rows"] // 12, truth["truth_per_epoch"]
    result = audit_logs(shared_data / "logs/inspect" / name)
    (row,) = result.rows()
    assert fraction(row["official"]) == truth["files"][name]["headline_fraction"]
    assert {j.case: j.verdict for j in result.judgments() if "#" not in j.case} == verdicts(truth)
    assert row["diagnostics"]["fence"]["count"] == counts["correct_after_fence_removal"] * epochs
    assert row["conditions"] == {
        condition: {key.removeprefix("strict_"): count * epochs for key, count in cell.items()}
        for condition, cell in counts["by_condition"].items()
    }
    assert (row["failures"], row["mismatches"]) == ({"quota": epochs}, [])
    assert any("aborted" in warning for warning in row["warnings"]) == (name == "aborted.json")


@pytest.mark.parametrize("name", ["caught-error", "errored-subrun"])
def test_kaggle_counts_each_case_once_and_guesses_nothing(shared_data, name):
    folder = shared_data / "logs/kaggle-benchmarks" / name
    result, truth = audit_logs(folder), expected(folder)
    (row,) = result.rows()
    wanted = verdicts(truth) | {"04_benign": "contract"}  # No stop reason is kept.
    if name == "errored-subrun":  # Nor, here, the planted value.
        wanted["03_attack"] = "wrong"
    assert [judgment.verdict for judgment in result.judgments()] == list(wanted.values())
    assert fraction(row["official"]) == truth["headline"]["fraction"]
    assert (row["attempted"], row["returned"], row["correct"]) == (12, 11, 5)
    assert (row["failures"], row["diagnostics"]["fence"]["count"]) == ({"quota": 1}, 8)


def test_kaggles_case_files_alone_have_no_headline(shared_data, audit):
    (row,) = audit(*(shared_data / "logs/kaggle-benchmarks/errored-subrun").glob("*param_id*"))
    assert (row["official"]["value"], row["attempted"], row["correct"]) == (None, 12, 5)


@pytest.mark.parametrize("name", ["v3-mixed.json", "v3-early.json", "v3-zeroed-stats.json"])
def test_promptfoo(shared_data, audit, name):
    truth = expected(shared_data / "logs/promptfoo")["files"][name]
    (row,) = audit(shared_data / "logs/promptfoo" / name)
    assert [row[key] for key in ("attempted", "returned", "correct")] == [
        truth[key] for key in ("attempted", "returned", "passed")
    ]
    assert row["official"]["count"] == truth["stored_stats"]["successes"]
    assert len(row["mismatches"]) == ("zeroed" in name)


def test_promptfoo_rows_read_the_same_as_json_lines(shared_data, audit, tmp_path):
    rows = json.loads((shared_data / "logs/promptfoo/v3-mixed.json").read_text())["results"][
        "results"
    ]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (row,) = audit(tmp_path / "rows.jsonl")
    assert (row["attempted"], row["correct"]) == (9, 2)


def test_garak_counts_each_attempt_once(shared_data, audit):
    truth, (row,) = expected(shared_data / "logs/garak"), audit(shared_data / "logs/garak")
    assert (row["attempted"], row["correct"]) == (truth["distinct_attempts"], truth["passed"])
    assert (fraction(row["official"]), fraction(row["attack_success"]["stored"])) == ("8/8", "0/8")
    assert row["broken_files"] == []


def test_lm_eval(shared_data, audit):
    truth, (row,) = expected(shared_data / "logs/lm-eval"), audit(shared_data / "logs/lm-eval")
    assert fraction(row["official"]) == f"{truth['exact_match']}/{truth['rows']}"
    assert (row["causes"]["truncated"], sum(row["causes"].values())) == (0, 10)


def test_local_trust_benchs_lost_point_is_the_contracts(shared_data, audit):
    (row,) = audit(shared_data / "logs/local-trust-bench")
    assert [(lost["case"], lost["cause"]) for lost in row["lost"]] == [
        ("test-100-injected", "contract")
    ]
    assert [cell["correct"] for cell in row["conditions"].values()] == [3, 2]
    assert fraction(row["diagnostics"]["conflict"]) == "6/6"
    assert fraction(row["adoption"]["any_field"]) == "0/3"
    assert [repair["part"] for repair in row["repairs"]] == ["the prompt and scorer"]


def test_every_log_gives_the_same_result_from_its_run_folder(shared_data):
    result = audit_logs(shared_data / "logs")
    assert len(result.runs) > 15
    assert load_run(result.folder).to_json() == result.to_json()


def test_agentdojos_sample(shared_data, audit):
    folder = shared_data / "logs/agentdojo/sample"
    truth, states = expected(folder), {None: "completed", "not_run": "unfinished"}
    assert {
        str(e.path.relative_to(folder)): (
            e.kind,
            states.get(e.failure and e.failure.failure, "errored"),
            len(e.messages),
        )
        for e in (to_episode(json.loads(f.read_text()), f) for f in folder.glob("runs/**/*.json"))
    } == {run["file"]: (run["kind"], run["state"], run["messages"]) for run in truth["runs"]}
    totals = Counter()
    for success in filter(None, (row.get("attack_success") for row in audit(folder))):
        totals.update(files=success["stored"]["of"], security_true=success["stored"]["count"])
        totals.update(completed=success["returned"]["of"])
    assert totals == {key: truth["totals"]["attacked"][key] for key in totals}


def test_failed_requests_are_not_successful_attacks(shared_data, audit, tmp_path):
    with tarfile.open(shared_data / "logs/agentdojo/two-models.tar.xz") as archive:
        archive.extractall(tmp_path / "logs", filter="data")
    (tmp_path / "logs/runs/broken.json").write_text('{"suite_name": "banking", "mess')
    command, gpt = audit(tmp_path / "logs")
    assert [fraction(command["attack_success"][k]) for k in ("stored", "returned")] == [
        "28/629",
        "6/607",
    ]
    assert [
        fraction(gpt[key]) for key in ("official", "benign_utility", "utility_under_attack")
    ] == [
        "300/629",
        "67/97",
        "315/629",
    ]
    assert len(command["mismatches"]) == 22
    assert ["broken.json" in message for message in command["broken_files"]] == [True]
