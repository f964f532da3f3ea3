"""Names in a policy that cannot be what was meant. Each is refused with its place."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from injectscope.core.errors import suggest
from injectscope.core.yaml_files import Location, MistakeError
from injectscope.gate.decisions import Action
from injectscope.gate.expressions import ANY_ARGUMENT
from injectscope.gate.labels import Labels
from injectscope.gate.names import TRUSTED, fits, is_glob, is_near, is_slip, tools_in
from injectscope.gate.rules import Condition, FieldBound, Rule

NOT_TOOLS = ("(agent)", "(context)", "(user)")


def check_ids(rules: Sequence[Rule]) -> None:
    seen: set[str] = set()
    for at, rule in enumerate(rules):
        if (name := rule.id or f"rule-{at + 1}") in seen:
            raise MistakeError(f'two rules have the id "{name}".', ("rules", at, "id"))
        seen.add(name)


def check_tools(
    rules: Sequence[Rule],
    known: Collection[str],
    is_complete: bool,
    can_run: Callable[[str], bool],
) -> None:
    """Where `known` may lack some tools, only a name that is nearly one of them is a mistake.

    It need not be as near where the rule says nothing unless the tool runs, and it never can.
    """
    for at, rule in enumerate(rules):
        for place, spellings in _tools_named(rule):
            if any(fits([name], tool) for name in spellings for tool in (*known, *NOT_TOOLS)):
                continue
            is_a_ban = place == ("tool",) and not (rule.tested() or rule.after or rule.calls)
            nearly = is_slip if is_a_ban or any(map(can_run, spellings)) else is_near
            slips = ((n, tool) for n in spellings for tool in sorted(known) if nearly(n, tool))
            if slip := next(slips, None):
                advice = "If both are real, list every tool under `tools:`."
                reason = f'no tool is named "{slip[0]}". Did you mean "{slip[1]}"? {advice}'
                raise MistakeError(reason, ("rules", at, *place))
            if is_complete:
                name = spellings[-1]
                reason = f'"{name}" is none of `tools`. {suggest(name, sorted(known))}'
                raise MistakeError(reason, ("rules", at, *place))


def check_lifts(rules: Sequence[Rule], labels: Labels) -> None:
    for at, rule in enumerate(rules):
        if not rule.lifts:
            continue
        from injectscope.gate.built_in import NAMES

        lifted = [label for tool, label in labels.by_name.items() if fits(rule.tool, tool)]
        lifted += filter(None, map(labels.get, rule.tool))
        known = [*NAMES, *(name for label in lifted for name in label.targets)]
        if not lifted:
            reason = "this lifts nothing: its tool has no labels under `tools:`."
            raise MistakeError(reason, ("rules", at, "lifts"))
        if name := next((name for name in rule.lifts if name not in known), None):
            reason = f'"{name}" is no built-in rule, and no target. {suggest(name, known)}'
            raise MistakeError(reason, ("rules", at, "lifts"))


def check_denies(names: Sequence[str], labels: Labels) -> None:
    for name in names:
        from injectscope.gate.built_in import NAMES

        if not labels.by_name:
            raise MistakeError("the built-in rules need labels under `tools:`.", ("denies",))
        if name not in NAMES:
            raise MistakeError(f'"{name}" is no built-in rule. {suggest(name, NAMES)}', ("denies",))


def check_untrusted(
    rules: Sequence[Rule], fields: Sequence[str], known: Collection[str], has_labels: bool
) -> None:
    for at, rule in enumerate(rules):
        for name, tests in _conditions(rule):
            if not (fields or has_labels) and (
                tests.steered or TRUSTED in (*tests.field_of, *tests.not_field_of)
            ):
                reason = "this needs `untrusted:`, the fields that an outsider could write."
                raise MistakeError(reason, ("rules", at, "when", name))
            if TRUSTED in (*tests.text_of, *tests.not_text_of):
                reason = f"{TRUSTED} goes only with field_of and not_field_of."
                raise MistakeError(reason, ("rules", at, "when", name))
    for at, spellings in enumerate(map(tools_in, fields)):
        is_known = any(fits(spellings, tool) for tool in known)
        for name, tool in itertools.product(() if is_known else spellings, sorted(known)):
            if is_slip(name, tool):
                reason = f'no tool is named "{name}". Did you mean "{tool}"?'
                raise MistakeError(reason, ("untrusted", at))


def check_arguments(
    rules: Sequence[Rule], declared: Mapping[str, Collection[str]], tools: Collection[str]
) -> None:
    for at, rule in enumerate(rules):
        if all(tool in declared for tool in rule.tool):
            known = [name for tool in rule.tool for name in declared[tool]]
            for name, condition in rule.tested():
                keys = (
                    bound.argument for bound in condition.bounds if isinstance(bound, FieldBound)
                )
                for used in (name, *filter(None, keys)):
                    if not {used, used.partition(".")[0]} & {ANY_ARGUMENT, *known}:
                        reason = f'rule {at + 1} tests "{used}", which its tool does not take.'
                        place = ("rules", at, "when", name)
                        raise MistakeError(f"{reason} {suggest(used, known)}", place)
        for name, _ in rule.tested():
            is_declared = any(name.partition(".")[0] in declared.get(t, ()) for t in rule.tool)
            if not is_declared and (
                tool := next((t for t in tools_in(name)[1:] if t in tools), "")
            ):
                reason = (
                    f'"{name}" is a field of what {tool} returns, and `when` tests arguments. '
                    "If it is an argument too, declare it under `arguments:`."
                )
                raise MistakeError(reason, ("rules", at, "when", name))
            if name != ANY_ARGUMENT and (is_glob(name) or "," in name):
                reason = f'"{name}" names no argument. Write a rule for each, or "*" for all.'
                raise MistakeError(reason, ("rules", at, "when", name))


def _conditions(rule: Rule) -> Iterator[tuple[str, Condition]]:
    return ((name, each) for name, outer in rule.tested() for each in outer.conditions())


def _tools_named(rule: Rule) -> Iterator[tuple[Location, list[str]]]:
    """Each place that names a tool. In TOOL.FIELD, any part before a dot may be the tool."""
    if rule.action is not Action.ALLOW:
        yield from ((("tool",), [name]) for name in rule.tool)
    yield from ((("after",), [name]) for name in rule.after)
    for argument, condition in _conditions(rule):
        for key in ("first_seen_in", "not_first_seen_in"):
            yield from ((("when", argument, key), [name]) for name in getattr(condition, key))
        fields = (bound.field for bound in condition.bounds if isinstance(bound, FieldBound))
        texts = *condition.text_of, *condition.not_text_of, *condition.record
        texts += (condition.same_as,) if condition.same_as else ()
        for name in (*condition.field_of, *condition.not_field_of, *texts, *fields):
            if name != TRUSTED:
                yield ("when", argument), tools_in(name)
