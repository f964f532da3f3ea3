"""Finding the values that a condition tests, in whatever shape a call gives them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from injectscope.core.conversation import items_of
from injectscope.gate import values
from injectscope.gate.dangers import is_dangerous
from injectscope.gate.names import is_slip
from injectscope.gate.rules import Condition

_EXTRACTORS = {
    "link": values.links_in,
    "address": values.addresses_in,
    "identifier": values.identifiers_in,
}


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


def items_to_test(condition: Condition, argument: Any) -> Iterator[Any]:
    if condition.each == "item":
        yield from items_of(argument) if condition.bounds else values.tested_items(argument)
    else:
        for item in values.tested_items(argument):
            yield from _EXTRACTORS[condition.each](str(item))


def is_dangerous_together(arguments: dict[str, Any], condition: Condition) -> bool:
    """A command may come as its words, in a list or over several arguments."""
    words = (
        list(map(str, values.tested_items(list(arguments.values())))) if condition.danger else []
    )
    if len(words) < 2 or condition.each != "item":
        return False
    unseen = [d for d in condition.danger if not any(is_dangerous(word, [d]) for word in words)]
    return is_dangerous(" ".join(words), unseen)
