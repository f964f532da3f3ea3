"""A policy and detectors in a pydantic-ai agent: `Agent(..., capabilities=[Guard(POLICY)])`."""

from __future__ import annotations

import copy
from abc import ABC
from asyncio import to_thread
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, Unpack

from pydantic_core import to_jsonable_python

from injectscope.core.conversation import Conversation, ToolCall
from injectscope.core.errors import InputError, require
from injectscope.enforcement.policies import Gates
from injectscope.enforcement.screening import ReturnedText
from injectscope.enforcement.verdicts import Verdict
from injectscope.gate.history import REFUSAL, WITHHELD
from injectscope.gate.python_values import as_call, as_output
from injectscope.integrations.adapter import (
    FrameworkAdapter,
    GuardedRun,
    GuardOptions,
    current_caller,
)
from injectscope.protocols.builder import RUN_ENDED

require("pydantic_ai", extra="pydantic-ai", purpose="This integration")

from pydantic_ai import (
    AbstractToolset,
    ApprovalRequired,
    ModelRetry,
    RunContext,
    ToolDefinition,
    ToolDenied,
    ToolFailed,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import SkipToolExecution
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    RetryPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
    is_multi_modal_content,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.output import OutputContext

from injectscope.integrations.pydantic_ai_replies import SafeParts, filtered_model

__all__ = ["Guard"]
_Context = RunContext[Any]
_OUTPUT_TOOL = "final_result"


class _EveryOther(ABC):  # noqa: B024
    """Any capability but a guard is one of these."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return not issubclass(other, Guard)


class Guard(AbstractCapability[Any]):
    """An ask is a deferred approval, so the agent's output types need `DeferredToolRequests`.

    A function given as `vouched` gets the run's `deps`.
    """

    _run: GuardedRun
    _safe: SafeParts | None = None

    def __init__(self, policy: Gates, **options: Unpack[GuardOptions]) -> None:
        super().__init__()
        self._adapter = FrameworkAdapter("pydantic-ai", policy, options)
        self._validated: dict[str, tuple[ToolCall, Any]] = {}
        """By id, each call as it was written, and the values that validation made of that."""
        self._cleared: dict[str, tuple[ToolCall, Any]] = {}
        """Those that have been started, with their values, until they reach their toolset."""
        self._started: set[str] = set()
        self._awaited: dict[str, None] = {}

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        others: Any = _EveryOther
        return CapabilityOrdering(position="innermost", wrapped_by=[others])

    async def for_run(self, ctx: _Context) -> Self:
        own = copy.copy(self)
        own._validated, own._cleared, own._started = {}, {}, set()
        return own

    async def before_run(self, ctx: _Context) -> None:
        capabilities: list[AbstractCapability[Any]] = []
        if ctx.root_capability:
            ctx.root_capability.apply(capabilities.append)
        if sum(isinstance(each, Guard) for each in capabilities) > 1:
            raise InputError("An agent takes one Guard. Stack policies in a list.")
        await to_thread(self._open, ctx)

    def _open(self, ctx: _Context) -> None:
        prompt = [ModelRequest([UserPromptPart(ctx.prompt)])] if ctx.prompt else []
        shown, name = self._read([*ctx.messages, *prompt]), ctx.conversation_id or ""
        # A front end may rebuild the history without its id.
        has_id = any(message.conversation_id for message in ctx.messages)
        gate = self._adapter.find_gate([name] * bool(name), Conversation() if has_id else shown)
        caller = current_caller.get()
        self._run = GuardedRun(self._adapter, gate, ctx.deps, caller=caller, name=name)
        self._run.take_input(shown)
        self._awaited = dict.fromkeys(part.tool_call_id for part in _latest_calls(ctx.messages))

    async def wrap_run(self, ctx: _Context, *, handler: Any) -> Any:
        result = await handler()
        await to_thread(lambda: self._run.take_additions(self._read(result.all_messages())))
        return result

    def _read(self, messages: Sequence[ModelMessage]) -> Conversation:
        dump = ModelMessagesTypeAdapter.dump_python
        return self._adapter.read(lambda: dump(list(messages), mode="json", fallback=str))

    # The model's turn

    async def wrap_model_request(
        self, ctx: _Context, *, request_context: ModelRequestContext, handler: Any
    ) -> Any:
        """Here the history is not yet trimmed or summed up."""
        awaited, self._awaited, self._started = self._awaited, {}, set()
        await self._screen(request_context.messages, are_new=True)
        messages = list(request_context.messages)
        await to_thread(lambda: self._run.take_request(self._read(messages), awaited))
        try:
            return await handler(request_context)
        except Exception:  # The history that is left may start another run.
            await to_thread(lambda: self._run.take_additions(self._read(ctx.messages)))
            raise

    async def before_model_request(
        self, ctx: _Context, request_context: ModelRequestContext
    ) -> ModelRequestContext:
        offered = request_context.model_request_parameters.function_tools
        self._adapter.check_tools(tool.name for tool in offered)
        await self._screen(request_context.messages, are_new=False)
        return request_context

    async def prepare_model_request(
        self, ctx: _Context, request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._safe = await self._safe_parts(ctx, request_context)
        request_context.model = filtered_model(request_context, self._safe)
        return request_context

    async def _safe_parts(self, ctx: _Context, request: ModelRequestContext) -> SafeParts:
        parameters = request.model_request_parameters
        reply = await to_thread(self._run.reply, has_hosted_tools=bool(parameters.native_tools))
        return SafeParts(reply, ctx, parameters)

    async def after_model_request(
        self, ctx: _Context, *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        """Every reply of the model passes here. A stream may have started some calls already."""
        safe = self._safe or await self._safe_parts(ctx, request_context)
        safe.reply.look_for_hosted_tools(response.parts)
        if safe.reply.is_needed:
            response.parts = [safe.part(part) for part in response.parts]
        messages, self._safe = [*request_context.messages, response], None
        parts = [part for part in response.tool_calls if part.tool_call_id not in self._started]
        calls = [(part.tool_call_id, _call_of(part)) for part in parts]
        await to_thread(lambda: self._run.take_reply(self._read(messages), calls))
        self._awaited = dict.fromkeys(part.tool_call_id for part in response.tool_calls)
        return response

    async def _screen(self, messages: Sequence[ModelMessage], *, are_new: bool) -> None:
        if self._adapter.enforcer.has_detector:
            found = list(_outputs(messages))
            texts = [text._replace(is_new=are_new and text.is_new) for _, text in found]
            withheld = await to_thread(self._run.screen, texts)
            for (part, _), is_withheld in zip(found, withheld, strict=True):
                if is_withheld:
                    part.content = WITHHELD  # The run's history holds the same object.

    # Tools. Being innermost, a guard has the last `before_` hook and the first `after_` hook.

    async def before_tool_validate(
        self, ctx: _Context, *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        self._validated[call.tool_call_id] = as_call(call.tool_name, args or {}), None
        return args

    async def after_tool_validate(
        self, ctx: _Context, *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        id = call.tool_call_id
        written, _ = self._validated.get(id, (_call_of(call), None))
        self._validated[id] = written, _plain(args, tool_def)
        if tool_def.kind == "external":  # It leaves the run here, and nobody can be asked.
            if refusal := await self._refusal(ctx, id, _call_of(call), can_ask=False):
                raise ToolFailed(refusal)
        elif tool_def.kind == "unapproved" and not ctx.tool_call_approved:
            verdict = await to_thread(self._run.propose, id, written)
            if verdict.denies:
                await to_thread(verdict.refuse)
                raise ToolFailed(verdict.refusal)
            if verdict.asks:
                raise await to_thread(_question, ctx, id, verdict)
        return args

    async def wrap_tool_execute(
        self, ctx: _Context, *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        with self._run.running(call.tool_call_id):
            return await handler(args)

    async def before_tool_execute(
        self, ctx: _Context, *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        id, values = call.tool_call_id, _plain(args, tool_def)
        real = _as_changed(*self._validated.get(id, (_call_of(call), None)), values)
        can_ask = _is_the_models(ctx, id, real.tool)
        if refusal := await self._refusal(ctx, id, real, can_ask=can_ask):
            raise SkipToolExecution(ToolDenied(refusal))
        self._cleared[id] = real, values
        return args

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _GuardedToolset(toolset, self)

    async def _call_tool(
        self,
        toolset: AbstractToolset[Any],
        name: str,
        args: dict[str, Any],
        ctx: _Context,
        tool: ToolsetTool[Any],
    ) -> Any:
        """Another capability's toolset may have changed or repeated a call, or made its own."""
        id, values = ctx.tool_call_id or "", _plain(args, tool.tool_def)
        is_the_models = _is_the_models(ctx, id, name)
        cleared, before = self._cleared.get(id, (None, None))
        if cleared and cleared.tool == name:
            del self._cleared[id]
            call = _as_changed(cleared, before, values)
            if call != cleared:
                await to_thread(self._run.withdraw, id)
        else:
            written, before = self._validated.get(id, (None, None))
            if written and written.tool == name:
                call, cleared = _as_changed(written, before, values), None
            else:
                call, cleared, id = as_call(name, values), None, f"{id}/{name}"
        if call != cleared and (refusal := await self._refusal(ctx, id, call, can_ask=False)):
            return ToolDenied(refusal)
        try:
            result = await toolset.call_tool(name, args, ctx, tool)
        except ApprovalRequired:  # The tool asks a question of its own before it acts.
            await to_thread(self._run.withdraw, id)
            raise
        except Exception as error:
            if not is_the_models:
                await to_thread(self._run.gate.read, as_output(call, error))
            raise
        if not is_the_models:  # No history will show it.
            await to_thread(self._run.gate.read, as_output(call, result))
        return result

    async def _refusal(self, ctx: _Context, id: str, call: ToolCall, *, can_ask: bool) -> str:
        """Start the call, or give the words that refuse it."""

        def start() -> str:
            # The framework ties an approval to an id alone.
            approved = ctx.tool_call_approved and self._run.awaits_approval(id, call)
            ids = [part.tool_call_id for part in _latest_calls(ctx.messages)]
            verdict = self._run.start(id, call, approved=approved, reply_ids=ids)
            if verdict.asks and can_ask and not approved:
                raise _question(ctx, id, verdict)
            return "" if verdict.settle(approved=approved) else verdict.refusal

        self._started.add(id)
        return await to_thread(start)

    # Output functions

    async def after_output_validate(
        self, ctx: _Context, *, output_context: OutputContext, output: Any
    ) -> Any:
        if output_context.has_function and (part := output_context.tool_call):
            values = _plain(output, output_context.tool_def)
            self._validated[part.tool_call_id] = _call_of(part), values
        return output

    async def wrap_output_process(
        self, ctx: _Context, *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        with self._run.running(_output_id(output_context)):
            return await handler(output)

    async def before_output_process(
        self, ctx: _Context, *, output_context: OutputContext, output: Any
    ) -> Any:
        id, call = _output_id(output_context), self._output_call(output_context, output)
        if call is None:
            return output
        if ctx.partial_output:  # A draft, for which the function is not meant to act.
            verdict = await to_thread(self._run.propose, id, call)
            refusal = REFUSAL * (verdict.asks or verdict.denies)
        else:
            refusal = await self._refusal(ctx, id, call, can_ask=False)
        if refusal:
            raise ModelRetry(refusal)
        return output

    def _output_call(self, context: OutputContext, output: Any) -> ToolCall | None:
        """Plain text is the reply, so a function of it is gated only if the policy names it."""
        function, part = context.function_name or _OUTPUT_TOOL, context.tool_call
        is_named = self._adapter.names(function)
        if not context.has_function or not (part or context.object_def or is_named):
            return None
        values = _plain(output, context.tool_def or context.object_def)
        if part is None:
            return as_call(function, values)
        call = _as_changed(*self._validated.get(part.tool_call_id, (_call_of(part), None)), values)
        is_renamed = is_named and call.tool.startswith(_OUTPUT_TOOL)
        return call.model_copy(update={"tool": function}) if is_renamed else call


@dataclass
class _GuardedToolset(WrapperToolset[Any]):
    guard: Guard

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: _Context, tool: ToolsetTool[Any]
    ) -> Any:
        return await self.guard._call_tool(self.wrapped, name, tool_args, ctx, tool)


def _call_of(part: ToolCallPart) -> ToolCall:
    return as_call(part.tool_name, part.args or {})


def _output_id(context: OutputContext) -> str:
    return context.tool_call.tool_call_id if context.tool_call else _OUTPUT_TOOL


def _plain(values: Any, definition: Any) -> dict[str, Any]:
    """Validated values under their schema's names. The framework unwraps a lone parameter."""
    schema = getattr(definition, "parameters_json_schema", getattr(definition, "json_schema", {}))
    names = list(schema.get("properties", ()))
    data = to_jsonable_python(values, bytes_mode="base64", fallback=str)
    if not isinstance(data, dict):
        return {names[0] if names else "text": data}
    inner = next(iter(data.values()), None)
    is_wrapped = len(data) == 1 and names and not data.keys() & names and isinstance(inner, dict)
    return dict(inner or {}) if is_wrapped else data


def _as_changed(written: ToolCall, before: dict[str, Any] | None, now: dict[str, Any]) -> ToolCall:
    """As the model wrote it, which is what a replay judges, with whatever has changed since."""
    if before == now or isinstance(written.arguments, str):
        return written
    if before is None:
        return as_call(written.tool, now)
    kept = {name: each for name, each in written.named.items() if name in now or name not in before}
    changed = {name: each for name, each in now.items() if (name, each) not in before.items()}
    return as_call(written.tool, kept | changed)


def _latest_calls(messages: Sequence[ModelMessage]) -> list[ToolCallPart]:
    return next((m.tool_calls for m in reversed(messages) if isinstance(m, ModelResponse)), [])


def _is_the_models(ctx: _Context, id: str, tool: str) -> bool:
    """And not one that a tool makes of another."""
    return any((p.tool_call_id, p.tool_name) == (id, tool) for p in _latest_calls(ctx.messages))


def _question(ctx: _Context, id: str, verdict: Verdict) -> ApprovalRequired:
    """The person is shown the history's call, so that gets the arguments that would run."""
    for part in _latest_calls(ctx.messages):
        if part.tool_call_id == id and _call_of(part) != verdict.call:
            part.args = verdict.call.arguments
    verdict.note_asked()
    return ApprovalRequired({"reason": verdict.question, **verdict.facts})


def _outputs(messages: Sequence[ModelMessage]) -> Iterator[tuple[Any, ReturnedText]]:
    """With errors, and with what a tool sends beside its result as if the user had."""
    latest = max((n for n, m in enumerate(messages) if isinstance(m, ModelResponse)), default=-1)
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
