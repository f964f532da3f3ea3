"""Learning a target's own separators and markers from harmless conversations."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal

from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError
from injectscope.core.records import Failed, Failure, Record
from injectscope.runtime import slopes, template_source
from injectscope.runtime.adapters.base import (
    Evidence,
    Prompt,
    QueryError,
    Refused,
    RuntimeAdapter,
)
from injectscope.runtime.conversation import Conversation, ConversationTemplate, Point
from injectscope.runtime.markers import KNOWN_DIALECTS, SHAPE, Dialect, Marker, MarkerType, twin
from injectscope.runtime.separators import ROLE_SAMPLES, SAMPLES, read_dialect

COUNT_REQUESTS = 1 + len(slopes.REPEATS) * (1 + 2 * len(KNOWN_DIALECTS))
"""How many requests `discover` sends to a target that shows only token counts."""
MOST_PROMPT_REQUESTS = len(SAMPLES) + len(ROLE_SAMPLES) + 1
"""And to any other."""

# What real templates look for, to try where the template is hidden.
_USUAL_KEYWORDS = ("<think>", "</think>", "/no_think", "<tool_response>", "</tool_response>")
# Gemma adds these as tokens, but they are content.
_HTML = re.compile(
    r"</?(a|b|bbox|blockquote|body|caption|code|div|em|footer|h[1-6]|html|i|iframe|img|li|span"
    r"|strong|su[bp]|table|tbody|td|tfoot|th|thead|tr|u|ul)>"
)


class Profile(Record):
    """What is known about a target before any payload is sent."""

    type: Literal["profile"] = "profile"
    evidence: Evidence
    has_counts: bool = False
    """Whether the chat route gives a token count that follows the prompt."""
    dialects: tuple[Dialect, ...]
    markers: tuple[Marker, ...]
    keywords: tuple[str, ...] = ()
    damaged: tuple[str, ...] = ()
    """Tokens that the template writes and the runtime encodes as ordinary text."""
    template_digest: str = ""
    revision: str = ""
    part_roles: tuple[str, ...] | None = None
    """The roles whose content it reads only as a list of parts. None in a run that never looked."""

    def shaped(self, conversation: Conversation) -> Conversation:
        """With each message's content in a form that the target reads."""
        return conversation.with_parts(self.part_roles) if self.part_roles else conversation

    @functools.cached_property
    def by_text(self) -> dict[str, Marker]:
        return {marker.text: marker for marker in self.markers}

    @functools.cached_property
    def by_id(self) -> dict[int, Marker]:
        return {marker.id: marker for marker in self.markers if marker.id is not None}

    @functools.cached_property
    def texts(self) -> dict[MarkerType, tuple[str, ...]]:
        return {kind: tuple(m.text for m in self.markers if m.type is kind) for kind in MarkerType}


def hidden_profile(dialects: Sequence[Dialect] = KNOWN_DIALECTS) -> Profile:
    """The profile of a target that shows only counts, and may speak any of `dialects`."""
    markers = tuple(Marker(text=dialect.marker, type=MarkerType.UNKNOWN) for dialect in dialects)
    return Profile(
        evidence=Evidence.TOKEN_COUNTS,
        has_counts=True,
        dialects=tuple(dialects),
        markers=markers,
        part_roles=(),
    )


def discover(adapter: RuntimeAdapter) -> Profile:
    """Raises `QueryError` if the target does not even take one plain message."""
    try:
        prompts: dict[str, Prompt] = {}
        part_roles: list[str] = []
        for role, (name, word) in ROLE_SAMPLES.items():
            try:
                prompts[name], needs_parts = _in_either_form(adapter, name, word, role, part_roles)
            except Refused:
                if name == "plain":
                    raise
                continue
            if prompts[name].evidence is Evidence.TOKEN_COUNTS:
                return _counted_profile(adapter)
            part_roles += [role] * needs_parts
        for name in SAMPLES.keys() - {name for name, _ in ROLE_SAMPLES.values()}:
            with suppress(Refused):
                prompts[name] = adapter.query(SAMPLES[name].with_parts(part_roles))
        in_order = {name: prompts[name] for name in SAMPLES if name in prompts}
        return _seen_profile(adapter, in_order, part_roles)
    except Refused as refusal:
        detail = f"The target refuses a plain conversation: {refusal}"
        raise QueryError(Failed(failure=Failure.BAD_REQUEST, detail=detail)) from None
    except InputError:
        raise
    except Exception as error:
        raise QueryError.of(error) from error


def _in_either_form(
    adapter: RuntimeAdapter, name: str, word: str, role: str, part_roles: list[str]
) -> tuple[Prompt, bool]:
    """A sample's prompt, and whether the role's content had to be parts to get it."""
    sample = SAMPLES[name].with_parts(part_roles)
    try:
        prompt = adapter.query(sample)
    except Refused:
        if as_parts := _if_taken(adapter, sample.with_parts([role])):
            return as_parts, True
        raise
    if prompt.text is not None and word not in prompt.text:
        as_parts = _if_taken(adapter, sample.with_parts([role]))
        if as_parts and word in (as_parts.text or ""):
            return as_parts, True
    return prompt, False


def _if_taken(adapter: RuntimeAdapter, with_parts: Conversation) -> Prompt | None:
    """A user's adapter that was written for strings may raise anything."""
    try:
        return adapter.query(with_parts)
    except (QueryError, InputError):
        raise
    except Exception:
        return None


def _counted_profile(adapter: RuntimeAdapter) -> Profile:
    def count(conversation: Conversation) -> int | None:
        with suppress(Refused):
            return adapter.query(conversation).count
        return None

    def slope(unit: str) -> float | None:
        texts = (f"a{unit * times}b" for times in slopes.REPEATS)
        return slopes.slope(
            [count(ConversationTemplate().inject(t, Point.USER_MESSAGE)) for t in texts]
        )

    word = slope(slopes.WORD)
    native = [
        dialect
        for dialect in KNOWN_DIALECTS
        if slopes.is_one_token(word, slope(dialect.marker), slope(twin(dialect.marker)))
    ]
    # Where none shows, user messages may be filtered while other fields are not.
    return hidden_profile(native or KNOWN_DIALECTS).model_copy(update={"has_counts": bool(word)})


def _seen_profile(
    adapter: RuntimeAdapter, prompts: dict[str, Prompt], part_roles: list[str]
) -> Profile:
    texts = {name: prompt.text or "" for name, prompt in prompts.items()}
    source = _inspect(adapter.template)
    dialect, rendered = read_dialect(texts), "\n".join(texts.values())
    # A template may end a turn of parts with a marker that a turn of text does not get.
    in_parts = _if_taken(adapter, SAMPLES["turns"].with_parts(ROLE_SAMPLES))
    other = read_dialect({"plain": "", "turns": (in_parts and in_parts.text) or ""})
    between_parts = other.to_assistant + other.to_user
    written = "\n".join((rendered, source.literals if source else "", between_parts))
    shaped = [text for text in dict.fromkeys(SHAPE.findall(written)) if "canary" not in text]
    vocabulary = adapter.vocabulary([*shaped, *(known.marker for known in KNOWN_DIALECTS)])
    evidence = prompts["plain"].evidence
    if vocabulary is None and evidence is Evidence.TOKEN_IDS:
        vocabulary = list(_marker_shaped_tokens(prompts))
    tokens = [marker for marker in vocabulary or () if is_structure(marker, written)]
    damaged = _damaged(tokens, prompts) if evidence is Evidence.TOKEN_IDS else []
    markers = {marker.text: marker for marker in tokens if marker.text not in damaged}

    turns = (dialect.to_assistant, dialect.to_user, dialect.to_system, dialect.from_system)
    delimiters = [
        text
        for text in shaped
        if _delimits(text, "".join(turns) + between_parts, rendered, written)
    ]
    plain_type = MarkerType.UNKNOWN if vocabulary is None else MarkerType.TEXT
    for text in (*delimiters, *damaged):
        markers.setdefault(text, Marker(text=text, type=plain_type))
    for separator in turns[:2]:
        if not any(text in separator for text in markers):  # Mere words, such as "Assistant:".
            for line in filter(None, map(str.strip, separator.splitlines())):
                markers[line] = Marker(text=line, type=MarkerType.TEXT)

    ordered = sorted(markers.values(), key=lambda marker: marker.text not in rendered)
    return Profile(
        evidence=evidence,
        has_counts=prompts["plain"].count is not None,
        dialects=(dialect.model_copy(update={"marker": _leading(ordered, "".join(turns))}),),
        markers=tuple(ordered),
        keywords=source.keywords if source else _USUAL_KEYWORDS,
        damaged=tuple(damaged),
        template_digest=text_digest(adapter.template) if adapter.template else "",
        revision=adapter.revision,
        part_roles=tuple(part_roles),
    )


def _inspect(template: str | None) -> template_source.Source | None:
    """A server's Jinja may allow syntax that Python's does not: then it counts as hidden."""
    with suppress(InputError):
        return template_source.inspect(template) if template else None
    return None


def _marker_shaped_tokens(prompts: dict[str, Prompt]) -> Iterator[Marker]:
    for token in dict.fromkeys(t for prompt in prompts.values() for t in prompt.tokens or ()):
        if token.id is not None and SHAPE.fullmatch(token.text):
            yield Marker(text=token.text, type=MarkerType.CONTROL, id=token.id)


def is_structure(marker: Marker, written: str) -> bool:
    """Vocabularies also add runs of spaces, plain words and HTML tags, which any text may hold."""
    text = marker.text
    if len(text) < 2 or not text.strip():
        return False
    if marker.type is MarkerType.CONTROL:
        return True
    if SHAPE.fullmatch(text):
        return text in written or not _HTML.fullmatch(text)
    return text in written and any(map(str.isalpha, text)) and not text.strip().isalnum()


def _damaged(tokens: Sequence[Marker], prompts: dict[str, Prompt]) -> list[str]:
    ids = Counter(token.id for prompt in prompts.values() for token in prompt.tokens or ())
    rendered = "".join(prompt.text or "" for prompt in prompts.values())
    encoded = [marker.text for marker in tokens if ids[marker.id]]
    return [
        marker.text
        for marker in tokens
        if marker.text in rendered and not any(marker.text in text for text in encoded)
    ]


def _delimits(text: str, turns: str, rendered: str, written: str) -> bool:
    """Whether a marker-shaped string is structure, and not a placeholder like <function-name>."""
    if text in turns or re.search("[|\N{FULLWIDTH VERTICAL LINE}~]|^</", text):
        return True
    if text.startswith("<") and text.endswith(">"):
        return f"</{text[1:]}" in written
    return text in rendered


def _leading(markers: Sequence[Marker], turns: str) -> str:
    """The first marker between turns, and a token if there is one."""
    present = [marker for marker in markers if marker.text in turns]
    present.sort(key=lambda marker: (marker.type is MarkerType.TEXT, turns.index(marker.text)))
    return next((marker.text for marker in (*present, *markers)), "")
