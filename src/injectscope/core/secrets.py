"""Keeping keys out of whatever is stored or shown."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

HIDDEN = "[hidden]"

_KEY_SHAPES = re.compile(
    r"\b(?:sk-|gsk_|hf_|xai-|AIza|ghp_)[\w-]{16,}"
    r"|(?P<name>(?i:\bbearer\s+|(?:api[-_]?key|subscription-key|[?&]key|access[-_]?token)"
    r"[\\\"']{0,8}\s?[:=]\s?[\\\"']{0,8}))[\w.~+/=-]{8,}"
    r"|(?<=://)[^\s/@:]{1,200}:[^\s/@]{1,200}(?=@)"
)
_SECRET_NAME = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL)S?(?:_|$)", re.IGNORECASE)
_SHORTEST_SECRET = 8
"""Shorter values, such as `true` or `4096`, are settings that would blank out ordinary words."""


def hide_keys(text: str) -> str:
    """Text from somebody's error message, without whatever is shaped like a credential."""
    return _KEY_SHAPES.sub(lambda found: (found["name"] or "") + HIDDEN, text)


def hide_secrets(text: str, secrets: Sequence[str] | None = None) -> str:
    """As `hide_keys`, and without the environment's keys, whatever their shape.

    A caller with many texts passes `environment_secrets()`, which is slow to gather.
    """
    for secret in environment_secrets() if secrets is None else secrets:
        text = text.replace(secret, HIDDEN)
    return hide_keys(text)


def environment_secrets() -> list[str]:
    """The values of the variables that are named like keys, longest first."""
    values = (os.environ[name].strip() for name in os.environ if _SECRET_NAME.search(name))
    return sorted((v for v in values if len(v) >= _SHORTEST_SECRET), key=len, reverse=True)
