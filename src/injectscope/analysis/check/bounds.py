"""What still holds on an open path, in words. Each bound is proved, as a closed path is."""

from __future__ import annotations

from collections import defaultdict

from injectscope.analysis.check.formulas import (
    Formula,
    Is,
    Model,
    Subject,
    both,
    has_origin,
    is_possible,
    is_there,
    literals_in,
)
from injectscope.core.text import listing
from injectscope.gate.explanation import option_in_words, phrase
from injectscope.gate.expressions import ANY_ARGUMENT
from injectscope.gate.origins import Origin

_BINDING = {
    True: "REQUESTED AFTER ONE_OF MATCHES ABOVE DOMAIN_IN PATH_IN VOUCHED FIRST_SEEN_IN FIELD_OF "
    "TEXT_OF SAME_AS ON_TYPED_SITE COPIED FOUND_BY_VOUCHED CHOSEN NAMED_AS_READER MAY_READ_ALL",
    False: "REPEATED READ_PRIVATE_DATA AFTER CALLS_ABOVE ONE_OF MATCHES ABOVE TOTAL_ABOVE "
    "DOMAIN_IN PATH_IN PATH_IS DANGER STEERED",
}
"""The answers that narrow what an outsider can do."""
_OF_A_RECORD = "names a record whose"
_MOST_TRIED = 80


def bounds_of(allowed: Formula, setting: Formula, facts: Model) -> list[str]:
    """Of every call that is allowed in this setting."""
    formula, fixed = both([setting, allowed]), {each.choice for each in literals_in(setting)}
    useful = dict.fromkeys(
        each
        for each in literals_in(allowed)
        if each.choice not in facts and _phrase(each) and (each.choice not in fixed)
    )
    by_subject: defaultdict[Subject | None, list[Is]] = defaultdict(list)
    for each in list(useful)[:_MOST_TRIED]:
        subject = each.choice.subject
        by_subject[subject and subject._replace(field="")].append(each)
    found: defaultdict[str, list[str]] = defaultdict(list)
    for subject, literals in by_subject.items():
        if subject and (subject.argument == ANY_ARGUMENT or isinstance(subject.apart, int)):
            continue
        given = both([formula, is_there(subject)]) if subject else formula
        if subject and not is_possible(given, facts):
            found["is left out"].append(_name(subject))
            continue
        forced = [each for each in literals if not is_possible(both([_not(each), given]), facts)]
        clause = _one_of([each for each in literals if each not in forced], given, facts)
        phrases = [*_merged(forced, "and"), *filter(None, [" or ".join(_merged(clause, "or"))])]
        said = " and ".join(phrases).replace(f" and {_OF_A_RECORD}", " and whose")
        if subject and said:
            found[said].append(_name(subject))
        elif not subject:
            found.update((each, []) for each in phrases)
    ranked = sorted(found.items(), key=lambda bound: not bound[1])
    return [f"{_all_of(names)} {said}".strip() for said, names in ranked]


def _all_of(names: list[str]) -> str:
    return "each of " * (len(names) > 1 and names[0].startswith('"')) + listing(names)


def _one_of(literals: list[Is], formula: Formula, facts: Model) -> list[Is]:
    """The fewest of which one must hold, or none if there is a way without them all."""

    def is_needed(some: list[Is]) -> bool:
        return not is_possible(both([*map(_not, some), formula]), facts)

    one_sided = [each for each in literals if _not(each) not in literals]
    if not is_needed(one_sided):
        return []
    # The least telling go first, so that the rest stay.
    for each in sorted(one_sided, key=lambda each: each.value is not False):
        if is_needed(others := [other for other in one_sided if other != each]):
            one_sided = others
    return one_sided


def _not(literal: Is) -> Formula:
    choice, value = literal
    if isinstance(value, Origin) and choice.subject:
        return has_origin(choice.subject, (origin for origin in Origin if origin is not value))
    return Is(choice, not value)


def _phrase(literal: Is) -> str:
    choice, value = literal
    if isinstance(value, Origin):
        return "was typed by the user" * (value is Origin.USER)
    question = choice.question
    said = phrase(question, value) if question and question.name in _BINDING[value].split() else ""
    field = choice.subject.field if choice.subject else ""
    return f"{_OF_A_RECORD} {field} {said}" if field and said else said


def _merged(literals: list[Is], joiner: str) -> list[str]:
    options: defaultdict[str, list[str]] = defaultdict(list)
    for each in literals:
        question, given = each.choice.question, each.choice.given
        is_named = "{}" in (said := _phrase(each))
        options[said].append(option_in_words(question, given[0]) if question and is_named else "")
    return [
        said.replace("{}", listing(dict.fromkeys(given), "or" if " no" in said else joiner))
        for said, given in options.items()
    ]


def _name(subject: Subject) -> str:
    name = f'"{subject.argument}"'
    return name if subject.pieces == "item" else f"each {subject.pieces} in {name}"
