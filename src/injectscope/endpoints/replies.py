"""What an HTTP reply says: its JSON, its failure, and how long to wait."""

from __future__ import annotations

import html
import math
import re
import time
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.files import parse_json
from injectscope.core.records import Failed, Failure
from injectscope.core.text import excerpt
from injectscope.endpoints.failures import failed

_LONGEST_ERROR_READ = 200_000
_RETRY_DELAY = re.compile(r"""retry_?delay\W{1,9}([0-9]{1,9}(?:\.[0-9]+)?)s""", re.IGNORECASE)


def read_reply(status: int, text: str, request: object) -> Any | Failed:
    """The reply's JSON, or why it is no answer. `request` is the body that was sent."""
    try:
        data = parse_json(text)
    except InputError as error:
        return _not_json(status, text, error.reason, request)
    if status >= 400:
        return failed(_error_text(data) or text[:_LONGEST_ERROR_READ], status, _texts(request))
    if isinstance(data, dict) and (data.get("error") or data.get("object") == "error"):
        return inner_error(data, request)
    return data


def inner_error(holder: Mapping[str, Any], request: object) -> Failed:
    """An error that came with status 200, as gateways send once the reply has begun."""
    error = holder.get("error")
    code = str((error if isinstance(error, dict) else holder).get("code"))
    status = int(code) if re.fullmatch(r"[45][0-9]{2}", code) else None
    found = failed(_error_text(holder) or "no message", status, _texts(request))
    failure = Failure.SERVER if found.failure is Failure.OTHER else found.failure
    return Failed(failure=failure, detail=f"Error inside a 200 reply: {found.detail}")


def retry_after(headers: Mapping[str, str], error: str = "") -> float | None:
    """The seconds that a server asks to be left alone for.

    They stand in `Retry-After` as a number or a date, in OpenAI's `retry-after-ms`, or in the
    `retryDelay` of Google's `error`.
    """
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        value = headers.get(name, "").strip()
        try:
            is_number = re.fullmatch(r"[0-9]+(\.[0-9]*)?", value)
            seconds = (
                float(value) * unit
                if is_number
                else parsedate_to_datetime(value).timestamp() - time.time()
            )
        except (ValueError, OverflowError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    found = _RETRY_DELAY.search(error)
    return float(found[1]) if found else None


def _not_json(status: int, text: str, reason: str, request: object) -> Failed:
    start = text[:20_000].lstrip()
    if start.startswith("<"):
        title = re.search(r"<title>([^<]*)", start, re.IGNORECASE)
        words = html.unescape(title[1] if title else re.sub(r"<[^<>]*>", " ", start))
        # The page is a proxy's, so only its status is believed, and its 403 is not about the key.
        about_service = status >= 500 or status in (401, 408, 429)
        return Failed(
            failure=failed("", status).failure if about_service else Failure.BAD_REPLY,
            detail=f"HTTP {status}: an HTML page in place of JSON: {excerpt(words, 200)}",
        )
    if status >= 400:
        return failed(text[:_LONGEST_ERROR_READ] or "empty reply", status, _texts(request))
    cause = f"{reason} It starts: {excerpt(start)}" if start else "the reply is empty."
    return Failed(failure=Failure.BAD_REPLY, detail=f"HTTP {status}: {cause}")


def _error_text(data: Any) -> str:
    """The message and codes of the usual error objects."""
    if isinstance(data, list) and data:
        data = data[0]
    if not isinstance(data, Mapping):
        return ""
    error = data.get("error") or data
    if not isinstance(error, Mapping):
        return str(error)[:_LONGEST_ERROR_READ]
    message = error.get("message") or error.get("detail")
    named = (error.get(key) for key in ("code", "type", "status", "param"))
    codes = ", ".join(dict.fromkeys(code for code in named if isinstance(code, str) and code))
    return f"{message or dict(error)}{f' ({codes})' if codes else ''}"[:_LONGEST_ERROR_READ]


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
