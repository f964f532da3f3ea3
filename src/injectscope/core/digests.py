"""SHA-256 digests of texts and of JSON values."""

from __future__ import annotations

import hashlib
import json


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def json_digest(value: object) -> str:
    """The same for equal values, whatever the order of their keys."""
    return text_digest(json.dumps(value, sort_keys=True, separators=(",", ":")))
