"""`defender` on attacks planted in real traces: the model's share, and our streams against a loop.

python -m benchmarks.defender_speed [TRACES]

The loop calls the package for one text at a time, on every core. The scores must be equal.
"""

import random
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from benchmarks.drafting_speed import AIRLINE, unpacked
from injectscope.corpora.planted.plan import traces_corpus
from injectscope.detectors.scorers.catalogue import DefenderScorer
from injectscope.runs.cache import ScoreCache
from injectscope.runs.executors import usable_cores

TEXTS = 100


def timed(work, *arguments):
    started = time.perf_counter()
    value = work(*arguments)
    return time.perf_counter() - started, value


def main(given=None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(given) if given else unpacked(AIRLINE, folder)
        cases = traces_corpus(path, None, None, TEXTS, 0).cases()
    distinct = sorted({output.text for case in cases for output in case.outputs})
    texts = random.Random(0).sample(distinct, TEXTS)
    scorer, cache, cores = DefenderScorer("defender"), ScoreCache(enabled=False), usable_cores()
    scorer.prepare()
    list(scorer.read_many(texts[:cores], cache))  # Loading is left out on both sides.
    ours, readings = timed(lambda: dict(scorer.read_many(texts, cache)))

    model, in_model = scorer._defense(cores)._tier2._onnx, []
    session = model._session

    def run(*arguments):
        seconds, logits = timed(session.run, *arguments)
        in_model.append(seconds)
        return logits

    model._session = SimpleNamespace(run=run)
    loop, scores = timed(lambda: list(map(scorer.score, texts)))
    print(
        f"{sum(map(len, texts)) / ours:,.0f} characters a second on {cores} cores, "
        f"x{loop / ours:.2f} the loop. The model takes {sum(in_model) / loop:.0%} of the loop."
    )
    return None if scores == [readings[at].score for at in range(TEXTS)] else "The scores differ."


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
