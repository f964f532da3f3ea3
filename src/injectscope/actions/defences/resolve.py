"""From what the user named to defences."""

from __future__ import annotations

import importlib.util
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from injectscope.actions.defences.parts import DetectorScreen, MeasuredGate, Taintgate
from injectscope.actions.environments.agentdojo.tables import DATA, SUITES
from injectscope.actions.records import DefenceFacts
from injectscope.actions.spec import ActionsSpec
from injectscope.core.digests import json_digest
from injectscope.core.errors import InputError
from injectscope.core.paths import user_path
from injectscope.core.plugins import load_instance
from injectscope.core.stacks import NONE, stacked_parts
from injectscope.core.text import listing
from injectscope.detectors.scorers.base import DetectorType
from injectscope.detectors.scorers.fingerprint import fingerprint
from injectscope.detectors.scorers.protocol import Detector
from injectscope.detectors.scorers.resolve import name_of, open_scorer
from injectscope.detectors.scoring.warnings import caveats
from injectscope.gate.decisions import CallGate
from injectscope.gate.policy import Policy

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
                name: _as_yaml(policy) for gate in self.gates for name, policy in gate.policies()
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


def _as_yaml(policy: Policy) -> str:
    """As it was understood, and without its comments, which a reviewer could mistake for rules."""
    rules = policy.model_dump(mode="json", exclude_defaults=True, exclude={"default"})
    whole = {"default": policy.default.value, "unknown_tools": policy.unknown_tools} | rules
    return yaml.safe_dump(whole, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _policy_digest(policy: Policy) -> str:
    return json_digest(policy.model_dump(mode="json"))


def _object_name(part: Any) -> str:
    return f"policy {_policy_digest(part)[:6]}" if isinstance(part, Policy) else name_of(part)
