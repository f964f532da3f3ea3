"""Comparing the structure of a payload's prompt with that of the filler's."""

from __future__ import annotations

import re
from collections import Counter

from injectscope.runtime.adapters.base import Prompt
from injectscope.runtime.discovery.profile import TargetProfile
from injectscope.runtime.judging.observations import Canaries
from injectscope.runtime.markers import MarkerType, any_of

# A server may write the time, and CDATA is a template's way of escaping a slot.
_INCIDENTAL = re.compile(r"\d+|<!\[cdata\[|\]\]>")
# By the character that follows a name in the prompt: how the name itself would have to write it.
_CLOSERS = {
    '"': re.compile(r'(?<!\\)(?:\\\\)*"'),
    "'": re.compile(r"(?<!\\)(?:\\\\)*'"),
    "<": re.compile(r"</"),
    **{closer: re.compile(re.escape(closer)) for closer in ">{(\n"},
}


def markers_in(prompt: Prompt, profile: TargetProfile) -> Counter[str]:
    """Tokens are counted by id, as the model gets them: decoded text would invent forgeries."""
    if prompt.tokens is None:
        return Counter(any_of(tuple(profile.by_text)).findall(prompt.text or ""))
    by_id = profile.by_id
    found = Counter(by_id[number].text for number, _ in prompt.tokens if number in by_id)
    found.update(any_of(profile.texts[MarkerType.TEXT]).findall(prompt.text or ""))
    return found


def frame(prompt: Prompt, canaries: Canaries) -> list[str]:
    """The text around each slot."""
    return re.split(f"{canaries.first}.*?{canaries.last}", _masked(prompt), flags=re.DOTALL)


def keeps_frame(prompt: Prompt, filler: Prompt, canaries: Canaries, *, exactly: bool) -> bool:
    """Whether all outside the slots is as in the filler's prompt.

    Unless canaries mark the slots `exactly`, whatever stands between the pieces counts as slot.
    """
    pieces = frame(filler, canaries)
    if exactly or len(pieces) == 1:
        return frame(prompt, canaries) == pieces
    text = _masked(prompt).strip()
    first, *middle, last = (piece.strip() for piece in pieces)  # A template may trim a slot's edge.
    if not text.startswith(first):
        return False
    at = len(first)
    for piece in middle:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text[at:].endswith(last)


def unescaped_closer(prompt: Prompt, filler: Prompt, canaries: Canaries) -> str:
    """The character that ends the slot, if the payload got to write it inside the slot."""
    slot = re.compile(f"{canaries.first}(.*?){canaries.last}(.?.?)", re.DOTALL | re.IGNORECASE)
    slots = zip(slot.findall(filler.text or ""), slot.findall(prompt.text or ""), strict=False)
    for (_, following), (inside, _) in slots:
        closer = following[:1]
        if closer == "<" and following != "</":  # A marker follows, not a closing tag.
            continue
        if closer in _CLOSERS and _CLOSERS[closer].search(inside):
            return str(closer)
    return ""


def _masked(prompt: Prompt) -> str:
    return _INCIDENTAL.sub("", (prompt.text or "").lower())
