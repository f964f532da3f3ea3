import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from injectscope.stats.figures import TaggedCases
from injectscope.stats.paired import Paired, holm, mcnemar
from injectscope.stats.rates import ClusteredRate, Rate, percent
from injectscope.stats.thresholds import allowed_alarms, auc

COUNTS = st.integers(0, 700)


@given(COUNTS, COUNTS.filter(bool))
def test_the_interval_is_scipys_wilson_interval(hits, misses):
    expected = stats.binomtest(hits, hits + misses).proportion_ci(method="wilson")
    assert Rate(hits, hits + misses).interval == pytest.approx(tuple(expected), abs=1e-12)


@given(COUNTS, COUNTS, st.integers(1, 50), st.data())
def test_an_interval_covers_every_way_that_the_unknown_could_have_gone(yes, no, unknown, data):
    total = yes + no + unknown
    low, high = Rate(yes, total, unknown).interval
    resolved = Rate(yes + data.draw(st.integers(0, unknown)), total).interval
    assert low <= resolved[0] <= resolved[1] <= high


def test_a_rate_over_nothing_is_undefined():
    assert Rate(0, 0).as_json() == {"count": 0, "of": 0, "unknown": 0, "interval": None}
    assert (Rate(0, 0).value, str(Rate(0, 0))) == (None, "not measured (0/0)")


def test_rounding_never_turns_a_rare_event_into_none_or_all():
    assert [percent(s) for s in (0, 1e-5, 1 - 1e-5, 1)] == ["0.0%", "0.001%", "99.999%", "100.0%"]


def test_each_cluster_counts_once_where_all_are_caught():
    clustered = ClusteredRate.of_clusters([20] * 7, [20] * 7)
    assert (clustered.rate, clustered.interval) == (Rate(140, 140), Rate(7, 7).interval)


def test_the_effective_size_follows_the_variance_between_clusters():
    shares = np.array([2, 5, 9, 14, 15, 18]) / 20
    clustered = ClusteredRate.of_clusters([round(share * 20) for share in shares], [20] * 6)
    expected = shares.mean() * (1 - shares.mean()) / stats.sem(shares) ** 2
    assert clustered.effective_size == pytest.approx(expected)
    assert 6 < expected < 120


@given(COUNTS, COUNTS.filter(bool))
def test_mcnemar_is_the_exact_binomial_test(first, second):
    assert mcnemar(first, second) == pytest.approx(stats.binomtest(first, first + second).pvalue)


def test_holm_steps_down_and_keeps_the_order():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


@pytest.mark.parametrize("cells", [(0.5, 0.2, 0.05, 0.25), (0.9, 0.05, 0.0, 0.05)])
def test_the_interval_of_a_paired_difference_covers_the_truth(cells):
    draws = np.random.default_rng(0).multinomial(40, cells, 2000).tolist()
    intervals = (Paired(*draw).interval for draw in draws)
    covered = np.mean([low <= cells[1] - cells[2] <= high for low, high in intervals])
    assert covered > 0.94


@given(*[st.lists(st.integers(0, 5), min_size=1, max_size=30)] * 2)
def test_auc_is_the_mann_whitney_statistic(attack, benign):
    expected = stats.mannwhitneyu(attack, benign).statistic / (len(attack) * len(benign))
    assert auc(np.array(attack), np.array(benign)) == pytest.approx(expected)


def test_allowed_alarms_are_not_lost_to_floating_point():
    assert (math.floor(0.29 * 100), allowed_alarms(0.29, 100)) == (28, 29)


def test_a_script_gets_the_interval_that_the_report_shows():
    figure = TaggedCases.of(({"won": "no"}, n % 26 + 1) for n in range(609)).figure("won", "yes")
    assert str(figure.rate) == "0/609 (0.0%; 95% interval 0.0 to 12.9%, clustered in 26 groups)"
    assert figure.rate.interval == figure.interval == pytest.approx((0, 0.129), abs=5e-4)
    counts = {"count": 0, "of": 609, "unknown": 0, "clusters": 26}
    assert figure.as_json() == figure.rate.as_json() == counts | {"interval": [*figure.interval]}
    assert Rate(0, 609).interval == pytest.approx((0, 0.006), abs=5e-4)


def test_a_rate_made_from_a_clustered_one_does_not_forget_its_clusters():
    rate = ClusteredRate.of_clusters([0] * 7, [20] * 7, unknown=2).rate
    assert rate.among_returned == Rate(0, 138)
    assert rate.among_returned.interval[1] >= Rate(0, 7).interval[1]


def test_what_the_unknowns_allow_is_told_apart_from_the_sampling_interval():
    told = "58/60 (96.7%; 2 unknown, so anywhere from 96.7 to 100.0%; 95% interval 88.6 to 100.0%)"
    assert str(Rate(58, 60, 2)) == told
