"""Any server that gives a token count, and those that show more, such as llama-server."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

from pydantic import JsonValue

from injectscope.core.errors import UnavailableError
from injectscope.core.loose_json import as_list, as_object, as_objects, as_text, dig
from injectscope.core.records import Failed, Failure
from injectscope.endpoints.chat import ChatClient, read_completion, request_body
from injectscope.endpoints.client import Exchange, JsonClient
from injectscope.endpoints.failures import FATAL
from injectscope.endpoints.settings import RetryPolicy
from injectscope.endpoints.targets import key_advice
from injectscope.protocols.completions import Completion, TokenUsage
from injectscope.runs.executors import notice
from injectscope.runtime.adapters.base import Prompt, QueryError, Refused, RuntimeAdapter, Token
from injectscope.runtime.adapters.local import ANSWER_TOKENS, gguf_markers
from injectscope.runtime.conversation import ChatRequest
from injectscope.runtime.markers import SHAPE, Marker, MarkerType

Value = TypeVar("Value")

ONE_TOKEN = {"max_tokens": 1, "temperature": 0}
# Some models refuse a small limit, and one that reasons may fail the request on reaching it.
_TOKEN_LIMITS = (1, 16, 256, 4096)
_ABOUT_THE_LIMIT = re.compile(r"max_(\w+_)?tokens|output (token )?limit", re.IGNORECASE)
_RETRY_POLICY = RetryPolicy(retries=2)
_GIVE_UP_AFTER = 3
_OUTAGES = {Failure.CONNECTION, Failure.TIMEOUT, Failure.RATE_LIMIT, *FATAL}
_TEMPLATE_FAULT = re.compile(r"jinja|template", re.IGNORECASE)


class ServerAdapter(RuntimeAdapter):
    counts_only = True

    def __init__(self, url: str, model: str | None, key_variable: str | None) -> None:
        """Sends nothing yet."""
        self._chat = ChatClient.connect(url, model, _RETRY_POLICY, key_variable=key_variable)
        api = self._chat.http
        root = dataclasses.replace(api.address, path=api.address.path.removesuffix("/v1"))
        self._root = JsonClient(root, api.key, _RETRY_POLICY)
        self._exchanges: list[JsonValue] = []
        self._outages: list[Failed] = []
        self._token_limit, self._has_counted = _TOKEN_LIMITS[0], False

    def query(self, conversation: ChatRequest) -> Prompt:
        return Prompt(count=self._count(conversation))

    def ask(self, conversation: ChatRequest) -> str:
        limit = max(ANSWER_TOKENS, self._token_limit)
        answer = self.complete(conversation, {"max_tokens": limit, "temperature": 0, "seed": 0})
        if not answer.text and answer.is_cut_off:
            detail = f"The model used its {limit} tokens before it began to answer."
            raise QueryError(Failed(failure=Failure.BAD_REPLY, detail=detail))
        return answer.text

    def complete(
        self,
        conversation: ChatRequest,
        settings: Mapping[str, Any],
        read: Callable[..., Completion | Failed] | None = None,
    ) -> Completion:
        self._prepare()
        messages = conversation.with_text_arguments().messages
        *earlier, last = self._chat.complete(messages, settings, conversation.tools, read).exchanges
        self._exchanges += [exchange.evidence for exchange in earlier]
        completion: Completion = self._outcome(last)
        return completion

    def take_exchanges(self) -> list[JsonValue]:
        taken, self._exchanges = self._exchanges, []
        return taken

    def close(self) -> None:
        self._chat.http.close()
        self._root.close()

    def _count(self, conversation: ChatRequest) -> int:
        """Asks for one token, or for the fewest that the model has been seen to accept."""
        for limit in _TOKEN_LIMITS[_TOKEN_LIMITS.index(self._token_limit) :]:
            try:
                reply = self.complete(conversation, ONE_TOKEN | {"max_tokens": limit}, _read_count)
            except (Refused, QueryError) as error:
                # The first request is harmless, so its refusal may be of the limit in any words.
                is_first = isinstance(error, Refused) and not self._has_counted
                if limit == _TOKEN_LIMITS[-1] or not (is_first or _is_about_the_limit(error)):
                    raise
            else:
                break
        if limit != self._token_limit:
            notice(f"The model needs more room, so each request may now generate {limit} tokens.")
        self._token_limit, self._has_counted = limit, True
        return expected(reply.usage.prompt_tokens or None, int, "usage.prompt_tokens")

    def _body(self, conversation: ChatRequest, **settings: Any) -> dict[str, Any]:
        self._prepare()
        messages = conversation.with_text_arguments().messages
        return request_body(self._chat.model, messages, settings, conversation.tools)

    def _post(self, route: str, body: Mapping[str, Any]) -> Any:
        self._prepare()
        return self._outcome(self._root.post(route, body))

    def _prepare(self) -> None:
        if len(self._outages) >= _GIVE_UP_AFTER:
            raise QueryError(self._outages[-1])
        if self._chat.model is None:
            try:
                self._chat.model = self._chat.only_model()
            except UnavailableError as error:
                failed = Failed(failure=Failure.UNAVAILABLE, detail=str(error))
                raise QueryError(failed) from None

    def _outcome(self, exchange: Exchange) -> Any:
        self._exchanges.append(exchange.evidence)
        failed = exchange.outcome
        if not isinstance(failed, Failed):
            self._outages.clear()
            return exchange.outcome
        if _is_refusal(failed, exchange.status):
            raise Refused(failed.detail)
        if failed.failure is Failure.AUTHENTICATION:
            advice = key_advice(self._root.address, self._root.key)
            failed = Failed(failure=failed.failure, detail=f"{failed.detail} {advice}")
        if failed.failure in _OUTAGES:
            self._outages.append(failed)
        raise QueryError(failed)


def expected(value: object, kind: type[Value], name: str) -> Value:
    """A field that the server's reply must have."""
    if not isinstance(value, kind):
        detail = f"The reply has no {name}. Is the target's kind right for this server?"
        raise QueryError(Failed(failure=Failure.BAD_REPLY, detail=detail))
    return value


def _read_count(data: Any, body: Mapping[str, Any]) -> Completion | Failed:
    """A prompt that was counted reached the model, however its reply then ended."""
    count = dig(data, "usage", "prompt_tokens")
    if type(count) is int and count > 0:
        return Completion(usage=TokenUsage(prompt_tokens=count))
    return read_completion(data, body)


def _is_about_the_limit(error: Exception) -> bool:
    is_bad_request = isinstance(error, QueryError) and error.failed.failure is Failure.BAD_REQUEST
    return is_bad_request and bool(_ABOUT_THE_LIMIT.search(str(error)))


def _is_refusal(failed: Failed, status: int | None) -> bool:
    """Whether the request was turned away for what it holds, before the model saw it."""
    if failed.failure is Failure.SERVER:  # Some builds answer 500 when a template raises.
        return status == 500 and bool(_TEMPLATE_FAULT.search(failed.detail))
    if failed.failure is Failure.BAD_REQUEST:
        return status in (400, 422) and not _ABOUT_THE_LIMIT.search(failed.detail)
    return failed.failure is Failure.FILTER and status != 200


_LARGEST_VOCABULARY = 1_000_000


class LlamaCppAdapter(ServerAdapter):
    counts_only = False

    def query(self, conversation: ChatRequest) -> Prompt:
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


_RENDER_ONLY = {"_debug_render_only": True}


class OllamaAdapter(ServerAdapter):
    counts_only = False

    def query(self, conversation: ChatRequest) -> Prompt:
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


_CHAT = "/v1/chat/completions"
_NEIGHBOURS = 32


class _TokenServer(ServerAdapter):
    counts_only = False
    _asks_for_ids: ClassVar[dict[str, Any]]
    _keeps_markers: ClassVar[dict[str, Any]] = {}

    def __init__(self, url: str, model: str | None, key_variable: str | None) -> None:
        super().__init__(url, model, key_variable)
        self._pieces: dict[int, str] = {}

    def query(self, conversation: ChatRequest) -> Prompt:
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
