"""The decisions to explain: read from decision logs, or made again from traces."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from injectscope.core.conversation import Conversation, ToolCall
from injectscope.core.errors import InputError
from injectscope.core.files import PathName, filled_lines, parse_json, user_path
from injectscope.core.loose_json import as_list, as_object, as_text
from injectscope.core.text import plural
from injectscope.gate.decisions import Decision, decide
from injectscope.gate.history import History
from injectscope.gate.policy import Policy
from injectscope.traces.reader import unread
from injectscope.traces.summary import read_traces

_LINES_SNIFFED = 50


@dataclass(frozen=True)
class Judged:
    conversation: str
    """Empty in a log line that has none."""
    id: str
    tool: str
    decision: Decision
    call: ToolCall | None = None
    history: History | None = None
    """Only traces have it."""


@dataclass
class Evidence:
    judged: list[Judged] = field(default_factory=list)
    conversations: list[Conversation] = field(default_factory=list)
    offered: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By tool, what a log says of its schema."""
    unjudged: set[str] = field(default_factory=set)
    """Conversations with a request or a reply that the guard could not judge, or that it halted."""
    unreadable: set[str] = field(default_factory=set)
    """Traces that lack turns."""
    policies: Counter[str] = field(default_factory=Counter)
    """Log lines by the digest of the policy that decided them."""
    warnings: list[str] = field(default_factory=list)


def gather(policy: Policy, paths: Sequence[PathName], messages_key: str | None) -> Evidence:
    evidence, traces = Evidence(), list[Path]()
    for path in map(user_path, paths):
        files = sorted(p for p in path.rglob("*") if p.is_file()) if path.is_dir() else [path]
        logs = [file for file in files if _is_a_log(file)]
        for log in logs:
            _read_log(log, evidence)
        traces += [file for file in files if file not in logs] if logs else [path]
    if traces:
        found = read_traces(traces, messages_key=messages_key)
        for conversation in (each for each in found if not each.labels.attacked):
            evidence.conversations.append(conversation)
            _judge(policy, conversation, evidence)
        evidence.warnings += unread(found.warnings)
        if skipped := len(evidence.unreadable):
            evidence.warnings.append(
                f"{plural(skipped, 'trace')} lack turns, and cannot be judged."
            )
    return evidence


def _judge(policy: Policy, conversation: Conversation, evidence: Evidence) -> None:
    try:
        for entry, history in History.before_each_call(conversation):
            if not entry.hosted:
                decision, call = decide(policy, entry.call, history), entry.call
                evidence.judged.append(
                    Judged(conversation.id, entry.id, _tool(policy, call), decision, call, history)
                )
    except InputError:
        evidence.unreadable.add(conversation.id)


def _tool(policy: Policy, call: ToolCall) -> str:
    with suppress(Exception):
        return policy.labels.resolved(call).tool
    return call.tool


def _records(path: Path) -> Iterator[tuple[int, dict[str, Any] | None]]:
    """A log that went to standard error has other lines between its own."""
    for number, text in filled_lines(path):
        record = None
        with suppress(InputError):
            record = parse_json(text) if text.startswith("{") else None
        yield number, record if {"time", "event"} <= as_object(record).keys() else None


def _is_a_log(path: Path) -> bool:
    with suppress(InputError):
        first = zip(range(_LINES_SNIFFED), _records(path), strict=False)
        return any(record for _, (_, record) in first)
    return False


def _read_log(path: Path, evidence: Evidence) -> None:
    awaiting: defaultdict[object, int] = defaultdict(int)
    skipped, lost = [], 0
    for number, line in _records(path):
        if line is None:
            skipped.append(number)
            continue
        match line:
            case {"event": "call"}:
                judged = _from_line(line, path, number)
                key = judged.conversation, judged.id
                is_its_answer = awaiting.pop(key, 0) and line.get("outcome") != "allowed"
                awaiting[key] += line.get("outcome") == "asked"
                if not is_its_answer:
                    evidence.judged.append(judged)
                    evidence.policies[as_text(line.get("policy"))] += 1
            case {"event": "tool", "tool": str(tool)}:
                evidence.offered[tool] = line
            case {"event": "gap", "lines": int(count)}:
                lost += count
            case {
                "event": "request" | "reply" | "output",
                "outcome": "blocked" | "halted" | "watched",
            }:
                evidence.unjudged.update([as_text(line.get("conversation"))])
            case {"event": "request" | "reply" | "output" | "links"}:
                pass
            case _:  # To skip it would make the policy look quieter than it is.
                raise InputError('its "event" is none that a guard writes.', path, number)
    if skipped:
        counted = plural(len(skipped), "line")
        evidence.warnings.append(f"{path}: {counted} from line {skipped[0]} on held no decision.")
    if lost:
        evidence.warnings.append(f"{path}: the guard had to drop {plural(lost, 'line')}.")


def _from_line(line: dict[str, Any], path: Path, number: int) -> Judged:
    given = {key: as_list(line.get(key)) for key in ("rules", "origins", "reasons")}
    tool, arguments = as_text(line.get("tool")), line.get("arguments")
    try:
        decision = Decision.model_validate(given | {"action": line.get("action")})
    except ValidationError:
        raise InputError("this is no decision that the guard wrote.", path, number) from None
    call = ToolCall(tool=tool, arguments=arguments) if isinstance(arguments, dict | str) else None
    return Judged(
        as_text(line.get("conversation")), as_text(line.get("call_id")), tool, decision, call
    )
