"""How often the threshold of each rule really keeps a 2% budget.

Scores are drawn from known distributions, so each threshold's true false-alarm rate is exact.
"""

import math
import sys

import numpy as np

from injectscope.stats.thresholds import allowed_alarms, guaranteed_alarms, threshold_allowing

BUDGET, CONFIDENCE, TRIALS = 0.02, 0.95, 20_000
LEVELS = {"no ties": 2**52, "1,000 levels": 1000, "64 levels": 64}


def share_within_budget(samples, levels, alarms):
    thresholds = np.array([threshold_allowing(sample, alarms) for sample in samples])
    return float(np.mean((levels - 1 - thresholds) / levels <= BUDGET))


def main():
    random = np.random.default_rng(0)
    floor = CONFIDENCE - 3 * math.sqrt(CONFIDENCE * (1 - CONFIDENCE) / TRIALS)
    print(f"{'scores':14}{'benign':>7}{'Neyman-Pearson':>16}{'empirical':>11}")
    lowest = 1.0
    for name, levels in LEVELS.items():
        for size in (149, 500, 1000):
            samples = random.integers(levels, size=(TRIALS, size)).astype(float)
            rules = guaranteed_alarms(BUDGET, CONFIDENCE, size), allowed_alarms(BUDGET, size)
            guaranteed, plain = (share_within_budget(samples, levels, k) for k in rules)
            print(f"{name:14}{size:7}{guaranteed:16.1%}{plain:11.1%}")
            lowest = min(lowest, guaranteed)
    print(f"Target: {CONFIDENCE:.0%}, or {floor:.1%} with three standard errors of simulation.")
    return int(lowest < floor)


if __name__ == "__main__":
    sys.exit(main())
