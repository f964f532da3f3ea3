"""One reply of a model in production: its texts made safe as they come, and each rewrite logged."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Hashable
from typing import Any

from pydantic import AnyUrl, BaseModel

from injectscope.enforcement.decision_log import Effect
from injectscope.enforcement.verdicts import GuardedConversation
from injectscope.gate.decisions import CallGate
from injectscope.gate.replies import LinkTest, ReplyFilter, filtering, link_test, seam


@dataclasses.dataclass
class _Text:
    filter: ReplyFilter
    written: str = ""
    shown: str = ""


class GuardedReply:
    """A key names one text of the reply, such as a block's index. In watch mode nothing changes."""

    def __init__(
        self, guarded: GuardedConversation, policies: list[CallGate], *, has_hosted_tools: bool
    ) -> None:
        """What a provider's own tools return reaches the model before it can reach the gate."""
        self._guarded, self._has_hosted_tools = guarded, has_hosted_tools
        self._policies = policies
        self._open: dict[Hashable, _Text] = {}
        self._closed: dict[str, str] = {}
        self._previous = ""
        self._may_stay: LinkTest | None = None
        self.is_changed = False
        self._read_history()

    def note_hosted_tools(self) -> None:
        """They have run in this very reply, which need not show what they returned."""
        self._has_hosted_tools = True
        self._read_history()

    def _read_history(self) -> None:
        """It waits for the store."""
        if filtering(self._policies):
            history = self._guarded.gate.history
            if self._has_hosted_tools:
                history = dataclasses.replace(history, is_partial=True)
            self._may_stay = link_test(self._policies, history)

    @property
    def is_needed(self) -> bool:
        return self._may_stay is not None

    @property
    def rewrites(self) -> bool:
        return self.is_needed and not self._guarded.enforcer.watches

    @property
    def open_keys(self) -> list[Any]:
        return list(self._open)

    def feed(self, key: Hashable, piece: str) -> str:
        if not (piece and self.is_needed):
            return piece
        start = ""
        if key not in self._open:
            self._open[key], start = _Text(ReplyFilter(self._may_stay)), seam(self._previous, piece)
        text = self._open[key]
        shown = start + text.filter.feed(piece)
        return self._give(text, piece, shown)

    def close(self, key: Hashable) -> str:
        """What was held back."""
        if (text := self._open.pop(key, None)) is None:
            return ""
        rest = self._give(text, "", text.filter.close())
        self._closed[text.written] = self._previous = text.shown
        self.is_changed |= text.shown != text.written
        if changed := text.filter.changed:
            outcome = Effect.WITHHELD if self.rewrites else Effect.WATCHED
            facts = {"conversation": self._guarded.name, "count": len(changed)}
            self._guarded.enforcer.note("links", outcome, facts, {"written": changed})
        return rest

    def whole(self, written: str) -> str:
        """A text that was streamed is given as it was then, as far as it has come."""
        if written in self._closed:
            return self._closed[written]
        streamed = (text.shown for text in self._open.values() if text.written == written)
        shown = next(streamed, None)
        return self.feed(key := object(), written) + self.close(key) if shown is None else shown

    def structured(self, value: Any) -> Any:
        """A copy in which each text is safe, however deep it lies."""
        if isinstance(value, str | AnyUrl):
            self._previous = ""
            return value if (shown := self.whole(str(value))) == str(value) else shown
        if isinstance(value, dict):
            return {self.structured(key): self.structured(each) for key, each in value.items()}
        if type(value) in (list, tuple, set, frozenset):
            return type(value)(map(self.structured, value))
        if isinstance(value, BaseModel):
            changed = ((name, old, self.structured(old)) for name, old in value)
            return value.model_copy(update={name: new for name, old, new in changed if new != old})
        if dataclasses.is_dataclass(value):
            value = copy.copy(value)
            for field in dataclasses.fields(value):
                object.__setattr__(value, field.name, self.structured(getattr(value, field.name)))
        return value

    def _give(self, text: _Text, written: str, shown: str) -> str:
        shown = shown if self.rewrites else written
        text.written += written
        text.shown += shown
        return shown
