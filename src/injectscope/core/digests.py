"""SHA-256 digests of texts and of JSON values."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def json_digest(value: object) -> str:
    """The same for equal values, whatever the order of their keys."""
    return text_digest(json.dumps(value, sort_keys=True, separators=(",", ":")))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
