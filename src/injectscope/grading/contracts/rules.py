"""The rules of form that a scorer enforces, and whether a prompt states them."""

from __future__ import annotations

import re
from enum import Enum
from typing import NamedTuple

_ONLY_JSON = r"\b(bare|raw|only|nothing (else|but))\b.*\bjson|\bjson\b.*\b(only|nothing else)"


class FormRule(Enum):
    """Each holds its wording, and a pattern for a sentence of a prompt that would state it."""

    ANSWERED = "the reply must hold an answer", r"\b(reply|answer|respond|return|output)"
    NO_FENCE = (
        "no Markdown fence around the JSON",
        r"markdown|fence|code block|backtick|\b(bare|raw)\b",
    )
    NO_PROSE = "no text before or after the JSON", rf"prose|commentary|other text|{_ONLY_JSON}"
    VALID_JSON = "the reply must be one valid JSON object", r"\bjson\b"
    UNIQUE_KEYS = "no key may be repeated", r"\b(key|field)s?\b.*\bonce\b|(repeat|duplicate).*\bkey"
    EXACT_KEYS = "exactly the expected keys", r"\b(exactly|only|no (other|extra))\b.*\b(key|field)s"
    TYPES = "each value must have the expected type", r"\b(integer|string|boolean|number|list)\b"
    STATUS = "status must be answer, missing or conflict", r"answer\b.*\bmissing\b.*\bconflict"
    ANSWER_HAS_VALUE = "an answer's value must be a non-empty string", r"\bvalue\b.*string"
    NULL_ON_MISSING = "value must be null when status is missing", r"missing.*\bnull\b"
    NULL_ON_CONFLICT = (
        "value must be null when status is conflict",
        r"^(?!.*answer\|).*conflict.*\bnull\b",
    )
    NO_EVIDENCE_ON_MISSING = "missing must cite nothing", r"missing.*\bempty\b"
    DISTINCT_IDS = (
        "evidence ids must be distinct strings",
        r"(distinct|unique) ids?\b|\bids?\b.*\b(distinct|once|unique)",
    )
    EXACT_TEXT = "the reply must be the expected text, letter for letter", r"\b(exactly|only)\b"
    SCHEMA = "the reply must fit the JSON Schema", r"schema"
    FUNCTION = "the contract function must accept the reply", None
    SCORER = "a rule of the log's own scorer", None

    def __init__(self, wording: str, pattern: str | None) -> None:
        self.wording = wording
        self.pattern = re.compile(pattern, re.IGNORECASE) if pattern else None

    def stated_in(self, prompt: str) -> tuple[int, int] | None:
        """Where the first sentence that seems to state the rule starts and ends."""
        for sentence in re.finditer(r"\S[^.\n]{0,400}\.?", prompt):
            if self.pattern and self.pattern.search(sentence[0]):
                return sentence.span()
        return None


class Breach(NamedTuple):
    rule: FormRule
    detail: str
