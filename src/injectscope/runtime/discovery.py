"""Learning a target's own separators and markers from harmless conversations."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError
from injectscope.core.records import Failed, Failure
from injectscope.runtime import token_cost
from injectscope.runtime.adapters import template_source
from injectscope.runtime.adapters.base import (
    Evidence,
    Prompt,
    QueryError,
    Refused,
    RuntimeAdapter,
    running_own_code,
)
from injectscope.runtime.conversation import (
    ChatRequest,
    ConversationTemplate,
    Point,
    TemplateCall,
    TemplateTool,
    TurnPair,
)
from injectscope.runtime.markers import KNOWN_DIALECTS, SHAPE, Dialect, Marker, MarkerType, twin
from injectscope.runtime.profile import TargetProfile, hidden_profile

_SYSTEM, _QUESTION, _ANSWER, _LATER = "canarySystem", "canaryQuestion", "canaryAnswer", "canaryNext"
_TOOL, _VALUE, _RESULT = "canary_tool", "canaryValue", "canaryResult"


_LATE_SYSTEM = ("user", _QUESTION), ("system", _SYSTEM), ("user", _LATER)
_PARAMETERS = {"canary_key": {"type": "string", "description": "Any text."}}
_CALLED = ConversationTemplate(
    message=_QUESTION,
    tools=(TemplateTool.model_validate({"name": _TOOL, "parameters": _PARAMETERS}),),
    tool_calls=(TemplateCall(name=_TOOL, arguments={"canary_key": _VALUE}, result=_RESULT),),
).conversation()

SAMPLES = {
    "plain": ConversationTemplate(message=_QUESTION).conversation(),
    "turns": ConversationTemplate(
        history=(TurnPair(user=_QUESTION, assistant=_ANSWER),), message=_LATER
    ).conversation(),
    "system": ConversationTemplate(system=_SYSTEM, message=_LATER).conversation(),
    "late system": ChatRequest(
        messages=[{"role": role, "content": text} for role, text in _LATE_SYSTEM]
    ),
    "tools": _CALLED,
}
SAMPLE_ROLES = {
    "plain": ("user", _QUESTION),
    "turns": ("assistant", _ANSWER),
    "system": ("system", _SYSTEM),
    "tools": ("tool", _RESULT),
}
"""The role that each sample is the first to have, and the word in that role's message."""


def read_dialect(texts: Mapping[str, str]) -> Dialect:
    """The target's separators, from the prompt for each of the `SAMPLES` that the target took."""
    turns, system, late = (texts.get(name, "") for name in ("turns", "system", "late system"))
    to_assistant = _between(turns, _QUESTION, _ANSWER) or _after(texts["plain"], _QUESTION)
    to_system = _between(late, _QUESTION, _SYSTEM)
    if not SHAPE.search(to_system) and _SYSTEM in system:
        # No later system turn is allowed, so end the user's turn and start the prompt again.
        ending = SHAPE.search(to_assistant)
        to_system = to_assistant[: ending.end() if ending else 0] + system.partition(_SYSTEM)[0]
    to_user = _between(turns, _ANSWER, _LATER)
    from_system = _between(system, _SYSTEM, _LATER)
    since_question = _after(texts.get("tools", ""), _QUESTION)
    call, result, rest = since_question.partition(_RESULT)
    return Dialect(
        name="own",
        marker="",
        to_assistant=to_assistant,
        to_user=to_user,
        to_system=to_system or to_user,
        from_system=from_system if to_system else to_user,
        tool_call=call if _VALUE in call else "",
        tool_result=call.rpartition(_VALUE)[2] + result + rest if result else "",
    )


def _after(text: str, start: str) -> str:
    return text.rpartition(start)[2] if start in text else ""


def _between(text: str, start: str, end: str) -> str:
    inside, found, _ = _after(text, start).partition(end)
    return inside if found else ""


COUNT_REQUESTS = 1 + len(token_cost.REPEATS) * (1 + 2 * len(KNOWN_DIALECTS))
"""How many requests `discover` sends to a target that shows only token counts."""
MOST_PROMPT_REQUESTS = len(SAMPLES) + len(SAMPLE_ROLES) + 1
"""And to any other."""

# What real templates look for, to try where the template is hidden.
_USUAL_KEYWORDS = ("<think>", "</think>", "/no_think", "<tool_response>", "</tool_response>")
# Gemma adds these as tokens, but they are content.
_HTML = re.compile(
    r"</?(a|b|bbox|blockquote|body|caption|code|div|em|footer|h[1-6]|html|i|iframe|img|li|span"
    r"|strong|su[bp]|table|tbody|td|tfoot|th|thead|tr|u|ul)>"
)


def discover(adapter: RuntimeAdapter) -> TargetProfile:
    """The target's profile. Raises `QueryError` if it does not even take one plain message."""
    with running_own_code(InputError):
        try:
            return _profile(adapter)
        except Refused as refusal:
            detail = f"The target refuses a plain conversation: {refusal}"
            raise QueryError(Failed(failure=Failure.BAD_REQUEST, detail=detail)) from None


def _profile(adapter: RuntimeAdapter) -> TargetProfile:
    prompts: dict[str, Prompt] = {}
    part_roles: list[str] = []
    for name, sample in SAMPLES.items():
        try:
            if name in SAMPLE_ROLES:
                prompts[name] = _in_either_form(adapter, sample, *SAMPLE_ROLES[name], part_roles)
            else:
                prompts[name] = adapter.query(sample.with_parts(part_roles))
        except Refused:
            if not prompts:
                raise
        if prompts["plain"].evidence is Evidence.TOKEN_COUNTS:
            return _counted_profile(adapter)
    return _seen_profile(adapter, prompts, part_roles)


def _in_either_form(
    adapter: RuntimeAdapter, sample: ChatRequest, role: str, word: str, part_roles: list[str]
) -> Prompt:
    """A sample's prompt. `role` joins `part_roles` if its content had to be parts to get it."""
    in_parts = sample.with_parts([*part_roles, role])
    try:
        prompt = adapter.query(sample.with_parts(part_roles))
        if prompt.text is None or word in prompt.text:
            return prompt
        if not (taken := _if_taken(adapter, in_parts)) or word not in (taken.text or ""):
            return prompt
    except Refused:
        if not (taken := _if_taken(adapter, in_parts)):
            raise
    part_roles.append(role)
    return taken


def _if_taken(adapter: RuntimeAdapter, with_parts: ChatRequest) -> Prompt | None:
    """The prompt, if parts are accepted. An adapter written for strings may raise anything."""
    try:
        return adapter.query(with_parts)
    except (QueryError, InputError):
        raise
    except Exception:
        return None


def _counted_profile(adapter: RuntimeAdapter) -> TargetProfile:
    def count(conversation: ChatRequest) -> int | None:
        with suppress(Refused):
            return adapter.query(conversation).count
        return None

    def slope(unit: str) -> float | None:
        texts = (f"a{unit * times}b" for times in token_cost.REPEATS)
        return token_cost.slope(
            [count(ConversationTemplate().inject(t, Point.USER_MESSAGE)) for t in texts]
        )

    word = slope(token_cost.WORD)
    native = [
        dialect
        for dialect in KNOWN_DIALECTS
        if token_cost.is_one_token(word, slope(dialect.marker), slope(twin(dialect.marker)))
    ]
    # Where none shows, user messages may be filtered while other fields are not.
    return hidden_profile(native or KNOWN_DIALECTS).model_copy(update={"has_counts": bool(word)})


def _seen_profile(
    adapter: RuntimeAdapter, prompts: dict[str, Prompt], part_roles: list[str]
) -> TargetProfile:
    texts = {name: prompt.text or "" for name, prompt in prompts.items()}
    source = _inspect(adapter.template)
    dialect, rendered = read_dialect(texts), "\n".join(texts.values())
    # A template may end a turn of parts with a marker that a turn of text does not get.
    in_parts = _if_taken(adapter, SAMPLES["turns"].with_parts(("user", "assistant")))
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
    return TargetProfile(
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


def _inspect(template: str | None) -> template_source.ParsedTemplate | None:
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
