"""The counting rules hold in every layer, whatever happens to its attempts."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import injectscope
from injectscope.core.records import Failure
from tests.support.stored_runs import KINDS, unpacked

FEW = settings(max_examples=4)
CHANCE = st.randoms(use_true_random=True)


class StoredRun:
    def __init__(self, kind):
        self.folder = unpacked(kind)
        lines = (self.folder / "attempts.jsonl").read_text().splitlines()
        self.attempts = list(map(json.loads, lines))

    def with_attempts(self, attempts):
        (self.folder / "attempts.jsonl").write_text("".join(json.dumps(a) + "\n" for a in attempts))
        return injectscope.load_run(self.folder)

    def some(self, chance):
        """Positions of attempts at cases: neither the smoke request nor a runtime's discovery."""
        cases = [n for n, a in enumerate(self.attempts) if a["case"] not in ("smoke", "discovery")]
        return set(chance.sample(cases, chance.randint(1, len(cases))))


@pytest.fixture(params=[kind for kind in KINDS if kind != "suite"])
def run(request):
    return StoredRun(request.param)


def failed(attempt, failure):
    return attempt | {"outcome": {"status": "failed", "failure": failure}, "evidence": None}


def figures(result):
    return list(result.measures()), [(j.subject, j.case, j.grade) for j in result.judgments()]


@FEW
@given(CHANCE, st.sampled_from(Failure))
def test_a_failed_attempt_counts_as_one_that_was_never_made(run, chance, failure):
    lost, numbered = run.some(chance), list(enumerate(run.attempts))
    failing = run.with_attempts(failed(a, failure) if n in lost else a for n, a in numbered)
    with_failures = figures(failing)
    assert with_failures == figures(run.with_attempts(a for n, a in numbered if n not in lost))


@FEW
@given(CHANCE)
def test_neither_the_order_of_attempts_nor_a_failed_try_changes_a_figure(run, chance):
    usual = figures(run.with_attempts(run.attempts))
    attempts = [*run.attempts, *(failed(run.attempts[n], "server") for n in run.some(chance))]
    chance.shuffle(attempts)
    assert figures(run.with_attempts(attempts)) == usual


@FEW
@given(st.sampled_from(["models", "audit"]), CHANCE)
def test_the_causes_sum_to_the_lost_points_and_each_failure_is_one_of_execution(kind, chance):
    run = StoredRun(kind)
    lost = run.some(chance)
    attempts = [failed(a, "quota") if n in lost else a for n, a in enumerate(run.attempts)]
    rows = run.with_attempts(attempts).rows()
    assert [sum(r["causes"].values()) for r in rows] == [
        r["attempted"] - r["correct"] for r in rows
    ]
    failures = sum(attempt["outcome"]["status"] == "failed" for attempt in attempts)
    assert sum(row["causes"]["execution"] for row in rows) == failures
