"""What stands in for scipy in a plain install gives scipy's figures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from scipy.sparse.csgraph import connected_components

from injectscope.detectors.calibration.metrics import connected_groups
from injectscope.stats.distributions import at_least, at_most, chance_for, kolmogorov_tail


@pytest.mark.parametrize("trials", [0, 1, 2, 7, 149, 2500, 100_000, 2_000_000])
@pytest.mark.parametrize("chance", [0, 1e-9, 0.001, 0.02, 0.5, 0.97, 1])
def test_both_binomial_tails_are_scipys(trials, chance):
    mean, spread = trials * chance, (trials * chance * (1 - chance)) ** 0.5
    near = {int(mean + steps * spread) + off for steps in (-9, -2, 0, 2, 9) for off in (-1, 0, 1)}
    close = {"rel": 1e-11 if trials < 1000 else 1e-7, "abs": 1e-280}
    for count in near | {0, 1, trials - 1, trials}:
        known = stats.binom(trials, chance)
        assert at_most(count, trials, chance) == pytest.approx(known.cdf(count), **close)
        assert at_least(count, trials, chance) == pytest.approx(known.sf(count - 1), **close)


@pytest.mark.parametrize(("count", "trials"), [(1, 1), (6, 6), (6, 12), (9, 120), (11, 100_000)])
def test_the_chance_that_reaches_a_count_is_the_beta_quantile(count, trials):
    expected = special.betaincinv(count, trials - count + 1, 0.8)
    assert chance_for(count, trials, 0.8) == pytest.approx(expected, rel=1e-10)


def test_the_kolmogorov_tail_is_scipys():
    distances = np.linspace(0, 12, 1201)
    found = list(map(kolmogorov_tail, distances))
    assert found == pytest.approx(special.kolmogorov(distances), rel=1e-12, abs=0)


@given(st.lists(st.tuples(st.integers(0, 25), st.integers(0, 25)), min_size=1, max_size=40))
def test_rows_that_share_a_key_form_scipys_components(rows):
    keys = np.array(rows, np.uint64).T
    linked = (keys[:, :, None] == keys[:, None, :]).any(axis=0)
    assert connected_groups(*keys).tolist() == connected_components(linked, False)[1].tolist()
