"""A policy and detectors in a LangChain agent: `create_agent(..., middleware=[Guard(POLICY)])`."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, NotRequired, Unpack

from pydantic_core import to_jsonable_python

from injectscope.core.conversation import ToolCall
from injectscope.core.digests import text_digest
from injectscope.core.errors import require
from injectscope.enforcement.enforcer import Gates
from injectscope.enforcement.screening import ReturnedText
from injectscope.enforcement.turn import CallVerdict
from injectscope.gate.decisions import Action
from injectscope.gate.history import REFUSAL, WITHHELD
from injectscope.gate.python_values import as_call
from injectscope.integrations.adapter import (
    ASKED_EARLIER,
    FrameworkAdapter,
    GuardOptions,
    ModelTurn,
    running_a_tool,
)

require("langchain", extra="langchain", purpose="This integration")

from langchain.agents.middleware import AgentMiddleware, AgentState, ToolCallRequest
from langchain.agents.middleware.human_in_the_loop import (
    ApproveDecision,
    RejectDecision,
    ToolApprovalRequest,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt

__all__ = ["Guard"]
_NOT_RUN = "injectscope_not_run"
"""In a tool message's metadata: a person rejected the call, perhaps in words of their own."""
_Result = ToolMessage | Command[Any]


class _State(AgentState[Any]):
    injectscope_calls: NotRequired[Annotated[dict[str, bool], PrivateStateAttr]]
    """By its digest, whether each call of the latest reply was an ask when the model made it."""


class Guard(AgentMiddleware[_State, Any]):
    """Put it last, where it sees calls as they will run. An ask is an interrupt for that one call,
    so the agent needs a checkpointer.

    A function given as `vouched` gets the run's `context`.
    """

    state_schema = _State

    def __init__(self, policy: Gates, **options: Unpack[GuardOptions]) -> None:
        self._adapter = FrameworkAdapter("langchain", policy, options)

    @property
    def name(self) -> str:
        return "InjectscopeGuard"

    def before_model(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any] | None:
        if not self._adapter.enforcer.has_detector:
            return None
        latest = _latest_position(state["messages"])
        found = [(n, m) for n, m in enumerate(state["messages"]) if isinstance(m, ToolMessage)]
        texts = [ReturnedText.of(m.tool_call_id, m.name, m.content, n > latest) for n, m in found]
        withheld = self._adapter.enforcer.screen(texts, _thread_id())
        flagged = [m for (_, m), is_withheld in zip(found, withheld, strict=True) if is_withheld]
        replaced = [message.model_copy(update={"content": WITHHELD}) for message in flagged]
        return {"messages": replaced} if replaced else None

    async def abefore_model(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await asyncio.to_thread(self.before_model, state, runtime)

    def after_model(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        messages = state["messages"]
        calls = _latest_calls(messages)
        verdicts = self._adapter.judge_all(lambda: _latest_turn(messages), calls, runtime.context)
        return {"injectscope_calls": {_digest(id, v.call): v.asks for id, v in verdicts.items()}}

    async def aafter_model(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        return self.after_model(state, runtime)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        if refusal := self._refusal(request):
            return refusal
        with running_a_tool():
            return handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        if refusal := self._refusal(request):
            return refusal
        with running_a_tool():
            return await handler(request)

    def _refusal(self, request: ToolCallRequest) -> ToolMessage | None:
        self._adapter.check_tools(tool.name for tool in request.runtime.tools)
        id, call = _call_of(request.tool_call)
        if request.tool is not None:  # Other middleware may have put another in its place.
            call = call.model_copy(update={"tool": request.tool.name})
        verdict = self._adapter.judge(
            lambda: _latest_turn(request.state["messages"]),
            id,
            call,
            request.runtime.context,
            _thread_id(),
        )
        was_asked = request.state.get("injectscope_calls", {}).get(_digest(id, call))
        if was_asked and verdict.decision.action is Action.ALLOW:  # The policy has changed since.
            verdict = replace(verdict, decision=ASKED_EARLIER)
        answer = _answer(verdict, request.state) if verdict.asks else {}
        if verdict.settle(approved=answer.get("type") == "approve"):
            return None
        return ToolMessage(
            f"{REFUSAL} {answer.get('message') or ''}".strip(),
            tool_call_id=id,
            name=call.tool,
            status="error",
            response_metadata={_NOT_RUN: True},
        )


def _answer(verdict: CallVerdict, state: _State) -> Mapping[str, Any]:
    """Raises an interrupt until there is one. LangGraph then runs the whole step again."""
    question = ToolApprovalRequest(
        type="tool_approval",
        tool_call_id=verdict.call_id,
        name=verdict.call.tool,
        args=verdict.call.named,
        description=verdict.question,
    )
    schema: Any = ApproveDecision | RejectDecision
    stored = dict(_latest_calls(state["messages"]))[verdict.call_id]
    try:
        answer: Mapping[str, Any] = interrupt(question, response_schema=schema)
        if _digest(verdict.call_id, stored) not in state.get("injectscope_calls", ()):
            # The call was edited in the state, so that answer may have been to other arguments.
            answer = interrupt(question, response_schema=schema)
    except GraphInterrupt:
        verdict.note_asked()
        raise
    return answer


def _call_of(given: Mapping[str, Any]) -> tuple[str, ToolCall]:
    return given.get("id") or "", as_call(given["name"], given["args"])


def _digest(id: str, call: ToolCall) -> str:
    return text_digest(f"{id} {call}")


def _thread_id() -> str:
    return str(get_config().get("configurable", {}).get("thread_id", ""))


def _latest_position(messages: Sequence[AnyMessage]) -> int:
    return max((n for n, m in enumerate(messages) if isinstance(m, AIMessage)), default=-1)


def _latest_calls(messages: Sequence[AnyMessage]) -> list[tuple[str, ToolCall]]:
    latest = next((m for m in reversed(messages) if isinstance(m, AIMessage)), None)
    return [_call_of(call) for call in latest.tool_calls] if latest else []


def _latest_turn(messages: Sequence[AnyMessage]) -> ModelTurn:
    upto = messages[: _latest_position(messages) + 1]
    data = to_jsonable_python(
        [message.model_dump(exclude={"artifact"}) for message in upto],
        bytes_mode="base64",
        fallback=str,
    )
    for message in data:
        if message["response_metadata"].get(_NOT_RUN):
            message["content"] = REFUSAL
    return ModelTurn(data[:-1], data[-1:], _latest_calls(upto))
