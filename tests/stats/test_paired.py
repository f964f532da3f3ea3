import pytest

from injectscope.stats.paired import Paired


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
