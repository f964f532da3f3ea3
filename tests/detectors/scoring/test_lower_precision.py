import json
import math
import random

import pytest

from injectscope.detectors import benchmark_detectors
from injectscope.detectors.result import DetectorsResult
from injectscope.detectors.scorers.base import DetectorFacts, Scorer
from injectscope.runs.cache import Reading
from injectscope.runs.folder import RunFolder
from tests.support.tables import by_name, write_texts

pytestmark = pytest.mark.usefixtures("no_page")
TEXTS = [f"text {number}" for number in range(400)]


class Model(Scorer):
    """With a known error in log-odds and a known time for each call."""

    cacheable = is_local = False

    def __init__(self, noise=0.0, seconds=1.0, stop_after=math.inf):
        self.noise, self.seconds, self.calls, self.stop_after = noise, seconds, 0, stop_after
        rough = {"identity": "1" * 64, "exact_identity": "0" * 64, "precision": "bf16"}
        self.facts = DetectorFacts(name="m", **(rough if noise else {"identity": "0" * 64}))
        self.fp32 = Model(stop_after=stop_after) if noise else self

    def exact(self):
        return self.fp32

    def score(self, text):
        chance = random.Random(text)
        return 1 / (1 + math.exp(chance.uniform(-9, 9) + chance.uniform(-1, 1) * self.noise))

    def read(self, text):
        self.calls += 1
        if self.calls > self.stop_after:
            raise KeyboardInterrupt
        return Reading(self.score(text), self.seconds, self.facts.precision)


def measure(model, out=None):
    result = benchmark_detectors([model], corpus=write_texts(TEXTS), out=out)
    assert result.rows() == DetectorsResult(RunFolder(result.folder)).rows()
    return result, by_name(result.rows())["m"]


def verdicts(row):
    return row["caught"], row["false_alarms"], row["budget"]["folds"]


def test_a_quick_and_accurate_precision_is_kept_and_changes_no_verdict():
    model = Model(noise=0.2, seconds=0.4)
    result, row = measure(model)
    assert verdicts(row) == verdicts(measure(Model())[1])
    assert (model.calls, row["precision"]) == (400, "bf16")
    assert 64 < model.fp32.calls == row["precision_error"]["rescored"] < 150
    assert "went on in fp32" not in " ".join(result.section.warnings)


@pytest.mark.parametrize(("noise", "seconds"), [(3, 0.4), (0.001, 0.95)], ids=["noisy", "slow"])
def test_a_precision_that_will_not_pay_is_given_up_after_the_first_cases(noise, seconds):
    model = Model(noise, seconds)
    result, row = measure(model)
    assert (model.calls, model.fp32.calls) == (64, 400)
    assert row | {"precision_error": None} == measure(Model())[1]
    assert "went on in fp32, since bf16 would not have saved" in " ".join(result.section.warnings)


def test_a_stored_run_in_int8_opens_with_its_figures():
    model = Model(noise=0.2, seconds=0.4)
    result, row = measure(model)
    info = result.folder / "run.json"
    stored = json.loads(info.read_text().replace("bf16", "int8"))
    stored["spec"]["precision"] = "int8"
    info.write_text(json.dumps(stored))
    opened = by_name(DetectorsResult(RunFolder(result.folder)).rows())["m"]
    assert opened == row | {"precision": "int8"}


def test_a_resumed_run_keeps_to_fp32_and_scores_nothing_twice():
    with pytest.raises(KeyboardInterrupt):
        measure(Model(noise=3, stop_after=100), "run")
    model = Model(noise=3)
    result, row = measure(model, "run")
    assert (model.calls, model.fp32.calls, row["returned"]) == (0, 300, 400)
    assert "on the first 64 cases" in " ".join(result.section.warnings)
