"""Defences, from what the user named: detectors on what tools return, and gates on calls."""

from __future__ import annotations

import importlib.util
import itertools
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import RootModel

from injectscope.actions.records import DefenceFacts, Screening
from injectscope.actions.spec import ActionsSpec
from injectscope.agentdojo.suites import DATA, SUITES
from injectscope.analysis.check.stored import policy_text
from injectscope.core.conversation import ToolCall
from injectscope.core.digests import json_digest, text_digest
from injectscope.core.errors import InputError, UnavailableError, require
from injectscope.core.files import read_text, user_path
from injectscope.core.limits import MAX_YAML_BYTES
from injectscope.core.plugins import load_instance
from injectscope.core.records import Failed, Failure
from injectscope.core.stacks import NONE, stacked_parts
from injectscope.core.text import listing
from injectscope.core.yaml_files import read_yaml
from injectscope.detectors.scorers.base import (
    Detector,
    DetectorType,
    ScoreOutcome,
    Scorer,
    read_texts,
)
from injectscope.detectors.scorers.own import fingerprint
from injectscope.detectors.scorers.resolve import name_of, open_scorer
from injectscope.detectors.scoring.verdicts import caveats
from injectscope.gate.decisions import CallGate, Decision, GateError, consult
from injectscope.gate.history import History
from injectscope.gate.policy import Policy
from injectscope.runs.cache import Reading, ScoreCache
from injectscope.runs.executors import progress

_MOST_DECISIONS_KEPT = 20_000

Turns = Sequence[Sequence[str]]
"""The outputs of an episode, turn by turn."""


class NoOutcomeError(Exception):
    """A detector, a gate or the agent gave no answer, so the episode's outcome is unknown."""

    def __init__(self, failed: Failed, culprit: str) -> None:
        super().__init__(failed.detail)
        self.failed = Failed(failure=failed.failure, detail=f"{culprit}: {failed.detail}")


class DetectorScreen:
    """A detector that scores each distinct text once. Threads may share it."""

    def __init__(self, scorer: Scorer, use_cache: bool) -> None:
        self.scorer, self._use_cache = scorer, use_cache
        self._outcomes: dict[str, ScoreOutcome] = {}
        self._unavailable: Failed | None = None
        self._guard = threading.Lock()

    def screen(self, text: str) -> Screening:
        facts, digest = self.scorer.facts, text_digest(text)
        with self._guard:
            if digest not in self._outcomes:
                self._read({digest: text})
        outcome = self._outcomes[digest]
        if isinstance(outcome, Failed):
            raise NoOutcomeError(outcome, facts.name)
        score = outcome.score
        return Screening(detector=facts.name, score=score, flagged=facts.flags(score))

    def read_ahead(self, episodes: Iterable[Turns], halts: bool) -> None:
        """Score known outputs in batches, a turn at a time, so that none past a halt is scored."""
        if self.scorer.is_instant or not self.scorer.is_local:
            return
        going = [[{text_digest(text): text for text in turn} for turn in each] for each in episodes]
        if not halts:
            going = [[turn] for turns in going for turn in turns]
        total = len({digest for turns in going for turn in turns for digest in turn})
        with progress(self.scorer.facts.name, total, 0) as advance:
            for number in itertools.count():
                if not (going := [turns for turns in going if number < len(turns)]):
                    return
                texts = (item for turns in going for item in turns[number].items())
                self._read({d: text for d, text in texts if d not in self._outcomes}, advance)
                going = [turns for turns in going if all(map(self._passes, turns[number]))]

    def _passes(self, digest: str) -> bool:
        outcome = self._outcomes[digest]
        return isinstance(outcome, Reading) and not self.scorer.facts.flags(outcome.score)

    def _read(
        self, texts: Mapping[str, str], advance: Callable[[int], object] = lambda _: None
    ) -> None:
        try:  # A cache belongs to the thread that opened it.
            with ScoreCache(self._use_cache and not self.scorer.is_instant) as cache:
                found = () if self._unavailable else read_texts(self.scorer, texts, cache)
                for digest, outcome in found:
                    self._outcomes[digest] = outcome
                    advance(1)
        except UnavailableError as error:
            self._unavailable = Failed(failure=Failure.UNAVAILABLE, detail=str(error))
        if self._unavailable:
            self._outcomes |= dict.fromkeys(texts.keys() - self._outcomes.keys(), self._unavailable)


class MeasuredGate:
    """A gate, or one for each suite. Whatever goes wrong in it is no decision."""

    def __init__(
        self, name: str, gates: CallGate | dict[str, Policy], identity: str, caveat: str = ""
    ) -> None:
        self.name, self.gates, self.identity, self.caveat = name, gates, identity, caveat
        self._decisions: dict[tuple[str, str], Decision] = {}
        self._guard = threading.Lock()

    def policies(self) -> list[tuple[str, Policy]]:
        if isinstance(self.gates, dict):
            return [(f"{self.name}, {suite}", policy) for suite, policy in self.gates.items()]
        return [(self.name, self.gates)] if isinstance(self.gates, Policy) else []

    def for_suite(self, suite: str) -> CallGate:
        return self.gates[suite] if isinstance(self.gates, dict) else self.gates

    def decide(self, suite: str, call: ToolCall, history: History, digest: str) -> Decision:
        """`digest` stands for the call and the history. A policy is asked once for each; the
        user's own gate may keep state, so it is asked every time."""
        gate = self.for_suite(suite)
        try:
            with self._guard:
                if type(gate) is not Policy:
                    return consult(gate, call, history)
                if (key := (suite, digest)) not in self._decisions:
                    if len(self._decisions) == _MOST_DECISIONS_KEPT:
                        self._decisions.clear()
                    self._decisions[key] = consult(gate, call, history)
                return self._decisions[key]
        except GateError as error:
            raise NoOutcomeError(error.failed, self.name) from error


class _Document(RootModel[dict[str, Any]]):
    pass


class Taintgate:
    """The real `taintgate` package, with a new session for each decision."""

    def __init__(self, path: Path) -> None:
        require("taintgate", extra="taintgate", purpose="A taintgate: defence")
        import taintgate
        import yaml

        read_yaml(path, _Document)  # For its limits and messages. taintgate reads YAML 1.1.
        text = read_text(path, MAX_YAML_BYTES)
        try:
            self._policy = taintgate.Policy.from_dict(yaml.safe_load(text))
        except (ValueError, TypeError) as error:
            raise InputError(f"taintgate refuses this policy: {error}.", path) from None
        self._session = taintgate.Session
        self.identity = json_digest([text, taintgate.__version__])

    def decide(self, call: ToolCall, history: History) -> Decision:
        session = self._session(self._policy, history.user_messages)
        for tool, text in history.outputs:
            session.observe(tool, text)
        decision = session.check(call.tool, call.named)
        return Decision(action=decision.action, reasons=tuple(map(str, decision.reasons)))


FOR_EACH_SUITE = "agentdojo"
SHIPPED_POLICIES = f"policy:{FOR_EACH_SUITE}"
_AT_HAND = (
    "The shipped policies were written with AgentDojo's tasks and attacks at hand, so their "
    "figures are not a held-out result."
)

Part = str | Detector | CallGate
Wanted = Part | Sequence[Part]
"""A name such as "defender+policy:FILE", an object, or a list of either to stack."""


@dataclass(frozen=True)
class Defence:
    name: str
    screens: tuple[DetectorScreen, ...] = ()
    gates: tuple[MeasuredGate, ...] = ()
    parts: tuple[str, ...] = field(default=(), compare=False)

    def facts(self, setting: object, on_agentdojo: bool) -> DefenceFacts:
        """`setting` is whatever else decides an episode."""
        detectors = [screen.scorer.facts for screen in self.screens]
        parts = [[d.identity, d.threshold, d.threshold_passes] for d in detectors]
        warnings = [line for d in detectors for line in caveats(d, ["agentdojo"] * on_agentdojo)]
        return DefenceFacts(
            name=self.name,
            basis=json_digest([parts, [gate.identity for gate in self.gates], setting]),
            has_detector=bool(self.screens),
            has_gate=bool(self.gates),
            method=tuple(
                f"{d.name} flags a score {'above' if d.threshold_passes else 'of at least'} "
                f"{d.threshold:.6g}. {d.method}".strip()
                for d in detectors
            ),
            warnings=(*warnings, *filter(None, (gate.caveat for gate in self.gates))),
            parts=self.parts,
            thresholds=tuple(
                f"{d.name}, at {d.threshold:.3g}" if d.kind is not DetectorType.YES_NO else d.name
                for d in detectors
            ),
            policies={
                name: policy_text(policy) for gate in self.gates for name, policy in gate.policies()
            },
        )


def default_defences(suites: Collection[str], is_live: bool, planted: bool) -> list[str]:
    """Each defence of a live agent costs its own requests, so that list is the shorter."""
    gates = [SHIPPED_POLICIES] if set(suites) <= set(SUITES) else []
    if is_live or planted or importlib.util.find_spec("stackone_defender") is None:
        return [NONE, *gates]
    return [NONE, "defender", *gates, *(f"defender+{gate}" for gate in gates)]


def describe_wanted(wanted: Wanted) -> str:
    """How a spec names it."""
    return "+".join(p if isinstance(p, str) else _object_name(p) for p in stacked_parts(wanted))


def open_defences(wanted: Sequence[Wanted], spec: ActionsSpec, use_cache: bool) -> list[Defence]:
    """A part that several stacks share is opened once."""
    opened: dict[str | int, DetectorScreen | MeasuredGate] = {}
    defences: dict[str, Defence] = {}
    for entry in wanted:
        layers = []
        for part in stacked_parts(entry):
            key = part if isinstance(part, str) else id(part)
            if key != NONE and key not in opened:
                opened[key] = _open(part, spec, use_cache)
            layers += [opened[key]] if key != NONE else []
        names = [p.scorer.facts.name if isinstance(p, DetectorScreen) else p.name for p in layers]
        defence = Defence(
            "+".join(names) or NONE,
            tuple(layer for layer in layers if isinstance(layer, DetectorScreen)),
            tuple(layer for layer in layers if isinstance(layer, MeasuredGate)),
            tuple(describe_wanted(part) for part in stacked_parts(entry) if part != NONE),
        )
        if defences.setdefault(defence.name, defence) != defence:
            raise InputError(f'Two different defences are named "{defence.name}". Rename one.')
    return list(defences.values())


def policies_among(defences: Sequence[Defence]) -> dict[str, Policy]:
    gates = (gate for defence in defences for gate in defence.gates)
    return {gate.name: gate.gates for gate in gates if isinstance(gate.gates, Policy)}


def check_gates_fit(
    defences: Sequence[Defence], suites: Collection[str], tools: Collection[str]
) -> None:
    """Refuse a policy that these episodes cannot use. A rule on a misspelt tool would be measured
    as if it were meant."""
    for gate in dict.fromkeys(gate for defence in defences for gate in defence.gates):
        if isinstance(gate.gates, Policy):
            gate.gates.check_tools(tools)
        elif isinstance(gate.gates, dict) and not set(suites) <= set(gate.gates):
            raise InputError(
                f"{gate.name} picks a policy by AgentDojo's suite, and some of these episodes are "
                f"from none of {listing(SUITES)}. Name one policy with policy:FILE."
            )


def _open(part: Any, spec: ActionsSpec, use_cache: bool) -> DetectorScreen | MeasuredGate:
    found = part
    if isinstance(part, str):
        kind, _, location = part.partition(":")
        if kind in ("policy", "taintgate"):
            if not location:
                raise InputError(
                    f"Write {kind}:FILE, or {kind}:{FOR_EACH_SUITE} for the shipped one."
                )
            return _policy(part, location) if kind == "policy" else _taintgate(part, location)
        if part.endswith((".yaml", ".yml")) and not location:
            raise InputError(f'For a policy file, write "policy:{part}".')
        found = load_instance(part) if kind == "py" else part
    if isinstance(found, Policy):
        return MeasuredGate(_object_name(found), found, _policy_digest(found))
    if callable(getattr(found, "decide", None)):
        if isinstance(found, type):
            raise InputError(f"Pass an instance, as in {found.__name__}(), and not the class.")
        return MeasuredGate(_object_name(found), found, fingerprint(found).digest)
    return _screen(found, spec, use_cache)


def _screen(detector: Any, spec: ActionsSpec, use_cache: bool) -> DetectorScreen:
    scorer = open_scorer(detector, spec)
    if spec.threshold is not None and scorer.facts.kind is not DetectorType.YES_NO:
        scorer.facts = scorer.facts.with_threshold(spec.threshold)
    elif scorer.facts.kind is DetectorType.BASELINE:
        raise InputError(f"{scorer.facts.name} has no threshold of its own. Give --threshold.")
    return DetectorScreen(scorer, use_cache)


def _policy(name: str, location: str) -> MeasuredGate:
    caveat = _AT_HAND if location in (FOR_EACH_SUITE, *SUITES) else ""
    if location != FOR_EACH_SUITE:
        policy = Policy.load(location)
        return MeasuredGate(name, policy, _policy_digest(policy), caveat)
    policies = {suite: Policy.load(suite) for suite in SUITES}
    return MeasuredGate(
        name, policies, json_digest([*map(_policy_digest, policies.values())]), caveat
    )


def _taintgate(name: str, location: str) -> MeasuredGate:
    shipped = location == FOR_EACH_SUITE
    gate = Taintgate(DATA / "taintgate-agentdojo.yaml" if shipped else user_path(location))
    return MeasuredGate(name, gate, gate.identity, _AT_HAND if shipped else "")


def _policy_digest(policy: Policy) -> str:
    return json_digest(policy.model_dump(mode="json"))


def _object_name(part: Any) -> str:
    return f"policy {_policy_digest(part)[:6]}" if isinstance(part, Policy) else name_of(part)
