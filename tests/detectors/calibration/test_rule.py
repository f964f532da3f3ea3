import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from injectscope.stats.thresholds import (
    allowed_alarms,
    excess_p_value,
    guaranteed_alarms,
    landmarks,
    samples_needed,
    shift,
    threshold_allowing,
)


@pytest.mark.parametrize(("budget", "size"), [(0.05, 59), (0.02, 149), (0.01, 299), (0.001, 2995)])
def test_least_sample_matches_the_published_table(budget, size):
    assert samples_needed(budget, 0.95) == size
    assert guaranteed_alarms(budget, 0.95, size) == 0
    assert guaranteed_alarms(budget, 0.95, size - 1) is None


@given(st.integers(1, 3000), st.sampled_from([0.01, 0.02, 0.3]), st.sampled_from([0.8, 0.99]))
def test_rule_allows_the_most_alarms_that_scipy_calls_safe(size, budget, confidence):
    safe = np.flatnonzero(stats.binom.cdf(np.arange(size), size, budget) <= 1 - confidence)
    assert guaranteed_alarms(budget, confidence, size) == (safe[-1] if len(safe) else None)


@pytest.mark.parametrize("levels", [2**52, 1000, 64], ids=["no ties", "some ties", "many ties"])
@pytest.mark.parametrize("size", [149, 1000])
def test_guaranteed_rule_keeps_its_budget_where_the_plain_rule_does_not(levels, size):
    trials = 3000
    samples = np.random.default_rng(1).integers(levels, size=(trials, size)).astype(float)

    def within_budget(alarms):
        thresholds = np.array([threshold_allowing(sample, alarms) for sample in samples])
        return np.mean((levels - 1 - thresholds) / levels <= 0.02)

    floor = 0.95 - 3 * math.sqrt(0.95 * 0.05 / trials)
    assert within_budget(guaranteed_alarms(0.02, 0.95, size)) >= floor
    if levels > 64 or size == 149:
        assert within_budget(allowed_alarms(0.02, size)) < floor


def test_drift_tests_agree_with_scipy():
    expected = stats.binomtest(9, 200, 0.02, alternative="greater").pvalue
    assert excess_p_value(9, 200, 0.02) == pytest.approx(expected)
    random = np.random.default_rng(2)
    before, after = random.normal(size=1000), random.normal(0.3, size=400)
    exact = stats.ks_2samp(before, after).statistic
    assert exact - 0.021 <= shift(landmarks(before), after)[0] <= exact + 1e-12
