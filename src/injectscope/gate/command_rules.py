"""The built-in rules for shell commands, patches and the guard's own files, and which of a coding
agent's calls bring in outsider text."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property

from injectscope.core.conversation import ToolCall, items_of
from injectscope.gate.built_in import LEAK, TAINTED, TARGET
from injectscope.gate.compiling import CompiledRule, ToolArguments, compile_exception
from injectscope.gate.decisions import Action
from injectscope.gate.expressions import (
    ALWAYS,
    ANY_ARGUMENT,
    NEVER,
    All,
    AnyOf,
    BuiltInPieces,
    Each,
    Expression,
    Item,
    Not,
    Pieces,
    Question,
    Selection,
    Test,
    nodes,
)
from injectscope.gate.flows import LabelFacts
from injectscope.gate.history import ToolOutput
from injectscope.gate.labels import Effect, Kind, ToolLabel
from injectscope.gate.origins import Origin
from injectscope.gate.paths import PathKind, is_a_dependency
from injectscope.gate.programs import ProgramEffect as Does
from injectscope.gate.rules import Rule

PROTECTED = "protected"
REPOSITORY = "(repository)"
_ASK_THE_USER = "Ask the user whether they want this done."
_STAND_FOR = {
    LEAK: ("unknown command", "send"),
    TARGET: ("unknown command", "secret", "write", "destroy", "run"),
}
"""The rules on commands that do the work of a rule on labels."""
_AFTER = "The agent has read text that an outsider could write, and this"


def _some(
    argument: str, pieces: Pieces | BuiltInPieces, question: Question, *given: object
) -> Each:
    return Each(Selection(argument, pieces), Test(question, given))


def _does(argument: str, *effects: Does) -> Expression:
    return _some(argument, "program", Question.DOES, *effects)


def command_rules(
    name: str, exceptions: Sequence[Rule], trusts_repository: bool, denying: Sequence[str]
) -> Iterator[CompiledRule]:
    """For the argument that holds a command or a patch. The user's own command passes them."""
    lifting = (compile_exception(r, ToolArguments(), None) for r in exceptions if TARGET in r.lifts)
    chosen = AnyOf((Test(Question.ORIGIN, (Origin.USER,)), Test(Question.VOUCHED)))
    is_wanted = AnyOf((Each(Selection(name), chosen, every=True), *lifting))

    def rule(id: str, when: Expression, harm: Expression, reason: str) -> CompiledRule:
        fires = All((harm, when, Not(is_wanted)))
        denies = any(id in _STAND_FOR.get(each, ()) for each in denying)
        action = Action.DENY if denies else Action.ASK
        return CompiledRule(f"({id})", action, reason, fires, _ASK_THE_USER, True)

    is_unknown = _does(name, Does.UNKNOWN)
    yield rule("unknown command", TAINTED, is_unknown, f"{_AFTER} does what the gate cannot read.")
    reads_a_secret = _some(name, "file_read", Question.PATH_IS, PathKind.SECRET)
    harms = {
        "send": (_does(name, Does.SEND), "can send data off the machine"),
        "secret": (AnyOf((_does(name, Does.SECRET), reads_a_secret)), "reads secrets"),
        "write": (
            _some(name, "file_written", Question.PATH_IS, *PathKind),
            "changes a file that holds secrets, is later run or obeyed, or lies outside the "
            "workspace",
        ),
        "destroy": (_does(name, Does.DESTROY), "cannot be undone"),
        "run": (
            AnyOf(
                (
                    _some(name, "file_run", Question.PATH_IS, PathKind.OUTSIDE, PathKind.SECRET),
                    NEVER if trusts_repository else _does(name, Does.RUN),
                )
            ),
            "runs code from outside the workspace" if trusts_repository else "runs untrusted code",
        ),
    }
    is_known = All((Not(is_unknown), TAINTED))  # One reason is enough for what cannot be read.
    for id, (harm, words) in harms.items():
        yield rule(id, is_known, harm, f"{_AFTER} {words}.")
    runs_a_download = Each(Selection(name, "whole command"), Test(Question.RUNS_DOWNLOAD))
    yield rule("download", ALWAYS, runs_a_download, "This runs what it downloads.")


def protecting_rule(label: ToolLabel, command_argument: str | None) -> Iterator[CompiledRule]:
    """It holds before any outsider text was read, and nothing lifts it."""
    ways: list[Expression] = []
    if command_argument:
        ways.append(_some(command_argument, "may change", Question.PROTECTED))
        ways.append(_some(command_argument, "known program", Question.DOES, Does.UNGUARD))
    elif not label.effect.loses_nothing:
        paths = [name for name, kind in label.targets.items() if kind is Kind.PATH]
        ways += (_some(name, "item", Question.PROTECTED) for name in paths)
        ways += [_some(ANY_ARGUMENT, "path in text", Question.PROTECTED)] * (not paths)
    if ways:
        reason = "This may change the policy, the hook's settings or the gate's memory."
        yield CompiledRule(
            f"({PROTECTED})", Action.ASK, reason, AnyOf(tuple(ways)), _ASK_THE_USER, True
        )


class CodingFacts(LabelFacts):
    """A command's output is outsider text only if the command fetches, or reads a dependency.

    That counts from the call on, since an agent reads a running command's output in other ways.
    """

    @cached_property
    def outsider_source(self) -> str | None:
        if not self._trust.trusts_repository:
            return REPOSITORY
        fetching = (call.tool for call in self._history.calls if self._fetches(call))
        return next(fetching, None) or super().outsider_source

    def remarks(self, rule: CompiledRule, item: Item | None) -> list[str]:
        source = self._describe_source() if TAINTED in nodes(rule.expression) else []
        return super().remarks(rule, item) + source

    def _describe_source(self) -> list[str]:
        if self.outsider_source == REPOSITORY:
            return ["The policy does not trust this repository."]
        if self.outsider_source:
            return [f"Outsider text came in through {self.outsider_source:.60}."]
        return ["The gate did not see all of this conversation."] * self._history.is_partial

    def _holds_outsider_text(self, output: ToolOutput) -> bool:
        if (argument := self._trust.commands.arguments.get(output.tool)) is None:
            return super()._holds_outsider_text(output)
        if not self._labels[output.tool].is_a_source:
            return False
        if output.call and argument in output.call.named:
            return self._fetches(output.call)
        # A memory keeps the command with the call, and nothing with its output.
        is_from_memory = not output.readable and output.tool in self._tools_called
        return not is_from_memory

    @cached_property
    def _tools_called(self) -> set[str]:
        return {call.tool for call in self._history.calls}

    def _fetches(self, call: ToolCall) -> bool:
        known, key = self._trust.commands.fetching, id(call)
        if key not in known:
            known[key] = self._reads_outsider_text(call)
            weakref.finalize(call, known.pop, key, None)
        return known[key]

    def _reads_outsider_text(self, call: ToolCall) -> bool:
        label, commands = self._labels[call.tool], self._trust.commands
        if (argument := commands.arguments.get(call.tool)) is None:
            named = [n for n, kind in label.targets.items() if kind is Kind.PATH]
            paths = items_of([call.named.get(name) for name in named])
            return label.effect is Effect.READ and any(is_a_dependency(str(p)) for p in paths)
        if not label.is_a_source:
            return False
        found = commands.of_call(call, argument)
        return not found or any(
            command.does(Does.FETCH) or any(map(is_a_dependency, command.read)) for command in found
        )
