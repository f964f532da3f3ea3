"""A policy and detectors in a LangChain agent: `create_agent(..., middleware=[Guard(POLICY)])`.

Other middleware may come before or after a guard. So two callbacks tell it what none of them can
change: what a run was given, and what a tool is about to get.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import traceback
from asyncio import to_thread
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Annotated, Any, NotRequired, Unpack
from uuid import UUID
from weakref import WeakKeyDictionary

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from injectscope.core.conversation import Conversation, ToolCall
from injectscope.core.errors import require
from injectscope.enforcement.conversations import mark_of
from injectscope.enforcement.policies import Gates
from injectscope.enforcement.screening import ReturnedText
from injectscope.enforcement.verdicts import Verdict
from injectscope.gate.history import REFUSAL, WITHHELD
from injectscope.gate.journal import call_digest
from injectscope.gate.python_values import as_call, as_output
from injectscope.integrations.adapter import (
    FrameworkAdapter,
    GuardedRun,
    GuardOptions,
    current_caller,
    set_to,
)

require("langchain", extra="langchain", purpose="This integration")

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ToolCallRequest,
)
from langchain.agents.middleware.human_in_the_loop import (
    ApproveDecision,
    RejectDecision,
    ToolApprovalRequest,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    RemoveMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.tools import BaseTool
from langchain_core.tracers.context import register_configure_hook
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.runtime import Runtime
from langgraph.types import Command, Send, interrupt

from injectscope.integrations.langchain_replies import SafeMessages

__all__ = ["Guard"]
_Result = ToolMessage | Command[Any]
_Update = dict[str, Any]


class _State(AgentState[Any]):
    injectscope_conversation: NotRequired[Annotated[str, PrivateStateAttr]]
    """Its id in the gate's memory. Unlike a thread's id, no other agent has it."""
    injectscope_awaited: NotRequired[Annotated[list[str], PrivateStateAttr]]
    """The ids of the latest reply's calls, until the model is asked again."""


class Guard(AgentMiddleware[_State, Any]):
    """An ask is an interrupt for that one call, so the agent needs a checkpointer.

    A function given as `vouched` gets the run's `context`.
    """

    state_schema = _State

    def __init__(self, policy: Gates, **options: Unpack[GuardOptions]) -> None:
        self._adapter = FrameworkAdapter("langchain", policy, options)

    @property
    def name(self) -> str:
        return "InjectscopeGuard"

    def before_agent(self, state: _State, runtime: Runtime[Any]) -> _Update:
        stored, given = list[BaseMessage](state["messages"]), _run_inputs.messages()
        if given is None:
            given = stored
        elif not any(isinstance(message, AIMessage) for message in given):
            ends = (n + 1 for n, m in enumerate(stored) if isinstance(m, AIMessage | ToolMessage))
            given = [*stored[: max(ends, default=0)], *given]
        run = self._run(state, runtime.context, given)
        run.take_input(self._read(given))
        return {"injectscope_conversation": run.gate.conversation}

    def before_model(self, state: _State, runtime: Runtime[Any]) -> _Update:
        run, messages = self._run(state, runtime.context), list[BaseMessage](state["messages"])
        if typed := _run_inputs.messages(only_on_resume=True):
            run.take_input(self._read(typed))
        withheld = self._withheld(run, messages)
        shown = self._read([withheld.get(n, message) for n, message in enumerate(messages)])
        run.take_request(shown, dict.fromkeys(state.get("injectscope_awaited", ())))
        update = {"injectscope_conversation": run.gate.conversation, "injectscope_awaited": []}
        return update | ({"messages": list(withheld.values())} if withheld else {})

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        safe = self._take_request(request)
        with safe.watching() as request:
            return safe.response(handler(request))

    def _take_request(self, request: ModelRequest[Any]) -> SafeMessages:
        """Other middleware, before or after this, may give the model what is not in the state."""
        run = self._run(request.state, request.runtime.context)

        def take(messages: Sequence[BaseMessage]) -> None:
            run.take_request(self._read(messages))

        if request.messages != request.state["messages"]:
            take(request.messages)
        hosted = any(isinstance(tool, dict) for tool in request.tools)
        return SafeMessages(run.reply(has_hosted_tools=hosted), request, take)

    def after_model(self, state: _State, runtime: Runtime[Any]) -> _Update:
        """Every reply of the model passes here."""
        run, messages = self._run(state, runtime.context), state["messages"]
        reply = _latest_reply(messages)
        calls = [_call_of(call) for call in (*reply.tool_calls, *reply.invalid_tool_calls)]
        run.take_reply(self._read(messages[: _latest_position(messages) + 1]), calls)
        if run.caller is None:
            self._adapter.give_names(run.gate, _reply_names([reply]))
        return {"injectscope_awaited": [id for id, _ in calls]}

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        execution = self._execution(request)
        try:
            execution.admit()
            with execution.watching():
                result = handler(request)
        except BaseException as error:
            if refusal := execution.ended_with(error):
                return refusal
            raise
        return execution.returned(result)

    async def abefore_agent(self, state: _State, runtime: Runtime[Any]) -> _Update:
        return await to_thread(self.before_agent, state, runtime)

    async def abefore_model(self, state: _State, runtime: Runtime[Any]) -> _Update:
        return await to_thread(self.before_model, state, runtime)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        safe = await to_thread(self._take_request, request)
        with safe.watching() as request:
            return safe.response(await handler(request))

    async def aafter_model(self, state: _State, runtime: Runtime[Any]) -> _Update:
        return await to_thread(self.after_model, state, runtime)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        execution = await to_thread(self._execution, request)
        try:
            await to_thread(execution.admit)
            with execution.watching():
                result = await handler(request)
        except Exception as error:
            if refusal := await to_thread(execution.ended_with, error):
                return refusal
            raise
        return await to_thread(execution.returned, result)

    def _execution(self, request: ToolCallRequest) -> _Execution:
        self._adapter.check_tools(tool.name for tool in request.runtime.tools)
        return _Execution(self._run(request.state, request.runtime.context), request)

    def _run(
        self, state: Mapping[str, Any], context: Any, messages: Sequence[BaseMessage] = ()
    ) -> GuardedRun:
        caller, settings = current_caller.get(), get_config().get("configurable", {})
        if (id := state.get("injectscope_conversation")) and caller is None:
            gate = self._adapter.enforcer.conversations.gate(id)
        else:
            messages = messages or state["messages"]
            names, ids = _outer_thread(settings), _reply_names(messages)
            gate = self._adapter.find_gate(names, self._read(messages), message_ids=ids)
        name = str(settings.get("thread_id", ""))
        return GuardedRun(self._adapter, gate, context, caller=caller, name=name)

    def _read(self, messages: Sequence[BaseMessage]) -> Conversation:
        return _read(self._adapter, messages)

    def _withheld(self, run: GuardedRun, messages: list[BaseMessage]) -> dict[int, BaseMessage]:
        """By position, what takes the place of each flagged output."""
        if not self._adapter.enforcer.has_detector:
            return {}
        latest = _latest_position(messages)
        found = [(n, m) for n, m in enumerate(messages) if isinstance(m, ToolMessage)]
        texts = [ReturnedText.of(m.tool_call_id, m.name, m.content, n > latest) for n, m in found]
        flagged = itertools.compress(found, run.screen(texts))
        return {n: message.model_copy(update={"content": WITHHELD}) for n, message in flagged}


class _Refused(GraphBubbleUp):
    """LangGraph and its retries let this kind of error through."""


class _Execution(BaseCallbackHandler):
    """One call, from the guard's place among the middleware until its tool returns."""

    raise_error = ignore_llm = ignore_chat_model = ignore_chain = ignore_retriever = True

    def __init__(self, run: GuardedRun, request: ToolCallRequest) -> None:
        self._run, self._request = run, request
        self._id, self._call = _call_of(request.tool_call)
        self._tools = {tool.name: tool for tool in request.runtime.tools}
        if request.tool is not None:  # Other middleware may have put another in its place.
            self._call = self._call.model_copy(update={"tool": request.tool.name})
            self._tools[request.tool.name] = request.tool
        self._reply = _latest_reply(request.state["messages"])
        self._is_counted = self._has_reached_tool = self._is_approved = False
        self._own_runs: set[UUID] = set()
        self._nested: dict[UUID, ToolCall] = {}

    def admit(self) -> None:
        messages = self._request.state["messages"]
        if not self._run.knows_call(self._id):  # It was paused where the memory is another.
            self._run.take_input(_read(self._run.adapter, messages))
        for message in messages[_latest_position(messages) + 1 :]:
            if isinstance(message, ToolMessage):  # As where a person rejected it.
                self._run.withdraw(message.tool_call_id, unless_started=True)
        self._start(self._call, "middleware")

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with self._run.running(self._id), set_to(_execution, self):
            yield

    def returned(self, result: _Result) -> _Result:
        if self._request.tool and not self._has_reached_tool and _is_error(result):
            self._run.withdraw(self._id)
        if added := [m for m in _messages_in(result) if not isinstance(m, ToolMessage)]:
            self._run.take_additions(_read(self._run.adapter, added))
        self._use_up_approval()
        return result

    def ended_with(self, error: BaseException) -> ToolMessage | None:
        if isinstance(error, GraphInterrupt):
            if self._is_counted:  # LangGraph will run the whole step again.
                self._run.withdraw(self._id)
                self._run.propose(self._id, self._call)
            return None
        self._use_up_approval()
        if not isinstance(error, _Refused):
            return None
        return ToolMessage(str(error), tool_call_id=self._id, name=self._call.tool, status="error")

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        inputs: dict[str, Any] | None = None,
        **more: Any,
    ) -> None:
        name = serialized["name"]
        call = as_call(name, {"input": input_str} if inputs is None else inputs)
        if not self._own_runs and (more.get("tool_call_id") == self._id or name == self._call.tool):
            is_first, self._has_reached_tool = not self._has_reached_tool, True
            if not is_first or call != self._call:
                if is_first:
                    self._run.withdraw(self._id)
                self._call = call
                self._start(call, "tool" if is_first else None)
            self._own_runs.add(run_id)
        elif name in self._tools or self._run.adapter.names(name):  # One tool calls another.
            if not (verdict := self._run.start(f"{self._id}/{name}", call)).settle():
                raise _Refused(verdict.refusal)
            self._nested[run_id] = call

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if call := self._nested.pop(run_id, None):  # No history will show it.
            self._run.gate.read(as_output(call, getattr(output, "content", output)))
        elif run_id in self._own_runs:
            self._own_runs.remove(run_id)
            if _was_invalid(self._tools.get(self._call.tool), self._call, output):
                self._run.withdraw(self._id)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self.on_tool_end(error, run_id=run_id)

    def _start(self, call: ToolCall, place: str | None) -> None:
        """`place` is where in the step a person can be asked. A retry cannot ask."""
        run, ids = self._run, [each["id"] or "" for each in self._reply.tool_calls]
        self._is_counted = False
        if place and self._is_noted("approval used"):
            place = None
        if place and self._is_noted("asked", place):  # Then the answer holds, whatever the policy.
            verdict = run.propose(self._id, call)
            asks = not verdict.denies
        else:
            verdict = run.start(self._id, call, reply_ids=ids)
            asks = verdict.asks
        approved = False
        if place and asks:
            answer = self._answer(verdict, place)
            if not (approved := answer.get("type") == "approve"):
                verdict.refuse()
                if words := answer.get("message"):
                    run.gate.add_user_message(words)
                raise _Refused(f"{REFUSAL} {words or ''}".strip())
            verdict, self._is_approved = run.start(self._id, call, approved=True), True
        if not verdict.settle(approved=approved):
            raise _Refused(verdict.refusal)
        self._is_counted = True

    def _answer(self, verdict: Verdict, place: str) -> Mapping[str, Any]:
        """Raises an interrupt until there is one. LangGraph gives a step all of its earlier
        answers again, in order, so each is held to the call that it was given for."""
        question = ToolApprovalRequest(
            type="tool_approval",
            tool_call_id=self._id,
            name=verdict.call.tool,
            args=verdict.call.named,
            description=verdict.question,
        )
        schema: Any = ApproveDecision | RejectDecision
        number = 0
        while True:
            facts = "asked", place, number, call_digest(verdict.call)
            try:
                answer: Mapping[str, Any] = interrupt(question, response_schema=schema)
            except GraphInterrupt:
                self._note("asked", place)
                self._note(*facts)
                verdict.note_asked()
                raise
            if self._is_noted(*facts):
                return answer
            number += 1

    def _use_up_approval(self) -> None:
        if self._is_approved:
            self._note("approval used")

    def _mark(self, facts: Sequence[object]) -> str:
        return mark_of(self._run.gate.conversation, "step", self._reply.id, self._id, *facts)

    def _note(self, *facts: object) -> None:
        self._run.adapter.enforcer.conversations.mark(self._run.gate, [self._mark(facts)])

    def _is_noted(self, *facts: object) -> bool:
        return bool(self._run.adapter.enforcer.conversations.find([self._mark(facts)])[0])


class _RunInputs(BaseCallbackHandler):
    """What each graph that is running was given, before any middleware could add to it."""

    run_inline = ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = True

    def __init__(self) -> None:
        self._running: dict[UUID | None, tuple[UUID | None, Any]] = {}
        self._in_a_graph: set[UUID] = set()

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **more: Any) -> None:
        self._running[run_id] = more.get("parent_run_id"), inputs
        if "langgraph_node" in (more.get("metadata") or {}):
            self._in_a_graph.add(run_id)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        self._running.pop(run_id, None)
        self._in_a_graph.discard(run_id)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self.on_chain_end(None, run_id=run_id)

    def outer_run(self) -> list[str]:
        """The id of the outermost graph's run."""
        run = getattr(get_config().get("callbacks"), "parent_run_id", None)
        while run in self._in_a_graph:
            run, _ = self._running[run]
        return [str(run)] * bool(run)

    def messages(self, *, only_on_resume: bool = False) -> list[BaseMessage] | None:
        """For the graph whose node asks."""
        node = getattr(get_config().get("callbacks"), "parent_run_id", None)
        graph, _ = self._running.get(node, (None, None))
        _, given = self._running.get(graph, (None, None))
        is_resume = isinstance(given, Command) and given.resume is not None
        return None if given is None or (only_on_resume and not is_resume) else _messages_in(given)


_run_inputs = _RunInputs()
_execution: ContextVar[Any] = ContextVar("injectscope execution", default=None)
_checkpointers: WeakKeyDictionary[object, str] = WeakKeyDictionary()
register_configure_hook(ContextVar[Any]("injectscope inputs", default=_run_inputs), True)
register_configure_hook(_execution, False)


def _outer_thread(settings: Mapping[str, Any]) -> list[str]:
    """The agents of a larger graph keep no state of their own, and share its thread or run."""
    saver, thread = settings.get("__pregel_checkpointer"), settings.get("thread_id")
    if "|" not in settings.get("checkpoint_ns", ""):
        return []
    if saver is None or thread is None:
        return _run_inputs.outer_run()
    return [f"{_checkpointers.setdefault(saver, os.urandom(12).hex())} {thread}"]


def _reply_names(messages: Sequence[BaseMessage]) -> list[str]:
    """The latest first. A short id, such as an application may give, is not one of a kind."""
    ids = [message.id or "" for message in reversed(messages) if isinstance(message, AIMessage)]
    return [id for id in ids if len(id) > 20][:8]


def _messages_in(value: Any) -> list[BaseMessage]:
    """Of a graph's input, or of what a tool returns."""
    if isinstance(value, Command):
        return _messages_in([value.update, value.goto])
    if isinstance(value, Send):
        return _messages_in(value.arg)
    if isinstance(value, list | tuple):
        is_pair = len(value) == 2 and value[0] == "messages"
        return [
            m
            for each in ([{"messages": value[1]}] if is_pair else value)
            for m in _messages_in(each)
        ]
    is_mapping = isinstance(value, Mapping)
    given: Any = value.get("messages") if is_mapping else getattr(value, "messages", [])
    given = getattr(given, "value", given)  # An `Overwrite`.
    found = convert_to_messages(given if isinstance(given, list) else [given] * bool(given))
    return [message for message in found if not isinstance(message, RemoveMessage)]


def _is_error(result: object) -> bool:
    return getattr(result, "status", None) == "error"


def _was_invalid(tool: BaseTool | None, call: ToolCall, outcome: object) -> bool:
    """Whether its arguments kept the tool's body from running. Injected ones are not among them."""
    if isinstance(outcome, ValidationError):
        frames = traceback.walk_tb(outcome.__traceback__)
        return not any(frame.f_code.co_name in ("_run", "_arun") for frame, _ in frames)
    validate = tool and getattr(tool.args_schema, "model_validate", None)
    if not (tool and validate and tool.handle_validation_error and _is_error(outcome)):
        return False
    try:
        validate(call.named)
    except ValidationError as error:
        return any(not each["loc"] or each["loc"][0] in tool.args for each in error.errors())
    return False


def _read(adapter: FrameworkAdapter, messages: Sequence[BaseMessage]) -> Conversation:
    def plain() -> Any:
        dumped = [message.model_dump(exclude={"artifact"}) for message in messages]
        return to_jsonable_python(dumped, bytes_mode="base64", fallback=str)

    return adapter.read(plain)


def _call_of(given: Mapping[str, Any]) -> tuple[str, ToolCall]:
    return given.get("id") or "", as_call(given["name"] or "", given["args"] or {})


def _latest_position(messages: Sequence[BaseMessage]) -> int:
    return max((n for n, m in enumerate(messages) if isinstance(m, AIMessage)), default=-1)


def _latest_reply(messages: Sequence[BaseMessage]) -> AIMessage:
    return next((m for m in reversed(messages) if isinstance(m, AIMessage)), AIMessage(""))
