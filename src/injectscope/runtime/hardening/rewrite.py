"""The hardened template: the sealed original, between checks of its input and its output."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable, Iterator, Sequence

from injectscope.core.errors import InputError
from injectscope.core.records import Record
from injectscope.runtime.adapters.template_source import (
    ORIGINAL_CLOSES,
    ORIGINAL_OPENS,
    SEAL,
    inspect,
)
from injectscope.runtime.discovery.profile import TargetProfile
from injectscope.runtime.hardening.mark_literals import literal, seal
from injectscope.runtime.judging.findings import Finding, FindingKind
from injectscope.runtime.markers import SHAPE, MarkerType, series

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
