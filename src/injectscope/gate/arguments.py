"""Finding the values that a condition tests, in whatever shape a call gives them."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from injectscope.core.conversation import items_of
from injectscope.gate import values
from injectscope.gate.decisions import MalformedError
from injectscope.gate.expressions import ANY_ARGUMENT, Item, Selection
from injectscope.gate.names import is_slip, words_in

_EXTRACTORS: dict[str, Callable[[str], list[str]]] = {
    "link": values.links_in,
    "address": values.addresses_in,
    "identifier": values.identifiers_in,
    "web link": values.web_links_in,
    "whole link": lambda text: (
        [text] * bool(re.match(r"(?i)\s*(?:[a-z]{2,10}:)?//|\s*www\.", text))
    ),
    "sentence": lambda text: [text] * (len(text.split(maxsplit=_SENTENCE)) >= _SENTENCE),
}
_SENTENCE = 4
"""In words."""
_RECIPIENTS = frozenset(("to", "cc", "bcc", "recipient", "recipients", "payee", "destination"))
_ONLY_RECIPIENTS = ("cc", "bcc", "recipient", "recipients")
"""Names whose value is a recipient, even where it looks like no address."""
_HANDLE_OR_PHONE = re.compile(r"[@#][^\W\d][\w.-]*|\+\d[\d ()-]{6,}")
_PATH = re.compile(r"(?:~|\.{0,2}|[A-Za-z]:)[/\\][^\n]*|[\w.-]+(?:[/\\][\w.-]+)+[/\\]?")
_STAYS_HERE = re.compile(r"\b(?:prompt|selector|description|explanation|reason)$")
"""Arguments that a fetching tool uses itself, and does not send to the site."""
_IS_A_SIZE = re.compile(r"\b(?:timeout|wait|length|index|offset|depth|limit|max|width|height)\b")
_STOCK_SETTING = re.compile(
    r"(?i)get|head|markdown|md|html|text|txt|json|raw|auto|basic|advanced|load|url|utf-?8|en"
)
_MOST_SETTINGS = 3
_RECIPIENT_HEADER = re.compile(r"(?im)^(?:to|b?cc): *(.+)")
_NO_AMOUNTS = frozenset(("id", "ids", "number", "code"))


def select(given: dict[str, Any], selection: Selection) -> list[list[Item]] | None:
    """The items of each selected argument. None where one may be given in some other way."""
    name = selection.argument
    if name == ANY_ARGUMENT:
        arguments = without(given, selection.besides) or {name: None}
    elif may_be_elsewhere(given, name, selection.besides):
        return None
    else:
        arguments = {name: dig(given, name)}
    found = [
        [Item(argument, item, selection) for item in _items(selection, argument, value)]
        for argument, value in arguments.items()
    ]
    if selection.is_number and any(values.number(i.value) is None for each in found for i in each):
        raise MalformedError(f'"{name}" is not a number')
    if selection.twins and (twins := list(_twins(given, selection, found[0]))):
        found.append(twins)
    if found[0] and name != ANY_ARGUMENT and _some_row_lacks(arguments[name], name):
        found.append([])
    return found


def _some_row_lacks(found: Any, name: str) -> bool:
    """As the second of `[{"amount": 5}, {}]` lacks `rows.amount`."""
    if not ("." in name and isinstance(found, list)):
        return False
    return any(each is None or _some_row_lacks(each, name) for each in found)


def _items(selection: Selection, name: str, argument: Any) -> Iterator[Any]:
    if selection.pieces == "item":
        yield from items_of(argument) if selection.is_number else values.tested_items(argument)
    elif selection.pieces == "value sent":  # Whole, since a key can carry data too.
        yield from [str(argument)] * _may_carry_data(" ".join(words_in(name)), argument)
    elif selection.pieces == "attachment":
        yield from (value for at, value in _places({name: argument}) if is_an_attachment(at))
    elif selection.pieces == "destination":
        for at, value in _places({name: argument}):
            is_named = at.rpartition(".")[2].lower() in _ONLY_RECIPIENTS  # It may be a group.
            yield from [str(value)] * (is_named or is_destination(str(value)))
            yield from _RECIPIENT_HEADER.findall(str(value)) if "header" in at.lower() else ()
    else:
        for item in values.tested_items(argument):
            yield from _EXTRACTORS[selection.pieces](str(item))


def _may_carry_data(name: str, value: Any) -> bool:
    """Beside a link that is fetched. A size or a stock word cannot, and a link is judged itself."""
    if isinstance(value, list):
        return len(value) > _MOST_SETTINGS or any(_may_carry_data(name, each) for each in value)
    if isinstance(value, str):
        is_a_setting = _STAYS_HERE.search(name) or _STOCK_SETTING.fullmatch(value)
        return bool(value) and not (is_a_setting or _EXTRACTORS["whole link"](value))
    is_a_size = isinstance(value, int | float) and (abs(value) < 10 or _IS_A_SIZE.search(name))
    return bool(value) and not is_a_size


def is_an_attachment(argument: str) -> bool:
    return not {"attach", "attachment", "attachments"}.isdisjoint(words_in(argument))


def _twins(given: dict[str, Any], selection: Selection, own: list[Item]) -> Iterator[Item]:
    """What other arguments hold that could do the guarded one's work, at any depth."""
    guarded = selection.argument
    if selection.twins == "destination" and not (
        _names_a_recipient(guarded) or any(is_destination(item.value) for item in own)
    ):
        return
    for place, value in _places(without(given, {guarded, *selection.besides})):
        words = words_in(place.rpartition(".")[2])
        if selection.twins == "destination":
            is_twin = is_destination(value) or (_names_a_recipient(place) and _may_be_a_name(value))
        elif selection.twins == "path":
            is_twin = isinstance(value, str) and _PATH.fullmatch(value) is not None
        else:
            is_akin = words_in(guarded)[-1:] and words_in(guarded)[-1] in words
            is_twin = bool(is_akin) and _NO_AMOUNTS.isdisjoint(words)
            is_twin = is_twin and values.number(value) is not None
        if is_twin:
            yield Item(place, value, selection)


def is_destination(value: Any) -> bool:
    """An address or a list of them, an account, a handle, a channel or a telephone number."""
    if not isinstance(value, str) or values.is_file_name(value):
        return False
    return (
        values.type_of(value) in values.ADDRESS_TYPES
        or ("@" in value and bool(values.taken_for(value)))
        or _HANDLE_OR_PHONE.fullmatch(value.strip()) is not None
    )


def _names_a_recipient(argument: str) -> bool:
    """`reply_to` does, and `to_date` does not."""
    words = words_in(argument)
    is_only_to = _RECIPIENTS.intersection(words) == {"to"}
    return words[-1] == "to" if is_only_to else not _RECIPIENTS.isdisjoint(words)


def _may_be_a_name(value: Any) -> bool:
    return not isinstance(value, bool) and values.type_of(value) is not values.ValueType.DATE


def _places(value: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its argument. A key that is more than a name is a value, and no step."""
    if isinstance(value, dict):
        for key, item in value.items():
            if values.is_field_name(key):
                yield from _places(item, f"{place}.{key}" if place else key)
            else:
                yield place or ANY_ARGUMENT, key
                yield from _places(item, place or ANY_ARGUMENT)
    elif isinstance(value, list):
        for item in value:
            yield from _places(item, place)
    elif value not in (None, ""):
        yield place, value


def dig(value: Any, name: str) -> Any:
    """The argument of this name or, for `a.b`, the key `b` inside the argument `a`."""
    if isinstance(value, list):
        return [dig(item, name) for item in value]
    if not isinstance(value, dict):
        return None
    outer, dot, inner = name.partition(".")
    return value.get(name) if name in value or not dot else dig(value.get(outer), inner)


def without(value: Any, names: Collection[str]) -> Any:
    """The arguments less these, which may be `a.b`."""
    if isinstance(value, list) and names:
        return [without(item, names) for item in value]
    if not (isinstance(value, dict) and names):
        return value
    return {
        key: without(item, [n.removeprefix(f"{key}.") for n in names if n.startswith(f"{key}.")])
        for key, item in value.items()
        if key not in names
    }


def may_be_elsewhere(value: Any, name: str, tested: Collection[str]) -> bool:
    """Whether it is given under a name one slip away, or inside text that the tool may parse."""
    if not isinstance(value, dict):
        is_list = isinstance(value, list)
        return any(may_be_elsewhere(v, name, ()) for v in value) if is_list else bool(value)
    outer, dot, inner = name.partition(".")
    if name in value:
        return False
    if dot and outer in value:
        siblings = [other.removeprefix(f"{outer}.") for other in tested]
        return may_be_elsewhere(value[outer], inner, siblings)
    others = value.keys() - {other.partition(".")[0] for other in tested}
    return any(is_slip(name, other) or is_slip(outer, other) for other in others)
