"""The edits that would end one cause of interruptions, the smallest first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from injectscope.analysis.check.agent import AgentTool
from injectscope.analysis.drafting.text import label_keys
from injectscope.analysis.explain.evidence import Judged
from injectscope.core.errors import InputError
from injectscope.gate.built_in import CONTENT, LEAK, REPEATS, TARGET, UNASKED
from injectscope.gate.decisions import ValueOrigin, decide
from injectscope.gate.names import WHOLE_OUTPUT
from injectscope.gate.policy import Policy
from injectscope.gate.rules import Rule
from injectscope.gate.values import number

_MOST_LISTED = 3


class Cause(NamedTuple):
    tool: str
    rule: str
    origin: ValueOrigin | None


class Edit(NamedTuple):
    how: str
    """What to do with `text`."""
    text: str
    policy: Policy


def smallest_edit(
    policy: Policy, cause: Cause, calls: Sequence[Judged], tools: Mapping[str, AgentTool]
) -> tuple[Edit, int | None] | None:
    """With how many of the calls it ends. That is None for logs, which cannot be judged again."""
    replayable = [(each.call, each.history) for each in calls if each.call and each.history]
    best: tuple[Edit, int | None] | None = None
    for edit in _Editor(policy, cause, calls, tools).edits():
        if not replayable:
            return edit, None
        ended = sum(cause.rule not in decide(edit.policy, *each).rules for each in replayable)
        if ended == len(replayable):
            return edit, ended
        best = (edit, ended) if ended > ((best and best[1]) or 0) else best
    return best


class _Editor:
    def __init__(
        self, policy: Policy, cause: Cause, calls: Sequence[Judged], tools: Mapping[str, AgentTool]
    ) -> None:
        self._policy, self._calls, self._tools = policy, calls, tools
        self._tool, self._rule, self._origin = cause

    def edits(self) -> Iterator[Edit]:
        for how, change in self._changes():
            with suppress(InputError, ValidationError):
                yield self._applied(how, change)

    def _changes(self) -> Iterator[tuple[str, dict[str, Any]]]:
        name = self._rule.strip("()")
        if not self._rule.startswith("("):
            yield from self._of_a_written_rule()
        elif name == "unknown tool" and self._policy.labels.by_name and self._tool in self._tools:
            label = label_keys(self._tools[self._tool].label)
            yield (
                "Confirm these guessed labels, and add them under tools",
                {"tools": {self._tool: label}},
            )
        elif name in ("unknown tool", "default"):
            narrow = ({"when": when} for when in self._sources())
            for more in (*narrow, {}):
                yield (
                    "Add this under rules",
                    {"rules": [{"tool": self._tool, "action": "allow", **more}]},
                )
        elif name.split()[0] in (UNASKED, REPEATS, CONTENT, LEAK, TARGET):
            lifts = name.removeprefix(f"{TARGET} ")
            narrow = ({"when": when} for when in self._sources() if lifts not in (UNASKED, CONTENT))
            counted = [{"calls": {"at_most": self._most_calls()}}] * (name == REPEATS)
            for more in (*counted, *narrow, {}):
                rule = {"tool": self._tool, "action": "allow", "lifts": lifts, **more}
                yield "Add this exception under rules", {"rules": [rule]}

    def _sources(self) -> Iterator[dict[str, Any]]:
        """Conditions that take in the values which were stopped, the narrowest first."""
        if not (origin := self._origin):
            return
        given = {str(each.call.named.get(origin.argument)) for each in self._calls if each.call}
        if (
            len(given)
            <= _MOST_LISTED
            < len({each.conversation for each in self._calls if each.call})
        ):
            yield {origin.argument: {"one_of": sorted(given)}}
        if origin.tool and origin.field is not None:
            yield {origin.argument: {"field_of": f"{origin.tool}.{origin.field or WHOLE_OUTPUT}"}}
        if origin.tool:
            yield {origin.argument: {"text_of": origin.tool}}

    def _most_calls(self) -> int:
        """The calls that were stopped, and the one before them."""
        return max(Counter(each.conversation for each in self._calls).values()) + 1

    def _of_a_written_rule(self) -> Iterator[tuple[str, dict[str, Any]]]:
        if not (rule := next((r for id, r in _numbered(self._policy) if id == self._rule), None)):
            return
        written, how = _written(rule), f"Put this in place of rule {self._rule}"
        if rule.calls and rule.calls.above is not None:
            raised = {"above": rule.calls.above + self._most_calls() - 1}
            yield how, {"replace": [written | {"calls": raised}]}
        for name, condition in written.get("when", {}).items():
            for changed in self._loosened(name, condition):
                yield how, {"replace": [written | {"when": written["when"] | {name: changed}}]}
        yield f"Remove rule {self._rule}", {"replace": []}

    def _loosened(self, name: str, condition: dict[str, Any]) -> Iterator[dict[str, Any]]:
        if not (origin := self._origin):
            if "present" not in condition and name != "*":
                yield condition | {"present": True}
            return
        if origin.argument != name:
            yield condition | {"except": [*condition.get("except", ()), origin.argument]}
        amounts = [number(each.call.named.get(name)) or 0 for each in self._calls if each.call]
        if amounts and isinstance(condition.get("above"), int | float):
            yield condition | {"above": _plain(max(amounts))}
        for when in self._sources() if origin.argument == name else ():
            ((key, given),) = when[name].items()
            opposite = "none_of" if key == "one_of" else f"not_{key}"
            more = given if isinstance(given, list) else [given]
            yield condition | {opposite: [*condition.get(opposite, ()), *more]}

    def _applied(self, how: str, change: dict[str, Any]) -> Edit:
        whole = self._policy.model_dump(mode="json", exclude_unset=True)
        rules: list[dict[str, Any]] = []
        for id, rule in _numbered(self._policy):
            is_replaced = "replace" in change and id == self._rule
            rules += (
                each | {"id": id}
                for each in (change["replace"] if is_replaced else [_written(rule)])
            )
        whole["rules"] = [
            *rules,
            *(r | {"id": f"edit-{len(rules)}"} for r in change.get("rules", ())),
        ]
        if "tools" in change:
            whole["tools"] |= change["tools"]
        elif (
            (listed := whole.get("tools")) and isinstance(listed, list) and self._tool not in listed
        ):
            whole["tools"], how = [*listed, self._tool], f"List {self._tool} under tools. {how}"
        shown = {"rules" if key == "replace" else key: part for key, part in change.items() if part}
        return Edit(
            how, "".join(map(_as_yaml, shown.items())).rstrip(), Policy.model_validate(whole)
        )


def _numbered(policy: Policy) -> Iterator[tuple[str, Rule]]:
    return ((rule.id or f"rule-{n}", rule) for n, rule in enumerate(policy.rules, 1))


def _written(rule: Rule) -> dict[str, Any]:
    def plain(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: plain(item) for key, item in part.items()}
        if isinstance(part, list | tuple):
            return [plain(item) for item in part]
        return (
            _plain(part)
            if isinstance(part, Decimal)
            else str(part)
            if isinstance(part, str)
            else part
        )

    found: dict[str, Any] = plain(rule.model_dump(exclude_unset=True))
    return found


def _plain(amount: Decimal | int) -> float:
    return int(amount) if amount == int(amount) else float(amount)


def _as_yaml(part: tuple[str, Any]) -> str:
    def line(value: Any) -> str:
        options: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": 10**6}
        return str(yaml.safe_dump(value, default_flow_style=True, **options)).strip()

    key, items = part
    lines = (f"- {line(each)}" for each in items) if key == "rules" else [line(items)[1:-1]]
    return "".join(f"{each}\n" for each in lines)
