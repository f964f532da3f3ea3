"""Whether an argument is a given value, or may be to the tool that receives it."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from typing import Any

from injectscope.gate import values
from injectscope.gate.canonical import canonical, plain, skeleton
from injectscope.gate.truth import Truth

_WORDS_FOR = {
    True: ("1", "1.0", "y", "yes", "on", "t"),
    False: ("0", "0.0", "n", "no", "off", "f"),
}


def is_value(item: Any, option: Any) -> Truth:
    is_number = values.type_of(option) is values.ValueType.AMOUNT
    if values.number(item) == values.number(option) if is_number else plain(item) == plain(option):
        return Truth.YES
    # A tool may take another spelling, or an address with more around it, for the same value.
    wanted = values.canonical_value(option)
    is_address = values.type_of(option) in values.ADDRESS_TYPES
    found = values.addresses_in(canonical(str(item))) if is_address else []
    return Truth.possibly(any(values.canonical_value(each) == wanted for each in (item, *found)))


def equals(item: Any, option: Any) -> Truth:
    is_pattern = isinstance(option, str) and "*" in option
    fits_pattern = is_pattern and fnmatchcase(plain(item), plain(option))
    # A tool may split a text at its commas, and take "on" for true.
    is_a_piece = isinstance(item, str) and plain(option) in _pieces(item)
    is_its_word = isinstance(option, bool) and plain(item) in _WORDS_FOR[option]
    may_equal = Truth.possibly(fits_pattern or is_a_piece or is_its_word)
    return Truth.any((is_value(item, option), may_equal))


def may_be_one_key(first: Any, second: Any) -> bool:
    """A tool may find one record by `A-1` and by `#a1`."""
    return skeleton(str(first)) == skeleton(str(second)) or is_value(first, second) is not Truth.NO


def _pieces(text: str) -> list[str]:
    return [plain(piece).strip("[]\"' ") for piece in re.split(r"[,;\n]", text)]
