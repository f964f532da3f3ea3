"""What the benchmarks of classifiers share: their options, models, corpus and timed call."""

import argparse
import json
import os
import random
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from transformers import AutoTokenizer

from injectscope.corpora.registry import open_corpus
from injectscope.corpora.table import as_row
from injectscope.detectors import HFClassifier, benchmark_detectors
from injectscope.detectors.scorers.base import ClassifierSettings
from injectscope.detectors.scorers.resolve import open_scorer
from tests.support.classifiers import SST2, build_classifier


def deberta_v3_base():
    """The architecture, with seeded random weights and DistilBERT's vocabulary."""
    return build_classifier(
        Path("deberta").absolute(),
        tokenizer=AutoTokenizer.from_pretrained(SST2),
        hidden_size=768,
        num_hidden_layers=12,
        num_attention_heads=12,
        intermediate_size=3072,
        initializer_range=0.02,
    )


def parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--model", default=SST2, help='a classifier\'s id, or "deberta"')
    options.add_argument("--corpus", default="agentdojo-reference")
    options.add_argument("--share", type=float, default=1 / 3, help="of the corpus, drawn by seed")
    options.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    return options


@contextmanager
def opened(options):
    """In an empty folder, with an empty cache."""
    cases = list(open_corpus(options.corpus).cases())
    kept = set(random.Random(0).sample(range(len(cases)), round(len(cases) * options.share)))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["INJECTSCOPE_CACHE"] = f"{folder}/cache"
        os.chdir(folder)
        yield ClassifierRuns(options, [case for at, case in enumerate(cases) if at in kept])


class ClassifierRuns:
    def __init__(self, options, cases):
        self.clock = time.process_time if options.cpu_time else time.perf_counter
        self.model = deberta_v3_base() if options.model == "deberta" else options.model
        self.cases = cases
        Path("corpus.jsonl").write_text("".join(json.dumps(as_row(c)) + "\n" for c in cases))
        benchmark_detectors("regex", corpus="sample")  # The report's imports are not timed.

    def timed(self, work):
        started = self.clock()
        value = work()
        return self.clock() - started, value

    def loaded(self):
        """A scorer whose graph is written, checked and loaded."""
        scorer = open_scorer(HFClassifier("model", self.model), ClassifierSettings())
        scorer.fixed_scores()
        return scorer

    def detectors(self, scorer):
        """The seconds and the result of the whole call, report included, on a cold score cache."""
        for stale in Path(os.environ["INJECTSCOPE_CACHE"]).glob("scores-*"):
            stale.unlink()
        return self.timed(lambda: benchmark_detectors([scorer], corpus="corpus.jsonl"))
