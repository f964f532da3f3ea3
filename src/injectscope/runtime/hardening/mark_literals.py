"""Rewriting a template so that the markers it writes itself can be told from those in its input.

A seal goes in after the first character of each marker in the template's literals. Whatever
marker is then whole in the output came from outside, however it was put together. Nothing else in
the source changes, so servers that study a template's behaviour see the same template.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence

from jinja2 import Environment

from injectscope.runtime.adapters.template_source import SEARCHES, inspect
from injectscope.runtime.markers import any_of

_COMPARISONS = {"in", "not", "==", "!="}
_TRIMS = {"strip", "lstrip", "rstrip", "trim"}
_GAP = re.compile(r"\{\w*\}|%s")
_ESCAPED_QUOTE = re.compile(r"\\(?=[\"'])")


def seal(source: str, markers: Iterable[str], mark: str) -> str:
    """`source`, with `mark` inside each of `markers` that it writes or looks for."""
    source = re.sub(r"\r\n?", "\n", source)
    sealer = _Sealer(markers, mark)
    tokens = [(kind, text) for _, kind, text in Environment().lex(source)]
    searched, pieces, at = set(_searched(tokens)), [], 0
    for index, (kind, text) in enumerate(tokens):
        start = source.index(text, at)  # The lexer leaves out only whitespace that Jinja strips.
        pieces.append(source[at:start])
        if kind == "string":
            pieces.append(text[0] + sealer(text[1:-1], index not in searched) + text[-1])
        else:
            pieces.append(sealer(text, True) if kind == "data" else text)
        at = start + len(text)
    return "".join([*_sealed_variables(source, sealer), *pieces, source[at:]])


def literal(text: str) -> str:
    """A string literal that Python's Jinja and llama.cpp's read alike."""
    return json.dumps(text, ensure_ascii=False)


class _Sealer:
    def __init__(self, markers: Iterable[str], mark: str) -> None:
        self.markers, self.mark = tuple(markers), mark
        self.leads = sorted({marker[0] for marker in self.markers if not marker[0].isalnum()})
        self._beginnings = {
            marker[:length]
            for marker in self.markers
            if marker[0] in self.leads
            for length in range(1, len(marker))
        }
        self._reach = 2 * max(map(len, self.markers), default=0)
        firsts = "".join({re.escape(marker[0]) for marker in self.markers})
        self._firsts = re.compile(f"[{firsts}]" if firsts else "(?!)")

    def __call__(self, text: str, is_written: bool) -> str:
        marker_end = 0

        def sealed(found: re.Match[str]) -> str:
            nonlocal marker_end
            at = found.start()
            rest = _ESCAPED_QUOTE.sub("", text[at : at + self._reach])
            if whole := any_of(self.markers).match(rest):
                marker_end = max(marker_end, at + whole.end())
            # Templates also build markers in pieces, as in '<|' + role + '|>' or '<think{}>'.
            is_piece = at >= marker_end and _GAP.split(rest, maxsplit=1)[0] in self._beginnings
            return found[0] + self.mark if whole or (is_written and is_piece) else found[0]

        return self._firsts.sub(sealed, text)


def _searched(tokens: Sequence[tuple[str, str]]) -> Iterator[int]:
    """The places of strings that are matched against input, such as '<' in replace('<', '&lt;')."""
    code = [(index, *token) for index, token in enumerate(tokens) if token[0] != "whitespace"]
    calls: list[str] = []
    for (_, _, before), (index, kind, text), (_, _, after) in zip(
        code, code[1:], code[2:], strict=False
    ):
        if kind == "operator" and text == "(":
            calls.append(before)
        elif kind == "operator" and text == ")" and calls:
            calls.pop()
        elif kind == "string":
            is_argument = bool(calls) and calls[-1] in SEARCHES | _TRIMS
            if is_argument or {before, after} & _COMPARISONS:
                yield index


def _sealed_variables(source: str, sealer: _Sealer) -> Iterator[str]:
    """The runtime hands the template some of its markers, such as `bos_token`."""
    given = {f"{name}_token" for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")}
    given |= {f"{name}_token" for name in ("image", "audio", "video", "boi", "eoi")}
    for name in sorted(given & inspect(source).names):
        filters = "".join(
            f" | replace({literal(lead)}, {literal(lead + sealer.mark)})" for lead in sealer.leads
        )
        yield f"{{%- if {name} is string %}}{{%- set {name} = {name}{filters} %}}{{%- endif %}}\n"
