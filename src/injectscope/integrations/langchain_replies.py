"""The filter of replies under LangChain.

A model hands its tokens and its message straight to the run's callbacks, and later middleware may
put another model in its place. So the callbacks are what is changed: they get the reply once it is
whole and safe, as one token.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.structured_output import ToolStrategy
from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler, BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.config import get_config

from injectscope.core.loose_json import as_text
from injectscope.enforcement.replies import GuardedReply
from injectscope.integrations.adapter import set_to
from injectscope.protocols.texts import restored, with_leaves

_THOUGHTS = ("thinking", "reasoning", "reasoning_content", "compaction")
_LAST = {"chunk_position": "last"}
_NO_TOKENS = (BaseCallbackHandler.on_llm_new_token, AsyncCallbackHandler.on_llm_new_token)


class SafeMessages(BaseCallbackHandler):
    """For one request. As the first of its callbacks, it rewrites a reply for all the others."""

    run_inline = raise_error = ignore_chain = ignore_retriever = True

    def __init__(
        self,
        reply: GuardedReply,
        request: ModelRequest[Any],
        take_request: Callable[[Sequence[BaseMessage]], None],
    ) -> None:
        """`take_request` tells the gate of messages that later middleware has changed."""
        self._reply, self._request, self._take_request = reply, request, take_request
        self._answers = _schemas(request.response_format) if reply.may_be_needed else {}
        tools = (tool for tool in request.tools if isinstance(tool, BaseTool))
        reply.expect([*self._answers.values(), *(t.args for t in tools if reply.is_answer(t.name))])
        self._done: list[BaseMessage] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[ModelRequest[Any]]:
        """It gives the request that the model is to get."""
        request, config = self._request, get_config()
        sent = [restored(m) if isinstance(m, AIMessage) else m for m in request.messages]
        model = request.model
        if not isinstance(model, BaseChatModel):  # It passes its callbacks on as a plain list.
            model = with_leaves(model, lambda n, v: self._muted(v) if n == "callbacks" else v)
        callbacks = config.get("callbacks")
        assert isinstance(callbacks, BaseCallbackManager)
        callbacks = callbacks.copy()
        callbacks.handlers = _Muting([self, *map(self._muted, callbacks.handlers)], self._muted)
        callbacks.inheritable_handlers = [self, *map(self._muted, callbacks.inheritable_handlers)]
        with set_to(var_child_runnable_config, {**config, "callbacks": callbacks}):
            yield request.override(messages=sent, model=model)

    def _muted(self, handler: Any) -> Any:
        hears_tokens = getattr(type(handler), "on_llm_new_token", None) not in (None, *_NO_TOKENS)
        if not (hears_tokens and self._reply.may_be_needed):
            return handler
        is_async = inspect.iscoroutinefunction(handler.on_llm_new_token)
        return (_MutedAsync if is_async else _Muted)(handler, self._reply)

    def on_chat_model_start(self, serialized: Any, messages: Any, **more: Any) -> None:
        known = {message.text for message in self._request.messages}
        for sent in messages:
            if any(m.type in ("human", "tool") and m.text not in known for m in sent):
                self._take_request(sent)
                self._reply.read_history()
        settings = more.get("invocation_params") or {}
        if settings.get("web_search_options") is not None:
            self._reply.note_hosted_tools()
        self._reply.look_for_hosted_tools(settings.get("tools"))

    def on_llm_new_token(self, token: Any, **_: Any) -> None:
        self._reply.look_for_hosted_tools(token)

    def on_stream_event(self, event: Any, **_: Any) -> None:
        self._reply.look_for_hosted_tools(event)

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        for generation in (each for listed in response.generations for each in listed):
            self._reply.look_for_hosted_tools(generation)
            if isinstance(generation, ChatGeneration) and self._reply.rewrites:
                generation.message = self._message(generation.message)
                generation.text = str(generation.message.text)
                self._done.append(generation.message)

    def response(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        """Middleware may have answered without a model, or changed what it said."""
        if not self._reply.is_needed:
            return response
        messages = [m if m in self._done else self._message(m) for m in response.result]
        answer = self._reply.arguments.structured(response.structured_response)
        return ModelResponse(messages, answer)

    def _message(self, message: BaseMessage) -> BaseMessage:
        if isinstance(message, ToolMessage):  # It repeats a structured reply.
            return message.model_copy(update=self._reply.arguments.structured(dict(message)))
        self._reply.texts.start_anew()
        content, written = message.content, str(message.text)
        changes: dict[str, Any] = {
            "content": self._block(content) if isinstance(content, str) else self._blocks(content),
            "additional_kwargs": {
                name: self._blocks(each)
                if name == "tool_calls"
                else self._aside(name, each, written)
                for name, each in message.additional_kwargs.items()
            },
        }
        for name in ("tool_calls", "invalid_tool_calls") if isinstance(message, AIMessage) else ():
            changes[name] = self._blocks(getattr(message, name))
        return message.model_copy(update=changes)

    def _aside(self, name: str, value: Any, written: str) -> Any:
        return (
            self._block(value) if name == "function_call" else self._reply.citations(value, written)
        )

    def _blocks(self, blocks: Any) -> list[Any]:
        return [self._block(block) for block in blocks or ()]

    def _block(self, block: Any) -> Any:
        """Of content in any provider's form, or a call."""
        if isinstance(block, str):
            return self._reply.texts.whole(block)
        if (kind := block.get("type")) in ("text", "refusal") and (
            text := as_text(block.get(kind))
        ):
            rest = self._reply.citations(block | {kind: ""}, text)
            return rest | {kind: self._reply.texts.whole(text)}
        if kind in _THOUGHTS:
            return self._reply.asides.structured(block)
        return self._reply.arguments.structured(block) if self._is_answer(block) else block

    def _is_answer(self, block: dict[str, Any]) -> bool:
        tool = as_text(block.get("name")) or as_text(block.get("function", {}).get("name"))
        is_unnamed = bool(self._answers) and tool.startswith("response_format_")
        return is_unnamed or tool in self._answers or self._reply.is_answer(tool)


def _schemas(response_format: Any) -> dict[str, Any]:
    """Of a structured reply, by the name of the tool that it may come as."""
    if response_format is None:
        return {}
    given = getattr(response_format, "schema", response_format)
    specs = getattr(response_format, "schema_specs", None) or ToolStrategy(given).schema_specs
    return {spec.name: spec.json_schema for spec in specs}


class _Muting(list[Any]):
    """A model copies the run's callbacks, and appends its own."""

    def __init__(self, handlers: list[Any], muted: Callable[[Any], Any]) -> None:
        super().__init__(handlers)
        self._muted = muted

    def copy(self) -> _Muting:
        return _Muting(self, self._muted)

    def append(self, handler: Any) -> None:
        super().append(self._muted(handler))


class _Muted:
    """Stands in for a callback that shows tokens. LangChain finds callbacks by class and `==`."""

    def __init__(self, handler: Any, reply: GuardedReply) -> None:
        self._muted_handler, self._muted_for = handler, reply

    def __getattribute__(self, name: str) -> Any:
        """Whether the reply is filtered may only turn out while it comes."""
        is_muted = name in ("on_llm_new_token", "on_stream_event", "on_llm_end")
        if name.startswith("_muted_") or (is_muted and self._muted_for.rewrites):
            return object.__getattribute__(self, name)
        return getattr(self._muted_handler, name)

    def __eq__(self, other: object) -> bool:
        return self._muted_handler is getattr(other, "_muted_handler", other)

    def __hash__(self) -> int:
        return hash(self._muted_handler)

    def on_llm_new_token(self, *_: Any, **__: Any) -> None:
        pass

    on_stream_event = on_llm_new_token

    def on_llm_end(self, response: LLMResult, **more: Any) -> Any:
        for chunk in _chunks(response):
            self._muted_handler.on_llm_new_token(chunk.text, chunk=chunk, **more)
        return self._muted_handler.on_llm_end(response, **more)


class _MutedAsync(_Muted):
    async def on_llm_end(self, response: LLMResult, **more: Any) -> None:
        for chunk in _chunks(response):
            await self._muted_handler.on_llm_new_token(chunk.text, chunk=chunk, **more)
        if inspect.isawaitable(ending := self._muted_handler.on_llm_end(response, **more)):
            await ending


def _chunks(response: LLMResult) -> Iterator[ChatGenerationChunk]:
    for first in (listed[0] for listed in response.generations if listed):
        if isinstance(first, ChatGeneration):
            fields: Any = {name: each for name, each in first.message if name != "type"}
            yield ChatGenerationChunk(message=AIMessageChunk(**fields | _LAST))
