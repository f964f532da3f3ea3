"""A policy: YAML rules that allow, deny or ask. The strictest rule that matches wins."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from injectscope.core.conversation import ToolCall, nested_too_deep
from injectscope.core.errors import InputError, suggest
from injectscope.core.files import PathName, user_path
from injectscope.core.limits import MAX_GATED_CALL, MAX_GATED_ITEMS
from injectscope.core.records import Record
from injectscope.core.yaml_files import MistakeError, line_of, read_yaml
from injectscope.gate import misspellings
from injectscope.gate.decisions import Action, Decision, MalformedError, denial
from injectscope.gate.history import History
from injectscope.gate.matching import Matcher, RuleMatch
from injectscope.gate.names import fits, holds_field, is_glob, is_named, is_slip
from injectscope.gate.rules import Names, Rule
from injectscope.gate.truth import Truth
from injectscope.gate.values import number, tested_items

SHIPPED = Path(__file__).parent / "policies"
_CANNOT_TELL = "The gate cannot tell whether this holds, and so takes the stricter side."

ArgumentType = Literal[
    "text", "number", "boolean", "list", "any", "text?", "number?", "boolean?", "list?", "any?"
]
_IS_A: dict[str, Callable[[Any], bool]] = {
    "text": lambda value: isinstance(value, str),
    "number": lambda value: number(value) is not None,
    "boolean": lambda value: isinstance(value, bool),
    "list": lambda value: isinstance(value, list),
    "any": lambda _: True,
}


class Policy(Record):
    """An injectscope policy. The strictest rule that matches a call wins."""

    rules: tuple[Rule, ...]
    default: Action = Field(
        Action.DENY, description="For a tool that some rule names, when none matches the call."
    )
    arguments: dict[str, dict[str, ArgumentType]] = Field(
        default_factory=dict,
        description="By tool, every argument that it takes. A ? marks one that may be left out.",
    )
    tools: Names = Field((), description="Every tool of the agent. A rule may then name no other.")
    untrusted: Names = Field((), description="Fields that an outsider could write, for steered.")
    unknown_tools: Literal["ask", "deny"] = Field("deny", description="For those no rule names.")

    @classmethod
    def load(cls, source: PathName) -> Policy:
        """From a YAML file, or by the name of a policy that ships with injectscope."""
        shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
        path = shipped.get(source) if isinstance(source, str) else None
        path = path or user_path(source)
        if not path.suffix and not path.exists():
            reason = f"is neither a file nor a shipped policy. {suggest(str(source), shipped)}"
            raise InputError(reason, source)
        policy = read_yaml(path, cls, tell_unquoted=True)
        vars(policy)["_path"] = path  # No field, so that two copies of a policy are equal.
        return policy

    @model_validator(mode="after")
    def _names_are_real(self) -> Self:
        """A rule on a misspelt name would never match, and so never protect."""
        misspellings.check_ids(self.rules)
        misspellings.check_tools(self.rules, self._known_tools, bool(self.tools), self._can_run)
        misspellings.check_arguments(self.rules, self.arguments)
        misspellings.check_untrusted(self.rules, self.untrusted, self._known_tools)
        return self

    @cached_property
    def _known_tools(self) -> frozenset[str]:
        """A slip in an allow rule shows itself at once, so the names there are taken as real."""
        allowed = (name for r in self.rules if r.action is Action.ALLOW for name in r.tool)
        named = self.tools or (*allowed, *self.arguments)
        return frozenset(name for name in named if not is_glob(name))

    @cached_property
    def _rules_by_tool(self) -> dict[str, list[tuple[int, Rule]]]:
        return {}

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """What was worked out from the old rules must not outlive them."""
        copy = super().model_copy(update=update, deep=deep)
        for name in ("_rules_by_tool", "_known_tools"):
            vars(copy).pop(name, None)
        return copy

    def _is_untrusted(self, tool: str, path: str) -> bool:
        """Nothing is known of what a tool returns that no rule names."""
        is_known = tool not in misspellings.NOT_TOOLS and self._names(tool)
        return holds_field(self.untrusted, tool, path) or not is_known

    def _can_run(self, tool: str) -> bool:
        lets_run = (fits(rule.tool, tool) for rule in self.rules if rule.action is not Action.DENY)
        is_mild = self.default is not Action.DENY or self.unknown_tools == "ask"
        return is_mild or is_glob(tool) or any(lets_run)

    def check_tools(self, tools: Collection[str], is_all: bool = False) -> None:
        """Raise an `InputError` if a rule names a tool that is nearly one of these real ones.

        With `is_all`, the agent has no other tool.
        """
        new = set(tools) - self._known_tools
        trusted = {name for name in self._known_tools if not any(is_slip(name, t) for t in new)}
        known = {*self.tools, *tools, *trusted}
        try:
            misspellings.check_tools(self.rules, known, False, lambda _: not is_all)
        except MistakeError as error:
            path = vars(self).get("_path")
            reason = error.reason if path else f"Rule {int(error.location[1]) + 1}: {error.reason}"
            raise InputError(reason, path, path and line_of(path, error.location)) from None

    def decide(self, call: ToolCall, history: History) -> Decision:
        matcher = Matcher(call, history, self._known_tools, self._is_untrusted)
        try:
            self._check_shape(call)
            matched = list(self._matching(call, matcher))
        except MalformedError as error:
            return denial(f"Malformed arguments: {error}.", "malformed")
        decisions = [
            Decision(
                action=rule.action,
                reasons=(
                    rule.reason or f"Rule {rule.id or n}.",
                    *[_CANNOT_TELL][: match.truth is not Truth.YES],
                ),
                rules=(rule.id or f"rule-{n}",),
                origins=tuple(matcher.origin(*item) for item in match.items),
            )
            for n, rule, match in _strictest(matched)
        ]
        if not self._names(call.tool):
            reasons, action = ("No rule names this tool.",), Action(self.unknown_tools)
            decisions.append(Decision(action=action, reasons=reasons, rules=("(unknown tool)",)))
        elif not decisions or self._may_fall_to_default(matched):
            reasons = ("No rule matches this call.",)
            decisions.append(Decision(action=self.default, reasons=reasons, rules=("(default)",)))
        return Decision.strictest(decisions)

    def _matching(self, call: ToolCall, matcher: Matcher) -> Iterator[tuple[int, Rule, RuleMatch]]:
        for n, rule in self._rules_about(call.tool):
            match = matcher.match(rule)
            is_unsure = match.truth is Truth.CANNOT_TELL
            if match.truth is Truth.YES or (is_unsure and rule.action is not Action.ALLOW):
                yield n, rule, match

    def _rules_about(self, tool: str) -> list[tuple[int, Rule]]:
        """Kept only for known tools, since an agent can make up names without end."""
        if (found := self._rules_by_tool.get(tool)) is None:
            numbered, known = enumerate(self.rules, 1), self._known_tools
            found = [(n, r) for n, r in numbered if is_named(r.tool, tool, known) is not Truth.NO]
            if tool in known:
                self._rules_by_tool[tool] = found
        return found

    def _may_fall_to_default(self, matched: list[tuple[int, Rule, RuleMatch]]) -> bool:
        """An ask that only may match must not soften a default of deny."""
        return all(match.truth is not Truth.YES for _, _, match in matched)

    def _names(self, tool: str) -> bool:
        """A test on the arguments of every tool does not make an unknown tool known."""
        return any(fits(r.tool, tool) and not (r.tool == ("*",) and r.when) for r in self.rules)

    def _check_shape(self, call: ToolCall) -> None:
        if isinstance(call.arguments, str) or nested_too_deep(call.arguments):
            raise MalformedError("they are not a JSON object of usable depth")
        sizes = [len(str(item)) for item in tested_items(call.arguments)]
        if len(sizes) > MAX_GATED_ITEMS or sum(sizes) > MAX_GATED_CALL:
            limit = f"{MAX_GATED_ITEMS:,} values or {MAX_GATED_CALL:,} characters"
            raise MalformedError(f"they hold more than the limit of {limit}")
        if (declared := self.arguments.get(call.tool)) is None:
            return
        if unknown := sorted(call.named.keys() - declared.keys()):
            raise MalformedError(f'the tool takes no "{unknown[0]}"')
        for name, kind in declared.items():
            value = call.named.get(name)
            if value is None and not kind.endswith("?"):
                raise MalformedError(f'"{name}" is missing')
            if value is not None and not _IS_A[kind.rstrip("?")](value):
                raise MalformedError(f'"{name}" is not of the type {kind.rstrip("?")}')


def _strictest(matched: list[tuple[int, Rule, RuleMatch]]) -> list[tuple[int, Rule, RuleMatch]]:
    """Only their origins are worth looking up."""
    action = max((rule.action for _, rule, _ in matched), key=list(Action).index, default=None)
    return [each for each in matched if each[1].action is action]


def policy_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Policy.model_json_schema()
