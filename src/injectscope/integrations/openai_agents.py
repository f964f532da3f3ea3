"""A policy and detectors in an agent of the OpenAI Agents SDK: `guard(agent, POLICY)`.

The SDK shows a run's history only to hooks. So calls are proposed when the model's reply comes, and
each tool's last input guardrail starts its call.
"""

from __future__ import annotations

import copy
import inspect
import itertools
import os
from asyncio import to_thread
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, Unpack, cast
from weakref import WeakKeyDictionary, WeakSet, finalize

from pydantic import BaseModel

from injectscope.core.conversation import Call, Conversation, Output, ToolCall
from injectscope.core.errors import InputError, require
from injectscope.enforcement.conversations import mark_of
from injectscope.enforcement.policies import Gates
from injectscope.enforcement.replies import GuardedReply
from injectscope.enforcement.screening import HaltedError, ReturnedText, outputs_in_items
from injectscope.enforcement.verdicts import is_about_unknown_tool
from injectscope.gate.history import REFUSAL, WITHHELD
from injectscope.gate.python_values import as_call
from injectscope.gate.session import Gate
from injectscope.integrations.adapter import (
    Caller,
    FrameworkAdapter,
    GuardedRun,
    GuardOptions,
    current_caller,
)
from injectscope.protocols.builder import whole_name
from injectscope.protocols.responses.texts import ResponseTexts
from injectscope.protocols.texts import is_the_models_item, restored

require("agents", extra="openai-agents", purpose="This integration")

import agents
from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    Handoff,
    RawResponsesStreamEvent,
    RunContextWrapper,
    Tool,
)
from agents import ToolGuardrailFunctionOutput as Ruling
from agents.tool_context import ToolContext
from openai._models import construct_type
from openai.types.responses import ResponseStreamEvent

__all__ = ["guard"]
_Agent = TypeVar("_Agent", bound=Agent[Any])
_Context = RunContextWrapper[Any]
_RUN_BY_THE_PROVIDER = (
    agents.CodeInterpreterTool,
    agents.FileSearchTool,
    agents.HostedMCPTool,
    agents.ImageGenerationTool,
    agents.ProgrammaticToolCallingTool,
    agents.ToolSearchTool,
    agents.WebSearchTool,
)
_RUNNER_MODULES = ("agents.run", "agents.run_internal.run_loop")
_NOTE = "injectscope_conversation"
"""A run's stored state has no room for notes. So its conversation's id is kept there as the words
with which a call of this name, which no model made, was rejected."""

_runs: WeakKeyDictionary[object, _Run] = WeakKeyDictionary()
"""By the runner's object for that run, and by its context, which is all that a hook gets."""
_inputs: WeakKeyDictionary[object, Any] = WeakKeyDictionary()
"""By the runner's object for a run, its input before a session's history was merged with it."""
_sessions_in_memory: WeakKeyDictionary[object, str] = WeakKeyDictionary()
_questions: dict[int, str] = {}
"""By the identity of a call, while it lives. An interruption has no field for a reason."""


def guard(agent: _Agent, policy: Gates, **options: Unpack[GuardOptions]) -> _Agent:
    """Guard this agent, its clones, and those that it hands off to or has as tools, in place.

    An ask is one of the run's `interruptions`. A function given as `vouched` gets its `context`.
    """
    if not isinstance(agent, Agent):
        raise InputError(f"Only an Agent can be guarded, and this is a {type(agent).__name__}.")
    if (cover := _cover_of(agent)) and cover.own:
        raise InputError(f"The agent {agent.name} is guarded already. Stack policies in a list.")
    _install(agent, _Guard(agent.name, policy, options), is_own=True)
    return agent


def question(interruption: agents.ToolApprovalItem) -> str:
    """What to show the person who approves one of a result's `interruptions`.

    It is empty if the policy did not ask. A stored state does not hold it, so store it alongside.
    """
    return _questions.get(id(interruption.raw_item), "")


class _Guard(FrameworkAdapter):
    def __init__(self, agent_name: str, policy: Gates, options: GuardOptions) -> None:
        super().__init__("openai-agents", policy, options)
        self.agent_name = agent_name


class _Cover:
    """The guards of one agent: its own, and those of the agents that can pass work to it."""

    def __init__(self, added: _Guard, earlier: _Cover | None, is_own: bool) -> None:
        self.own: _Guard | None = added if is_own else earlier.own if earlier else None
        self.latest = added
        self.all: WeakSet[_Guard] = WeakSet([added, *(earlier.all if earlier else ())])

    def after(self, passed: list[_Guard]) -> list[_Guard]:
        """Those in force once the work has passed through these guards. The last one leads."""
        if self.own in passed:  # It was handed back.
            return passed[: passed.index(self.own) + 1]
        if self.own:
            return [*passed, self.own]
        if self.all.intersection(passed):
            return [each for each in passed if each in self.all]
        return [*passed, *(self.all - {self.latest}), self.latest]  # Any may have passed it on.


def _cover_of(agent: object) -> _Cover | None:
    return getattr(agent, "_injectscope", None)


def _install(agent: Any, adapter: _Guard, *, is_own: bool = False) -> None:
    """A subclass, since it survives `clone` and sees the tools of MCP servers too."""
    earlier = _cover_of(agent)
    if not isinstance(agent, Agent) or (earlier and adapter in earlier.all):
        return
    for tool in agent.tools:
        _check_kind(tool, adapter)
    base: Any = vars(type(agent)).get("_injectscope_base", type(agent))

    async def get_all_tools(this: Agent[Any], run_context: _Context) -> list[Tool]:
        _hook(this)
        runner = _runner_variables()
        tools: list[Tool] = await base.get_all_tools(this, run_context)
        if not runner:  # A stored state is being read, and its tools are listed again to run.
            return [_unusable(tool) if isinstance(tool, FunctionTool) else tool for tool in tools]
        run = await to_thread(_run_of, this, run_context, runner)
        run.tools = {run.name_of(t.qualified_name) for t in tools if isinstance(t, FunctionTool)}
        run.guards[-1].check_tools(run.tools)
        run.has_hosted_tools = not all(isinstance(tool, FunctionTool) for tool in tools)
        for tool, each in itertools.product(tools, run.guards):
            _check_kind(tool, run.guards[-1])
            _install(getattr(tool, "_agent_instance", None), each)
        return [_GuardedTool(run, t).copy() if isinstance(t, FunctionTool) else t for t in tools]

    cover = _Cover(adapter, earlier, is_own)
    members = {"get_all_tools": get_all_tools, "_injectscope": cover, "_injectscope_base": base}
    members["input_guardrails"] = property(_noting_the_input, _set_input_guardrails)
    agent.__class__ = type(base.__name__, (base,), members)
    _hook(agent)
    for target in agent.handoffs:
        _install((reference := getattr(target, "_agent_ref", None)) and reference(), adapter)
    for tool in agent.tools:
        _install(getattr(tool, "_agent_instance", None), adapter)


def _hook(agent: Agent[Any]) -> None:
    if not isinstance(agent.hooks, _Hooks):
        agent.hooks = _Hooks(agent.hooks or AgentHooks())
    if not all(map(_is_gated, agent.handoffs)):
        agent.handoffs = [each if _is_gated(each) else _gated(each) for each in agent.handoffs]


def _check_kind(tool: Tool, adapter: FrameworkAdapter) -> None:
    is_hosted_shell = isinstance(tool, agents.ShellTool) and tool.executor is None
    is_gated = isinstance(tool, (FunctionTool, *_RUN_BY_THE_PROVIDER))
    if not (is_hosted_shell or is_gated or adapter.enforcer.watches):
        raise InputError(
            f"The SDK has no guardrails for a {type(tool).__name__}, so its calls cannot be gated. "
            "Make it a function tool, or put `injectscope guard` in front of the model."
        )


def _unusable(tool: FunctionTool) -> FunctionTool:
    refusing = agents.ToolInputGuardrail[Any](lambda _: Ruling.reject_content(REFUSAL))
    tool = copy.copy(tool)
    tool.tool_input_guardrails = [refusing]
    return tool


# Which conversation a run belongs to


def _runner_variables() -> dict[str, Any]:
    """Only the runner's own frames say which session or server-side thread a run has."""
    found: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__") in _RUNNER_MODULES:
            found = frame.f_locals | found
            if frame.f_code.co_name in ("_run_impl", "start_streaming"):
                break
    return found if {"tool_use_tracker", "server_conversation_tracker"} <= found.keys() else {}


def _noting_the_input(agent: Agent[Any]) -> Any:
    """The first turn has a task of its own. The runner asks for this while it has the input."""
    if "original_user_input" in (runner := _runner_variables()):
        _inputs[runner["tool_use_tracker"]] = _own_input(runner)
    return vars(agent)["input_guardrails"]


def _set_input_guardrails(agent: Agent[Any], guardrails: Any) -> None:
    vars(agent)["input_guardrails"] = guardrails


def _own_input(runner: Mapping[str, Any]) -> list[Any]:
    """A resumed run's is merged already. What cannot be found was not typed."""
    noted = _inputs.get(runner["tool_use_tracker"], [])
    given = runner.get("original_user_input", runner.get("starting_input", noted))
    is_resumed = runner.get("is_resumed_state")
    return [] if is_resumed else agents.ItemHelpers.input_to_new_input_list(given)


def _run_of(agent: Agent[Any], context: _Context, runner: Mapping[str, Any]) -> _Run:
    if (run := _runs.get(runner["tool_use_tracker"])) is None:
        run = _runs[runner["tool_use_tracker"]] = _Run(agent, context, runner)
    else:
        run.pass_to(agent, context)
    _runs[context] = run
    return run


def _session_name(session: Any) -> str:
    """Unrelated agents may well use one id, each in a store of its own."""
    while inner := getattr(session, "underlying_session", None):
        session = inner
    place = str(getattr(session, "db_path", ""))
    if place == ":memory:":
        place = _sessions_in_memory.setdefault(session, os.urandom(12).hex())
    elif place:
        place = str(Path(place).resolve())
    return f"{type(session).__qualname__} {place} {session.session_id}"


class _Run:
    """One call of the runner, through all of its handoffs."""

    def __init__(self, agent: Agent[Any], context: _Context, runner: Mapping[str, Any]) -> None:
        self.tools: set[str] = set()
        self.history: list[Any] = []
        self.calls: list[tuple[str, ToolCall]] = []
        self.awaited: dict[str, str | None] = {}
        self.halted: HaltedError | None = None
        self.has_hosted_tools = False
        self._texts: ResponseTexts | None = None
        self._reply: GuardedReply | None = None
        self._made_safe: list[object] = []
        if streamed := runner.get("streamed_result"):
            self._filter_events(streamed._event_queue)
        self._caller, self._name, self._agent = current_caller.get(), "", agent
        cover, first = _cover_of(agent), _cover_of(runner.get("starting_agent"))
        assert cover
        callers = self._caller.run.adapters if self._caller else []
        passed = [each for each in callers if isinstance(each, _Guard)]
        passed = first.after(passed) if first and first is not cover else passed
        self.guards = cover.after(passed)
        given, added = _given(context, runner)
        shown = self.read([*given, *added])
        self._gate = self._find_gate(context, runner, shown, is_resumed=bool(added))
        self.guards = cover.after([*passed, *self._passed_earlier(cover, passed)])
        self.pass_to(agent, context)
        has_session = runner.get("session") is not None
        self.guarded.take_input(shown, self.read(_own_input(runner)) if has_session else None)
        if typed := getattr(runner.get("run_state"), "pending_input", None):
            self.guarded.take_input(self.read(typed))
        latest = itertools.takewhile(lambda e: not isinstance(e, Call), reversed(shown.entries))
        self.awaited = {entry.id: entry.text for entry in latest if isinstance(entry, Output)}

    @property
    def _adapter(self) -> _Guard:
        return self.guards[-1]

    def _passing(self, front: _Guard) -> str:
        return mark_of(self._gate.conversation, "passed", front.agent_name, self._agent.name)

    def _passed_earlier(self, cover: _Cover, passed: list[_Guard]) -> list[_Guard]:
        """A conversation may go on at the agent that an earlier run handed off to."""
        names = {each.agent_name for each in passed}
        others = [each for each in cover.all if each is not cover.own]
        marks = {each: self._passing(each) for each in others if each.agent_name not in names}
        found, has_failed = self._adapter.enforcer.conversations.find(list(marks.values()))
        return [each for each, mark in marks.items() if has_failed or mark in found]

    def pass_to(self, agent: Agent[Any], context: _Context) -> None:
        cover = _cover_of(agent)
        assert cover
        self._agent, self.guards = agent, cover.after(self.guards)
        if marks := [self._passing(each) for each in self.guards if each is not cover.own]:
            self._adapter.enforcer.conversations.mark(self._gate, marks)
        self.guarded = GuardedRun(
            self._adapter,
            self._gate,
            context.context,
            caller=self._caller,
            name=self._name,
            others=self.guards[:-1],
        )

    def _find_gate(
        self, context: _Context, runner: Mapping[str, Any], shown: Conversation, is_resumed: bool
    ) -> Gate:
        session, server = runner.get("session"), runner["server_conversation_tracker"]
        names, thread = [], server and server.conversation_id
        if session is not None:
            self._name, names = str(session.session_id), [_session_name(session)]
        if thread:
            self._name, names = thread, [thread]
        noted = is_resumed and context.get_rejection_message(_NOTE, _NOTE)
        if noted and self._caller is None:
            return self._adapter.enforcer.conversations.gate(noted)
        reply_ids = [id for id in [server and server.previous_response_id] if id]
        if not names:
            reply_ids += _compaction_ids(context.turn_input)
        return self._adapter.find_gate(names, Conversation() if names else shown, reply_ids)

    def name_of(self, whole: str) -> str:
        """With its namespace, as `billing.refund`, unless the policy knows it only without."""
        own, names = whole.rpartition(".")[2], self._adapter.names
        if own == whole or not names(own):
            return whole
        if names(whole) and not names(whole, to_allow=True):  # It would lift the other's limits.
            raise InputError(
                f'The policy names both "{own}" and "{whole}". Give the latter a label '
                "or an allow rule of its own, or use one name."
            )
        return whole if names(whole) else own

    def call_of(self, item: Any) -> ToolCall:
        return as_call(self.name_of(whole_name(item.name, item.namespace)), item.arguments)

    def read(self, items: Sequence[Any]) -> Conversation:
        def named(item: dict[str, Any]) -> dict[str, Any]:
            if item.get("type") != "function_call" or not item.get("namespace"):
                return item
            name = self.name_of(whole_name(item.get("name"), item["namespace"]))
            return item | {"name": name, "namespace": None}

        return self._adapter.read(lambda: [named(_plain(item)) for item in items])

    def take_request(self, items: list[Any]) -> None:
        """The model gets this very list."""
        if halted := self.halted:
            self.halted = None
            raise halted
        if self._adapter.enforcer.has_detector:  # Those of earlier runs too.
            found = outputs_in_items([_plain(item) for item in items])
            withheld = self.guarded.screen([t._replace(is_new=False) for t in found.values()])
            for position, is_withheld in zip(found, withheld, strict=True):
                if is_withheld:
                    items[position] = _plain(items[position]) | {"output": WITHHELD}
        self.history, awaited, self.awaited = list(items), self.awaited, {}
        self.guarded.take_request(self.read(items), awaited)
        items[:] = [restored(item) if is_the_models_item(_plain(item)) else item for item in items]
        reply = self.guarded.reply(has_hosted_tools=self.has_hosted_tools)
        self._reply, self._texts, self._made_safe = reply, ResponseTexts(reply), []
        if reply.may_be_needed:
            reply.expect(_output_schema(self._agent))

    def _filter_events(self, queue: Any) -> None:
        """The runner queues the model's own events before any hook sees them."""
        put = queue.put_nowait

        def put_safely(event: object) -> None:
            if isinstance(event, agents.RunItemStreamEvent):
                self.make_safe(event.item.raw_item)
                event = self._with_safe_answer(event)
            if self._reply and isinstance(event, RawResponsesStreamEvent):
                self._reply.look_for_hosted_tools(getattr(event.data, "item", None))
            rewrites = self._reply and self._reply.rewrites
            if not (self._texts and rewrites and isinstance(event, RawResponsesStreamEvent)):
                put(event)
                return
            for value in self._texts.event(event.data.model_dump(mode="json", exclude_unset=True)):
                data: Any = construct_type(type_=ResponseStreamEvent, value=value)
                put(RawResponsesStreamEvent(data))

        queue.put_nowait = put_safely

    def _with_safe_answer(self, event: Any) -> Any:
        """A copy, since the runner lets nothing change a call that has yet to run."""
        if event.name == "tool_called":
            event = copy.copy(event)
            event.item = copy.copy(event.item)
            event.item.raw_item = copy.copy(event.item.raw_item)
            self.make_safe(event.item.raw_item, "function_call")
        return event

    def make_safe(self, item: Any, *more_kinds: str) -> None:
        """In place, since the runner holds this very object."""
        is_shown = getattr(item, "type", None) in ("message", "reasoning", *more_kinds)
        if not (self._reply and self._texts):
            return
        self._reply.look_for_hosted_tools(item)
        if not (self._reply.is_needed and is_shown) or any(item is e for e in self._made_safe):
            return
        self._made_safe.append(item)
        written = item.model_dump(mode="json", exclude_unset=True)
        self._texts.item(safe := copy.deepcopy(written))
        for name in (name for name in written if safe[name] != written[name]):
            setattr(item, name, getattr(construct_type(type_=type(item), value=safe), name))

    def take_reply(
        self, context: _Context, agent: Agent[Any], response: agents.ModelResponse
    ) -> None:
        """Every reply of the model passes here."""
        made = [item for item in response.output if item.type == "function_call"]
        self.calls = [(item.call_id, self.call_of(item)) for item in made]
        self.awaited = dict.fromkeys(id for id, _ in self.calls)
        ids = [response.response_id or "", *_compaction_ids(response.output)]
        shown = self.read([*self.history, *response.output])
        for item, verdict in zip(
            made, self.guarded.take_reply(shown, self.calls, ids), strict=True
        ):
            if verdict.asks and verdict.call.tool in self.tools:
                verdict.note_asked()
                _questions[id(item)] = verdict.question
                finalize(item, _questions.pop, id(item), None)
            elif verdict.denies and verdict.call.tool in self.tools:
                verdict.refuse()  # Kept in the run's state too, so that nobody is asked about it.
                refused = agents.ToolApprovalItem(agent, item)
                context.reject_tool(refused, rejection_message=verdict.refusal)
        if made and self._caller is None:
            note: Any = {"type": "custom_tool_call", "name": _NOTE, "call_id": _NOTE, "input": ""}
            noted = agents.ToolApprovalItem(agent, note)
            context.reject_tool(noted, rejection_message=self._gate.conversation)


def _given(context: _Context, runner: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    """A run's input before any filter, and what it has added to that if it is resumed."""
    streamed = runner.get("streamed_result")
    given = streamed.input if streamed else runner.get("original_input", context.turn_input)
    added = streamed.new_items if streamed else runner.get("generated_items", ())
    items = [item.to_input_item() for item in added if item.type != "tool_approval_item"]
    return agents.ItemHelpers.input_to_new_input_list(given), items


def _output_schema(agent: Agent[Any]) -> Any:
    if (given := agent.output_type) in (None, str):
        return None
    if not isinstance(given, agents.AgentOutputSchemaBase):
        given = agents.AgentOutputSchema(cast(Any, given), strict_json_schema=False)
    return None if given.is_plain_text() else given.json_schema()


def _compaction_ids(items: Sequence[Any]) -> list[str]:
    plain = map(_plain, items)
    return [item["id"] for item in plain if item.get("type") == "compaction" and item.get("id")]


def _plain(item: Any) -> dict[str, Any]:
    return item.model_dump(mode="json", exclude_none=True) if isinstance(item, BaseModel) else item


# The SDK's hooks, guardrails and handoffs


class _Hooks(AgentHooks[Any]):
    """The agent's own, and then ours."""

    def __init__(self, own: AgentHooks[Any]) -> None:
        self._own = own
        for name in ("on_start", "on_end", "on_tool_start", "on_tool_end"):
            setattr(self, name, getattr(own, name))

    async def on_handoff(self, context: _Context, agent: Agent[Any], source: Agent[Any]) -> None:
        if not _cover_of(agent) and not _runs[context].guarded.adapter.enforcer.watches:
            raise InputError(f"{source.name} hands off to {agent.name}: call guard() on that too.")
        await self._own.on_handoff(context, agent, source)

    async def on_llm_start(
        self,
        context: _Context,
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[Any],
    ) -> None:
        if (run := _runs.get(context)) is None:
            raise InputError("This release of the Agents SDK cannot be guarded.")
        await to_thread(run.take_request, input_items)
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(
        self, context: _Context, agent: Agent[Any], response: agents.ModelResponse
    ) -> None:
        for item in response.output:  # Before any wait, since the run's own hooks come next.
            _runs[context].make_safe(item)
        await self._own.on_llm_end(context, agent, response)
        await to_thread(_runs[context].take_reply, context, agent, response)


class _GuardedTool:
    def __init__(self, run: _Run, tool: FunctionTool) -> None:
        self._run, self._guarded, self._tool = run, run.guarded, tool
        self._name = run.name_of(tool.qualified_name)
        self._is_agent = getattr(tool, "_agent_instance", None) is not None
        self._is_answer = run.guarded.is_answer(self._name)
        self._being_asked: set[str] = set()

    def copy(self) -> FunctionTool:
        tool = copy.copy(self._tool)
        agents.tool.set_function_tool_failure_error_function(tool, self._failed)
        invoke = tool.on_invoke_tool

        async def invoke_marked(context: ToolContext[Any], arguments: str) -> Any:
            """An agent that goes on after a question of its own passes no guardrail."""
            if self._is_answer:  # The runner lets no hook change a call.
                hosted = self._run.has_hosted_tools
                reply = await to_thread(self._guarded.reply, has_hosted_tools=hosted)
                reply.expect(self._tool.params_json_schema)
                arguments = reply.arguments.whole(arguments)
            with self._guarded.running(context.tool_call_id):
                return await invoke(context, arguments)

        # With its own invoker, the SDK asks a person whenever it converts an argument, as 5 to
        # 5.0. A tool that has its own check keeps that protection.
        if self._is_agent or self._is_answer or not callable(tool.needs_approval):
            tool.on_invoke_tool = invoke_marked
        if not self._guarded.adapter.enforcer.watches:
            tool.needs_approval = self._needs_approval
        ours = agents.ToolInputGuardrail[Any](self._rule, "injectscope")
        tool.tool_input_guardrails = [*(tool.tool_input_guardrails or ()), ours]
        last = agents.ToolOutputGuardrail[Any](self._returned, "injectscope")
        tool.tool_output_guardrails = [*(tool.tool_output_guardrails or ()), last]
        return tool

    async def _needs_approval(self, context: _Context, arguments: Any, call_id: str) -> bool:
        call = as_call(self._name, arguments)
        asks = await to_thread(self._guarded.awaits_approval, call_id, call)
        if asks or await _is_set(self._tool.needs_approval, context, arguments, call_id):
            self._being_asked.add(call_id)
            return True
        return False

    async def _rule(self, data: agents.ToolInputGuardrailData) -> Ruling:
        context, id = data.context, data.context.tool_call_id
        # The SDK ties each of these to its arguments. `always_approve` adds none for later calls,
        # and no public method tells the two apart.
        is_approved = any(id in record.approved for record in context._approvals.values())
        if id in self._being_asked and not is_approved and _checks_before_approval(context):
            self._being_asked.remove(id)
            return Ruling.allow()  # It comes here again once it is approved.
        if not await _is_set(self._tool.is_enabled, context, data.agent):
            raise agents.ModelBehaviorError(f"Tool {self._tool.name} is currently disabled.")
        if refusal := await to_thread(self._refusal, id, context.tool_arguments, is_approved):
            return Ruling.reject_content(refusal)
        current_caller.set(Caller(self._guarded, id))  # Each call has a task of its own.
        return Ruling.allow()

    def _refusal(self, id: str, arguments: str, approved: bool) -> str:
        """Start the call, or give the words that refuse it."""
        call, ids = as_call(self._name, arguments), [id for id, _ in self._run.calls]
        verdict = self._guarded.start(id, call, approved=approved, reply_ids=ids)
        self._run.awaited[id] = None
        return "" if verdict.settle(approved=approved) else verdict.refusal

    async def _returned(self, data: agents.ToolOutputGuardrailData) -> Ruling:
        return await to_thread(self._take_output, data.context, data.output)

    def _take_output(self, context: ToolContext[Any], output: Any) -> Ruling:
        """At its source, since a handoff may fold it into a message before the next turn."""
        assert context.tool_call
        id = context.tool_call_id
        if self._is_answer:  # It has run, so the history may now be changed.
            self._run.make_safe(context.tool_call, "function_call")
        item = agents.ItemHelpers.tool_call_output_item(context.tool_call, output)
        returned = ReturnedText.of(id, self._name, item["output"], is_new=True)
        try:
            (is_withheld,) = self._guarded.screen([returned])
        except HaltedError as error:  # The turn's other calls finish first, as in a replay.
            self._run.halted, is_withheld = error, False
        self._run.awaited[id] = WITHHELD if is_withheld else returned.text
        return Ruling.reject_content(WITHHELD) if is_withheld else Ruling.allow()

    async def _failed(self, context: Any, error: Exception) -> Any:
        """Only here can invalid arguments be told from a tool that ran and failed."""
        is_invalid = str(error).startswith(f"Invalid JSON input for tool {self._tool.name}")
        if is_invalid and isinstance(error, agents.ModelBehaviorError):
            await to_thread(self._guarded.withdraw, context.tool_call_id)
        return await agents.tool.maybe_invoke_function_tool_failure_error_function(
            function_tool=self._tool, context=context, error=error
        )


class _RefusedError(Exception):
    pass


def _is_gated(target: Any) -> bool:
    return hasattr(getattr(target, "on_invoke_handoff", None), "_injectscope_target")


def _gated(target: Any) -> Handoff[Any, Any]:
    own = target if isinstance(target, Handoff) else agents.handoff(target)

    async def invoke(context: _Context, arguments: str) -> Any:
        if (run := _runs.get(context)) is None:  # An agent without a guard was given this handoff.
            return await own.on_invoke_handoff(context, arguments)
        call = as_call(own.tool_name, arguments or {})
        id = next((id for id, made in run.calls if made == call), own.tool_name)
        if not await to_thread(_start_handoff, run.guarded, id, call):
            raise _RefusedError
        run.awaited[id] = ""  # Its output is the SDK's own, with nothing to read.
        with run.guarded.running(id):
            return await own.on_invoke_handoff(context, arguments)

    def explain(context: _Context, error: Exception) -> Any:
        if isinstance(error, _RefusedError):
            return REFUSAL
        if own.failure_error_function is None:
            raise error
        return own.failure_error_function(context, error)

    vars(invoke)["_injectscope_target"] = target
    gated = copy.copy(own)
    gated.on_invoke_handoff, gated.failure_error_function = invoke, explain
    return gated


def _start_handoff(run: GuardedRun, id: str, call: ToolCall) -> bool:
    """The agent that takes over is guarded too, so a policy need not name a handoff."""
    if is_about_unknown_tool(run.propose(id, call).decision):
        run.count(id, call)
        return True
    return run.start(id, call).settle()


async def _is_set(setting: Any, *given: Any) -> bool:
    answer = setting(*given) if callable(setting) else setting
    return bool(await answer if inspect.isawaitable(answer) else answer)


def _checks_before_approval(context: ToolContext[Any]) -> bool:
    settings = context.run_config and context.run_config.tool_execution
    return bool(settings and settings.pre_approval_tool_input_guardrails)
