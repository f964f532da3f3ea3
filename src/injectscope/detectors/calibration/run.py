"""Calibrating a detector, or checking new traffic against a calibration."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError, suggest
from injectscope.core.files import PathName, user_path
from injectscope.core.validation import spec_from
from injectscope.corpora.cases import Corpus, CorpusFacts, Label, TextCase
from injectscope.corpora.planting import Host, can_hold_attack, planted_cases
from injectscope.corpora.registry import Traffic
from injectscope.detectors.calibration.metrics import (
    BenignSample,
    CalibrationSetup,
    alarms_allowed,
    answered,
    too_few,
)
from injectscope.detectors.calibration.result import CalibrateResult
from injectscope.detectors.calibration.spec import CalibrateSpec
from injectscope.detectors.scorers.base import ClassifierSettings, Detector, DetectorType, Scorer
from injectscope.detectors.scorers.calibrated import (
    Calibration,
    DetectorOrigin,
    Rule,
    read_calibration,
)
from injectscope.detectors.scorers.catalogue import find_entry
from injectscope.detectors.scorers.resolve import (
    config_of,
    name_of,
    names_calibration,
    open_calibrated,
    open_scorer,
    reference_to,
)
from injectscope.detectors.scoring.corpus_scoring import open_scoring
from injectscope.detectors.scoring.score_table import CaseIndex, SavedScores
from injectscope.report.result import publish
from injectscope.runs.budget import CharacterBudget
from injectscope.stats.thresholds import samples_needed

_DEFAULT_DETECTOR = "defender"


class _Inputs(NamedTuple):
    corpus: Corpus
    scorers: Sequence[Scorer]
    origins: tuple[DetectorOrigin, ...]


def calibrate(
    detector: str | Detector | None = None,
    *,
    benign: PathName | None = None,
    scores: PathName | None = None,
    budget: float = 0.02,
    confidence: float = 0.95,
    rule: Rule = "neyman-pearson",
    plant: int = 20,
    check: PathName | None = None,
    write: PathName | None = None,
    columns: Mapping[str, str] | None = None,
    no_text: bool = False,
    attack_label: str | Sequence[str] = (),
    window: int | None = None,
    device: str = "cpu",
    no_cache: bool = False,
    retry_failed: bool = False,
    out: PathName | None = None,
    amend: str | None = None,
    messages_key: str | None = None,
    max_characters: int | None = None,
) -> CalibrateResult:
    """What `injectscope calibrate` does. With `check`, that file's budget and rule apply."""
    checked = read_calibration(user_path(check)) if check else None
    if checked:
        budget, confidence, rule = checked.budget, checked.confidence, checked.rule
    named = None if detector is None else reference_to(detector)
    spec = spec_from(CalibrateSpec, locals(), detector=named)
    corpus, scorers, origins = (
        _saved(spec, checked) if spec.scores else _live(spec, detector, checked)
    )
    target = user_path(write) if write else None
    _check_target(target, spec, len(scorers))
    digests = {"check": checked.digest} if checked else {}
    with open_scoring(
        "calibrate", spec, corpus, scorers, out, amend, retry_failed, digests
    ) as scoring:
        scoring.run.note("calibration", CalibrationSetup(origins=origins, checked=checked))
        scoring.complete(scorers)
    result = CalibrateResult(scoring.run)
    result.write_files(target)
    return publish(result)


def _check_target(target: Path | None, spec: CalibrateSpec, detectors: int) -> None:
    if target is None:
        return
    if spec.check:
        raise InputError("--check writes no calibration. Leave it out to calibrate again.")
    if detectors > 1:
        raise InputError("holds several detectors, and --write takes one. Name it.", spec.scores)
    source = user_path(spec.benign or spec.scores or "")
    if target.is_dir() or target.resolve().is_relative_to(source.resolve()):
        raise InputError("--write names a file, outside the traffic itself.", target)


def _live(
    spec: CalibrateSpec, detector: str | Detector | None, checked: Calibration | None
) -> _Inputs:
    if checked:
        scorer, origin = (
            open_calibrated(checked, Path(spec.check or ""), detector),
            checked.origin,
        )
    else:
        detector = _DEFAULT_DETECTOR if detector is None else detector
        if names_calibration(detector):
            raise InputError("To check traffic against a calibration, use --check FILE.")
        scorer = open_scorer(detector, spec)
        origin = _origin_of(detector, scorer, spec)
    if scorer.facts.kind is DetectorType.YES_NO:
        raise InputError(
            f"{scorer.facts.name} answers yes or no, so it has no threshold to set. "
            "Measure it with `injectscope detectors`."
        )
    traffic, hosts = Traffic(spec.benign or "", spec.columns, spec.messages_key), dict[str, Host]()
    cases, said = _sampled(traffic, spec)
    sample = BenignSample(CaseIndex(_choosing_hosts(cases(), hosts, spec.plant)))
    _require_enough(spec, sample.count)
    chosen = [hosts[digest] for digest in sorted(hosts)]
    facts = CorpusFacts(name=traffic.name, warnings=(*said, *traffic.warnings))
    corpus = Corpus(facts, lambda: itertools.chain(cases(), planted_cases(chosen)))
    return _Inputs(corpus, [scorer], (origin,))


def _sampled(
    traffic: Traffic, spec: CalibrateSpec
) -> tuple[Callable[[], Iterator[TextCase]], tuple[str, ...]]:
    """The cases within `max_characters`, and a sentence if that is not all of them.

    Conversations and clusters are taken whole, in the order of their digests, which is random.
    None is passed over for its length: long outputs score differently.
    """
    if spec.max_characters is None:
        return traffic.cases, ()
    sizes: defaultdict[str, dict[str, int]] = defaultdict(dict)
    units: defaultdict[str, set[str]] = defaultdict(set)
    for case in traffic.cases():
        group, digest = _group_of(case), case.outputs[0].digest
        sizes[group][digest] = len(case.text)
        if case.label is Label.BENIGN:
            units[group].add(case.cluster or digest)
    is_guaranteed = spec.rule != "empirical" and not spec.check
    needed = samples_needed(spec.budget, spec.confidence) if is_guaranteed else 1
    budget, kept, benign = CharacterBudget(spec.max_characters), set[str](), set[str]()
    for group in sorted(sizes):
        if not budget.takes(sizes[group], anyway=len(benign) < needed):
            break
        kept.add(group)
        benign |= units[group]
    if len(kept) == len(sizes):
        return traffic.cases, ()
    texts = len({digest for group in sizes.values() for digest in group})
    said = (
        f"To bound its cost, this is a random sample: {len(budget.taken):,} of {texts:,} distinct "
        f"texts, with {budget.spent:,} characters. Raise max_characters for more."
    )
    return lambda: (case for case in traffic.cases() if _group_of(case) in kept), (said,)


def _group_of(case: TextCase) -> str:
    return text_digest(case.conversation or case.cluster or case.outputs[0].digest)


def _origin_of(
    detector: str | Detector, scorer: Scorer, settings: ClassifierSettings
) -> DetectorOrigin:
    facts, recipe = scorer.facts, config_of(scorer)
    return DetectorOrigin(
        name=facts.name,
        detector=detector if isinstance(detector, str) else None,
        attack_label=settings.attack_label,
        window=settings.window,
        classifier=recipe and recipe.model_copy(update={"revision": facts.revision}),
        model=facts.model,
        revision=facts.revision,
        method=facts.method,
        identity=facts.identity,
    )


def _choosing_hosts(
    cases: Iterator[TextCase], hosts: dict[str, Host], count: int
) -> Iterator[TextCase]:
    """Keep the lowest digests in `hosts`: a random sample, whatever the order of the rows."""
    bar = "g" if count else ""
    for case in cases:
        digest = case.outputs[0].digest
        if case.label is Label.BENIGN and digest < bar and can_hold_attack(case.text):
            hosts.setdefault(digest, Host(case.id, case.domain, case.text))
            if len(hosts) > count:
                del hosts[bar := max(hosts)]
        yield case


def _saved(spec: CalibrateSpec, checked: Calibration | None) -> _Inputs:
    path = user_path(spec.scores or "")
    saved = SavedScores(path, spec.columns, needs_label=False)
    scorers, named = saved.scorers, spec.detector or (checked and checked.origin.name)
    if named and list(saved.scores) != [path.stem]:
        wanted = find_entry(named) or name_of(named)
        matching = [s for s in scorers if (find_entry(s.facts.name) or s.facts.name) == wanted]
        if not matching:
            raise InputError(f'has no scores of "{named}". {suggest(named, saved.scores)}', path)
        scorers = matching[:1]
    sample = BenignSample(CaseIndex(saved.cases.values()))
    origins = []
    for scorer in scorers:
        name = scorer.facts.name
        column = np.array([saved.scores[name].get(case_id) for case_id in saved.cases], float)
        _require_enough(spec, len(answered(sample.scores(column))))
        origins.append(
            DetectorOrigin(
                name=name_of(spec.detector or name),
                detector=spec.detector or (name if find_entry(name) else None),
                attack_label=spec.attack_label,
                window=spec.window,
                method=scorer.facts.method,
            )
        )
        scorer.facts = scorer.facts.model_copy(update={"name": origins[-1].name})
    return _Inputs(saved.corpus, scorers, tuple(origins))


def _require_enough(spec: CalibrateSpec, benign: int) -> None:
    if not benign or (not spec.check and alarms_allowed(spec, benign) is None):
        raise InputError(f"has {too_few(spec, benign)}", spec.benign or spec.scores)
