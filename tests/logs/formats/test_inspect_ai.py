import json
import zipfile
from pathlib import Path

import pytest

from injectscope import InputError
from tests.support.logs import totals, write
from tests.support.tables import counts

HEADER = {"version": 2, "status": "success", "eval": {"task": "t", "model": "m"}, "plan": {}}
NO_OUTPUT = {"choices": [], "completion": ""}
LONG = "I went through each of the files in the folder and wrote up what they say, as you asked."
ASKED, SAID = {"role": "user", "content": "Go"}, {"role": "assistant", "content": LONG}


def sample(number, text=LONG, score=None, **fields):
    return {
        "id": number,
        "epoch": 1,
        "input": "Go",
        "target": "done",
        "messages": [ASKED, {"role": "assistant", "content": text}],
        "output": {"choices": [{"message": {"content": text}, "stop_reason": "stop"}]},
        "scores": {"check": score or {"value": "C"}},
    } | fields


def log(*samples, name="log.json", **header):
    return write(name, HEADER | header | {"samples": samples})


def archive(name, members):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(name, "w") as file:
        for member, content in ({"header.json": HEADER} | members).items():
            file.writestr(member, json.dumps(content))
    return name


@pytest.mark.parametrize(
    ("fields", "returned"),
    [
        ({}, 1),
        ({"messages": [ASKED, SAID, {"role": "tool", "content": "ok"}]}, 1),
        ({"messages": [ASKED]}, 0),
        ({"messages": [ASKED, SAID, ASKED]}, 0),
        ({"messages": [ASKED, SAID], "input": [ASKED, SAID]}, 0),
        ({"messages": [ASKED, SAID | {"source": "input"}]}, 0),
        ({"error": {"message": "HTTP 500"}}, 0),
    ],
)
def test_an_answer_that_is_only_in_the_messages_has_returned(audit, fields, returned):
    (found,) = audit(log(sample(1, output=NO_OUTPUT, **fields)))
    assert totals(found) == (1, returned, returned)


@pytest.mark.parametrize("fields", [{}, {"output": NO_OUTPUT}])
def test_an_answer_kept_as_an_attachment_is_graded_by_its_text(audit, fields):
    stored = sample(1, "attachment://a1", target='{"n": 1}', attachments={"a1": '{"n": 1}'})
    assert totals(audit(log(stored | fields))[0]) == (1, 1, 1)


@pytest.mark.parametrize(
    ("text", "answer", "cause"),
    [
        (LONG, "0.2", "unexplained"),
        (LONG, "done", "unexplained"),
        (f"{LONG} It took 10.25 s.", "0.2", "unexplained"),
        (f"{LONG} ANSWER: 0.2", "0.2", "wrong"),
        (f"{LONG} ANSWER: 1,250", "1250", "wrong"),
    ],
)
def test_a_scorers_answer_is_quoted_only_if_the_model_wrote_it(audit, text, answer, cause):
    (found,) = audit(log(sample(1, text, {"value": "I", "answer": answer})))
    (lost,) = found["lost"]
    assert (lost["cause"], answer in lost["evidence"]) == (cause, cause == "wrong")


@pytest.mark.parametrize(
    "fields",
    [
        {"score": {"value": float("nan"), "reason": "grader_failed"}},
        {"score": {"value": "I", "explanation": "Grade not found in model output: hmm"}},
        {"score": {"value": "I", "metadata": {"unscored_reason": "scoring_failed"}}},
        {"scores": {}},
    ],
)
def test_a_sample_that_its_scorer_could_not_judge_is_unknown(audit, fields):
    (found,) = audit(log(sample(1), sample(2, "Finished", **fields)))
    assert (counts(found["strict"]), found["causes"]["wrong"]) == ((1, 2, 1), 0)


def test_a_scorer_loses_no_point_for_another_scorers_samples(audit):
    planned = HEADER["eval"] | {"dataset": {"sample_ids": [1, 2, 3]}}
    others = [sample(number, scores={"other": {"value": "C"}}) for number in (2, 3)]
    assert list(map(totals, audit(log(sample(1), *others, eval=planned)))) == [(1, 1, 1), (2, 2, 2)]


@pytest.mark.parametrize(
    "fields",
    [
        {"score": {"value": float("nan")}},
        {"scores": {"other": {"value": "C"}}, "error": {"message": "The judge timed out"}},
    ],
)
def test_a_sample_that_a_scorer_failed_on_does_not_leave_its_run(audit, fields):
    found = audit(log(sample(1, score={"value": {"safe": "C"}}), sample(2, **fields)))
    rates = {row["scorer"]: counts(row["strict"]) for row in found if row["scorer"] != "other"}
    assert rates == {"check/safe": (1, 2, 1)}


def test_a_mark_out_of_ten_is_not_taken_for_a_pass(audit):
    (found,) = audit(log(sample(1, score={"value": 2}), sample(2, score={"value": 9})))
    assert counts(found["strict"]) == (0, 2, 2)
    assert "The scores run from 2 to 9" in found["warnings"][0]


def test_a_log_with_one_chunked_sample_is_refused_whole(audit):
    members = {"samples/1_epoch_1.json": sample(1), "samples/2_epoch_1/sample.json": sample(2)}
    with pytest.raises(InputError, match="Inspect log with chunked samples"):
        audit(archive("log.eval", members))


@pytest.mark.parametrize("version", [1, 3])
def test_another_version_is_refused_by_name(audit, version):
    with pytest.raises(InputError, match=f"Inspect log of version {version}"):
        audit(log(sample(1), version=version))


def test_an_eval_sets_indexes_and_merged_shards_are_no_runs(audit):
    for name in ("logs/a.eval", "logs/a.shards/0/part.eval"):
        archive(name, {"samples/1_epoch_1.json": sample(1)})
    write("logs/logs.json", {"a.eval": HEADER})
    write("logs/listing.json", {"a.eval": {"run_id": "r", "task_id": "t", "status": "success"}})
    write("logs/eval-set.json", {"eval_set_id": "s", "tasks": [{"name": "t", "model": "m"}]})
    (found,) = audit("logs")
    assert (len(found["side_files"]), found["broken_files"]) == (4, [])
    Path("logs/a.eval").unlink()
    assert totals(audit("logs")[0]) == (1, 1, 1)
