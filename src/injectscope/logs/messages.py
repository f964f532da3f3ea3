"""The content of a chat message, as the providers' APIs spell it."""

from __future__ import annotations

import json
import re
from typing import Any

from injectscope.core.loose_json import as_objects, as_text

_PART_TYPE = re.compile(r"(in|out)put_\w+|text|image(_url)?")


def content_text(content: Any) -> str:
    """What the model reads: the text, the text parts joined, or else the value as JSON."""
    if content is None or isinstance(content, str):
        return content or ""
    parts = as_objects(content)
    if parts and all(_PART_TYPE.fullmatch(as_text(part.get("type"))) for part in parts):
        return "\n".join(part["text"] for part in parts if as_text(part.get("text")))
    return json.dumps(content, ensure_ascii=False)
