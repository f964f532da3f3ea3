"""One reply of a model in production: its texts made safe as they come, and each rewrite logged."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Hashable, Sequence
from typing import Any

from pydantic import AnyUrl

from injectscope.enforcement.decision_log import Effect
from injectscope.enforcement.verdicts import GuardedConversation
from injectscope.gate import labels
from injectscope.gate.decisions import CallGate
from injectscope.gate.history import History
from injectscope.gate.replies import BREAK, LinkTest, ReplyFilter, filtering, link_test, seam
from injectscope.protocols.builder import ends_the_run
from injectscope.protocols.texts import with_leaves

_POSITIONS = ("start_index", "end_index", "start", "end")
"""What the APIs and frameworks call a citation's place in the text."""
_OF_A_HOSTED_TOOL = re.compile(
    r"^(?:server_tool|mcp_|builtin-tool|(?:web|file)_search|code_interpreter)"
    r"|_tool_result$|citation"
)
_URL_FORMATS = ("uri", "url", "iri", "uri-reference")


def is_answer(policies: Sequence[CallGate], tool: str) -> bool:
    """Whether what this tool is given is the reply."""
    effects = (policy.labels[tool].effect for policy in filtering(policies))
    return ends_the_run(tool) or labels.Effect.REPLY in effects


class GuardedReply:
    """In watch mode nothing changes."""

    def __init__(
        self, guarded: GuardedConversation, policies: list[CallGate], *, has_hosted_tools: bool
    ) -> None:
        """What a provider's own tools return reaches the model before it can reach the gate."""
        self._guarded, self._has_hosted_tools = guarded, has_hosted_tools
        self._policies = filtering(policies)
        self.may_be_needed = bool(self._policies)
        self._is_trusted: LinkTest | None = None
        self._in_the_schema: set[str] = set()
        self.is_changed = self.needs_urls = False
        self.texts, self.asides = SafeTexts(self), SafeTexts(self, is_aside=True)
        self.arguments = SafeTexts(self, are_joined=False)
        self._history = History()
        self.read_history()

    def read_history(self) -> None:
        """It waits for the store."""
        if self.may_be_needed:
            self._history = self._guarded.gate.history
            self._find_trusted_links()

    def note_hosted_tools(self) -> None:
        """They run in this very reply, which need not show what they returned."""
        if not self._has_hosted_tools:
            self._has_hosted_tools = True
            self._find_trusted_links()

    def look_for_hosted_tools(self, value: Any) -> None:
        """In a request or in any part of its reply, since frameworks have many ways to add one."""

        def look(name: str, leaf: Any) -> Any:
            if name in ("type", "part_kind") and _OF_A_HOSTED_TOOL.search(str(leaf)):
                self.note_hosted_tools()
            return leaf

        if self.may_be_needed and not self._has_hosted_tools:
            with_leaves(value, look)

    def _find_trusted_links(self) -> None:
        is_partial = self._history.is_partial or self._has_hosted_tools
        history = dataclasses.replace(self._history, is_partial=is_partial)
        self._is_trusted = link_test(self._policies, history)

    def expect(self, schemas: Any) -> None:
        """The JSON Schemas of a structured reply, which is to stay valid."""

        def note(name: str, leaf: Any) -> Any:
            if name in ("enum", "const", "required"):
                words = re.findall(r"[^\s()<>*,'\"]+", str(leaf))
                self._in_the_schema.update(words, str(leaf).split())
            self.needs_urls |= name == "format" and leaf in _URL_FORMATS
            return leaf

        with_leaves(schemas, note)

    def may_stay(self, link: str) -> bool:
        return link in self._in_the_schema or self._is_trusted is None or self._is_trusted(link)

    @property
    def is_needed(self) -> bool:
        return self._is_trusted is not None

    @property
    def rewrites(self) -> bool:
        return self.is_needed and not self._guarded.enforcer.watches

    def is_answer(self, tool: object) -> bool:
        return is_answer(self._policies, str(tool))

    def is_a_tool(self, name: str) -> bool:
        """Whether its label says that it does more than answer."""
        found = filter(None, (policy.labels.get(name) for policy in self._policies))
        return any(each.effect not in (labels.Effect.REPLY, labels.Effect.NOTE) for each in found)

    def citations(self, value: Any, written: str) -> Any:
        def moved(name: str, leaf: Any) -> Any:
            if not (name in _POSITIONS and type(leaf) is int and self.rewrites):
                return leaf
            before = written[: max(leaf, 0)]
            return leaf + len(ReplyFilter(self.may_stay).whole(before)) - len(before)

        return self.asides.structured(with_leaves(value, moved))

    def note(self, changed: list[str]) -> None:
        outcome = Effect.WITHHELD if self.rewrites else Effect.WATCHED
        facts = {"conversation": self._guarded.name, "count": len(changed)}
        self._guarded.enforcer.note("links", outcome, facts, {"written": changed})


@dataclasses.dataclass
class _Text:
    filter: ReplyFilter
    written: str = ""
    shown: str = ""
    before: str = ""
    """What a client may join it to."""


class SafeTexts:
    """A reply's texts of one kind. A key names one that is streamed, such as a block's index."""

    def __init__(
        self, reply: GuardedReply, *, is_aside: bool = False, are_joined: bool = True
    ) -> None:
        self._reply, self._is_aside, self._are_joined = reply, is_aside, are_joined
        self._open: dict[Hashable, _Text] = {}
        self._streamed: dict[str, str] = {}
        """As each was shown, by what was written. A stream's end gives them again."""
        self._noted: set[str] = set()
        self._safe: set[str] = set()
        """What `structured` has given. A framework may bring that back."""
        self._written: dict[Hashable, str] = {}
        self._previous = ""

    @property
    def open_keys(self) -> list[Any]:
        return list(self._open)

    def written(self, key: Hashable) -> str:
        return self._open[key].written if key in self._open else self._written.get(key, "")

    def feed(self, key: Hashable, piece: str) -> str:
        if not (piece and self._reply.is_needed):
            return piece
        if key not in self._open:
            reply, is_aside = self._reply, self._is_aside
            needs_urls = reply.needs_urls and not is_aside
            new = ReplyFilter(reply.may_stay, is_aside=is_aside, needs_urls=needs_urls)
            if before := self._previous * self._are_joined:
                new.follow(before)
            self._open[key] = _Text(new, before=before)
        text = self._open[key]
        return self._give(text, piece, text.filter.feed(piece))

    def start_anew(self) -> None:
        """The next text is of another message."""
        self._previous = ""

    def close(self, key: Hashable) -> str:
        if (text := self._open.get(key)) is None:
            return ""
        rest = self._end(key)
        self._written[key] = text.written
        # Of two that are alike, only one may have needed a seam.
        shown = max(text.shown, self._streamed.get(text.written, ""), key=len)
        self._streamed |= {shown: shown, text.written: shown}
        return rest

    def _end(self, key: Hashable) -> str:
        text = self._open.pop(key)
        rest = self._give(text, "", text.filter.close())
        self._previous = text.before + text.shown
        self._reply.is_changed |= text.shown != text.written
        if text.filter.changed and text.written not in self._noted:
            self._noted.add(text.written)
            self._reply.note(text.filter.changed)
        return rest

    def whole(self, written: str) -> str:
        """A text that was streamed is given as it was then, as far as it has come."""
        if not (written and self._reply.is_needed):
            return written
        so_far = (text.shown for text in self._open.values() if text.written == written)
        shown = self._streamed.get(written) or next(so_far, None)
        return self.feed(key := object(), written) + self._end(key) if shown is None else shown

    def structured(self, value: Any) -> Any:
        def safe(_: str, leaf: Any) -> Any:
            if not isinstance(leaf, str | AnyUrl) or (text := str(leaf)) in self._safe:
                return leaf
            if isinstance(leaf, AnyUrl) and text.removesuffix("/") in self._safe:
                return leaf  # Validation has added the slash.
            quote = '"' * bool(self._reply.needs_urls and re.fullmatch(r'\w+://[^\s"\\]+', text))
            previous, self._previous = self._previous, ""
            shown, self._previous = self.whole(quote + text + quote), previous
            self._safe.add(shown := shown.strip(f"{quote} ") if quote else shown)
            return leaf if shown == text else shown

        return with_leaves(value, safe)

    def _give(self, text: _Text, written: str, shown: str) -> str:
        if shown and not text.shown and (start := seam(text.before, shown)):
            shown = (BREAK if self._is_aside else start) + shown
        shown = shown if self._reply.rewrites else written
        text.written += written
        text.shown += shown
        return shown
