"""What the adapters share: their options, and one agent's run as events for its gate."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypedDict

from injectscope.core.conversation import (
    Call,
    Conversation,
    Entry,
    Gap,
    Output,
    Role,
    ToolCall,
    Utterance,
)
from injectscope.core.errors import InputError, suggest
from injectscope.core.files import PathName
from injectscope.enforcement.conversations import mark_of
from injectscope.enforcement.decision_log import Effect, LogTarget
from injectscope.enforcement.enforcer import Enforcer, OnFlag
from injectscope.enforcement.open_replies import is_the_models
from injectscope.enforcement.policies import Gates
from injectscope.enforcement.replies import GuardedReply, is_answer
from injectscope.enforcement.screening import ReturnedText
from injectscope.enforcement.verdicts import DelegatedPolicy, GuardedConversation, Verdict
from injectscope.gate.decisions import CallGate
from injectscope.gate.history import REFUSAL
from injectscope.gate.names import fits
from injectscope.gate.session import Gate
from injectscope.traces.parse import to_conversation


class GuardOptions(TypedDict, total=False):
    detector: Any
    """A calibration file, a detector's name or object, or a list of them."""
    on_flag: OnFlag
    watch: bool
    log: LogTarget | None
    log_content: bool
    vouched: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]] | None
    """Or a function of the run's own context, for values that differ between conversations."""
    memory: PathName | None
    """A SQLite file or a `redis://` URL."""
    memory_days: float


class Caller(NamedTuple):
    """The call that is running. An agent that it starts is a sub-agent."""

    run: GuardedRun
    call_id: str


current_caller: ContextVar[Caller | None] = ContextVar("injectscope caller", default=None)


@contextlib.contextmanager
def set_to(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class FrameworkAdapter:
    """One guard, which all of its agent's conversations share."""

    def __init__(self, format: str, policy: Gates, options: GuardOptions) -> None:
        for name in options.keys() - (known := GuardOptions.__annotations__.keys()):
            raise InputError(f'There is no option "{name}". {suggest(name, known)}')
        rest: dict[str, Any] = dict(options)
        self.format, self._vouched = format, rest.pop("vouched", None)
        self.enforcer = Enforcer(policy, **rest)

    def check_tools(self, tools: Iterable[str]) -> None:
        """Only a warning, since the gate takes the stricter side on a name one slip away."""
        for fault in self.enforcer.note_tools(tools):
            warnings.warn(f"injectscope: {fault}", stacklevel=2)

    def names(self, tool: str, *, to_allow: bool = False) -> bool:
        """Whether a label or rule is about this tool, other than one about all of them."""
        policies = self.enforcer.policy.policies
        rules = (r for each in policies for r in each.rules if not to_allow or r.action == "allow")
        listed = (each.labels.by_name if to_allow else each.tools for each in policies)
        return fits({name for rule in rules for name in rule.tool}.union(*listed) - {"*"}, tool)

    def vouched(self, context: Any) -> dict[str, Any]:
        return dict((self._vouched(context) if callable(self._vouched) else self._vouched) or {})

    def read(self, messages: Callable[[], list[Any]]) -> Conversation:
        """From plain data in the framework's format. What cannot be read is a gap."""
        try:
            return to_conversation(messages(), format=self.format, partial=True)
        except Exception:
            return Conversation(gaps=(Gap.CONTENT,))

    def find_gate(
        self,
        names: Sequence[str],
        shown: Conversation,
        reply_ids: Sequence[str] = (),
        message_ids: Sequence[str] = (),
    ) -> Gate:
        """By a name that it has been given before, or else by what its model said.

        `message_ids` name nothing new, since one object may open many histories.
        """
        if caller := current_caller.get():
            return caller.run.gate
        conversations = self.enforcer.conversations
        marks = [mark_of(self.format, "alias", name) for name in (*names, *message_ids)]
        found, _ = conversations.find(marks)
        if known := next((found[mark][0] for mark in marks if mark in found), None):
            gate = conversations.gate(known)
        elif names and not reply_ids and not any(map(is_the_models, shown.entries)):
            gate = conversations.named(self.format, names[0])
        else:
            gate = conversations.recognise(self.format, shown, reply_ids)
        self.give_names(gate, names[:1])
        return gate

    def give_names(self, gate: Gate, names: Sequence[str]) -> None:
        if marks := [mark_of(self.format, "alias", name) for name in names]:
            self.enforcer.conversations.mark(gate, marks)


class GuardedRun:
    """One agent's part in a conversation. Its methods wait for the store, so an event loop calls
    them in a thread.

    `others` are guards that cover this agent too. `name` is what the log calls the conversation.
    """

    def __init__(
        self,
        adapter: FrameworkAdapter,
        gate: Gate,
        context: Any,
        *,
        caller: Caller | None,
        name: str = "",
        others: Sequence[FrameworkAdapter] = (),
    ) -> None:
        self.adapter, self.caller, self._problem = adapter, caller, ""
        self._vouched: dict[FrameworkAdapter, dict[str, Any]] = {}
        # A sub-agent's model may use the same ids as its caller's.
        self._prefix: str = caller.run._id(f"{caller.call_id}/") if caller else ""
        inherited: dict[str, Any] = {}
        if caller:
            self._vouched, inherited = dict(caller.run._vouched), caller.run.gate.vouched
            name, self._problem = caller.run.name, caller.run._problem
        for each in (*others, adapter):
            try:
                if each not in self._vouched:
                    self._vouched[each] = inherited | each.vouched(context)
            except Exception as error:
                self._vouched[each] = {}
                self._problem = f"Its vouched values cannot be read: {type(error).__name__}."
        in_front = [
            (each.enforcer.policy, vouched)
            for each, vouched in self._vouched.items()
            if each is not adapter and not each.enforcer.watches
        ]
        self.adapters = list(self._vouched)
        policy = DelegatedPolicy(adapter.enforcer.policy, in_front)
        self._policies: list[CallGate] = [adapter.enforcer.policy, *(p for p, _ in in_front)]
        self.gate: Gate = gate.under(policy, self._vouched[adapter])
        self._guarded = GuardedConversation(adapter.enforcer, self.gate, name)
        self.name: str = self._guarded.name

    # What the model reads

    def take_input(self, shown: Conversation, own: Conversation | None = None) -> None:
        """What the run was started or resumed with: the one place where a person's text arrives.

        The latest calls may be about to run, and the model has yet to get their outputs.
        Where code has merged it with a stored history, `own` is the input as it was given.
        """
        if own is not None:
            shown = _with(shown, _ending_in_the_typed(shown.entries, own.entries))
        spoken = (n for n, entry in enumerate(shown.entries) if is_the_models(entry))
        last = max(spoken, default=-1)
        entries = _without_open_calls(shown).entries
        unread = {e.id for e in shown.entries[last + 1 :] if isinstance(e, Output)}
        read = [e for e in entries if not (isinstance(e, Output) and e.id in unread)]
        self._catch_up(_with(shown, read), is_input=True)

    def take_additions(self, shown: Conversation) -> None:
        """Messages that no person typed, before a later run can get them as its input."""
        self._catch_up(Conversation(entries=tuple(filter(_is_said, shown.entries))))

    def take_request(self, shown: Conversation, awaited: Mapping[str, str | None] = {}) -> None:
        """The history that the model is given. `awaited` has the calls of its latest reply, with
        their outputs if known: one that is cut from the history may live on in a summary."""
        self._catch_up(_without_open_calls(shown))
        for id in awaited.keys() - {output.id for output in shown.outputs}:
            with contextlib.suppress(InputError):  # The memory has lost the call.
                if (text := awaited[id]) is None:
                    self.gate.answer(self._id(id), REFUSAL, error=True, readable=False)
                else:
                    self.gate.answer(self._id(id), text)

    def screen(self, outputs: Sequence[ReturnedText]) -> list[bool]:
        return self.adapter.enforcer.screen(outputs, self.name)

    # What the model asks for

    def take_reply(
        self,
        shown: Conversation,
        calls: Sequence[tuple[str, ToolCall]],
        reply_ids: Sequence[str] = (),
    ) -> list[Verdict]:
        """`shown` ends with the reply, and `calls` are those that the agent is to run."""
        self._catch_up(_without_open_calls(shown))
        if self.caller is None:
            conversations = self.adapter.enforcer.conversations
            conversations.remember(self.adapter.format, self.gate, shown, reply_ids)
        return [self.propose(id, call) for id, call in calls]

    def reply(self, *, has_hosted_tools: bool) -> GuardedReply:
        """For the texts of the model's next reply."""
        return GuardedReply(self._guarded, self._policies, has_hosted_tools=has_hosted_tools)

    def is_answer(self, tool: str) -> bool:
        return is_answer(self._policies, tool)

    def propose(self, id: str, call: ToolCall) -> Verdict:
        if self._problem:
            return self._guarded.cannot_judge(self._id(id), call, self._problem)
        return self._guarded.propose(self._id(id), call)

    def start(
        self, id: str, call: ToolCall, *, approved: bool = False, reply_ids: Sequence[str] = ()
    ) -> Verdict:
        """`reply_ids` are those of all the calls that were made with it."""
        problem = "Two calls have its id." if reply_ids.count(id) > 1 else self._problem
        if problem:
            return self._guarded.cannot_judge(self._id(id), call, problem)
        return self._guarded.start(self._id(id), call, approved=approved)

    def knows_call(self, id: str) -> bool:
        return self.gate.knows_call(self._id(id))

    def awaits_approval(self, id: str, call: ToolCall) -> bool:
        return self.gate.awaits_approval(call, self._id(id))

    def withdraw(self, id: str, *, unless_started: bool = False) -> None:
        self.gate.withdraw(self._id(id), unless_started)

    def count(self, id: str, call: ToolCall) -> None:
        """It runs, and is no business of the policy's."""
        self.withdraw(id, unless_started=True)
        self.gate.count(call, self._id(id))

    def running(self, id: str) -> contextlib.AbstractContextManager[None]:
        return set_to(current_caller, Caller(self, id))

    def _id(self, id: str) -> str:
        return self._prefix + id

    def _catch_up(self, shown: Conversation, *, is_input: bool = False) -> None:
        if Gap.CONTENT in shown.gaps:
            facts = {"conversation": self.name, "problem": "Its history cannot be read."}
            self.adapter.enforcer.note("request", Effect.ALLOWED, facts)
        if self._prefix:
            renamed = (
                e if isinstance(e, Utterance) else e.model_copy(update={"id": self._id(e.id)})
                for e in shown.entries
            )
            shown = _with(shown, renamed)
        if not is_input:
            shown = _with(shown, map(_as_context, shown.entries))
        self.gate.catch_up(shown, from_person=is_input and self.caller is None)


def _with(shown: Conversation, entries: Iterable[Entry]) -> Conversation:
    return shown.model_copy(update={"entries": tuple(entries)})


def _without_open_calls(shown: Conversation) -> Conversation:
    """A gate takes a call that it is first shown in a history as one that ran."""
    answered = {output.id for output in shown.outputs}
    kept = (e for e in shown.entries if not isinstance(e, Call) or e.hosted or e.id in answered)
    return _with(shown, kept)


def _as_context(entry: Entry) -> Entry:
    """A message that turns up during a run may hold anybody's words."""
    if isinstance(entry, Utterance) and entry.role in (Role.USER, Role.AGENT):
        return Utterance(role=Role.CONTEXT, text=entry.text)
    return entry


def _ending_in_the_typed(merged: Sequence[Entry], own: Sequence[Entry]) -> list[Entry]:
    typed = [entry for entry in own if isinstance(entry, Utterance) and entry.role is Role.USER]
    backwards = list(reversed(merged))
    for entry in typed:
        with contextlib.suppress(ValueError):  # It was folded into another message.
            backwards.remove(entry)
    return [*map(_as_context, reversed(backwards)), *typed]


def _is_said(entry: Entry) -> bool:
    return isinstance(entry, Utterance)
