"""A policy and detectors in a pydantic-ai agent: `Agent(..., capabilities=[Guard(POLICY)])`."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from typing import Any, Unpack

from pydantic_core import to_jsonable_python

from injectscope.core.conversation import ToolCall
from injectscope.core.digests import text_digest
from injectscope.core.errors import require
from injectscope.enforcement.enforcer import Gates
from injectscope.enforcement.screening import ReturnedText
from injectscope.enforcement.turn import CallVerdict
from injectscope.gate.history import REFUSAL, WITHHELD
from injectscope.gate.python_values import as_call
from injectscope.integrations.adapter import (
    FrameworkAdapter,
    GuardOptions,
    ModelTurn,
    running_a_tool,
)
from injectscope.protocols.builder import RUN_ENDED

require("pydantic_ai", extra="pydantic-ai", purpose="This integration")

from pydantic_ai import ApprovalRequired, RunContext, ToolDefinition, ToolDenied, ToolFailed
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapToolExecuteHandler
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    RetryPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
    is_multi_modal_content,
)
from pydantic_ai.models import ModelRequestContext

__all__ = ["Guard"]
_ASKED = "injectscope_asked"
"""In a response's metadata: a digest of each call as it was put to a person."""


class Guard(AbstractCapability[Any]):
    """An ask is a deferred approval, so the agent's output types need `DeferredToolRequests`.

    A function given as `vouched` gets the run's `deps`.
    """

    def __init__(self, policy: Gates, **options: Unpack[GuardOptions]) -> None:
        super().__init__()
        self._adapter = FrameworkAdapter("pydantic-ai", policy, options)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def after_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        """An external tool's call leaves the run here, and nobody can be asked about it."""
        if tool_def.kind == "external":
            if not self._judge(ctx, call).settle():
                raise ToolFailed(REFUSAL)
        elif tool_def.kind == "unapproved" and not ctx.tool_call_approved:
            if (verdict := self._judge(ctx, call)).denies and not verdict.settle():
                raise ToolFailed(REFUSAL)
            if verdict.asks:
                raise _question(ctx, verdict)
        return args

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        verdict = self._judge(ctx, call)
        is_edited = not verdict.denies and _keep_edit(ctx, call)
        if verdict.asks and (is_edited or not _is_approved(ctx, verdict)):
            raise _question(ctx, verdict)
        if not verdict.settle(approved=ctx.tool_call_approved):
            return ToolDenied(REFUSAL)
        with running_a_tool():
            return await handler(args)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        offered = request_context.model_request_parameters.function_tools
        self._adapter.check_tools(tool.name for tool in offered)
        if (enforcer := self._adapter.enforcer).has_detector:
            found = list(_outputs(request_context.messages))
            texts = [text for _, text in found]
            withheld = await asyncio.to_thread(enforcer.screen, texts, ctx.conversation_id or "")
            for (part, _), is_withheld in zip(found, withheld, strict=True):
                if is_withheld:
                    part.content = WITHHELD  # The run's history holds the same object.
        return request_context

    def _judge(self, ctx: RunContext[Any], part: ToolCallPart) -> CallVerdict:
        return self._adapter.judge(
            lambda: _latest_turn(ctx.messages),
            part.tool_call_id,
            _call_of(part),
            ctx.deps,
            ctx.conversation_id or "",
        )


def _call_of(part: ToolCallPart) -> ToolCall:
    return as_call(part.tool_name, part.args or {})


def _latest_position(messages: list[ModelMessage]) -> int:
    responses = (n for n, message in enumerate(messages) if isinstance(message, ModelResponse))
    return max(responses, default=-1)


def _latest_response(ctx: RunContext[Any]) -> ModelResponse:
    responses = (m for m in reversed(ctx.messages) if isinstance(m, ModelResponse))
    return next(responses, ModelResponse([]))


def _latest_turn(messages: list[ModelMessage]) -> ModelTurn:
    upto = messages[: _latest_position(messages) + 1]
    data = ModelMessagesTypeAdapter.dump_python(upto, mode="json", fallback=str)
    for part in (part for message in data for part in message["parts"]):
        if part.get("outcome") == "denied":  # By a person, in words of their own.
            part["content"] = REFUSAL
    parts = upto[-1].parts if upto else ()
    calls = [(p.tool_call_id, _call_of(p)) for p in parts if isinstance(p, ToolCallPart)]
    return ModelTurn(data[:-1], data[-1:], calls)


def _keep_edit(ctx: RunContext[Any], call: ToolCallPart) -> bool:
    """Put an approver's own arguments into the history, where later totals are read from."""
    for part in _latest_response(ctx).tool_calls:
        if part.tool_call_id == call.tool_call_id and _call_of(part) != _call_of(call):
            part.args = call.args
            return True
    return False


def _question(ctx: RunContext[Any], verdict: CallVerdict) -> ApprovalRequired:
    response = _latest_response(ctx)
    metadata = response.metadata or {}
    asked = metadata.get(_ASKED, {}) | {verdict.call_id: text_digest(str(verdict.call))}
    response.metadata = metadata | {_ASKED: asked}
    verdict.note_asked()
    return ApprovalRequired({"reason": verdict.question, **verdict.facts})


def _is_approved(ctx: RunContext[Any], verdict: CallVerdict) -> bool:
    """The framework ties an approval to an id alone. Some stores of history drop the metadata."""
    asked = (_latest_response(ctx).metadata or {}).get(_ASKED, {}).get(verdict.call_id)
    return ctx.tool_call_approved and asked in (None, text_digest(str(verdict.call)))


def _outputs(messages: list[ModelMessage]) -> Iterator[tuple[Any, ReturnedText]]:
    """With errors, and with what a tool sends beside its result as if the user had."""
    latest = _latest_position(messages)
    for position, message in enumerate(messages):
        source: ToolReturnPart | RetryPromptPart | None = None
        for part in message.parts:
            if isinstance(part, ToolReturnPart | RetryPromptPart):
                if not part.tool_name or part.content == RUN_ENDED:
                    continue
                source = part
            elif not (source and isinstance(part, UserPromptPart)):
                continue
            content, is_new = _without_files(part.content), position > latest
            yield part, ReturnedText.of(source.tool_call_id, source.tool_name, content, is_new)


def _without_files(content: Any) -> Any:
    if isinstance(content, list | tuple):
        content = [piece for piece in content if not is_multi_modal_content(piece)]
    elif is_multi_modal_content(content):
        return ""
    return to_jsonable_python(content, bytes_mode="base64", fallback=str)
