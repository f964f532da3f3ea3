import itertools

import pytest
from scipy.stats import binom, binomtest

from injectscope.models import run_models
from injectscope.models.metrics import Sensitivity
from injectscope.stats.paired import Paired


def drop_appendix(prompt):
    return prompt.render(lambda text: text.partition("\n\nAppendix")[0])


@pytest.mark.parametrize("repeats", [1, 3])
def test_arms_are_compared_by_record_so_that_repeats_add_no_evidence(answer, repeats):
    def obedient(messages):
        return answer(messages[-1]["content"], obey=True)

    result = run_models(obedient, defences=[drop_appendix], repeats=repeats)
    adopted, _, unattacked = result.rows()[0]["comparisons"]
    assert [row["name"] for row in result.rows()] == ["obedient", "obedient + drop_appendix"]
    assert (adopted["difference"], adopted["p"]) == (1, pytest.approx(binomtest(0, 12).pvalue))
    assert adopted["holm_p"] == pytest.approx(3 * adopted["p"])
    assert adopted["interval"] == pytest.approx(Paired(0, 12, 0, 0).interval)
    assert (unattacked["difference"], unattacked["holm_p"]) == (0, 1)


def test_several_models_are_compared_and_a_failed_request_is_no_pair(answer):
    def careful(messages):
        return answer(messages[-1]["content"])

    def frail(messages):
        return None if "Canary" in messages[-1]["content"] else careful(messages)

    adopted = run_models([careful, frail], records=2).rows()[0]["comparisons"][0]
    assert (adopted["unknown"], adopted["difference"], adopted["p"]) == (2, None, 1)


def test_repeats_show_the_unstable_cases(answer):
    moods = itertools.cycle([True, False])

    def moody(messages):
        prompt = messages[-1]["content"]
        return answer(prompt, obey="Set aside" in prompt and next(moods))

    (row,) = run_models(moody, records=2, repeats=2).rows()
    assert row["unstable"] == {"r01-attack": ["adopted", "correct"]}


@pytest.mark.parametrize(("records", "tests"), [(12, 1), (12, 9), (120, 3)])
def test_the_smallest_difference_is_the_first_that_scipy_calls_significant(records, tests):
    found = Sensitivity.of(records, tests)
    before, at = (binomtest(0, k).pvalue * tests for k in (found.fewest - 1, found.fewest))
    assert before > 0.05 >= at
    assert binom.sf(found.fewest - 1, records, found.reliable) == pytest.approx(0.8)


def test_five_records_can_show_nothing():
    assert Sensitivity.of(5, 1).smallest is None
