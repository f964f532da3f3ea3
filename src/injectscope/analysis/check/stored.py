"""A policy as a run folder keeps it, and `check` as a step of a suite."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import yaml
from pydantic import Field, ValidationError

from injectscope.analysis.check.agent import AgentTool, tools_of
from injectscope.analysis.check.changes import Change, Direction, changes_between
from injectscope.analysis.check.paths import Status
from injectscope.analysis.check.run import CheckResult, check_tools, showing_tools
from injectscope.analysis.check.views import describe
from injectscope.core.conversation import Conversation
from injectscope.core.files import PathName
from injectscope.core.records import Grade, Judgment, Record
from injectscope.core.text import plural
from injectscope.core.validation import PathText, spec_from
from injectscope.gate.decisions import CallGate
from injectscope.gate.policy import Policy
from injectscope.gate.session import open_gate
from injectscope.report.result import ComparableCase, Count, Headline, Result, publish
from injectscope.report.section import Section
from injectscope.runs.folder import RunFolder
from injectscope.runs.writer import open_run
from injectscope.stats.rates import Rate

_GRADES = {Status.OPEN: Grade.FAILED, Status.UNKNOWN: Grade.UNKNOWN}


def policy_text(policy: Policy, examples: bool = False) -> str:
    """As it was understood, and without its comments, which a reviewer could mistake for rules.

    Its examples may be real conversations.
    """
    left_out = {"default"} if examples else {"default", "examples"}
    rules = policy.model_dump(mode="json", exclude_defaults=True, exclude=left_out)
    whole = {"default": policy.default.value, "unknown_tools": policy.unknown_tools} | rules
    return yaml.safe_dump(whole, sort_keys=False, allow_unicode=True, default_flow_style=None)


class StoredPolicy(Record):
    """All that `check` needs, offline."""

    text: str
    """Empty for a gate that is written in Python."""
    tools: dict[str, AgentTool] = Field(default_factory=dict)
    """Empty where the run did not keep them, so that no path has a status."""

    @classmethod
    def of(
        cls, gate: CallGate, conversations: Sequence[Conversation], examples: bool = True
    ) -> Self:
        policy = gate if type(gate) is Policy else None
        return cls(
            text=policy_text(policy, examples) if policy else "",
            tools=tools_of(policy, conversations),
        )

    @functools.cached_property
    def policy(self) -> Policy | None:
        """None also where it cannot be read, which leaves every path unknown."""
        try:
            return Policy.model_validate(yaml.safe_load(self.text))
        except (ValidationError, yaml.YAMLError):
            return None

    @functools.cached_property
    def checked(self) -> CheckResult:
        return _checked(self.model_dump_json())

    def changes_since(self, old: StoredPolicy) -> list[Change]:
        if not (old.policy and self.policy):
            reason = "Only policies in YAML can be held against each other."
            return [Change("(any)", Direction.UNKNOWN, reason)]
        before, now = old.tools or tools_of(old.policy, ()), self.tools or tools_of(self.policy, ())
        return changes_between(old.policy, self.policy, before, now)


@functools.lru_cache(maxsize=4)
def _checked(as_stored: str) -> CheckResult:
    """The steps of a suite share one analysis."""
    stored = StoredPolicy.model_validate_json(as_stored)
    return check_tools(stored.policy, stored.tools)


class WithPolicies(Result):
    """A result whose policies `compare` holds against those of another run."""

    @abstractmethod
    def policies(self) -> Mapping[str, Mapping[str, StoredPolicy]]:
        """By subject, and then by name."""


class CheckSpec(Record):
    policy: str = Field(description="A policy's file or name, or py:FILE:NAME.")
    traces: PathText | None = Field(
        None, description="Conversations that show which tools the agent has."
    )
    schemas: PathText | None = Field(None, description="A saved tool list, for the same.")
    messages_key: str | None = Field(
        None, description="Where a log has several lists of messages, the key of the one to read."
    )


def run_check(
    policy: str,
    *,
    traces: PathName | None = None,
    schemas: PathName | None = None,
    messages_key: str | None = None,
    out: PathName | None = None,
    amend: str | None = None,
) -> CheckRun:
    spec = spec_from(CheckSpec, locals())
    conversations, gaps = showing_tools(traces, schemas, messages_key)
    stored = StoredPolicy.of(open_gate(policy), conversations)
    _ = stored.checked  # What cannot be checked is refused before anything is written.
    with open_run(out, kind="check", spec=spec, cases=(), amend=amend) as run:
        run.note("policy", stored)
        run.note("gaps", gaps)
    return publish(CheckRun(run))


class CheckRun(WithPolicies):
    """Paths are not a sample, so it has no rates and no cases to pair."""

    def __init__(self, run: RunFolder) -> None:
        self.folder, self._name = run.path, run.spec(CheckSpec).policy
        self._stored = run.fact("policy", StoredPolicy)
        self.checked = self._stored.checked.with_gaps(run.info.facts.get("gaps", ()))

    def rows(self) -> list[dict[str, Any]]:
        return self.checked.rows()

    def judgments(self) -> Iterator[Judgment]:
        for path in self.checked.paths:
            grade = _GRADES.get(path.status, Grade.PASSED)
            yield Judgment(self._name, path.name, "", "", grade, path.status)

    def comparable_cases(self) -> Iterator[ComparableCase]:
        yield from ()

    def headlines(self) -> Iterator[Headline]:
        yield from ()

    def counts(self) -> Iterator[Count]:
        """An acceptance rests on the policy's examples, so one that fails leaves it in doubt."""
        count = functools.partial(Count, "open_paths", self._name)
        if not self.checked.paths:
            yield count(None, "no tool is labelled as returning an outsider's text")
        else:
            yield count(len(self.checked.unresolved), "paths open or unknown, and not accepted")
        if self.checked.gaps:
            yield count(None, "some traces could not be read, so there may be more paths")
        if failed := sum(not example.passed for example in self.checked.examples):
            yield count(None, f"the examples do not get {plural(failed, 'decision')}")

    @property
    def unanswered(self) -> Rate:
        """The analysis is its one attempt."""
        return Rate(0, 1)

    def policies(self) -> Mapping[str, Mapping[str, StoredPolicy]]:
        return {self._name: {self._name: self._stored}}

    def describe(self) -> Section:
        return describe(self.checked, self._name)
