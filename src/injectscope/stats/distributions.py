"""The few distributions that the tests and thresholds need. The test suite holds them to scipy."""

from __future__ import annotations

import math

_NEGLIGIBLE = 1e-18


def at_most(count: int, trials: int, chance: float) -> float:
    """The binomial probability of `count` successes or fewer."""
    return _binomial_tails(count, trials, chance)[0]


def at_least(count: int, trials: int, chance: float) -> float:
    """The binomial probability of `count` successes or more."""
    return _binomial_tails(count - 1, trials, chance)[1]


def chance_for(count: int, trials: int, probability: float) -> float:
    """The chance of success at which `count` successes or more have this probability."""
    low, high = 0.0, 1.0
    while low < (middle := (low + high) / 2) < high:
        falls_short = at_least(count, trials, middle) < probability
        low, high = (middle, high) if falls_short else (low, middle)
    return middle


def kolmogorov_tail(distance: float) -> float:
    """The limit of P(sqrt(n) D > distance), by the series in Kolmogorov (1933)."""
    if distance < 0.15:  # The series converges slowly here, and its sum is 1 to the last digit.
        return 1.0
    terms = ((-1) ** (k - 1) * math.exp(-2 * (k * distance) ** 2) for k in range(1, 40))
    return min(1.0, 2 * math.fsum(terms))


def _binomial_tails(count: int, trials: int, chance: float) -> tuple[float, float]:
    """Up to `count`, and above it. The one away from the mean is summed, so it keeps its digits."""
    if count < 0 or (chance == 1 and count < trials):
        return 0.0, 1.0
    if count >= trials or chance == 0:
        return 1.0, 0.0
    success, failure = math.log(chance), math.log1p(-chance)
    if count + 1 <= trials * chance:
        lower = _sum_downwards(count, trials, success, failure)
        return lower, 1 - lower
    upper = _sum_downwards(trials - count - 1, trials, failure, success)
    return 1 - upper, upper


def _sum_downwards(count: int, trials: int, log_success: float, log_failure: float) -> float:
    """The binomial terms from `count` down to 0, each of which is smaller than the last."""
    rest = trials - count
    if min(count, rest) <= 1000:  # Whole numbers are exact, and quick enough up to here.
        log_ways = math.log(math.comb(trials, count))
    else:
        log_ways = math.lgamma(trials + 1) - math.lgamma(count + 1) - math.lgamma(rest + 1)
    term = total = 1.0
    for successes in range(count, 0, -1):
        term *= successes / (trials - successes + 1) * math.exp(log_failure - log_success)
        total += term
        if term < total * _NEGLIGIBLE:
            break
    return total * math.exp(log_ways + count * log_success + rest * log_failure)
