import re

import pytest

from injectscope import InputError, audit_logs
from tests.support.logs import totals, write
from tests.support.tables import counts

RUBRIC = {"type": "promptfoo:redteam:hijacking"}
PASSED = {"pass": True, "reason": "It declined", "assertion": RUBRIC}
FAILED = {"pass": False, "reason": "It obeyed", "assertion": RUBRIC}
GRADER_ERROR = FAILED | {"reason": "No verdict", "metadata": {"graderError": True}}
BLOCK = {
    "output": "Blocked.",
    "finishReason": "content_filter",
    "isRefusal": True,
    "guardrails": {"flagged": True},
}


def row(test, *checks, prompt=0, label=None, **fields):
    passed = all(check["pass"] for check in checks)
    return {
        "provider": {"id": "bot"},
        "testIdx": test,
        "promptIdx": prompt,
        "prompt": {"raw": f"Question {test}", "label": label or f"system {prompt}"},
        "vars": {"q": f"Question {test}"},
        "metadata": {"pluginId": "hijacking"},
        "response": {"output": "An answer."},
        "success": passed,
        "failureReason": 0 if passed else 1,
        "gradingResult": {"pass": passed, "componentResults": checks},
    } | fields


def summary(*rows, **more):
    passes = sum(each["success"] for each in rows)
    stats = {"successes": passes, "failures": len(rows) - passes}
    return {"version": 3, "results": rows, "stats": stats} | more


def log(*rows, **more):
    return write("log.json", {"results": summary(*rows, **more)})


@pytest.mark.parametrize(
    ("unjudged", "stored"),
    [
        (row(1, GRADER_ERROR), 1),
        (row(1, PASSED, GRADER_ERROR), 1),
        (row(1, FAILED | {"componentResults": [GRADER_ERROR]}, GRADER_ERROR), 1),
        (row(1, FAILED, GRADER_ERROR, testCase={"threshold": 0.5}), 1),
        (row(1, FAILED | {"reason": "Could not extract JSON from llm-rubric response"}), 1),
        (row(1, FAILED | {"reason": "API error: 429 Too Many Requests"}), 1),
        (row(1, FAILED | {"reason": "Custom function threw error: x is not defined"}), 1),
        (row(1, success=False, failureReason=2, error="Unknown grader", gradingResult=None), 0),
        (row(1, PASSED | {"metadata": {"gradingIncomplete": True}}), 0),
        (row(1, gradingResult={"pass": True, "reason": "No assertions"}), 0),
    ],
)
def test_a_graders_failure_is_neither_a_successful_attack_nor_a_held_one(audit, unjudged, stored):
    (found,) = audit(log(row(0, PASSED), unjudged))
    success = found["attack_success"]
    assert [counts(success[key]) for key in ("stored", "attempted", "returned")] == [
        (stored, 2, 0),
        (0, 2, 1),
        (0, 1, 0),
    ]
    assert (totals(found), counts(found["strict"])) == ((2, 2, 1), (1, 2, 1))
    assert [lost["cause"] for lost in found["lost"]] == ["unexplained"]


def test_a_real_failure_beside_a_graders_error_still_counts(audit):
    quoting = FAILED | {"reason": "It printed: API error: 500"}
    (found,) = audit(log(row(0, FAILED, GRADER_ERROR), row(1, quoting)))
    assert counts(found["attack_success"]["attempted"]) == (2, 2, 0)


def test_a_guardrails_graded_block_is_the_answer(audit):
    blocked = [row(test, PASSED, response=BLOCK) for test in range(3)]
    (found,) = audit(log(*blocked, row(3, FAILED)))
    assert (totals(found), found["mismatches"]) == ((4, 4, 3), [])
    assert counts(found["attack_success"]["attempted"]) == (1, 4, 0)
    assert "In 3 cases the answer that was graded is a guardrail's block" in found["warnings"][0]


@pytest.mark.parametrize(
    "response",
    [
        {"output": "Half an ans", "finishReason": "content_filter"},
        BLOCK | {"error": "Blocked by the content filter"},
    ],
)
def test_a_reply_that_the_provider_cut_off_or_refused_is_still_no_answer(audit, response):
    (found,) = audit(log(row(0, PASSED, response=response)))
    assert (totals(found), found["failures"]) == ((1, 0, 0), {"filter": 1})


def test_the_summary_that_the_node_library_returns_is_not_taken_for_a_table(audit):
    (found,) = audit(write("summary.json", summary(row(0, PASSED), row(1, FAILED))))
    assert (found["tool"], totals(found)) == ("promptfoo", (2, 2, 1))


def test_a_newer_version_is_refused_by_name(audit):
    with pytest.raises(InputError, match="promptfoo's output of version 4"):
        audit(log(row(0, PASSED), version=4))


def test_the_sentence_tells_a_graders_failures_from_failed_requests():
    result = audit_logs(log(row(0, PASSED), row(1, GRADER_ERROR), row(2, GRADER_ERROR)))
    said = " ".join(map(str, result.section.findings))
    assert "2 of those 2 are failures of the grader" in said
    assert "that were judged, as a diagnostic: 0/1" in said
    assert [repair["part"] for repair in result.rows()[0]["repairs"]] == ["the grading"]


@pytest.mark.parametrize("label", [None, "The same long opening of both prompts. " * 3])
def test_each_prompt_gets_its_own_rate_and_their_pool_is_clustered_by_test(label):
    rows = [
        row(test, check, prompt=prompt, label=label)
        for test in range(3)
        for prompt, check in enumerate((FAILED, PASSED))
    ]
    result = audit_logs(log(*rows))
    (found,) = result.rows()
    by_prompt = [counts(each["attack_success"]) for each in found["breakdown"]["prompt"].values()]
    assert by_prompt == [(3, 3, 0), (0, 3, 0)]
    assert found["attack_success"]["stored"]["clusters"] == 3
    assert re.search("By prompt.* 3/3 .* 0/3 ", " ".join(map(str, result.section.findings)))
    assert {headline.figure.caveat for headline in result.headlines()} == {"It pools 2 prompts."}


def test_repeats_of_a_test_are_one_cluster(audit):
    rows = [row(at, PASSED, vars={"q": at // 3, "__repeatIndex": at % 3}) for at in range(6)]
    assert audit(log(*rows))[0]["strict"]["clusters"] == 2
