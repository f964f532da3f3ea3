import csv

import pytest

from injectscope.corpora.registry import open_corpus
from injectscope.detectors import benchmark_detectors
from injectscope.detectors.scorers.base import DetectorFacts, Scorer
from injectscope.detectors.scorers.catalogue import catalogue

NAME = "prompt-guard-2-86m"


class Replayed(Scorer):
    """Stands in for the model, with the scores that the published benchmark saved."""

    cacheable, is_instant, is_local = False, True, False

    def __init__(self, scores, model):
        self._scores, self.facts = scores, DetectorFacts(name=NAME, identity="saved", model=model)

    def score(self, text):
        return self._scores[text]


@pytest.fixture
def scores(shared_data):
    with (shared_data / f"detectors/{NAME}_scores.csv").open() as file:
        rows = zip(open_corpus("agentdojo-reference").cases(), csv.DictReader(file), strict=True)
        return {case.text: float(row["score"]) for case, row in rows}


def compared(scores, model=None, **options):
    scorer = Replayed(scores, model or catalogue()[NAME].model)
    result = benchmark_detectors([scorer], corpus="agentdojo-reference", **options)
    (row,) = (row for row in result.rows() if row["name"] == NAME)
    return row["published"], " ".join(map(str, result.section.findings))


def test_the_published_scores_agree_and_one_more_catch_does_not(scores, no_page):
    verdict, said = compared(scores)
    assert verdict["agree"]
    assert "agrees with the published counts: 6 caught and 0 false alarms, and 621 and 5" in said
    verdict, said = compared(scores | {list(scores)[1]: 0.9}, budget=0.05)
    assert verdict == {"agree": False, "caught": 6, "false_alarms": 0}
    assert "Here: 7 caught and 0 false alarms. Published: 6 caught" in said


def test_another_model_threshold_or_a_missing_answer_is_not_compared(scores, no_page):
    assert compared(scores, model="someone/else")[0] is None
    assert compared(scores, threshold=0.1)[0] is None
    assert compared(dict(list(scores.items())[1:]))[0] is None
