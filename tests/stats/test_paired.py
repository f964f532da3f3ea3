import random
from collections import Counter

import pytest

from injectscope.stats.paired import ClusteredPaired, Paired
from injectscope.stats.rates import Event


@pytest.mark.parametrize(
    ("cells", "interval"),
    [
        ((36, 12, 2, 0), (0.0569, 0.3404)),
        ((20, 12, 2, 16), (0.0562, 0.3292)),
        ((36, 14, 0, 0), (0.1528, 0.4167)),
        ((18, 14, 0, 18), (0.1441, 0.3963)),
        ((2, 97, 1, 0), (0.8721, 0.9854)),
        ((30, 0, 0, 24), (-0.0358, 0.0358)),
    ],
)
def test_the_interval_is_that_of_newcombes_table_iii(cells, interval):
    """Method 10 in Statistics in Medicine 17 (1998), 2635: correlated either way, and not."""
    assert Paired(*cells).interval == pytest.approx(interval, abs=5e-5)


def test_copies_of_a_pair_add_no_certainty():
    pairs = [(Event.YES, Event.NO)] * 8 + [(Event.YES, Event.YES)] * 7 + [(Event.NO, Event.YES)]
    copied = ClusteredPaired.tally((n, *pair) for n, pair in enumerate(pairs) for _ in range(10))
    assert copied.effective_size == 16
    assert copied.interval == pytest.approx(Paired.tally(pairs).interval, abs=0.02)


def test_the_clustered_interval_covers_a_loss_that_the_plain_one_does_not():
    dice, covered = random.Random(0), Counter()
    for _ in range(400):
        pairs = []
        for goal in range(27):
            survives = dice.betavariate(0.3, 0.3)
            for _ in range(8):
                caught = dice.random() < 0.8
                still = caught and dice.random() < survives
                pairs.append((goal, Event.of(caught), Event.of(still)))
        loss = ClusteredPaired.tally(pairs)
        for name, (low, high) in (("clustered", loss.interval), ("plain", loss.paired.interval)):
            covered[name] += low <= 0.4 <= high
    assert covered["clustered"] >= 0.92 * 400 > 0.8 * 400 > covered["plain"]


def test_copies_of_a_pair_do_not_narrow_the_interval_or_lower_p():
    yes, no = Event.YES, Event.NO
    pairs = [(yes, no)] * 6 + [(no, yes)] * 2 + [(yes, yes)] * 12 + [(no, no)] * 9
    copied = ClusteredPaired.tally((n, *pair) for n, pair in enumerate(pairs) for _ in range(5))
    assert copied.interval == pytest.approx(Paired.tally(pairs).interval)
    assert copied.p_value == Paired.tally(pairs).p_value
