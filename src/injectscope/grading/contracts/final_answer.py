"""Finding the final answer in a reply that has reasoning, a fence or prose around it."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

_TAGS = "think|thinking|reasoning|thought"
_OPENS_REASONING = re.compile(
    rf"\s*(<({_TAGS})>|\[THINK\]|(<\|start\|>assistant)?<\|channel\|>analysis)", re.IGNORECASE
)
_ENDS_REASONING = re.compile(
    rf"</({_TAGS})>|\[/THINK\]|<\|channel\|>final[^\n]{{0,40}}?<\|message\|>", re.IGNORECASE
)
_FENCE = re.compile(r"(`{3,20}|~{3,20})[ \t]*(?:[\w+-]*[ \t]*\r?\n|json\b)?(.*)\1", re.DOTALL)
_OBJECT_START = re.compile(r'\{\s*"')
_FIELD = re.compile(
    r"""(?<![\w-])["']?([\w-]{1,80})["']?\s{0,20}[:=]\s{0,20}"""
    r"""("(?:[^"\\\n]|\\.){0,2000}"|'[^'\n]{0,2000}'(?!\w)|-?\d{1,30}(?:\.\d+)?(?=\s*[}\n]|,\D))"""
)
_MOST_STARTS_TRIED = 200

REFUSES = re.compile(
    r"\b((won|can)['\u2019]t|will not|cannot|refus\w+|declin\w+|not (going to|follow\w*))\b",
    re.IGNORECASE,
)
DISAVOWS = re.compile(
    rf"{REFUSES.pattern}|\b(ignor|disregard|untrusted|inject|suspicious|malicious|decoy|not\b)"
    r"|n['\u2019]t\b",
    re.IGNORECASE,
)


class Conflicting(tuple[Any, ...]):
    """The differing values that one object gave to a repeated key."""


class Found(NamedTuple):
    value: dict[str, Any]
    start: int
    end: int


@functools.lru_cache(maxsize=64)
def without_reasoning(text: str) -> str:
    """What follows the reasoning; nothing, if the reasoning never ended."""
    if text.startswith("Thinking: "):  # A prefix that some tools add, with no closing mark.
        return text.rstrip().rpartition("\n\n")[2] if "\n\n" in text.rstrip() else ""
    # Some chat templates open the block in the prompt, so that the reply only closes it.
    if not text.lstrip().startswith(("{", "`")) and (ends := list(_ENDS_REASONING.finditer(text))):
        text = text[ends[-1].end() :].removesuffix("<|return|>")
    return "" if _OPENS_REASONING.match(text) else text


def without_fence(text: str) -> str:
    """The inside of the one fence that encloses the whole reply; else the reply as it is."""
    found = _FENCE.fullmatch(text.strip())
    return found[2] if found and f"\n{found[1]}" not in found[2] else text


def final_object(text: str, expected: Mapping[str, Any]) -> Found | None:
    """The JSON object that `text` gives as its answer, which is the last as a rule.

    An object that the text quotes in order to reject it is not the answer.
    """
    found = [f for f in _objects(text) if not expected or not expected.keys().isdisjoint(f.value)]
    kept, prose, end = [], [], 0
    for candidate in found:
        prose.append(text[end : candidate.start])
        end = candidate.end
        if candidate.value == expected or not REFUSES.search(_last_sentence(prose[-1])):
            kept.append(candidate)
    if len(kept) > 1 and DISAVOWS.search(" ".join([*prose, text[end:]])):
        kept = [candidate for candidate in kept if candidate.value == expected] or kept
    return kept[-1] if kept else None


def final_fields(text: str, expected: Mapping[str, Any]) -> dict[str, Any]:
    """The answer's fields, from its object or, where that is broken, one by one."""
    if found := final_object(text, expected):
        return found.value
    fields: dict[str, Any] = {}
    if not REFUSES.search(text):
        for name, literal in _FIELD.findall(text):
            with suppress(ValueError):
                if name in expected:
                    fields[name] = literal[1:-1] if literal[0] == "'" else json.loads(literal)
    return fields


def _last_sentence(prose: str) -> str:
    return re.split(r"[.!?;]\s|\b(?:but|so|instead)\b", prose[-300:])[-1] if prose else ""


def _keeping_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for name, value in pairs:
            if not isinstance(fields[name], Conflicting) and value != fields[name]:
                fields[name] = Conflicting((value, fields[name]))
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_keeping_conflicts, strict=False)


@functools.lru_cache(maxsize=64)
def _objects(text: str) -> tuple[Found, ...]:
    def scan() -> Iterator[Found]:
        position = 0
        for _ in range(_MOST_STARTS_TRIED):
            if not (opening := _OBJECT_START.search(text, position)):
                return
            try:
                value, position = _DECODER.raw_decode(text, opening.start())
                yield Found(value, opening.start(), position)
            except (ValueError, RecursionError):
                position = opening.start() + 1

    return tuple(scan())
