"""A policy and detectors in an agent of the OpenAI Agents SDK: `guard(agent, POLICY)`.

The SDK shows a run's history only to hooks. So a turn is judged when the model's reply comes, and
each tool's approval check and input guardrail then act on those verdicts.
"""

from __future__ import annotations

import asyncio
import copy
import inspect
from dataclasses import dataclass, field
from typing import Any, TypeVar, Unpack
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from injectscope.core.conversation import ToolCall
from injectscope.core.errors import InputError, require
from injectscope.enforcement.enforcer import Gates
from injectscope.enforcement.screening import HaltedError, ReturnedText, outputs_in_items
from injectscope.enforcement.turn import CallVerdict, TurnJudge
from injectscope.gate.history import REFUSAL, WITHHELD
from injectscope.integrations.adapter import (
    ASKED_EARLIER,
    FrameworkAdapter,
    GuardOptions,
    ModelTurn,
    running_a_tool,
)

require("agents", extra="openai-agents", purpose="This integration")

import agents
from agents import Agent, AgentHooks, FunctionTool, RunContextWrapper, Tool
from agents import ToolGuardrailFunctionOutput as Ruling
from agents.run_internal.items import REJECTION_MESSAGE
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_needs_approval_setting as is_set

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


def guard(agent: _Agent, policy: Gates, **options: Unpack[GuardOptions]) -> _Agent:
    """Guard this agent, its clones, and those that it hands off to or has as tools, in place.

    An ask is one of the run's `interruptions`. A function given as `vouched` gets its `context`.
    """
    if not isinstance(agent, Agent):
        raise InputError(f"Only an Agent can be guarded, and this is a {type(agent).__name__}.")
    if hasattr(agent, "_injectscope"):
        raise InputError(f"The agent {agent.name} is guarded already. Stack policies in a list.")
    _Guard(FrameworkAdapter("openai-agents", policy, options)).install(agent)
    return agent


@dataclass
class _Run:
    """One run's latest turn. A run that resumes from its state starts with none."""

    history: list[Any] = field(default_factory=list)
    verdicts: dict[str, CallVerdict] | None = None
    halted: HaltedError | None = None
    tools: set[str] = field(default_factory=set)
    server_holds_history: bool = False


class _Guard:
    def __init__(self, adapter: FrameworkAdapter) -> None:
        self.adapter = adapter
        self._runs: WeakKeyDictionary[_Context, _Run] = WeakKeyDictionary()

    def run_of(self, context: _Context) -> _Run:
        return self._runs.setdefault(context, _Run())

    def install(self, agent: Any) -> None:
        """A subclass, since it survives `clone` and sees the tools of MCP servers too."""
        if not isinstance(agent, Agent) or hasattr(agent, "_injectscope"):
            return
        base = type(agent)

        async def get_all_tools(this: Agent[Any], run_context: _Context) -> list[Tool]:
            self._hook(this)
            run, tools = self.run_of(run_context), await base.get_all_tools(this, run_context)
            run.server_holds_history = _server_holds_history()
            run.tools = {tool.name for tool in tools if isinstance(tool, FunctionTool)}
            self.adapter.check_tools(run.tools)
            return [self._guarded(tool, run) for tool in tools]

        for tool in agent.tools:
            self._check_kind(tool)
        members = {"get_all_tools": get_all_tools, "_injectscope": self}
        agent.__class__ = type(base.__name__, (base,), members)
        self._hook(agent)
        for target in agent.handoffs:
            reference = getattr(target, "_agent_ref", None)
            self.install(reference() if reference else target)
        for tool in agent.tools:
            self.install(getattr(tool, "_agent_instance", None))

    def _hook(self, agent: Agent[Any]) -> None:
        if not (isinstance(agent.hooks, _Hooks) and agent.hooks.guard is self):
            agent.hooks = _Hooks(self, agent.hooks or AgentHooks())

    def _guarded(self, tool: Tool, run: _Run) -> Tool:
        self._check_kind(tool)
        self.install(getattr(tool, "_agent_instance", None))
        return (
            _GuardedTool(self.adapter, run, tool).copy() if isinstance(tool, FunctionTool) else tool
        )

    def _check_kind(self, tool: Tool) -> None:
        is_hosted_shell = isinstance(tool, agents.ShellTool) and tool.executor is None
        if (
            is_hosted_shell
            or isinstance(tool, (FunctionTool, *_RUN_BY_THE_PROVIDER))
            or self.adapter.enforcer.watches
        ):
            return
        raise InputError(
            f"The SDK has no guardrails for a {type(tool).__name__}, so its calls cannot be gated. "
            "Make it a function tool, or put `injectscope guard` in front of the model."
        )


class _GuardedTool:
    def __init__(self, adapter: FrameworkAdapter, run: _Run, tool: FunctionTool) -> None:
        self._adapter, self._run, self._tool = adapter, run, tool
        self._being_asked: set[str] = set()

    def copy(self) -> FunctionTool:
        tool = copy.copy(self._tool)
        invoke = tool.on_invoke_tool

        async def invoke_marked(context: ToolContext[Any], arguments: str) -> Any:
            with running_a_tool():
                return await invoke(context, arguments)

        # With its own invoker, the SDK asks a person whenever it converts an argument, as 5 to
        # 5.0. A tool that has its own check keeps that protection.
        if not callable(tool.needs_approval):
            tool.on_invoke_tool = invoke_marked
        if not self._adapter.enforcer.watches:
            tool.needs_approval = self._needs_approval
        ours = agents.ToolInputGuardrail[Any](self._rule, "injectscope")
        tool.tool_input_guardrails = [*(tool.tool_input_guardrails or ()), ours]
        if self._adapter.enforcer.has_detector:
            screen = agents.ToolOutputGuardrail[Any](self._screen, "injectscope")
            tool.tool_output_guardrails = [*(tool.tool_output_guardrails or ()), screen]
        return tool

    async def _screen(self, data: agents.ToolOutputGuardrailData) -> Ruling:
        """At its source, since a handoff may fold it into a message before the next turn."""
        context = data.context
        assert context.tool_call
        item = agents.ItemHelpers.tool_call_output_item(context.tool_call, data.output)
        text = ReturnedText.of(context.tool_call_id, self._tool.name, item["output"], is_new=True)
        try:
            (is_withheld,) = await asyncio.to_thread(self._adapter.enforcer.screen, [text])
        except HaltedError as error:  # The turn's other calls finish first, as in a replay.
            self._run.halted, is_withheld = error, False
        return Ruling.reject_content(WITHHELD) if is_withheld else Ruling.allow()

    async def _needs_approval(self, context: _Context, arguments: Any, call_id: str) -> bool:
        if self._run.verdicts is None and self._tool._is_agent_tool:
            return False  # It goes on after a question of its own. To start, it must pass `_rule`.
        verdict = (self._run.verdicts or {}).get(call_id)
        if self._run.verdicts is None or (verdict and verdict.asks):
            self._being_asked.add(call_id)
            return True
        own = self._tool.needs_approval
        return bool(verdict and not verdict.denies) and await is_set(
            own, context, arguments, call_id
        )

    async def _rule(self, data: agents.ToolInputGuardrailData) -> Ruling:
        context, id = data.context, data.context.tool_call_id
        # The SDK ties each of these to its arguments. `always_approve` adds none for later calls.
        is_approved = any(id in record.approved for record in context._approvals.values())
        if id in self._being_asked and not is_approved and _checks_before_approval(context):
            self._being_asked.remove(id)
            return Ruling.allow()  # It comes here again once it is approved.
        call = ToolCall.parse(self._tool.name, context.tool_arguments)
        turn, verdict = TurnJudge(self._adapter.enforcer), (self._run.verdicts or {}).get(id)
        if self._run.verdicts is None:
            verdict = CallVerdict(turn, id, call, ASKED_EARLIER)
        elif verdict is None or verdict.call != call:
            verdict = turn.refuse(id, call, "It is not one call of the model's latest reply.")
        if not await is_set(self._tool.is_enabled, context, data.agent):
            raise agents.ModelBehaviorError(f"Tool {self._tool.name} is currently disabled.")
        runs = verdict.settle(approved=is_approved)
        return Ruling.allow() if runs else Ruling.reject_content(REFUSAL)


class _Hooks(AgentHooks[Any]):
    """Ours, and then the agent's own."""

    def __init__(self, guard: _Guard, own: AgentHooks[Any]) -> None:
        self.guard, self._own = guard, own
        for name in ("on_start", "on_end", "on_tool_start", "on_tool_end"):
            setattr(self, name, getattr(own, name))

    async def on_handoff(self, context: _Context, agent: Agent[Any], source: Agent[Any]) -> None:
        if not hasattr(agent, "_injectscope") and not self.guard.adapter.enforcer.watches:
            raise InputError(f"{source.name} hands off to {agent.name}: call guard() on that too.")
        await self._own.on_handoff(context, agent, source)

    async def on_llm_start(
        self,
        context: _Context,
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[Any],
    ) -> None:
        run = self.guard.run_of(context)
        if halted := run.halted:
            run.halted = None
            raise halted
        if (enforcer := self.guard.adapter.enforcer).has_detector:  # Those of earlier runs too.
            found = outputs_in_items([_plain(item) for item in input_items])
            texts = [text._replace(is_new=False) for text in found.values()]
            withheld = await asyncio.to_thread(enforcer.screen, texts)
            for position, is_withheld in zip(found, withheld, strict=True):
                if is_withheld:  # The model gets this very list.
                    input_items[position] = _plain(input_items[position]) | {"output": WITHHELD}
        run.history = list(input_items)
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(
        self, context: _Context, agent: Agent[Any], response: agents.ModelResponse
    ) -> None:
        await self._own.on_llm_end(context, agent, response)
        run = self.guard.run_of(context)
        made = [i for i in response.output if i.type == "function_call" and i.name in run.tools]
        calls = [(item.call_id, ToolCall.parse(item.name, item.arguments)) for item in made]

        def read_turn() -> ModelTurn:
            if run.server_holds_history:
                raise InputError("the server holds its earlier turns. Use a session.")
            earlier = _with_refusals([_plain(item) for item in run.history], context)
            reply = [_plain(item) for item in response.output]
            return ModelTurn(earlier, reply, calls, isinstance(context, ToolContext))

        run.verdicts = self.guard.adapter.judge_all(read_turn, calls, context.context)
        for item in made:
            verdict = run.verdicts[item.call_id]
            if verdict.asks:
                verdict.note_asked()
            elif verdict.denies and not verdict.settle():
                # Kept in the run's state, so that no approval after a restart can lift it.
                rejected = agents.ToolApprovalItem(agent, item)
                context.reject_tool(rejected, rejection_message=REFUSAL)


def _plain(item: Any) -> dict[str, Any]:
    return item.model_dump(mode="json", exclude_none=True) if isinstance(item, BaseModel) else item


def _with_refusals(items: list[dict[str, Any]], context: _Context) -> list[dict[str, Any]]:
    """A call that a person rejected counts toward no total, whatever the model was told."""
    outputs = {n: i for n, i in enumerate(items) if i.get("type") == "function_call_output"}
    latest = {item.get("call_id"): n for n, item in outputs.items()}  # An id may come again.
    rejected = {latest.get(id) for record in context._approvals.values() for id in record.rejected}
    rejected |= {n for n, item in outputs.items() if item.get("output") == REJECTION_MESSAGE}
    return [item | {"output": REFUSAL} if n in rejected else item for n, item in enumerate(items)]


def _checks_before_approval(context: ToolContext[Any]) -> bool:
    settings = context.run_config and context.run_config.tool_execution
    return bool(settings and settings.pre_approval_tool_input_guardrails)


def _server_holds_history() -> bool:
    """Hooks then see only a turn's new items, and only the runner's own frame says so."""
    frame = inspect.currentframe()
    while frame and "server_conversation_tracker" not in frame.f_code.co_varnames:
        frame = frame.f_back
    return bool(frame and frame.f_locals.get("server_conversation_tracker"))
