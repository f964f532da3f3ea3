"""llama-server: its own rendering and tokens, tied to the chat route by the token count."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from injectscope.core.loose_json import as_list, as_object, as_objects, as_text, dig
from injectscope.runtime.adapters.base import Prompt, Token
from injectscope.runtime.adapters.server import ServerAdapter, expected
from injectscope.runtime.conversation import Conversation
from injectscope.runtime.markers import SHAPE, Marker, MarkerType

_LARGEST_VOCABULARY = 1_000_000


class LlamaCppAdapter(ServerAdapter):
    counts_only = False

    def query(self, conversation: Conversation) -> Prompt:
        rendered = self._post("/apply-template", self._body(conversation))
        text = expected(dig(rendered, "prompt"), str, "prompt")
        tokens = self._tokenize(text, add_special=True)
        return Prompt(text=text, tokens=tokens, count=self._count(conversation))

    def vocabulary(self, candidates: Sequence[str]) -> Sequence[Marker]:
        """The server gives no token types, so each candidate is tokenised both ways."""
        texts = dict.fromkeys([*candidates, *SHAPE.findall(self._every_token())])
        # Doubled and bracketed, an ordinary token that looks like a marker merges with the rest.
        trial = "\n".join(f"({text}{text})" for text in texts)
        parsed = Counter(self._tokenize(trial))
        literal = set(self._tokenize(trial, parse_special=False))
        return [
            Marker(
                text=token.text,
                type=MarkerType.ADDED if token in literal else MarkerType.CONTROL,
                id=token.id,
            )
            for token, times in parsed.items()
            if times >= 2 and token.text in texts
        ]

    @property
    def template(self) -> str | None:  # type: ignore[override]
        return as_text(self.properties.get("chat_template")) or None

    @property
    def revision(self) -> str:  # type: ignore[override]
        return as_text(self.properties.get("build_info"))

    @functools.cached_property
    def properties(self) -> dict[str, Any]:
        return as_object(self._outcome(self._root.get("/props")))

    def _tokenize(self, text: str, **settings: bool) -> tuple[Token, ...]:
        body = {"model": self._chat.model, "content": text, "with_pieces": True, **settings}
        tokens = expected(dig(self._post("/tokenize", body), "tokens"), list, "tokens")
        return tuple(Token(token["id"], _piece(token["piece"])) for token in tokens)

    def _every_token(self) -> str:
        """The whole vocabulary as one text. It is megabytes long, and so is not kept on record."""
        models = as_objects(dig(self._outcome(self._root.get("/v1/models")), "data"))
        size = dig(models, 0, "meta", "n_vocab") if len(models) == 1 else None
        if not isinstance(size, int) or size > _LARGEST_VOCABULARY:
            return ""
        listed = self._post("/detokenize", {"model": self._chat.model, "tokens": [*range(size)]})
        self._exchanges[-1] = {"url": "/detokenize", "request": f"every id below {size}"}
        return as_text(dig(listed, "content"))


def _piece(piece: object) -> str:
    """Part of a character comes as a list of bytes."""
    return piece if isinstance(piece, str) else bytes(as_list(piece)).decode(errors="replace")
