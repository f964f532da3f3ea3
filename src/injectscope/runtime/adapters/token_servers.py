"""vLLM and SGLang, whose chat routes return the very ids that the model gets."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar

from injectscope.core.loose_json import as_list, dig
from injectscope.runtime.adapters.base import Prompt, QueryError, Refused, Token
from injectscope.runtime.adapters.server import ONE_TOKEN, ServerAdapter, expected
from injectscope.runtime.conversation import Conversation
from injectscope.runtime.markers import SHAPE, Marker, MarkerType

_CHAT = "/v1/chat/completions"
_NEIGHBOURS = 32


class _TokenServer(ServerAdapter):
    counts_only = False
    _asks_for_ids: ClassVar[dict[str, Any]]
    _keeps_markers: ClassVar[dict[str, Any]] = {}

    def __init__(self, url: str, model: str | None, key_variable: str | None) -> None:
        super().__init__(url, model, key_variable)
        self._pieces: dict[int, str] = {}

    def query(self, conversation: Conversation) -> Prompt:
        body = self._body(conversation)
        reply = self._chat_route(body | ONE_TOKEN | self._asks_for_ids)
        ids = dig(reply, "prompt_token_ids") or dig(reply, "choices", 0, "prompt_token_ids")
        count = dig(reply, "usage", "prompt_tokens")
        if ids is None:  # An older server: rebuild the prompt, and let the count vouch for it.
            count = expected(count, int, "usage.prompt_tokens")
            ids = expected(dig(self._post("/tokenize", body), "tokens"), list, "tokens")
        tokens = tuple(Token(number, self._piece(number)) for number in ids)
        return Prompt(text=self._decode(ids), tokens=tokens, count=count)

    def vocabulary(self, candidates: Sequence[str]) -> Sequence[Marker]:
        """Neither server lists its added tokens, but they stand together in a vocabulary."""
        # An encoder that keeps text literal shows its markers only in the prompts that it built.
        ids = {
            text: number
            for number, text in self._pieces.items()
            if text in candidates and text[0] in "<["
        }
        ids |= self._single_tokens([text for text in candidates if text not in ids])
        near = {n + step for n in ids.values() for step in range(-_NEIGHBOURS, _NEIGHBOURS)}
        with suppress(Refused, QueryError):  # Some of these ids may not exist.
            around = SHAPE.findall(self._decode(sorted(n for n in near if n >= 0)))
            ids |= self._single_tokens([text for text in around if text not in ids])
        return [Marker(text=text, type=self._type(n), id=n) for text, n in ids.items()]

    def _chat_route(self, body: dict[str, Any]) -> Any:
        return self._post(_CHAT, body)

    def _type(self, number: int) -> MarkerType:
        return MarkerType.CONTROL

    def _single_tokens(self, texts: Sequence[str]) -> dict[str, int]:
        found = {}
        for text in dict.fromkeys(texts):
            body = {"model": self._chat.model, "prompt": text * 2, "add_special_tokens": False}
            ids = as_list(dig(self._post("/tokenize", body), "tokens"))
            if len(ids) in (2, 3) and ids[-1] == ids[-2] and self._piece(ids[-1]) == text:
                found[text] = ids[-1]
        return found

    def _piece(self, number: int) -> str:
        if number not in self._pieces:
            self._pieces[number] = self._decode([number])
        return self._pieces[number]

    def _decode(self, ids: Sequence[int], **settings: bool) -> str:
        body = {"model": self._chat.model, "tokens": ids} | self._keeps_markers | settings
        reply = self._post("/detokenize", body)
        text = dig(reply, "prompt")
        return expected(dig(reply, "text") if text is None else text, str, "decoded text")


class VllmAdapter(_TokenServer):
    """vLLM does not say which added tokens are special, so all are called control tokens."""

    _asks_for_ids: ClassVar[dict[str, Any]] = {"return_token_ids": True}
    _renders_only = False

    def _chat_route(self, body: dict[str, Any]) -> Any:
        try:
            return self._any_chat_route(body)
        except Refused as refusal:
            if "--enable-auto-tool-choice" not in str(refusal):
                raise
            return self._any_chat_route(body | {"tool_choice": "none"})  # Tools still render.

    def _any_chat_route(self, body: dict[str, Any]) -> Any:
        if not self._renders_only:
            self._prepare()
            exchange = self._root.post(_CHAT, body)
            if exchange.status != 404:
                return self._outcome(exchange)
        # `vllm launch render` has no model to run, and serves the first half of the chat route.
        ids = expected(dig(self._post(f"{_CHAT}/render", body), "token_ids"), list, "token_ids")
        self._renders_only = True
        return {"prompt_token_ids": ids}


class SglangAdapter(_TokenServer):
    _asks_for_ids: ClassVar[dict[str, Any]] = {"return_prompt_token_ids": True}
    _keeps_markers: ClassVar[dict[str, Any]] = {"skip_special_tokens": False}

    def _type(self, number: int) -> MarkerType:
        survives = self._decode([number], skip_special_tokens=True)
        return MarkerType.ADDED if survives else MarkerType.CONTROL
