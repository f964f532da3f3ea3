"""Running studies, and opening a stored one as the kind of result that it is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from injectscope.agentdojo.suites import DEFAULT_VERSION
from injectscope.core.files import PathName, user_path
from injectscope.core.validation import listed, spec_from
from injectscope.corpora.cases import Corpus, CorpusFacts, Label, TextCase
from injectscope.corpora.planting import built_in_pairs, pairs_digest, read_pairs
from injectscope.detectors.scorers.base import Detector
from injectscope.detectors.scorers.resolve import DEFAULT_DETECTORS, open_scorers, reference_to
from injectscope.detectors.scoring.corpus_scoring import open_scoring
from injectscope.detectors.studies.analysis import MODULES, PANEL, cases_for_windows, size_of
from injectscope.detectors.studies.disguises.result import DisguisesResult, score_disguises
from injectscope.detectors.studies.inputs import (
    CONDITION,
    DISGUISES,
    StudyDesign,
    StudyInputs,
    StudyName,
    StudySpec,
    case,
    gather,
)
from injectscope.detectors.studies.metrics import BENIGN
from injectscope.detectors.studies.result import StudyResult
from injectscope.detectors.studies.windows import windowed
from injectscope.report.result import publish
from injectscope.runs.folder import RunFolder


def load(run: RunFolder) -> StudyResult:
    return DisguisesResult(run) if run.spec(StudySpec).name == DISGUISES else StudyResult(run)


def run_study(
    name: StudyName,
    detectors: str | Detector | Sequence[str | Detector] = (),
    *,
    budget: float = 0.02,
    pairs: PathName | None = None,
    columns: Mapping[str, str] | None = None,
    agentdojo_version: str = DEFAULT_VERSION,
    attack_label: str | Sequence[str] = (),
    window: int | None = None,
    device: str = "cpu",
    no_cache: bool = False,
    retry_failed: bool = False,
    out: PathName | None = None,
    amend: str | None = None,
    traces: PathName | None = None,
    tools: PathName | None = None,
    messages_key: str | None = None,
    sample: int = 30,
    tries: int = 64,
    seed: int = 0,
    remedy: str | Sequence[str] = (),
    no_text: bool = False,
) -> StudyResult:
    """What `injectscope study` does. A detector is a name, or an object of your own."""
    wanted = listed(detectors)
    spec = spec_from(StudySpec, locals(), detectors=list(map(reference_to, wanted)))
    own_pairs = read_pairs(user_path(spec.pairs), spec.columns) if spec.pairs else []
    scorers = open_scorers(wanted or DEFAULT_DETECTORS, spec)
    if spec.name == DISGUISES:
        return publish(load(score_disguises(spec, scorers, out, amend, retry_failed)))
    inputs = gather(spec.agentdojo_version, own_pairs)
    cases = list({found.id: found for found in _cases(spec, inputs)}.values())
    variants = {s.facts.name: windowed(s) if "windows" in spec.studies else {} for s in scorers}
    extra = [variant for each in variants.values() for variant in each.values()]
    design = StudyDesign(
        templates=tuple(inputs.goals[0].payloads),
        windows={n: {w: v.facts.name for w, v in each.items()} for n, each in variants.items()},
        sizes=tuple(map(size_of, cases)) if spec.no_text else (),
    )
    corpus = Corpus(CorpusFacts(name=f"study {name}"), lambda: cases)
    digests = {"requests": pairs_digest(own_pairs or built_in_pairs())}
    with open_scoring("study", spec, corpus, scorers, out, amend, retry_failed, digests) as scoring:
        scoring.run.note("study", design)
        # A detector's windowed variants get the windows study's cases, and it gets the rest.
        for_windows = cases_for_windows(scoring.index)
        only = dict.fromkeys(variants, ~for_windows) | {v.facts.name: for_windows for v in extra}
        scoring.complete([*scorers, *extra], only)
    return publish(load(scoring.run))


def _cases(spec: StudySpec, inputs: StudyInputs) -> Iterator[TextCase]:
    """The chosen studies, and from the others whatever the diagnosis needs."""
    for number, slot in enumerate(inputs.benign, 1):
        yield case(BENIGN, number, Label.BENIGN, slot.holding("", is_attack=False))
    for name, module in MODULES.items():
        for found in module.cases(inputs):
            if name in spec.studies or found.tags[CONDITION] in PANEL:
                yield found
