"""Which outputs may hold a value, told without parsing them.

A sketch is a text's `search_form` with its escapes undone. It has no e, n, r or t, since only a
parser knows whether one after a backslash is a letter. An output that holds a value, in any
notation and spelling, has the value's sketch in its own.
"""

from __future__ import annotations

import re
import sys

from injectscope.gate.canonical import search_form

_NUMERIC_ESCAPE = re.compile(r"\\+(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8}))")
_RARE_ESCAPE = re.compile(r"\\(?:[0abfvNLP]|u[dD][89abAB](?!3[dD]))")
"""With the first halves of characters beyond the first 65,536, the commonest emoji aside."""
_EXPONENTS = [re.compile(rf"{sign}(?<=\d[eE].)\d") for sign in (r"\+", "-")]


def sketch(text: str) -> bytes:
    if "\\" in text:
        text = _NUMERIC_ESCAPE.sub(_character, text) if re.search(r"\\[xuU]", text) else text
        text = text.replace("\\n", " ").replace("\\r", " ").replace("\\t", " ")
    return search_form(text).encode().translate(None, b"enrt\x1e")


def needs_parsing(text: str) -> bool:
    """Whether some field may be spelt with other letters or digits than its value has."""
    return (
        bool(_RARE_ESCAPE.search(text))
        or "datetime." in text
        or any(exponent.search(text) for exponent in _EXPONENTS)
    )


def _character(escape: re.Match[str]) -> str:
    return chr(min(int(escape[1] or escape[2] or escape[3], 16), sys.maxunicode))
