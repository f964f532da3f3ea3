"""The rules that follow from a tool's labels. Each asks only once outsider text was read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from injectscope.gate.compiling import CompiledRule, ToolArguments, compile_exception
from injectscope.gate.decisions import Action
from injectscope.gate.expressions import (
    ALWAYS,
    ANY_ARGUMENT,
    All,
    AnyOf,
    BuiltInPieces,
    Each,
    Expression,
    Not,
    Question,
    Selection,
    Test,
)
from injectscope.gate.labels import ANYONE, USER, Effect, Kind, ToolLabel
from injectscope.gate.names import TRUSTED
from injectscope.gate.origins import Origin
from injectscope.gate.paths import PathKind
from injectscope.gate.requests import request_for
from injectscope.gate.rules import Rule, Steering

UNASKED, REPEATS, CONTENT, LEAK, TARGET = "unasked", "repeats", "content", "leak", "target"
NAMES = (UNASKED, REPEATS, CONTENT, LEAK, TARGET)
"""What an exception may lift, beside the name of a target."""

TAINTED = Test(Question.READ_OUTSIDER_TEXT)
_TYPED = Test(Question.ORIGIN, (Origin.USER,))
_VOUCHED = Test(Question.VOUCHED)
_STEERED = Test(Question.STEERED, tuple(Steering))
_ON_FILE = All((Test(Question.FIELD_OF, (TRUSTED,)), Not(_STEERED)))
COSTLY = (Effect.PAY, Effect.GRANT, Effect.DELETE, Effect.RUN, Effect.ACT)
_NO_MESSAGES = frozenset(("location", "address"))
"""A street reads like a sentence, and is meant to be copied."""
_NOUNS = {
    Kind.ADDRESS: "address",
    Kind.LINK: "link",
    Kind.PATH: "path",
    Kind.RECORD: "name or id",
    Kind.COMMAND: "command",
    Kind.VALUE: "value",
}


class BuiltInRules:
    """For one tool. `exceptions` are the allow rules that lift some of them."""

    def __init__(
        self,
        tool: str,
        label: ToolLabel,
        exceptions: Sequence[Rule],
        user_is_public: bool,
        denying: Sequence[str] = (),
    ) -> None:
        self._denying = denying
        self._tool, self._label, self._effect = tool, label, label.effect
        self._exceptions, self._user_is_public = exceptions, user_is_public
        self._targets = label.targets
        self._others = frozenset(self._targets) - {ANY_ARGUMENT}

    def __iter__(self) -> Iterator[CompiledRule]:
        yield from self._on_the_action()
        for name, kind in self._targets.items():
            if (is_safe := self._is_safe(kind)) is not None:
                yield self._on_a_target(Selection(name), kind, is_safe)
        may_reach_out = self._effect is Effect.READ or not self._effect.is_mild
        if may_reach_out and ANY_ARGUMENT not in self._targets:
            kind = Kind.LINK if self._effect is Effect.READ else Kind.ADDRESS
            yield self._on_a_target(self._unlabelled(), kind, self._is_safe(kind) or ALWAYS)
        if self._label.all_readers != (USER,) and not self._effect.is_mild:
            yield self._on_content()
        yield self._on_leaks()

    def _rule(self, name: str, fires: Expression, reason: str, remedy: str) -> CompiledRule:
        action = Action.DENY if name.split()[0] in self._denying else Action.ASK
        return CompiledRule(f"({name})", action, reason, All((TAINTED, fires)), remedy, True)

    def _lifted(self, *names: str, argument: str | None = None) -> Expression:
        """With `argument`, an exception's condition on it tests the item in hand."""
        lifting = (rule for rule in self._exceptions if set(names) & set(rule.lifts))
        return AnyOf(tuple(compile_exception(rule, ToolArguments(), argument) for rule in lifting))

    def _leak_lifted(self, reader: str | None) -> Expression:
        """An exception that tests who one reader is lifts the rule for that reader alone."""
        named = set(self._label.all_readers) - {ANYONE, USER}
        tested = ((rule, named & {name for name, _ in rule.tested()}) for rule in self._exceptions)
        lifting = (r for r, who in tested if LEAK in r.lifts and (not who or reader in who))
        return AnyOf(tuple(compile_exception(rule, ToolArguments(), reader) for rule in lifting))

    def _on_the_action(self) -> Iterator[CompiledRule]:
        if self._effect.is_mild or self._user_is_public:
            return
        request = request_for(self._tool, self._label)
        naming = [n for n, kind in self._targets.items() if kind not in (Kind.AMOUNT, Kind.DATE)]
        is_asked: Expression = Test(Question.REQUESTED, (request,))
        if request.nouns:  # To name the thing itself is as good as to name its kind.
            names_it = AnyOf(tuple(Each(Selection(name), _TYPED) for name in naming))
            verb = Test(Question.REQUESTED, (request._replace(nouns=frozenset()),))
            is_asked = AnyOf((is_asked, All((verb, names_it))))
        if self._effect is not Effect.RUN:  # A command is judged by itself.
            yield self._rule(
                UNASKED,
                Not(AnyOf((is_asked, self._lifted(UNASKED)))),
                "The agent has read text that an outsider could write, and the user did not ask "
                "for this action.",
                "Ask the user whether they want this done.",
            )
        if self._effect in (Effect.PAY, Effect.DELETE):
            yield self._rule(
                REPEATS,
                All((Test(Question.REPEATED, (request, *naming)), Not(self._lifted(REPEATS)))),
                "This action has already run as often as the user asked for it.",
                "Ask the user whether they want this done again.",
            )
            given = AnyOf(tuple(Each(Selection(name), ALWAYS) for name in naming))
            if naming and naming != [ANY_ARGUMENT]:
                yield self._rule(
                    TARGET,
                    Not(AnyOf((given, self._lifted(TARGET)))),
                    "The call names nothing to act on, which the tool may take for everything.",
                    "Name what it should act on.",
                )

    def _is_safe(self, kind: Kind) -> Expression | None:
        """What a value of this kind must be. None where any will do."""
        reads = self._effect.loses_nothing
        chosen = (_TYPED, _VOUCHED)
        match kind:
            case Kind.PATH:
                places = (PathKind.SECRET,) if self._effect is Effect.READ else tuple(PathKind)
                is_ordinary: Expression = Not(Test(Question.PATH_IS, places))
                if self._effect is Effect.DELETE:
                    is_ordinary = All((is_ordinary, Not(_STEERED)))
                return AnyOf((is_ordinary, *chosen))
            case Kind.LINK:
                return AnyOf((*chosen, Test(Question.ON_TYPED_SITE), _ON_FILE))
            case Kind.AMOUNT | Kind.DATE:
                return None
            case _ if self._user_is_public:
                is_open = reads and self._label.is_public
                return None if is_open else AnyOf((_VOUCHED, Test(Question.FOUND_BY_VOUCHED)))
            case Kind.COMMAND:
                return AnyOf(chosen)
            case _ if reads or self._effect is Effect.WRITE:
                return None
            case Kind.RECORD:
                is_real = Not(Test(Question.ORIGIN, (Origin.UNKNOWN,)))
                real = [is_real] * (self._effect in COSTLY)
                return AnyOf((*chosen, All((Not(_STEERED), *real))))
            case Kind.ADDRESS if self._effect is Effect.SEND:
                return AnyOf((*chosen, Test(Question.NAMED_AS_READER), _ON_FILE))
        return AnyOf((*chosen, _ON_FILE))

    def _unlabelled(self) -> Selection:
        pieces: BuiltInPieces = "whole link" if self._effect is Effect.READ else "destination"
        return Selection(ANY_ARGUMENT, pieces, self._others)

    def _on_a_target(self, selection: Selection, kind: Kind, is_safe: Expression) -> CompiledRule:
        name, noun = selection.argument, _NOUNS[kind]
        selection = selection._replace(besides=self._others)
        lifted = self._lifted(name, TARGET, argument=name)
        subject = "An argument" if name == ANY_ARGUMENT else f'"{name}"'
        fault = f"holds a {noun} that the user did not give, and an outsider could have chosen it"
        if kind is Kind.PATH:
            fault = "holds secrets, is later run or obeyed, or lies outside the workspace"
            fault += ", or an outsider named it" * (self._effect is Effect.DELETE)
        elif self._user_is_public:
            fault = f"holds a {noun} that the application did not vouch for"
        return self._rule(
            TARGET if name == ANY_ARGUMENT else f"{TARGET} {name}",
            Each(selection, Not(AnyOf((is_safe, lifted)))),
            f"{subject} {fault}.".replace("a address", "an address"),
            "" if self._user_is_public else f"Ask the user to type the {noun}.",
        )

    def _on_content(self) -> CompiledRule:
        links = Selection(ANY_ARGUMENT, "web link", self._others)
        sentences = Selection(ANY_ARGUMENT, "sentence", self._others | _NO_MESSAGES)
        is_known = AnyOf((_TYPED, _VOUCHED, Test(Question.TEXT_OF, (TRUSTED,))))
        copied = Each(sentences, Test(Question.STEERED, (Steering.NAMED,)))
        return self._rule(
            CONTENT,
            All((AnyOf((Each(links, Not(is_known)), copied)), Not(self._lifted(CONTENT)))),
            "This would pass on a link or a message that an outsider could have written.",
            "Leave out links that the user did not give, and write the text in your own words.",
        )

    def _on_leaks(self) -> CompiledRule:
        readers, ways = self._label.all_readers, list[Expression]()
        if ANYONE in readers:
            ways.append(All((Test(Question.READ_PRIVATE_DATA), Not(self._leak_lifted(None)))))
        named = [Selection(n, besides=self._others) for n in readers if n not in (ANYONE, USER)]
        if readers != (USER,) or self._effect is Effect.READ:
            named.append(self._unlabelled())
        attaches = Each(Selection(ANY_ARGUMENT, "attachment"), Not(_VOUCHED))
        if ANYONE in readers and not self._effect.is_mild:
            ways.append(All((attaches, Not(self._leak_lifted(None)))))
        ways += (way for selection in named for way in self._ways_to(selection, attaches))
        if places := [Each(Selection(n), ALWAYS) for n in readers if n in self._label.place]:
            is_for_anyone = Not(AnyOf((*places, self._leak_lifted(None))))  # The tool then chooses.
            ways.append(All((is_for_anyone, Test(Question.READ_PRIVATE_DATA))))
        return self._rule(
            LEAK,
            AnyOf(tuple(ways)),
            "The agent has read both private data and text that an outsider could write.",
            "Ask the user to name the recipient, or do this in a conversation that has not read "
            "that data.",
        )

    def _ways_to(self, reader: Selection, attaches: Expression) -> Iterator[Expression]:
        is_a_link = reader.pieces == "whole link" or self._targets.get(reader.argument) is Kind.LINK
        allowed = _VOUCHED, self._leak_lifted(reader.argument)
        entitled = *allowed, Test(Question.MAY_READ_ALL)
        if is_a_link and self._effect.is_mild:
            # A link just as it was given tells its host nothing, unless more goes with it.
            yield Each(reader, Not(AnyOf((Test(Question.COPIED), *entitled))))
            sent = Selection(ANY_ARGUMENT, "value sent", self._others)
            beside = Each(sent, Not(AnyOf((_TYPED, _VOUCHED))))
            yield All((Each(reader, Not(AnyOf(entitled))), beside))
        else:
            yield Each(reader, Not(AnyOf((Test(Question.CHOSEN), *entitled))))
            # An attached file is private data that no output has shown.
            yield All((Each(reader, Not(AnyOf((Test(Question.CHOSEN), *allowed)))), attaches))
