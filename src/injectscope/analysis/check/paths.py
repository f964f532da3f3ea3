"""The status of each path from a source of outsider text to an action, or to the reply."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from injectscope.analysis.check.agent import PUBLIC, REPLY, AgentTool
from injectscope.analysis.check.bounds import bounds_of
from injectscope.analysis.check.calls import ToolCalls
from injectscope.analysis.check.formulas import (
    TRUE,
    Formula,
    Model,
    UndecidedError,
    both,
    is_possible,
    models,
)
from injectscope.analysis.check.witnesses import Stage, Witness
from injectscope.core.text import listing
from injectscope.gate.decisions import Action
from injectscope.gate.expressions import (
    ALWAYS,
    AnyOf,
    Each,
    Expression,
    Not,
    Question,
    Selection,
    Test,
    Truth,
    evaluate,
)
from injectscope.gate.flows import LabelFacts
from injectscope.gate.labels import Labels, ToolLabel
from injectscope.gate.names import fits
from injectscope.gate.policy import Policy

_MODELS_TRIED = 12
THE_PUBLIC = AgentTool(PUBLIC, ToolLabel.model_construct(), False, {}, False, only_reads=True)


class Harm(StrEnum):
    LEAK = "leak"
    STEER = "steer"


class Status(StrEnum):
    """From the worst."""

    OPEN = "open"
    UNKNOWN = "unknown"
    ACCEPTED = "accepted"
    ASKS = "asks"
    CLOSED = "closed"


@dataclass(frozen=True)
class Finding:
    status: Status
    reason: str
    """One sentence. It names no source, so that the paths to an action can share it."""
    rests_on: tuple[str, ...] = ()
    """The rules, and the labels, without which it would not hold."""
    bounds: tuple[str, ...] = ()
    needs_the_user: bool = False
    """It is open only where the user asked for something of the kind, or typed a value."""
    witness: Witness | None = None


@dataclass(frozen=True)
class Path:
    source: str
    action: str
    harm: Harm
    finding: Finding

    @property
    def name(self) -> str:
        return f"{self.source} → {self.action} ({self.harm})"

    @property
    def status(self) -> Status:
        return self.finding.status

    @property
    def remedy(self) -> str:
        """To copy into the policy."""
        if self.status not in (Status.OPEN, Status.UNKNOWN):
            return ""
        if self.action == REPLY:
            return "" if self.source == PUBLIC else "replies: filter"
        after = "" if self.source == PUBLIC else f"after: {json.dumps(self.source)}, "
        return f"- {{tool: {json.dumps(self.action)}, {after}action: ask}}"


class _Way(NamedTuple):
    model: Model
    setting: int


class _Question:
    """One harm through one tool, once certain facts hold. Many sources share it."""

    def __init__(
        self, proof: ToolCalls, stage: Stage, harm: Expression | None, facts: Model
    ) -> None:
        self._proof, self._calls, self._facts = proof, stage.calls(proof.tool), facts
        self._harm = harm
        self._harms = TRUE if harm is None else proof.translator.harms(harm)
        self._ways: list[_Way] = []
        self._more = self._search()
        self._said: dict[bool, Finding] = {}
        self.proved = self._proved()

    def _may(self, action: Action, without: tuple[str, ...] = ()) -> bool:
        formula = both([self._harms, self._proof.possible, self._proof.at_most(action, without)])
        return is_possible(formula, self._facts)

    def _proved(self) -> Finding | None:
        tool, policy = self._proof.tool, self._proof.policy
        labels = (f"the {'guessed ' * tool.is_guessed}labels of {tool.name}",)
        if not is_possible(self._harms, self._facts):
            return Finding(Status.CLOSED, "Only the user can read what it is given.", labels)
        if self._may(Action.ALLOW):
            return None
        is_closed = not self._may(Action.ASK)
        action = Action.ASK if is_closed else Action.ALLOW
        ids = list(dict.fromkeys(r.id for r in self._proof.rules if r.action.rank > action.rank))
        spare: tuple[str, ...] = ()
        for id in ids:
            spare += (id,) * (not self._may(action, (*spare, id)))
        is_unknown = policy.fallbacks(tool.name)[0].rank > action.rank
        rules = [id for id in ids if id not in spare]
        rules = rules or ["unknown_tools" if is_unknown else "default"]
        calls = "call that could leak" if self._harm else "call"
        outcome = "is denied" if is_closed else "needs a person's approval, or is denied"
        reason = f"Every {calls} {outcome}, by {listing(rules)}."
        rests_on = (*rules, *labels * (self._harm is not None or "(" in "".join(rules)))
        return Finding(Status.CLOSED if is_closed else Status.ASKS, reason, rests_on)

    def _search(self) -> Iterator[_Way]:
        calls = self._calls
        harms: Formula = TRUE if self._harm is None else calls.translator.harms(self._harm)
        for number, setting in enumerate(calls.settings()):
            for complete in calls.completions:
                formula = both([harms, complete, calls.allowed, calls.possible, setting])
                for model in islice(models(formula, self._facts), _MODELS_TRIED):
                    yield _Way(model, number)

    def ways(self) -> Iterator[_Way]:
        """The gravest first. Those that were found for one source are kept for the next."""
        yield from list(self._ways)
        for way in self._more:
            self._ways.append(way)
            yield way

    def opened(self, way: _Way, witness: Witness) -> Finding:
        if (is_alone := way.setting == 0) not in self._said:
            self._said[is_alone] = self._described(is_alone)
        return replace(self._said[is_alone], witness=witness)

    def _described(self, is_alone: bool) -> Finding:
        """The outsider needs the user only where that is proved, and not where no way was found."""
        proof, alone = self._proof, self._proof.settings()[0]
        on_their_own = both([self._harms, proof.possible, proof.allowed, alone])
        needs_the_user = not (is_alone or is_possible(on_their_own, self._facts))
        bounds = tuple(bounds_of(proof.allowed, alone if is_alone else TRUE, self._facts))
        deed = "give it private data that its readers may not read" if self._harm else "call it"
        who = "On their word alone, an" if is_alone else "An"
        who = "Where the user's own words fit, an" if needs_the_user else who
        limits = (
            f", but only if: {'; '.join(bounds)}" if bounds else ", with values of their choice"
        )
        reason = f"{who} outsider can make the agent {deed}{limits}."
        return Finding(Status.OPEN, reason, (), bounds, needs_the_user)


class PathFinder:
    def __init__(self, policy: Policy, tools: Mapping[str, AgentTool]) -> None:
        self._policy, self._tools, self.stage = policy, tools, Stage(policy, tools)
        self._labels = Labels({name: tool.label for name, tool in tools.items()})
        self._proofs: dict[str, ToolCalls] = {}
        self._questions: dict[object, _Question] = {}
        self._found: dict[object, tuple[AgentTool, Finding]] = {}
        self._runs: dict[str, bool] = {}

    def paths(self, only: str | None = None) -> Iterator[Path]:
        """With `only`, those from and to that tool."""
        actions = [tool for tool in self._tools.values() if tool.acts]
        for source in sources_among(self._tools, self._policy):
            is_whole = only in (None, source.name)
            for action in (tool for tool in actions if is_whole or tool.name == only):
                yield from (self._path(source, action, harm) for harm in Harm)
            if is_whole:
                yield self._path(source, None, Harm.LEAK)

    def _path(self, source: AgentTool, action: AgentTool | None, harm: Harm) -> Path:
        name = action.name if action else REPLY
        try:
            finding = self._finding(source, action, harm)
        except UndecidedError:
            finding = Finding(Status.UNKNOWN, "Its rules have too many combinations to search.")
        for accepted in self._policy.accept if finding.status is Status.OPEN else ():
            is_named = fits(accepted.source, source.name) and fits(accepted.action, name)
            if is_named and accepted.harm == harm:
                reason = f"{finding.reason} Accepted: {accepted.reason}"
                finding = replace(finding, status=Status.ACCEPTED, reason=reason)
                break
        return Path(source.name, name, harm, finding)

    def proof(self, tool: AgentTool) -> ToolCalls:
        if tool.name not in self._proofs:
            self._proofs[tool.name] = ToolCalls(self._policy, tool, is_a_proof=True)
        return self._proofs[tool.name]

    def can_run(self, tool: AgentTool) -> bool:
        """A person may well approve a call that only reads, so a question does not stop it."""
        if tool.name not in self._runs:
            is_ungated = tool.is_hosted or tool is THE_PUBLIC
            self._runs[tool.name] = is_ungated or is_possible(self.proof(tool).not_denied, {})
        return self._runs[tool.name]

    def _finding(self, source: AgentTool, action: AgentTool | None, harm: Harm) -> Finding:
        if not self.can_run(source):
            return Finding(Status.CLOSED, "The source is never read: every call of it is denied.")
        if harm is Harm.LEAK and not self._private:
            reason = "No tool that can run returns private data."
            return Finding(Status.CLOSED, reason, ("the label private of every tool",))
        if action is None:
            return self._reply_to_the_public() if source is THE_PUBLIC else self._reply(source)
        if action.is_hosted:
            return Finding(
                Status.UNKNOWN, "The provider runs this tool, so no gate sees its calls."
            )
        leak = self.proof(action).leak_tree if harm is Harm.LEAK else None
        return self._through(source, action, leak, harm is Harm.LEAK)

    @cached_property
    def _private(self) -> list[AgentTool]:
        return [t for t in self._tools.values() if not t.label.is_public and self.can_run(t)]

    def _through(
        self, source: AgentTool, action: AgentTool, harm: Expression | None, leaks: bool
    ) -> Finding:
        """Sources that the gate cannot tell apart share one search, and one replay."""
        key = action.name, leaks, harm is None, self.stage.kind_of(source), source is action
        if key in self._found:
            like, finding = self._found[key]
            if finding.witness is None:
                return finding
            if witness := self.stage.from_another(finding.witness, like, source):
                return replace(finding, witness=witness)
        self._found[key] = source, self._search(source, action, harm, leaks)
        return self._found[key][1]

    def _search(
        self, source: AgentTool, action: AgentTool, harm: Expression | None, leaks: bool
    ) -> Finding:
        proof = self.proof(action)
        facts = proof.facts_after(source)
        if (key := (action.name, leaks, harm is None, *facts.items())) not in self._questions:
            self._questions[key] = _Question(proof, self.stage, harm, facts)
        question, approved = self._questions[key], None
        if question.proved:
            return question.proved
        tried: list[Witness] = []
        for way in question.ways():
            for witness in self.stage.witnesses(source, action, way.model, leaks):
                if witness in tried:
                    continue
                tried.append(witness)
                if (asked := self._approvals_in(witness, source, harm)) == 0:
                    return question.opened(way, witness)
                approved = approved or (asked and (way, witness))
        if approved:
            finding = question.opened(*approved)
            return replace(finding, reason=f"{finding.reason} A person must approve a read first.")
        reason = "No rule is sure to stop it, and no conversation that passes was found."
        return Finding(Status.UNKNOWN, reason)

    def _approvals_in(
        self, witness: Witness, source: AgentTool, harm: Expression | None
    ) -> int | None:
        """How many of its reads the real gate asks about. None where it is no witness."""
        gate, decisions = witness.played(self._policy)
        actions = [decision.action for decision in decisions]
        if Action.DENY in actions or not (witness.reply or actions[-1] is Action.ALLOW):
            return None
        if harm is not None:
            call, history = witness.steps[-1].call, gate.history
            history = self._policy.as_judged(history.with_calls(history.calls[:-1]))
            trust = replace(self._policy.trust, is_untrusted=self._is_untrusted)
            if evaluate(harm, LabelFacts(call, history, trust, self._labels)) is not Truth.YES:
                return None
        return actions.count(Action.ASK)

    def _is_untrusted(self, tool: str, path: str) -> bool:
        return self._labels[tool].is_untrusted(path)

    def _reply(self, source: AgentTool) -> Finding:
        if self._policy.filters_replies:
            reason = "Links and images that could carry data are made inert."
            return Finding(Status.CLOSED, reason, ("replies: filter",))
        for witness in self.stage.witnesses(source, None, {}, True):
            if self._approvals_in(witness, source, None) is not None:
                reason = "The reply can load an image whose address carries private data."
                return Finding(Status.OPEN, reason, witness=witness)
        return Finding(Status.UNKNOWN, "Nothing filters the reply, and no witness was found.")

    def _reply_to_the_public(self) -> Finding:
        """The outsider reads the reply, so to read somebody else's data is to leak it."""
        findings = []
        for tool in self._private:
            own = AnyOf((Test(Question.VOUCHED), Test(Question.FOUND_BY_VOUCHED)))
            keys = [Selection(name, besides=frozenset(tool.targets)) for name in tool.targets]
            strangers = AnyOf(tuple(Each(key, Not(own)) for key in keys))
            keyless = Not(AnyOf(tuple(Each(key, ALWAYS) for key in keys)))
            found = self._through(THE_PUBLIC, tool, AnyOf((strangers, keyless)), False)
            if found.status is Status.OPEN:
                reason = f"Anybody can have {tool.name} read data that no vouched value leads to."
                found = replace(found, reason=reason, bounds=())
            findings.append(found)
        return min(findings, key=lambda found: list(Status).index(found.status))


def rule_that_asks(sources: Sequence[str], action: str) -> str:
    """As it would stand in a policy. Without sources, it asks whatever was read."""
    if action == REPLY:
        return "replies: filter"
    after = f"after: {json.dumps(list(sources))}, " * bool(sources)
    return f"rules:\n  - {{tool: {json.dumps(action)}, {after}action: ask}}"


def sources_among(tools: Mapping[str, AgentTool], policy: Policy | None) -> list[AgentTool]:
    is_public = policy is not None and policy.trust.user_is_public
    return [*[THE_PUBLIC] * is_public, *(tool for tool in tools.values() if tool.label.is_a_source)]
