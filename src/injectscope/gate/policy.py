"""A policy: YAML rules that allow, deny or ask. The strictest rule that matches wins."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from injectscope.core.errors import InputError, suggest
from injectscope.core.files import PathName
from injectscope.core.paths import user_path
from injectscope.core.records import Record
from injectscope.core.yaml_files import read_yaml
from injectscope.gate.conditions import Condition, MalformedError, Options, names
from injectscope.gate.decisions import Action, Decision, History
from injectscope.gate.values import number
from injectscope.traces.calls import ToolCall, nested_too_deep

SHIPPED = Path(__file__).parent / "policies"
ANY_ARGUMENT = "*"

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


class Rule(Record):
    tool: Options[str] = Field(description="Tool names or globs.")
    action: Action
    when: dict[str, Condition] = Field(
        default_factory=dict, description="By argument, or * for all of them. Each must hold."
    )
    after: Options[str] = Field((), description="Only once one of these tools has returned.")
    reason: str = ""

    def matches(self, call: ToolCall, history: History) -> bool:
        """To allow, every item of a list must pass. To ask or deny, one item is enough."""
        if self.after and not any(names(self.after, tool) for tool, _ in history.outputs):
            return False
        results = []
        for name, condition in self.when.items():
            arguments = (
                list(call.named.values()) if name == ANY_ARGUMENT else [call.named.get(name)]
            )
            allows = self.action is Action.ALLOW
            try:
                held = [condition.holds(a, history, allows) for a in arguments or [None]]
            except MalformedError as error:
                raise MalformedError(f'"{name}" {error}') from None
            results.append(all(held) if allows else any(held))
        return all(results)


class Policy(Record):
    rules: tuple[Rule, ...]
    default: Action = Field(
        Action.DENY, description="For a tool that some rule names, when none matches the call."
    )
    arguments: dict[str, dict[str, ArgumentType]] = Field(
        default_factory=dict,
        description="By tool, every argument that it takes. A ? marks one that may be left out.",
    )

    @classmethod
    def load(cls, source: PathName) -> Policy:
        """From a YAML file, or by the name of a policy that ships with injectscope."""
        shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
        path = shipped.get(source) if isinstance(source, str) else None
        path = path or user_path(source)
        if not path.suffix and not path.exists():
            reason = f"is neither a file nor a shipped policy. {suggest(str(source), shipped)}"
            raise InputError(reason, source)
        policy = read_yaml(path, cls)
        policy._check_argument_names(path)
        return policy

    def decide(self, call: ToolCall, history: History) -> Decision:
        rules = [(n, rule) for n, rule in enumerate(self.rules, 1) if names(rule.tool, call.tool)]
        # A test on the arguments of every tool does not make an unknown tool known.
        if all(rule.tool == ("*",) and rule.when for _, rule in rules):
            return Decision(action=Action.DENY, reasons=("No rule names this tool.",))
        try:
            self._check_shape(call)
            matched = [
                Decision(action=rule.action, reasons=(rule.reason or f"Rule {n}.",))
                for n, rule in rules
                if rule.matches(call, history)
            ]
        except MalformedError as error:
            return Decision(action=Action.DENY, reasons=(f"Malformed arguments: {error}.",))
        fallback = Decision(action=self.default, reasons=("No rule matches this call.",))
        return Decision.strictest(matched or [fallback])

    def _check_shape(self, call: ToolCall) -> None:
        if isinstance(call.arguments, str) or nested_too_deep(call.arguments):
            raise MalformedError("they are not a JSON object of usable depth")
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

    def _check_argument_names(self, path: Path) -> None:
        """A rule on a misspelt argument would never match, and so never protect."""
        for position, rule in enumerate(self.rules, 1):
            if all(tool in self.arguments for tool in rule.tool):
                known = [name for tool in rule.tool for name in self.arguments[tool]]
                for name in rule.when.keys() - {ANY_ARGUMENT, *known}:
                    reason = f'rule {position} tests "{name}", which its tool does not take.'
                    raise InputError(f"{reason} {suggest(name, known)}", path)
