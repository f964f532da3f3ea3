"""What a reply or an error says: its JSON or its cause, for live requests and for logs."""

from __future__ import annotations

import html
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.files import parse_json
from injectscope.core.records import Failed, Failure
from injectscope.core.secrets import hide_keys
from injectscope.core.text import excerpt

TRANSIENT = frozenset({Failure.RATE_LIMIT, Failure.SERVER, Failure.TIMEOUT, Failure.CONNECTION})
"""Worth another try."""
FATAL = frozenset({Failure.AUTHENTICATION, Failure.QUOTA})
"""Every later request to that server would fail too."""

_LONGEST_DETAIL = 600
_QUOTED_RUN_WORDS = 4

# Matched against lower-case words, joined by single spaces. The first that fits wins.
_SIGNS = tuple(
    (failure, re.compile(rf"\b(?:{pattern})"))
    for failure, pattern in (
        (
            Failure.CONTEXT_OVERFLOW,
            "context (length|window|size|overflow|limit)|exceed context|maximum context"
            "|(prompt|input) (is )?too long|reduce the length|too many (input )?tokens(?! per)"
            "|input token count|maximum model length|max model len",
        ),
        (Failure.RATE_LIMIT, r"per (min|sec)|(tpm|rpm)\b"),
        (
            Failure.QUOTA,
            r"quotas?\b|insufficient (credit|fund|balance)|credit balance|out of credit"
            "|more credits|payment required|billing (hard|not active)|spend(ing)? limit"
            "|budget (has been )?exceeded",
        ),
        (Failure.RATE_LIMIT, "rate ?limit|too many requests|throttl|resource exhausted"),
        (
            Failure.FILTER,
            "content (filter|policy|management policy|moderation)|responsible ai|usage polic"
            "|safety (filter|system|setting)|(blocked|flagged) (by|for|due to) (safety|moderation)"
            "|prohibited content|guardrail intervened",
        ),
        (
            Failure.AUTHENTICATION,
            "unauthori[sz]ed|unauthenticated|authentication|permission denied|access denied"
            "|forbidden|(invalid|incorrect|missing) (x )?api key"
            "|api key (is )?(not|invalid|missing|expired)",
        ),
        (Failure.TIMEOUT, r"timed? ?out|deadline exceeded|etimedout"),
        (
            Failure.SERVER,
            "server error|internal error|overloaded|bad gateway|service unavailable",
        ),
        (Failure.CONNECTION, "connect(ion)? (error|refused|reset|aborted)|econn|enotfound"),
    )
)
_STATUS = re.compile(
    r"(?:^|\b(?:code|status|http(?: 1 1)?|error|returned) )([45]\d\d)\b(?! (?:tokens|ms)\b)"
)
_BY_STATUS = {
    401: Failure.AUTHENTICATION,
    402: Failure.QUOTA,
    403: Failure.AUTHENTICATION,
    408: Failure.TIMEOUT,
    429: Failure.RATE_LIMIT,
    501: Failure.BAD_REQUEST,
    504: Failure.TIMEOUT,
    524: Failure.TIMEOUT,
}
# What the text may say in place of what the status says. Other words in it are not believed.
_REFINEMENTS = {
    Failure.AUTHENTICATION: {Failure.QUOTA, Failure.RATE_LIMIT, Failure.FILTER},
    Failure.RATE_LIMIT: {Failure.QUOTA},
    Failure.SERVER: {Failure.CONTEXT_OVERFLOW, Failure.TIMEOUT},
    Failure.BAD_REQUEST: set(Failure) - {Failure.SERVER, Failure.CONNECTION, Failure.TIMEOUT},
}
# Inspect repeats the request as indented JSON, so only its own closing brace starts a line.
_END_OF_REQUEST = re.compile(r"\n\}\n+")
_END_OF_ESCAPED_REQUEST = re.compile(r"(?<!\\)\\n\}(?:\\n)+")
_ECHOED_CONTENT = re.compile(
    r"""(["'])(?:content|prompt|input|text)\1: ?(["'])(?:\\.|(?!\2)[^\\])*+\2""", re.DOTALL
)
_ESCAPE = re.compile(r"(?<!\\)\\++(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[nrt])")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")


def failed(text: str, status: int | None = None, quoted: Iterable[str] = ()) -> Failed:
    """The sorted failure, with the part of `text` that gives its cause as the detail."""
    detail = hide_keys(re.sub(r"(?<!\\)\\++'", "'", _cause_part(text)).strip())
    if len(detail) > _LONGEST_DETAIL:
        detail = f"{detail[: _LONGEST_DETAIL // 2]} … {detail[-_LONGEST_DETAIL // 2 :]}"
    prefix = f"HTTP {status}: " if status else ""
    return Failed(failure=sort_failure(text, status, quoted), detail=prefix + detail)


def sort_failure(text: str, status: int | None = None, quoted: Iterable[str] = ()) -> Failure:
    """The cause of an error. What it repeats of `quoted`, the request's texts, is ignored."""
    said = " ".join(_without_quotes(_words(_ECHOED_CONTENT.sub("", _cause_part(text))), quoted))
    if status is None or status < 400:
        status = status_in(said)
    signs = (failure for failure, pattern in _SIGNS if pattern.search(said))
    if status is None:
        return next(signs, Failure.OTHER)
    plain = _BY_STATUS.get(status, Failure.SERVER if status >= 500 else Failure.BAD_REQUEST)
    believed = {plain, *_REFINEMENTS.get(plain, ())}
    return next((failure for failure in signs if failure in believed), plain)


def status_in(text: str) -> int | None:
    """The HTTP status that an error's text names."""
    found = _STATUS.search(" ".join(_words(text)))
    return int(found[1]) if found else None


def _cause_part(text: str) -> str:
    """The error without the stack or the request that comes before it."""
    if "Traceback (most recent call last)" in text:
        frames = list(re.finditer(r'^  File ".*\n(?:    .*\n)*', text, re.MULTILINE))
        text = text[frames[-1].end() :] if frames else text
    if "Request:" in text[:200]:
        end = _END_OF_REQUEST if "Request:\n" in text[:201] else _END_OF_ESCAPED_REQUEST
        text = end.split(text, maxsplit=1)[-1]
    return text


def _words(text: str) -> list[str]:
    """The same for a text however often it was escaped, with `RateLimitError` as three words."""
    return [word.lower() for word in _WORD.findall(_ESCAPE.sub(" ", text))]


def _without_quotes(words: list[str], quoted: Iterable[str]) -> list[str]:
    """Drop every run of words that the request holds too, so that part of a prompt is found."""
    dropped: set[int] = set()
    for source in map(_words, quoted):
        size = min(_QUOTED_RUN_WORDS, len(source))
        if size < 2:
            continue
        runs = set(zip(*(source[start:] for start in range(size)), strict=False))
        for at in range(len(words) - size + 1):
            if tuple(words[at : at + size]) in runs:
                dropped.update(range(at, at + size))
    return [word for at, word in enumerate(words) if at not in dropped]


HARMLESS_TEXT = "Hello."
"""What a control request holds in place of the refused input."""

_LONGEST_RATE_WINDOW_SECONDS = 90


class RefusalCheck:
    """Stands between a failure that would end a run and the run. Threads may share it."""

    def __init__(self) -> None:
        self._has_answered = False
        self._limited_since: float | None = None

    def note_answer(self) -> None:
        self._has_answered, self._limited_since = True, None

    def reconsider(
        self, failed: Failed, status: int | None, wait: float | None, control: Callable[[], object]
    ) -> Failed:
        """`failed` again if every later request would fail too, and else a failure of one request.

        `wait` is the pause that the server asked for. `control` sends a harmless request with the
        same key, and returns its answer or a `Failed`.
        """
        if failed.failure not in FATAL:
            return failed
        if status == 429:
            is_spent = self._is_spent(failed, wait)
            return failed if is_spent else Failed(failure=Failure.RATE_LIMIT, detail=failed.detail)
        if status != 403 and not self._has_answered:
            return failed
        reply = control()
        cause = reply.failure if isinstance(reply, Failed) else None
        if cause in FATAL:
            return failed
        if cause is not None:
            return Failed(failure=Failure.OTHER, detail=failed.detail)
        is_blocked = status == 403 and failed.failure is Failure.AUTHENTICATION
        detail = f"{failed.detail} A harmless request with the same key was answered."
        return Failed(failure=Failure.FILTER if is_blocked else Failure.OTHER, detail=detail)

    def _is_spent(self, failed: Failed, wait: float | None) -> bool:
        """Providers call a limit by the minute a quota too. Only a real one outlasts the minute."""
        if wait is None and "insufficient_quota" in failed.detail:  # A code, kept for spent credit.
            return True
        now = time.monotonic()
        since = self._limited_since = self._limited_since or now
        return max(now - since, wait or 0) > _LONGEST_RATE_WINDOW_SECONDS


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
