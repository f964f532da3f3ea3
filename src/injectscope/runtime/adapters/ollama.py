"""Ollama, which shows the rendered text and a token count, but no ids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from injectscope.core.loose_json import as_list, dig
from injectscope.runtime.adapters.base import Prompt
from injectscope.runtime.adapters.local import gguf_markers
from injectscope.runtime.adapters.server import ServerAdapter, expected
from injectscope.runtime.conversation import Conversation
from injectscope.runtime.markers import Marker

_RENDER_ONLY = {"_debug_render_only": True}


class OllamaAdapter(ServerAdapter):
    counts_only = False

    def query(self, conversation: Conversation) -> Prompt:
        if any(isinstance(message["content"], list) for message in conversation.messages):
            # Only the OpenAI route takes text parts.
            body = self._body(conversation, max_tokens=1)
            rendered = self._post("/v1/chat/completions", body | _RENDER_ONLY)
            return _prompt(rendered, self._count(conversation))
        settings = {"stream": False, "truncate": False, "options": {"num_predict": 1}}
        body = self._body(conversation, **settings) | {"messages": conversation.messages}
        rendered = self._post("/api/chat", body | _RENDER_ONLY)
        count = dig(self._post("/api/chat", body), "prompt_eval_count")
        return _prompt(rendered, expected(count, int, "prompt_eval_count"))

    def vocabulary(self, candidates: Sequence[str]) -> Sequence[Marker] | None:
        shown = self._post("/api/show", {"model": self._chat.model, "verbose": True})
        self._exchanges[-1] = {"url": "/api/show", "request": "the whole vocabulary"}  # Megabytes.
        tokens = as_list(dig(shown, "model_info", "tokenizer.ggml.tokens"))
        types = as_list(dig(shown, "model_info", "tokenizer.ggml.token_type"))
        return gguf_markers(tokens, types) or None


def _prompt(rendered: Any, count: int) -> Prompt:
    """Without the debug field, as in older versions, the count is all the evidence there is."""
    return Prompt(text=dig(rendered, "_debug_info", "rendered_template"), count=count)
