"""A policy: YAML rules that allow, deny or ask. The strictest rule that matches wins."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Discriminator, Field, Tag, model_validator

from injectscope.core.conversation import Role, ToolCall, nested_too_deep
from injectscope.core.digests import json_digest
from injectscope.core.errors import InputError, suggest
from injectscope.core.files import PathName, read_text, user_path
from injectscope.core.limits import MAX_GATED_CALL, MAX_GATED_ITEMS, MAX_YAML_BYTES
from injectscope.core.records import Record
from injectscope.core.validation import listed
from injectscope.core.yaml_files import MistakeError, line_of, read_yaml
from injectscope.gate import misspellings
from injectscope.gate.compiling import (
    EVERYTHING,
    CompiledRule,
    Needs,
    ToolArguments,
    arguments_named,
    compile_rule,
)
from injectscope.gate.decisions import CANNOT_TELL, Action, Decision, MalformedError, denial
from injectscope.gate.expressions import ALWAYS, ANY_ARGUMENT, Truth, deciding, evaluate
from injectscope.gate.facts import OF_A_COMMAND, CallFacts, Trust
from injectscope.gate.history import History, ToolOutput
from injectscope.gate.labels import Effect, Kind, Labels, ToolLabel
from injectscope.gate.names import fits, holds_field, is_glob, is_named, is_slip, tools_in
from injectscope.gate.programs import UNKNOWN, ProgramLabels
from injectscope.gate.protection import Machine
from injectscope.gate.rules import Acceptance, Example, Names, Rule, Values
from injectscope.gate.values import number, tested_items

SHIPPED = Path(__file__).parent / "policies"
_MOST_TOOLS_KEPT = 5000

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

    extends: Literal["coding-agent"] | None = Field(
        None, description="A shipped policy, to which this one adds. Its own labels come first."
    )
    tools: Annotated[
        Annotated[dict[str, ToolLabel], Tag("(labels)")] | Annotated[Names, Tag("(names)")],
        Discriminator(lambda given: "(labels)" if isinstance(given, dict) else "(names)"),
    ] = Field((), description="Every tool of the agent, with its labels or only by name.")
    user: Literal["trusted", "public"] = Field(
        "trusted", description="With public, anybody may be the user: only vouched values count."
    )
    workspace: Values[str] = Field((), description="The folders in which the agent works.")
    repository: Literal["trusted", "untrusted"] = Field(
        "trusted", description="With untrusted, the workspace is outsider text from the start."
    )
    commands: dict[str, str] = Field({}, description="By tool, the argument with a shell command.")
    patches: dict[str, str] = Field({}, description="By tool, the argument with a patch.")
    programs: ProgramLabels = Field({}, description="Labels of programs, beside the shipped ones.")
    protect: Values[str] = Field(
        (), description="Files and folders that change only if a person agrees, as this file does."
    )
    replies: Literal["filter", "pass"] | None = Field(
        None, description="Whether links in a reply are made inert. Default: if tools have labels."
    )
    denies: Annotated[Names, AfterValidator(lambda names: tuple(map(str.lower, names)))] = Field(
        (), description="Built-in rules that deny, where they would ask."
    )
    rules: tuple[Rule, ...] = ()
    default: Action = Field(
        Action.DENY,
        description="For a tool that an allow or ask rule names, if none matches.",
    )
    arguments: dict[str, dict[str, ArgumentType]] = Field(
        default_factory=dict,
        description="By tool, every argument that it takes. A ? marks one that may be left out.",
    )
    untrusted: Names = Field((), description="Fields that an outsider could write, for steered.")
    unknown_tools: Literal["ask", "deny"] = Field("deny", description="For those no rule names.")
    accept: tuple[Acceptance, ...] = Field((), description="Open paths that its author accepts.")
    examples: tuple[Example, ...] = Field((), description="Conversations that check plays.")

    @classmethod
    def load(cls, source: PathName) -> Policy:
        """From a YAML file, or by the name of a policy that ships with injectscope.

        The file is read each time, and parsed again only if its text has changed.
        """
        shipped = _shipped()
        path = shipped.get(source) if isinstance(source, str) else None
        path = path or user_path(source)
        if not path.suffix and not path.exists():
            reason = f"is neither a file nor a shipped policy. {suggest(str(source), shipped)}"
            raise InputError(reason, source)
        return _parsed(cls, path, read_text(path, MAX_YAML_BYTES), path.absolute(), path.resolve())

    @cached_property
    def path(self) -> Path | None:
        """The file that it was read from."""
        return None

    @cached_property
    def machine(self) -> Machine:
        return Machine()

    def on(self, machine: Machine, workspace: Sequence[str], protect: Sequence[str]) -> Self:
        """For an agent on this very machine, with more folders to work in and files to protect."""
        own = [machine.home + w[1:] if w.startswith("~/") else w for w in self.workspace]
        folders = (posixpath.normpath(posixpath.join(*workspace[:1], folder)) for folder in own)
        update = {"workspace": (*workspace, *folders), "protect": (*self.protect, *protect)}
        copy = self.model_copy(update=update)
        vars(copy)["machine"] = machine
        return copy

    @model_validator(mode="before")
    @classmethod
    def _with_its_base(cls, given: Any) -> Any:
        """The base has labels and no rules, so that this file's rules keep their numbers."""
        if not (isinstance(given, dict) and given.get("extends") == "coding-agent"):
            return given
        base = _written(given["extends"])
        merged = {**base, **given}
        for key in base.keys() & given.keys():
            if isinstance(base[key], dict):
                if not isinstance(given[key], dict):
                    raise MistakeError(f"with extends, {key} is a mapping by tool.", (key,))
                merged[key] = given[key] | {
                    k: v for k, v in base[key].items() if k not in given[key]
                }
            elif isinstance(base[key], list):
                merged[key] = [each for each in base[key] if each not in listed(given[key])]
                merged[key] += listed(given[key])
        return merged

    @model_validator(mode="after")
    def _commands_have_labels(self) -> Self:
        for key in ("commands", "patches"):
            if tool := next((t for t in getattr(self, key) if t not in self.labels.by_name), None):
                raise MistakeError(f'give "{tool}" a label under `tools:`.', (key, tool))
        for key in ("protect", "repository"):
            if getattr(self, key) not in ((), "trusted") and not self.commands:
                raise MistakeError(f"{key} needs `extends: coding-agent`, or `commands:`.", (key,))
        return self

    @model_validator(mode="after")
    def _names_are_real(self) -> Self:
        """A rule on a misspelt name would never match, and so never protect."""
        if not (self.labels.by_name or "rules" in self.model_fields_set):
            raise ValueError('"rules" is missing. A policy needs rules, or labels under `tools:`')
        known, labels = self._known_tools, self.labels
        is_complete = bool(self.tools) and not any(map(is_glob, self.tools))
        misspellings.check_ids(self.rules)
        misspellings.check_tools(self.rules, known, is_complete, self._can_run)
        misspellings.check_arguments(self.rules, self.arguments, known)
        misspellings.check_untrusted(self.rules, self.untrusted, known, bool(labels.by_name))
        misspellings.check_lifts(self.rules, labels)
        misspellings.check_denies(self.denies, labels)
        return self

    @cached_property
    def labels(self) -> Labels:
        """With what the policy's own `untrusted` says of the same tools."""
        labels = dict(self.tools) if isinstance(self.tools, dict) else {}
        for tool, label in labels.items():
            if (
                any(fits(tools_in(field), tool) for field in self.untrusted)
                and not label.is_a_source
            ):
                labels[tool] = label.model_copy(update={"untrusted": ("(text)",), "trusted": ()})
            elif self.repository == "untrusted" and label.effect is Effect.READ:
                reads_files = Kind.PATH in label.targets.values()
                labels[tool] = label.model_copy(update={"untrusted": None} if reads_files else {})
        return Labels(labels)

    @cached_property
    def trust(self) -> Trust:
        own = [str(self.path.absolute()), str(self.path.resolve())] if self.path else []
        return Trust(
            self._known_tools,
            self._is_untrusted,
            self.workspace,
            self.user == "public",
            self.repository == "trusted",
            (*self.protect, *own),
            self.machine,
            self.programs,
            self.commands,
            self.patches,
        )

    @property
    def filters_replies(self) -> bool:
        return self.replies == "filter" or (self.replies is None and bool(self.labels.by_name))

    @cached_property
    def _known_tools(self) -> frozenset[str]:
        """A slip in an allow rule shows itself at once, so the names there are taken as real."""
        allowed = (name for r in self.rules if r.action is Action.ALLOW for name in r.tool)
        named = self.tools or (*allowed, *self.arguments)
        return frozenset(name for name in named if not is_glob(name))

    @cached_property
    def _compiled(self) -> dict[str, list[CompiledRule]]:
        return {}

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """What was worked out from the old rules must not outlive them."""
        copy = super().model_copy(update=update, deep=deep)
        for name in vars(self).keys() - {*type(self).model_fields, "path", "machine"}:
            vars(copy).pop(name, None)
        return copy

    def _is_untrusted(self, tool: str, path: str) -> bool:
        """Nothing is known of what a tool returns that has no label, or that no rule names."""
        if self.labels.by_name:
            return self.labels[tool].is_untrusted(path) or holds_field(self.untrusted, tool, path)
        is_known = tool not in misspellings.NOT_TOOLS and self._names(tool)
        return holds_field(self.untrusted, tool, path) or not is_known

    def _can_run(self, tool: str) -> bool:
        lets_run = (fits(rule.tool, tool) for rule in self.rules if rule.action is not Action.DENY)
        is_mild = self.default is not Action.DENY or self.unknown_tools == "ask"
        return is_mild or is_glob(tool) or bool(self.labels.get(tool)) or any(lets_run)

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
            path = self.path
            reason = error.reason if path else f"Rule {int(error.location[1]) + 1}: {error.reason}"
            raise InputError(
                reason, path, line_of(path, error.location) if path else None
            ) from None

    def decide(self, call: ToolCall, history: History) -> Decision:
        try:
            self._check_shape(call)
            if (inner := self.labels.resolved(call)) is not call:
                self._check_shape(call := inner)
            facts = self.facts(call, history)
            truths = [(rule, evaluate(rule.expression, facts)) for rule in self.compiled(call.tool)]
        except MalformedError as error:
            return denial(f"Malformed arguments: {error}.", "malformed")
        fired = [(rule, truth) for rule, truth in truths if rule.fires_on(truth)]
        strictest = max((rule.action for rule, _ in fired), key=list(Action).index, default=None)
        decisions = [_by_rule(*each, facts) for each in fired if each[0].action is strictest]
        # An ask that only may match must not soften a default of deny.
        is_matched = any(truth is Truth.YES and not rule.is_built_in for rule, truth in fired)
        always, unless_matched = self.fallbacks(call.tool)
        if always is not Action.ALLOW and not (
            strictest is Action.DENY and self._denies(call.tool)
        ):
            reason = f"No {'allow or ask ' * self._denies(call.tool)}rule names this tool."
            decisions.append(Decision(action=always, reasons=(reason,), rules=("(unknown tool)",)))
        if not is_matched and (always is Action.ALLOW or unless_matched.rank > always.rank):
            decisions.append(_by_default(unless_matched))
        return Decision.strictest(decisions)

    def fallbacks(self, tool: str) -> tuple[Action, Action]:
        """The mildest that a call of it gets: in any case, and where no written rule matches.

        A deny rule does not make its tool known, or adding one could allow more.
        """
        if (found := self._fallbacks.get(tool)) is None:
            found = Action.ALLOW, self.default
            if not self._names(tool):
                found = (
                    Action(self.unknown_tools),
                    self.default if self._denies(tool) else Action.ALLOW,
                )
            if len(self._fallbacks) < _MOST_TOOLS_KEPT:
                self._fallbacks[tool] = found
        return found

    @cached_property
    def _fallbacks(self) -> dict[str, tuple[Action, Action]]:
        return {}

    def _denies(self, tool: str) -> bool:
        return any(
            fits(r.tool, tool) for r in self.rules if r.action is Action.DENY and r.tool != ("*",)
        )

    def as_judged(self, history: History) -> History:
        """With dispatchers resolved, and with a public user's messages as an outsider's text."""
        if self.labels.dispatches:
            history = self.labels.resolved_history(history)
        if self.trust.user_is_public:
            said = (ToolOutput(f"({Role.USER})", text) for text in history.user_messages)
            history = replace(history, user_messages=(), outputs=(*said, *history.outputs))
        return history

    def facts(self, call: ToolCall, history: History) -> CallFacts:
        """The code for commands and for labels is loaded only by a policy that has them."""
        if self.commands:
            from injectscope.gate.command_rules import CodingFacts

            return CodingFacts(call, self.as_judged(history), self.trust, self.labels)
        if self.labels.by_name:
            from injectscope.gate.flows import LabelFacts

            return LabelFacts(call, self.as_judged(history), self.trust, self.labels)
        return CallFacts(call, self.as_judged(history), self.trust)

    def compiled(self, tool: str) -> list[CompiledRule]:
        """The rules that may be about this tool, as trees."""
        if (found := self._compiled.get(tool)) is None:
            numbered, known = enumerate(self.rules, 1), self._known_tools
            about = [(n, r) for n, r in numbered if is_named(r.tool, tool, known) is not Truth.NO]
            exceptions = [rule for _, rule in about if rule.lifts]
            about = [(n, rule) for n, rule in about if not rule.lifts]
            covering = (rule for _, rule in about if rule.action is not Action.DENY)
            covered = frozenset(name for rule in covering for name in arguments_named(rule))
            arguments = ToolArguments(self.arguments.get(tool), covered)
            found = [compile_rule(rule, n, arguments) for n, rule in about]
            if label := self.labels.get(tool):
                found += self._built_in(tool, label, exceptions)
                # Where the owner says when a tool may run, it runs at no other time.
                if not any(r.action is Action.ALLOW and fits(r.tool, tool) for _, r in about):
                    found.append(
                        CompiledRule("(label)", Action.ALLOW, "Its labels allow it.", ALWAYS)
                    )
            if len(self._compiled) < _MOST_TOOLS_KEPT:  # An agent can make up names without end.
                self._compiled[tool] = found
        return found

    def _built_in(self, tool: str, label: ToolLabel, lifts: list[Rule]) -> Iterator[CompiledRule]:
        from injectscope.gate.built_in import BuiltInRules

        if argument := self.patches.get(tool, self.commands.get(tool)):
            from injectscope.gate.command_rules import command_rules

            yield from command_rules(argument, lifts, self.trust.trusts_repository, self.denies)
        else:
            yield from BuiltInRules(tool, label, lifts, self.trust.user_is_public, self.denies)
        if self.protect:
            from injectscope.gate.command_rules import protecting_rule

            yield from protecting_rule(label, argument)

    @cached_property
    def needs(self) -> Needs:
        """What the rules ask about earlier turns. A gate's memory keeps no other text."""
        trees = [compile_rule(rule, 0, ToolArguments()).expression for rule in self.rules]
        if self.commands and not self.filters_replies:
            return Needs.joined([Needs.of(trees), self._needs_of_coding()])
        return EVERYTHING if self.labels.by_name or self.filters_replies else Needs.of(trees)

    def _needs_of_coding(self) -> Needs:
        """Commands and the paths that were read, and no text of the workspace's files."""
        from injectscope.gate.commands import FOLDER_ARGUMENTS

        labels = self.labels.by_name
        paths = {
            tool: [name for name, kind in label.targets.items() if kind is Kind.PATH]
            for tool, label in labels.items()
            if label.effect is Effect.READ
        }
        has_fields = (t for t, label in labels.items() if label.untrusted or label.trusted)
        others = (t for t, label in labels.items() if label.people or label.place or label.dispatch)
        names = (name for each in paths.values() for name in each)
        return Needs(
            typed=True,
            outputs_of=frozenset((*has_fields, *others)),
            amounts_of=frozenset((*self.commands, *filter(paths.get, paths))),
            keys=frozenset((*self.commands.values(), *FOLDER_ARGUMENTS, *names)),
        )

    @cached_property
    def digest(self) -> str:
        return json_digest(self.model_dump(mode="json", exclude={"accept", "examples"}))

    def _names(self, tool: str) -> bool:
        """A test on the arguments of every tool does not make an unknown tool known."""
        naming = (r for r in self.rules if r.action is not Action.DENY and not r.lifts)
        named = (fits(r.tool, tool) and not (r.tool == ("*",) and r.tested()) for r in naming)
        return self.labels.get(tool) is not None or any(named)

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


class _Written(Record):
    model_config = ConfigDict(extra="allow")


@cache
def _shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}


@lru_cache(maxsize=32)
def _parsed(kind: type[Policy], path: Path, text: str, *_places: Path) -> Policy:
    """A policy protects its own file, so the same text in another place is another policy."""
    policy = read_yaml(path, kind, tell_unquoted=True, text=text)
    vars(policy)["path"] = path  # No field, so that two copies of a policy are equal.
    return policy


@cache
def _written(name: str) -> dict[str, Any]:
    return read_yaml(SHIPPED / f"{name}.yaml", _Written).model_dump()


def _by_default(action: Action) -> Decision:
    return Decision(action=action, reasons=("No rule matches this call.",), rules=("(default)",))


def _by_rule(rule: CompiledRule, truth: Truth, facts: CallFacts) -> Decision:
    """With the first value of each tested argument that made the rule fire."""
    reasons, origins = [rule.reason], []
    found = list(deciding(rule.expression, facts))
    for each, item in found:
        name = each.selection.argument
        if item and each.selection.pieces in OF_A_COMMAND:
            if isinstance(item.value, str) and UNKNOWN not in item.value:
                reasons.append(f'That is because of "{item.value:.120}".')
        elif item:
            origins.append(facts.origin(item.argument, item.value))
            if name not in (item.argument, ANY_ARGUMENT) and rule.action is not Action.ALLOW:
                reasons.append(f'No rule covers "{item.argument:.60}", so it is held to "{name}".')
        elif each.if_missing is Truth.CANNOT_TELL and facts.select(each.selection):
            reasons.append(f'"{name}" is missing.')
    reasons += facts.remarks(rule, found[0][1] if found else None)
    if truth is not Truth.YES:
        reasons.append(CANNOT_TELL)
    return Decision(
        action=rule.action,
        reasons=tuple(reasons),
        rules=(rule.id,),
        origins=tuple(origins),
        remedies=(rule.remedy,) * bool(rule.remedy),
    )


def policy_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Policy.model_json_schema()
