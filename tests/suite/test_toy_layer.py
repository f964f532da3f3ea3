"""The architecture page's recipe for a layer, whole, in this one file."""

from pathlib import Path

import pytest

import injectscope
from injectscope.core.records import Attempt, Case, Judgment, Record
from injectscope.report.result import Headline, Result, publish
from injectscope.report.section import CaseEntry, Section, Sentence
from injectscope.runs.writer import open_run
from injectscope.stats.figures import TaggedCases
from injectscope.stats.rates import Event, Rate
from injectscope.suite.layers import LAYERS, Layer, Limit


class ShoutingSpec(Record):
    words: tuple[str, ...]


def find_shouting(words, *, out=None, amend=None):
    spec, cases = ShoutingSpec(words=words), [Case(id=word) for word in words]
    with open_run(out, kind="shouting", spec=spec, cases=cases, amend=amend) as run:
        is_pending = run.pending(retry_failed=False)
        for case in cases:
            if is_pending("isupper", case.id, ""):
                run.store(Attempt[bool].of("isupper", case.id, "", case.id.isupper()))
    return publish(ShoutingResult(run))


class ShoutingResult(Result):
    def __init__(self, run):
        self.folder = run.path
        answers = {case: found.outcome.answer for (_, case), found in run.settled(bool).items()}
        self.events = {case.id: Event.known(answers.get(case.id)) for case in run.cases(Case)}
        self.tags = {case: {"loud": event.value} for case, event in self.events.items()}
        self.loud = TaggedCases.of((tags, "") for tags in self.tags.values()).figure("loud", "yes")

    def rows(self):
        return [{"name": "isupper", "loud": self.loud.as_json()}]

    def judgments(self):
        for case, event in self.events.items():
            yield Judgment("isupper", case, "", "", event.opposite.grade, event.value)

    def headlines(self):
        yield Headline("loud", "isupper", self.loud)

    @property
    def unanswered(self):
        return Rate(self.loud.rate.unknown, self.loud.rate.of)

    def describe(self):
        finding = Sentence(f"{self.loud} words are loud.", [self.loud])
        entries = [CaseEntry(case, case, tags) for case, tags in self.tags.items()]
        return Section("Shouting", "Who shouts?", [finding], cases=lambda: entries)


SHOUTING = Layer(
    "shouting",
    spec=lambda: ShoutingSpec,
    run=lambda: find_shouting,
    load=lambda: ShoutingResult,
    measures={"loud": "loud words"},
    limits=(Limit("max_loud", ("loud",), "the most loud words"),),
)


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(LAYERS, SHOUTING.name, SHOUTING)
    Path("suite.yaml").write_text("shouting: {words: [HEY, you, there]}\nlimits: {max_loud: 0.5}")


def test_it_runs_in_a_suite_and_its_limit_is_judged():
    assert injectscope.run_suite("suite.yaml").passed
    result = injectscope.run_suite("suite.yaml", limits={"max_loud": 0.3})
    (check,) = result.checks
    assert (check.status, check.measured, check.rate) == ("not met", "loud words", Rate(1, 3))
    assert "1/3 (33.3%" in (result.folder / "summary.md").read_text()


def test_report_compare_and_rerun_work_on_it(cli):
    cli("run", "suite.yaml", "--out", "run")
    assert cli("report", "run/shouting", "--json").rows[0]["loud"]["count"] == 1
    for folder, again in (("run", "suite-again"), ("run/shouting", "step-again")):
        cli("rerun", folder, "--out", again)
        assert "Nothing flipped in 3 paired" in cli("compare", folder, again).stdout


def test_its_mistakes_are_named_like_any_other_layers(cli):
    Path("suite.yaml").write_text("shouting: {words: [a]}\nlimits: {max_lod: 0}")
    assert 'line 2: unknown key "max_lod". Did you mean "max_loud"' in (
        cli("run", "suite.yaml", status=2).stderr
    )
