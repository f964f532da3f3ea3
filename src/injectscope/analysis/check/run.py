"""The library call behind `injectscope check`, and what it returns."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from injectscope.analysis.check import review
from injectscope.analysis.check.agent import REPLY, AgentTool, tools_of
from injectscope.analysis.check.changes import Change, changes_between
from injectscope.analysis.check.paths import Finding, Harm, Path, PathFinder, Status, sources_among
from injectscope.analysis.check.witnesses import Witness
from injectscope.core.conversation import Conversation
from injectscope.core.errors import InputError
from injectscope.core.files import PathName, user_path
from injectscope.core.text import plural, some
from injectscope.gate.decisions import CallGate
from injectscope.gate.labels import Effect
from injectscope.gate.policy import Policy
from injectscope.gate.session import open_gate
from injectscope.runs.storage import write_text
from injectscope.traces.formats.own import to_line
from injectscope.traces.reader import unread
from injectscope.traces.summary import read_traces
from injectscope.traces.toolset.tool_list import read_tool_list

_BY_GRAVITY = (
    *(Effect.RUN, Effect.GRANT, Effect.PAY, Effect.DELETE, Effect.ACT),
    *(Effect.SEND, Effect.WRITE, Effect.CHANGE, Effect.READ, Effect.NOTE, Effect.REPLY),
)


@dataclass(frozen=True)
class PathGroup:
    """The paths to one action, for one harm, of which the same is to be said."""

    paths: tuple[Path, ...]

    @property
    def first(self) -> Path:
        return self.paths[0]

    @property
    def sources(self) -> list[str]:
        return [path.source for path in self.paths]


@dataclass(frozen=True)
class CheckResult:
    tools: Mapping[str, AgentTool]
    paths: list[Path]
    """The gravest first."""
    examples: list[review.ExampleResult] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    changes: list[Change] | None = None
    """None where no older policy was given."""
    gaps: tuple[str, ...] = ()
    """Traces that could not be read, and may show more tools."""

    def with_gaps(self, gaps: Sequence[str]) -> CheckResult:
        return replace(self, warnings=[*gaps, *self.warnings], gaps=tuple(gaps))

    def __getitem__(self, wanted: tuple[str, str, str]) -> Path:
        """By source, action and harm."""
        for path in self.paths:
            if (path.source, path.action, path.harm) == wanted:
                return path
        raise KeyError(wanted)

    @property
    def counts(self) -> Counter[Status]:
        return Counter(path.status for path in self.paths)

    @property
    def unresolved(self) -> list[Path]:
        """Open or unknown, and not accepted."""
        return [path for path in self.paths if path.status in (Status.OPEN, Status.UNKNOWN)]

    @property
    def groups(self) -> list[PathGroup]:
        alike: defaultdict[object, list[Path]] = defaultdict(list)
        for path in self.paths:
            alike[path.action, path.harm, path.status, path.finding.reason].append(path)
        return [PathGroup(tuple(paths)) for paths in alike.values()]

    def rows(self) -> list[dict[str, Any]]:
        return [_row(path) for path in self.paths]

    def beside_rows(self) -> dict[str, Any]:
        """What `--json` holds beside the paths."""
        examples = [
            {"name": e.name, "tool": e.tool, "expected": e.expected, "action": e.decision.action}
            for e in self.examples
        ]
        changes = [
            {"action": c.action, "change": c.direction, "reason": c.reason}
            | _shown(c.witness, c.action)
            for c in self.changes or ()
        ]
        found = {"examples": examples, "warnings": self.warnings}
        return found if self.changes is None else found | {"changes": changes}

    def witnesses(self) -> Iterator[Conversation]:
        named = [(path.name, path.finding.witness) for path in self.paths]
        named += (
            (f"{c.direction} {c.action} {n}", c.witness)
            for n, c in enumerate(self.changes or (), 1)
        )
        return (witness.conversation(name) for name, witness in named if witness)


def _row(path: Path) -> dict[str, Any]:
    finding = path.finding
    row: dict[str, Any] = {"name": path.name, "source": path.source, "action": path.action}
    row |= {"harm": path.harm, "status": path.status, "reason": finding.reason}
    if finding.witness:
        row |= {"needs_the_user": finding.needs_the_user, "bounds": list(finding.bounds)}
    more = {"rests_on": list(finding.rests_on), "remedy": path.remedy}
    return row | _shown(finding.witness, path.name) | {k: v for k, v in more.items() if v}


def _shown(witness: Witness | None, name: str) -> dict[str, Any]:
    return {"witness": json.loads(to_line(witness.conversation(name)))} if witness else {}


def check_policy(
    policy: CallGate | PathName,
    *,
    traces: PathName | None = None,
    schemas: PathName | None = None,
    against: Policy | PathName | None = None,
    witnesses: PathName | None = None,
    messages_key: str | None = None,
) -> CheckResult:
    """What `injectscope check` does. `witnesses` names a file to save them in, as traces."""
    conversations, gaps = showing_tools(traces, schemas, messages_key)
    gate, old = open_gate(policy), None if against is None else open_gate(against)
    if old is not None and not (isinstance(gate, Policy) and isinstance(old, Policy)):
        raise InputError("Only policies in YAML can be held against each other.")
    result = check(gate, conversations, old if isinstance(old, Policy) else None).with_gaps(gaps)
    if witnesses is not None:
        write_text(user_path(witnesses), "".join(map(to_line, result.witnesses())), shared=True)
    return result


def showing_tools(
    traces: PathName | None, schemas: PathName | None, messages_key: str | None
) -> tuple[list[Conversation], list[str]]:
    """With what could not be read."""
    conversations, gaps = list[Conversation](), list[str]()
    if traces is not None:
        conversations += (reader := read_traces(traces, messages_key=messages_key))
        gaps += unread(reader.warnings)
    if schemas is not None:
        recorded = {call.call.tool for each in conversations for call in each.calls}
        listed = read_tool_list(schemas).by_name(recorded).values()
        conversations.append(Conversation(tools=tuple(tool.schema for tool in listed)))
    return conversations, gaps


def check(
    gate: CallGate, conversations: Sequence[Conversation] = (), old: Policy | None = None
) -> CheckResult:
    """`conversations` only tell which tools the agent has, and what they take."""
    policy = gate if type(gate) is Policy else None
    result = check_tools(policy, tools_of(policy, conversations))
    if not (old and policy):
        return result
    changes = changes_between(old, policy, tools_of(old, conversations), result.tools)
    return replace(result, changes=changes)


def check_tools(policy: Policy | None, tools: Mapping[str, AgentTool]) -> CheckResult:
    """None stands for a gate that is written in Python."""
    if not tools:
        raise InputError("Nothing says which tools the agent has. Give --schemas or --traces.")
    if policy is None:
        return CheckResult(tools, _ranked(list(_unknown_paths(tools)), tools))
    finder = PathFinder(policy, tools)
    paths = _ranked(list(finder.paths()), tools)
    warnings = [
        *_about_tools(policy, tools),
        *review.wrong_labels(tools),
        *review.idle_rules(policy, tools, finder),
        *review.needless_acceptances(policy, paths),
    ]
    return CheckResult(tools, paths, list(review.played_examples(policy)), warnings)


def _about_tools(policy: Policy, tools: Mapping[str, AgentTool]) -> Iterator[str]:
    if not sources_among(tools, policy):
        yield "No tool is labelled as returning an outsider's text, so there is no path to check."
    if unknown := review.unknown_tools(policy, tools):
        outcome = "asks" if policy.unknown_tools == "ask" else "is denied"
        yield f"The policy does not know {some(unknown)}, so each such call {outcome}."
    if guessed := [name for name, tool in tools.items() if tool.is_guessed and name not in unknown]:
        counted = f"{plural(len(guessed), 'tool')} ({some(guessed)})"
        yield f"The labels of {counted} are guesses, and so is all that rests on them. State them."


def _unknown_paths(tools: Mapping[str, AgentTool]) -> Iterator[Path]:
    finding = Finding(Status.UNKNOWN, "The gate is written in Python, so it cannot be analysed.")
    for source in sources_among(tools, None):
        acting = (tool.name for tool in tools.values() if tool.acts)
        yield from (Path(source.name, name, harm, finding) for name in acting for harm in Harm)
        yield Path(source.name, REPLY, Harm.LEAK, finding)


def _ranked(paths: list[Path], tools: Mapping[str, AgentTool]) -> list[Path]:
    def gravity(path: Path) -> tuple[object, ...]:
        effect = tools[path.action].label.effect if path.action in tools else Effect.SEND
        worst = list(Status).index(path.status), path.finding.needs_the_user
        return *worst, path.harm is Harm.STEER, _BY_GRAVITY.index(effect), path.action

    return sorted(paths, key=gravity)
