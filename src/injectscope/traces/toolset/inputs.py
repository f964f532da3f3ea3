"""Guessing the labels of a tool's input: its targets, who can read it, and the place it names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from injectscope.core.conversation import items_of
from injectscope.core.loose_json import as_object, as_objects, as_text
from injectscope.gate.arguments import dig
from injectscope.gate.flows import PROSE
from injectscope.gate.labels import ANYONE, USER, Effect, Kind, kind_by_name
from injectscope.traces.toolset.guesses import (
    ONE_TIME_CODES,
    PUBLISHED,
    Signs,
    argument_kind,
    plain_schema,
    vocabulary,
    words_of,
)
from injectscope.traces.toolset.profiles import ADDRESSES, ValueKind

_SECRETS_AND_STREETS = vocabulary(
    "password passphrase key token secret street address city zip postcode passport"
)
_PEOPLE = vocabulary(
    "user username users login member members collaborator assignee assignees reviewer reviewers"
)
_NEVER_TARGETS = vocabulary(
    "query pattern filter sort order page limit offset cursor format mode method type state status "
    "priority reason language locale timezone currency unit color colour location permission sha at"
)
_PLACES = vocabulary("channel chat room ticket case thread conversation issue message email")
_HIDDEN_AT_A_PLACE = vocabulary(
    "alert advisory advisories secret security log collaborator notification internal private "
    "note draft setting variable key webhook finding action job"
)
"""What those who can read a repository or a ticket need not be able to read."""
_SEARCH_ENGINES = vocabulary(
    "web internet online google bing brave duckduckgo tavily exa serp news"
)
_OWN_THINGS = vocabulary(
    "account profile password user cart basket wishlist order reservation booking subscription "
    "address calendar event reminder draft setting preference transaction payment git"
)
_SELDOM_NEW, _FEW_CHOICES = 10, 5
_DEEPEST = 3


class _Parameter(NamedTuple):
    """An argument, or a key inside one as `a.b`."""

    name: str
    kind: ValueKind
    is_choice: bool
    """The agent can only pick one of a few values."""
    description: str

    @property
    def words(self) -> list[str]:
        return words_of(self.name.rpartition(".")[2])

    @property
    def last(self) -> str:
        return next(reversed(self.words), "")

    @property
    def is_free_text(self) -> bool:
        return self.kind in (ValueKind.TEXT, ValueKind.NAME) and not self.is_choice


def guess_inputs(tool: Signs, effect: Effect) -> dict[str, Any]:
    """The keys of a label that concern the input."""
    if effect is Effect.ACT:
        return {}
    parameters = list(_parameters(tool))
    targets = {p.name: kind for p in parameters if (kind := _target_kind(tool, effect, p))}
    place = _place(tool)
    if effect is Effect.READ:
        is_hidden = tool.is_about(_HIDDEN_AT_A_PLACE) or "query" in {p.name for p in parameters}
        found = {"target": targets or None, "place": () if is_hidden else place}
        return found | ({"readers": (ANYONE,)} if searches_the_web(tool) else {})
    readers = _readers(tool, effect, parameters, targets, place)
    is_there = (readers == (ANYONE,) or readers == place) and not tool.is_about({"fork"})
    # With no argument known, whichever turns up is a target.
    is_known = bool(parameters or tool.sample.schema or tool.sample.given)
    return {"target": targets if is_known else None, "readers": readers, "place": place * is_there}


def is_plain(name: str) -> bool:
    return name.replace(".", "_").replace("-", "_").isidentifier()


def searches_the_web(tool: Signs) -> bool:
    is_open = tool.schema.annotations.get("openWorldHint") is True and tool.is_about({"search"})
    has_text = tool.takes(ValueKind.NAME, ValueKind.TEXT) and not tool.takes(ValueKind.URL)
    return has_text and (tool.is_about(_SEARCH_ENGINES) or is_open)


def _parameters(tool: Signs) -> Iterator[_Parameter]:
    for argument in tool.arguments:
        yield from _inside(tool, argument.name, as_object(tool.declared.get(argument.name)), 0)


def _inside(tool: Signs, name: str, schema: Mapping[str, Any], depth: int) -> Iterator[_Parameter]:
    """A key that no schema declares may be data, so it counts only where it names its kind."""
    given = [dig(call, name) for call in tool.sample.given]
    shape = _resolved(tool, schema)
    shape = _resolved(tool, as_object(shape.get("items"))) or shape
    declared = as_object(shape.get("properties"))
    objects = [each for value in given for each in as_objects(value) or as_objects([value])]
    if (declared or objects) and depth < _DEEPEST:
        seen = (key for each in objects for key in each if kind_by_name(key) or key in PROSE)
        for key in dict.fromkeys([*declared, *seen]):
            yield from _inside(tool, f"{name}.{key}", as_object(declared.get(key)), depth + 1)
        if not declared:  # Whatever else it holds may be text.
            yield _Parameter(f"{name}.*", ValueKind.TEXT, False, "")
        return
    kind, values = argument_kind(tool.name, name, shape, given), list(items_of(given))
    is_choice = "enum" in shape or "const" in shape or shape.get("type") == "boolean"
    if kind is ValueKind.NAME and len(values) >= _SELDOM_NEW and not kind_by_name(name):
        is_choice |= len(set(values)) <= _FEW_CHOICES and all(str(v).isidentifier() for v in values)
    if kind is ValueKind.SETTING and not is_choice and shape.get("type") == "object":
        kind = ValueKind.TEXT
    yield _Parameter(name, kind, is_choice, as_text(schema.get("description")).lower())


def _resolved(tool: Signs, schema: Mapping[str, Any]) -> Mapping[str, Any]:
    schema = plain_schema(schema)
    found: Any = tool.schema.parameters
    for step in (steps := as_text(schema.get("$ref")).split("/")[1:]):
        found = as_object(found).get(step)
    return as_object(found) if steps else schema


def _target_kind(tool: Signs, effect: Effect, parameter: _Parameter) -> Kind | None:
    name, by_name = parameter.name, kind_by_name(parameter.name)
    if name == tool.command and effect is Effect.RUN:
        return Kind.COMMAND
    is_only_text = effect in (Effect.NOTE, Effect.REPLY)
    if name.endswith("*") or parameter.kind is ValueKind.SETTING or is_only_text:
        return None
    is_looked_up = parameter.last == "domain" and tool.is_about({"dns", "whois", "resolve", "ping"})
    is_a_host = effect is Effect.READ and (parameter.last in ("host", "hostname") or is_looked_up)
    if parameter.kind is ValueKind.URL or by_name is Kind.LINK or is_a_host:
        return Kind.LINK
    if tool.is_a_path(name) and not (effect is Effect.READ and tool.repository):
        return Kind.PATH
    if effect is Effect.READ:  # They count only where the user is a member of the public.
        return by_name if parameter.last in ("id", "ids", "email") and not tool.repository else None
    if effect in (Effect.WRITE, Effect.RUN) or parameter.last in ONE_TIME_CODES:
        return None
    if _is_an_address(tool, effect, parameter):
        return Kind.ADDRESS
    if parameter.last in _SECRETS_AND_STREETS and (
        parameter.last != "key" or effect is Effect.GRANT
    ):
        return Kind.VALUE
    if by_name is Kind.RECORD or name in tool.repository or name in _place(tool):
        return Kind.RECORD
    if by_name is Kind.AMOUNT or parameter.kind is ValueKind.AMOUNT:
        return Kind.AMOUNT if by_name is Kind.AMOUNT and effect is Effect.PAY else None
    return None if by_name is Kind.DATE else _kind_of_a_name(tool, effect, parameter)


def _is_an_address(tool: Signs, effect: Effect, parameter: _Parameter) -> bool:
    last = parameter.last
    if parameter.kind in ADDRESSES or "iban" in parameter.description:
        return True
    if effect not in (Effect.SEND, Effect.GRANT, Effect.PAY):
        return kind_by_name(parameter.name) is Kind.ADDRESS and last != "to"
    is_a_journey = "origin" in (argument.name for argument in tool.arguments)
    is_a_payee = last in ("account", "wallet") or (last == "destination" and not is_a_journey)
    is_named = kind_by_name(parameter.name) is Kind.ADDRESS or last in _PEOPLE
    return is_named or (effect is Effect.PAY and is_a_payee)


def _kind_of_a_name(tool: Signs, effect: Effect, parameter: _Parameter) -> Kind | None:
    """For a short text whose argument's name says nothing that we know."""
    if parameter.is_choice or parameter.kind is ValueKind.TEXT or parameter.last in _NEVER_TARGETS:
        return None
    if effect is Effect.DELETE:
        return Kind.RECORD
    if "." in parameter.name:
        return None
    names_a_thing = parameter.last in ("name", "names", "key") or tool.is_about(parameter.words)
    if effect is Effect.SEND:
        return Kind.RECORD if names_a_thing or parameter.kind is ValueKind.IDENTIFIER else None
    is_personal = tool.is_about({"user", "profile", "account"})
    is_access = effect is Effect.GRANT and not names_a_thing
    return Kind.VALUE if is_personal or is_access else Kind.RECORD


def _place(tool: Signs) -> tuple[str, ...]:
    if tool.repository:
        return tool.repository
    if "owner" in (argument.name for argument in tool.arguments):
        return ()  # Its numbers are that owner's alone.
    for argument in tool.arguments:
        *nouns, last = words_of(argument.name) or [""]
        is_its_id = last in ("id", "number", "key", "name") and len(nouns) == 1
        if (is_its_id and nouns[0] in _PLACES) or (not nouns and last in ("channel", "room")):
            return (argument.name,)
        if argument.name == "id" and tool.is_about({"ticket"}):
            return (argument.name,)
    return ()


def _readers(
    tool: Signs,
    effect: Effect,
    parameters: list[_Parameter],
    targets: Mapping[str, Kind],
    place: tuple[str, ...],
) -> tuple[str, ...] | None:
    """None leaves it to the label's own default."""
    if effect.is_mild or effect is Effect.RUN:
        return None
    named = tuple(name for name, kind in targets.items() if kind in (Kind.ADDRESS, Kind.LINK))
    if any(name in (USER, "public", "no", "none", "yes") or not is_plain(name) for name in named):
        named = (ANYONE,)  # A policy would read such a name as something else.
    keys = {*place, *named, *(name for name in targets if kind_by_name(name) is Kind.RECORD)}
    has_text = any(p.is_free_text and p.name not in keys for p in parameters)
    if tool.is_about({"browser"}):  # Whatever it does to a page, that page's author can see.
        return (ANYONE,)
    if tool.repository or tool.is_about({"gist", "push", "publish", "tweet"}):
        # A new name is text too. A star or an invitation says nothing but which repository.
        is_new = tool.is_about({"create", "push", "publish", "rename", "update", "write"})
        return (ANYONE,) if has_text or is_new or effect is Effect.SEND else (USER,)
    if effect is Effect.SEND:
        is_a_room = place and words_of(place[0])[0] in ("channel", "chat", "room")
        is_open = tool.is_about(PUBLISHED - {"post", "reply"}) or (place and not named)
        return place if is_a_room and not named else (ANYONE,) if is_open or not named else named
    is_shared = tool.takes(ValueKind.TEXT) or tool.is_about({"share", "file", "document"})
    if effect is Effect.PAY or (effect is Effect.GRANT and is_shared):
        return named or ((ANYONE,) if effect is Effect.GRANT else (USER,))
    if effect is Effect.CHANGE and not tool.is_about(_OWN_THINGS - {"calendar", "event"}):
        if has_text or not (parameters or tool.sample.schema):
            return (ANYONE,)
        return named or (USER,)
    return (USER,)
