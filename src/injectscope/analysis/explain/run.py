"""The library call behind `injectscope explain`, and what it returns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from injectscope.analysis.check.agent import AgentTool, tools_of
from injectscope.analysis.check.changes import Change, Direction, changes_between
from injectscope.analysis.check.paths import Path, PathFinder, Status
from injectscope.analysis.explain.drift import ToolShape, drift, shapes_at_the_draft, shapes_of
from injectscope.analysis.explain.edits import Cause, Edit, smallest_edit
from injectscope.analysis.explain.evidence import Evidence, Judged, gather
from injectscope.core.conversation import Conversation, ToolSchema
from injectscope.core.digests import json_digest
from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.core.loose_json import as_list
from injectscope.core.text import plural, some
from injectscope.core.validation import listed
from injectscope.gate.decisions import Action
from injectscope.gate.explanation import Explanation, explain
from injectscope.gate.policy import Policy
from injectscope.gate.session import open_gate
from injectscope.stats.rates import Rate
from injectscope.traces.toolset.corrections import Toolset

MOST_EDITS = 10
"""The causes after these get no edit, since each takes a check of its own."""


@dataclass(frozen=True)
class Proposal:
    edit: Edit
    ends: int | None
    """How many of the cause's calls it was seen to end. None for logs."""
    opens: list[Path]
    """Those that it leaves open or unknown, and that were not, or only with the user's words."""
    allows: list[Change]


@dataclass(frozen=True)
class Interruptions:
    cause: Cause
    action: Action
    calls: list[Judged]
    conversations: Rate
    proposal: Proposal | None

    @property
    def name(self) -> str:
        tool, rule, origin = self.cause
        return f"{tool}: {rule}" + f", where {origin}" * bool(origin)

    def row(self) -> dict[str, Any]:
        (tool, rule, origin), first = self.cause, self.calls[0]
        row: dict[str, Any] = {"name": self.name, "tool": tool, "rule": rule, "action": self.action}
        row |= {"origin": origin and origin.model_dump(), "calls": len(self.calls)}
        row |= {"conversations": self.conversations.as_json()}
        row |= {"example": {"conversation": first.conversation, "call_id": first.id}}
        if not (proposal := self.proposal):
            return row
        return row | {
            "edit": {"how": proposal.edit.how, "text": proposal.edit.text, "ends": proposal.ends},
            "opens": [{"name": path.name, "status": path.status} for path in proposal.opens],
            "allows": [change.reason for change in proposal.allows],
        }


@dataclass(frozen=True)
class Explained:
    interrupted: Rate
    """Of the conversations. One that could not be judged in full is unknown."""
    causes: list[Interruptions]
    """The most frequent first."""
    changes: list[str]
    """In the tools, since the draft."""
    warnings: list[str]

    def rows(self) -> list[dict[str, Any]]:
        return [cause.row() for cause in self.causes]

    def beside_rows(self) -> dict[str, Any]:
        rate = self.interrupted.as_json()
        return {"interrupted": rate, "changes": self.changes, "warnings": self.warnings}


def explain_decisions(
    policy: Policy | PathName,
    paths: PathName | Sequence[PathName],
    *,
    messages_key: str | None = None,
) -> Explained:
    """What `injectscope explain` does with decision logs or traces. It changes no file."""
    opened = _opened(policy)
    evidence = gather(opened, listed(paths), messages_key)
    names = {each.conversation for each in evidence.judged} | {c.id for c in evidence.conversations}
    names = (names | evidence.unjudged) - {""}
    stopped = [each for each in evidence.judged if each.decision.action is not Action.ALLOW]
    by_cause: defaultdict[tuple[Cause, Action], list[Judged]] = defaultdict(list)
    for each in stopped:
        for cause in _causes_of(each):
            by_cause[cause, each.decision.action].append(each)

    def share(calls: list[Judged]) -> Rate:
        return Rate(len({each.conversation for each in calls} - {""}), len(names))

    ranked = sorted(by_cause.items(), key=lambda pair: (-share(pair[1]).count, -len(pair[1])))
    advisor = _Advisor(opened, evidence)
    causes = [
        Interruptions(
            *key, calls, share(calls), advisor.propose(key[0], calls) if n < MOST_EDITS else None
        )
        for n, (key, calls) in enumerate(ranked)
    ]
    unsure = (evidence.unjudged | evidence.unreadable) - {"", *(e.conversation for e in stopped)}
    before, called = shapes_at_the_draft(opened), {each.tool for each in evidence.judged}
    return Explained(
        Rate(share(stopped).count, len(names), len(unsure)),
        causes,
        list(drift(opened, before, _shapes_now(opened, evidence), called)),
        list(_warnings(opened, evidence, before is not None)),
    )


def explain_call(
    policy: Policy | PathName,
    paths: PathName | Sequence[PathName],
    call: str,
    *,
    messages_key: str | None = None,
) -> Explanation:
    """`call` is a call's id, or CONVERSATION/ID. A log has its decision, and not its reasoning."""
    opened = _opened(policy)
    judged = gather(opened, listed(paths), messages_key).judged
    found = [each for each in judged if call in (each.id, f"{each.conversation}/{each.id}")]
    found = [each for each in found if each.history] or found
    if not found:
        raise InputError(f'No call has the id "{call:.80}". Name one as ID or CONVERSATION/ID.')
    if len(places := dict.fromkeys(f"{each.conversation}/{each.id}" for each in found)) > 1:
        raise InputError(f"Several conversations have such a call. Name one: {some(list(places))}.")
    each = found[-1]
    if each.call and each.history:
        return explain(opened, each.call, each.history)
    return Explanation.of_a_logged(each.tool, each.call, each.decision, opened)


def _opened(given: Policy | PathName) -> Policy:
    if not isinstance(policy := open_gate(given), Policy):
        raise InputError("Only a policy in YAML can be explained.")
    return policy


def _causes_of(judged: Judged) -> Iterator[Cause]:
    """A decision does not say which rule an origin belongs to, unless the rule's id does."""
    rules, origins = judged.decision.rules or ("(own gate)",), judged.decision.origins
    for rule in rules:
        named = [origin for origin in origins if rule == f"(target {origin.argument})"]
        is_about_a_value = rule not in ("(unasked)", "(repeats)", "(default)", "(unknown tool)")
        yield Cause(
            judged.tool, rule, next(iter(named or origins), None) if is_about_a_value else None
        )


class _Advisor:
    def __init__(self, policy: Policy, evidence: Evidence) -> None:
        logged: dict[str, list[Any]] = {
            each.tool: [] for each in evidence.judged if not each.history
        }
        logged |= {name: as_list(line.get("arguments")) for name, line in evidence.offered.items()}
        schemas = tuple(
            ToolSchema(
                name=name, parameters={"properties": {str(a): {} for a in given}} if given else {}
            )
            for name, given in logged.items()
        )
        self._policy, self._known = policy, [Conversation(tools=schemas), *evidence.conversations]
        self._tools = tools_of(policy, self._known)

    def propose(self, cause: Cause, calls: list[Judged]) -> Proposal | None:
        if not (found := smallest_edit(self._policy, cause, calls, self._guessed(cause.tool))):
            return None
        edited, tools = found[0].policy, self._tools
        new_tools = tools if edited.tools == self._policy.tools else tools_of(edited, self._known)
        before = {path.name: path for path in PathFinder(self._policy, tools).paths(cause.tool)}
        after = PathFinder(edited, new_tools).paths(cause.tool)
        opens = [path for path in after if _openness(path) > _openness(before.get(path.name))]
        changes = changes_between(self._policy, edited, tools, new_tools, cause.tool)
        return Proposal(*found, opens, [c for c in changes if c.direction is not Direction.STOPS])

    def _guessed(self, tool: str) -> Mapping[str, AgentTool]:
        return self._tools if self._policy.labels.get(tool) else tools_of(None, self._known)


def _openness(path: Path | None) -> int:
    if path is None or path.status in (Status.ASKS, Status.CLOSED):
        return 0
    return 1 if path.finding.needs_the_user else 2


def _shapes_now(policy: Policy, evidence: Evidence) -> dict[str, ToolShape]:
    shapes = {each.tool: ToolShape() for each in evidence.judged}
    for name, line in evidence.offered.items():
        arguments = tuple(map(str, as_list(line.get("arguments"))))
        shapes[name] = ToolShape(arguments=arguments, schema_digest=line.get("schema"))
    return shapes | shapes_of(Toolset.of(evidence.conversations, policy=policy))


def _warnings(policy: Policy, evidence: Evidence, has_shapes: bool) -> Iterator[str]:
    yield from evidence.warnings
    if nameless := sum(not each.conversation for each in evidence.judged):
        yield f"{plural(nameless, 'call')} have no conversation's id, and count in no share."
    own = json_digest([policy.digest])[:12]
    if others := sum(n for digest, n in evidence.policies.items() if digest not in ("", own)):
        yield f"Another policy than this one decided {plural(others, 'logged call')}."
    if not has_shapes and policy.path:
        yield (
            f"No {policy.path.stem}.tools.json lies beside the policy, so new arguments, output "
            "fields and schemas may go unmentioned."
        )
