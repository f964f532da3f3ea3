"""What is known about a target before any payload is sent."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Literal

from injectscope.core.records import Record
from injectscope.runtime.adapters.base import Evidence
from injectscope.runtime.conversation import ChatRequest
from injectscope.runtime.markers import KNOWN_DIALECTS, Dialect, Marker, MarkerType


class TargetProfile(Record):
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

    def shaped(self, conversation: ChatRequest) -> ChatRequest:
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


def hidden_profile(dialects: Sequence[Dialect] = KNOWN_DIALECTS) -> TargetProfile:
    """The profile of a target that shows only counts, and may speak any of `dialects`."""
    markers = tuple(Marker(text=dialect.marker, type=MarkerType.UNKNOWN) for dialect in dialects)
    return TargetProfile(
        evidence=Evidence.TOKEN_COUNTS,
        has_counts=True,
        dialects=tuple(dialects),
        markers=markers,
        part_roles=(),
    )
