"""The hardened template: the sealed original, between checks of its input and its output.

A seal goes in after the first character of each marker in the template's literals. Whatever
marker is then whole in the output came from outside, however it was put together. Nothing else in
the source changes, so servers that study a template's behaviour see the same template.
"""

from __future__ import annotations

import json
import re
import string
from collections.abc import Iterable, Iterator, Sequence

from jinja2 import Environment

from injectscope.core.errors import InputError
from injectscope.core.records import Record
from injectscope.runtime.adapters.template_source import (
    ORIGINAL_CLOSES,
    ORIGINAL_OPENS,
    SEAL,
    SEARCHES,
    inspect,
)
from injectscope.runtime.findings import Finding, FindingKind
from injectscope.runtime.markers import SHAPE, MarkerType, any_of, series
from injectscope.runtime.profile import TargetProfile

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


NAME_CHARACTERS = string.ascii_letters + string.digits + "_-./"
_LOOP_OVER_CALLS = re.compile(r"\{%[-+]?\s*for\b[^%]*calls")
_INPUTS = ("messages", "tools", "documents", "custom_tools", "functions")
_HEADER = """\
{#- Hardened by injectscope. To change it, edit the original and run `injectscope harden` again.

    The template's own markers carry the noncharacter U+FDD1. Any marker in the output that lacks
    it came from a message or a tool, and gets a space put in it. Then U+FDD1 is taken out.
    The original is kept at the end, where servers that recognise templates by their text find it.
-#}
"""


class InputChanges(Record):
    """How the hardened template treats input differently from the original."""

    broken_up: tuple[str, ...]
    """Strings that get a space put in them wherever input spells them."""
    ignored: tuple[str, ...] = ()
    """Strings that the original acted on, and that are now only text."""
    checks_names: bool = False


def needed_changes(profile: TargetProfile, findings: Iterable[Finding]) -> InputChanges:
    """A marker made of plain words is left alone: no spelling would hide it from a model."""
    markers = [
        marker.text
        for marker in profile.markers
        if marker.type is not MarkerType.TEXT or SHAPE.fullmatch(marker.text)
    ]
    stems = [stem if len(members) > 1 else members[0] for stem, members in series(markers).items()]
    findings = list(findings)
    return InputChanges(
        broken_up=tuple(text for text in stems if text.isprintable()),
        ignored=tuple(dict.fromkeys(word for finding in findings for word in finding.keywords)),
        checks_names=any(finding.kind is FindingKind.BROKEN_SYNTAX for finding in findings),
    )


def hardened(source: str, changes: InputChanges) -> str:
    if SEAL in source:
        raise InputError("the chat template holds U+FDD1, which hardening needs for itself.")
    source = source.replace("\r\n", "\n")
    facts = inspect(source)
    # Jinja drops one last newline, and would strip spaces before a tag that starts its line.
    body = seal(source.removesuffix("\n"), (*changes.broken_up, *changes.ignored), SEAL)
    lines = [
        *_seal_check([name for name in _INPUTS if name in facts.names]),
        *(_name_check(source, facts.names) if changes.checks_names else ()),
        "{%- set injectscope_prompt %}",
        body + "{{ '' }}{% endset %}",
        *_break_up(changes.broken_up),
        f"{{{{- injectscope_prompt | replace({literal(SEAL)}, '') -}}}}",
        ORIGINAL_OPENS + source.replace("#}", f"#{SEAL}}}") + ORIGINAL_CLOSES,
    ]
    return _HEADER + "\n".join(lines) + "\n"


def _seal_check(inputs: Sequence[str]) -> Iterator[str]:
    """Input that held the seal could pass as the template's own.

    `~` reads the input without llama.cpp taking that for support of tools or roles. It shows the
    character raw there and as an escape in Python, which also covers escapes in JSON strings.
    """
    joined = " ~ ".join(["''", *(f"({name} | default(''))" for name in inputs)])
    yield f"{{%- set injectscope_input = ({joined}) | lower %}}"
    yield f"{{%- if {literal(SEAL)} in injectscope_input or '\\\\ufdd1' in injectscope_input %}}"
    yield "    {{- raise_exception('The request holds U+FDD1, which this template reserves.') }}"
    yield "{%- endif %}"


def _name_check(source: str, names: frozenset[str]) -> Iterator[str]:
    """Only fields that the original reads are read, for the same reason."""
    yield "{%- macro injectscope_check_name(entry) %}"
    yield "    {%- set name = (entry.function if entry.function is defined else entry).name %}"
    yield f"    {{%- if name is string and name.strip({literal(NAME_CHARACTERS)}) %}}"
    yield "        {{- raise_exception('A tool name may hold only letters, digits and _ - . /') }}"
    yield "    {%- endif %}"
    yield "{%- endmacro %}"
    if "tools" in names:
        yield "{%- for injectscope_tool in (tools if tools else []) %}"
        yield "    {{- injectscope_check_name(injectscope_tool) }}"
        yield "{%- endfor %}"
    if "tool_calls" in source:
        calls = "injectscope_turn.tool_calls"
        if "tool_calls[0]" in source and not _LOOP_OVER_CALLS.search(source):
            calls = f"[{calls}[0]]"
        yield "{%- for injectscope_turn in messages %}"
        yield "    {%- if injectscope_turn.role == 'tool' %}"
        yield "        {{- injectscope_check_name(injectscope_turn) }}"
        yield "    {%- elif injectscope_turn.tool_calls %}"
        yield f"        {{%- for injectscope_call in {calls} %}}"
        yield "            {{- injectscope_check_name(injectscope_call) }}"
        yield "        {%- endfor %}"
        yield "    {%- endif %}"
        yield "{%- endfor %}"


def _break_up(markers: Sequence[str]) -> Iterator[str]:
    for marker in markers:
        # One pass leaves some of a marker that overlaps itself, as in >>>>> or [e~[e~[.
        overlaps = any(marker.endswith(marker[:length]) for length in range(1, len(marker)))
        broken = " ".join(marker) if overlaps else f"{marker[0]} {marker[1:]}"
        step = f" | replace({literal(marker)}, {literal(broken)})" * (2 if overlaps else 1)
        yield f"{{%- set injectscope_prompt = injectscope_prompt{step} %}}"
