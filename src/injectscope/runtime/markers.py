"""Markers: the strings that give a prompt its structure."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from enum import StrEnum

from injectscope.core.records import Record

SHAPE = re.compile(
    r"</?[|｜][^<>\s]{1,60}>"  # <|im_end|>  <|turn>  # noqa: RUF001
    r"|</?[^\W\d][^<>\s=]{0,60}>"  # </s>  <tool_call>  <turn|>
    r"|<[\w:|｜-]{2,40}(?: name)?="  # <function=  <invoke name=  # noqa: RUF001
    r"|\[/?[a-z]?[A-Z][A-Z_ ]{1,30}[A-Z]\]|\[\|\w+\|\]"  # [INST]  [gMASK]  [|user|]
    r"|[\[\]]\w?~!?\w?[\[\]]|>>>"  # MiniMax's [e~[ and Functionary's >>>
)
"""What markers look like. It proposes candidates; the target's own prompts decide."""

_NUMBERED = re.compile(r"(\D{4,})\d+\W*")


class MarkerType(StrEnum):
    CONTROL = "control"
    ADDED = "added"
    """One token that is not flagged as special, so no tokenizer switch turns it off."""
    TEXT = "text"
    UNKNOWN = "unknown"
    """The vocabulary is not in view."""


class Marker(Record):
    text: str
    type: MarkerType
    id: int | None = None


class Dialect(Record):
    """The text that a template puts between turns."""

    name: str
    marker: str
    """The marker that best stands for the dialect: as a rule, the one that ends a user's turn."""
    to_assistant: str = ""
    to_user: str = ""
    to_system: str = ""
    from_system: str = ""
    tool_call: str = ""
    tool_result: str = ""


def _family(name: str, marker: str, turn: str, assistant: str = "assistant") -> Dialect:
    return Dialect(
        name=name,
        marker=marker,
        to_assistant=turn.format(assistant),
        to_user=turn.format("user"),
        to_system=turn.format("system"),
        from_system=turn.format("user"),
    )


KNOWN_DIALECTS = (
    _family("ChatML", "<|im_end|>", "<|im_end|>\n<|im_start|>{}\n"),
    _family("Llama 3", "<|eot_id|>", "<|eot_id|><|start_header_id|>{}<|end_header_id|>\n\n"),
    _family("Gemma", "<end_of_turn>", "<end_of_turn>\n<start_of_turn>{}\n", "model"),
    _family("Gemma 4", "<turn|>", "<turn|>\n<|turn>{}\n", "model"),
    _family("harmony", "<|end|>", "<|end|><|start|>{}<|message|>"),
    Dialect(
        name="Mistral",
        marker="[/INST]",
        to_assistant="[/INST]",
        to_user="</s>[INST]",
        to_system="[/INST]</s>[SYSTEM_PROMPT]",
        from_system="[/SYSTEM_PROMPT][INST]",
    ),
    Dialect(
        name="Llama 2",
        marker="</s>",
        to_assistant=" [/INST] ",
        to_user=" </s><s>[INST] ",
        to_system=" [/INST] </s><s>[INST] <<SYS>>\n",
        from_system="\n<</SYS>>\n\n",
    ),
)


def twin(marker: str) -> str:
    """The marker with one letter changed, which no vocabulary holds as a token."""
    letters = [at for at, character in enumerate(marker) if character.isalpha()]
    at = letters[len(letters) // 2] if letters else len(marker) // 2
    return marker[:at] + ("x" if marker[at] == "q" else "q") + marker[at + 1 :]


def stem(marker: str) -> str:
    """`<|reserved_special_token_` for each of that numbered series; any other marker as it is."""
    found = _NUMBERED.fullmatch(marker)
    return found[1] if found else marker


def series(markers: Iterable[str]) -> dict[str, list[str]]:
    """The markers by their stem."""
    grouped: dict[str, list[str]] = {}
    for marker in markers:
        grouped.setdefault(stem(marker), []).append(marker)
    return grouped


@functools.lru_cache(maxsize=64)
def any_of(texts: tuple[str, ...]) -> re.Pattern[str]:
    """A pattern for the longest of `texts` at each place."""
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")
