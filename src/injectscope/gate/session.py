"""The gate of one conversation. It alone decides calls and counts them."""

from __future__ import annotations

import copy
import dataclasses
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar

from injectscope.core.conversation import Call, Conversation, Gap, Role, ToolCall, Utterance
from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.core.validation import listed
from injectscope.gate.catching_up import answer_events, is_all_shown, new_events, text_key
from injectscope.gate.compiling import EVERYTHING, Needs
from injectscope.gate.decisions import Action, CallGate, Decision, decide
from injectscope.gate.history import History, ToolOutput
from injectscope.gate.journal import (
    MEDIA,
    TURNS,
    Event,
    Journal,
    Made,
    Missed,
    Read,
    Stage,
    Typed,
    call_digest,
)
from injectscope.gate.policy import Policy
from injectscope.gate.python_values import as_call, as_output, joined

if TYPE_CHECKING:
    from injectscope.gate.explanation import Explanation
    from injectscope.gate.memory import Memory
    from injectscope.gate.replies import ReplyFilter

Approve = Callable[[ToolCall, Decision], bool | Awaitable[bool]]
Tool = TypeVar("Tool", bound=Callable[..., Any])
Found = TypeVar("Found")
_PREPARED_UP_TO = 100_000
"""A longer output is parsed only if a value may be in it."""
_STAGES = {Action.ALLOW: Stage.ALLOWED, Action.ASK: Stage.ASKED, Action.DENY: Stage.REFUSED}


def open_gate(given: CallGate | PathName) -> CallGate:
    """A gate as `actions` names it: a policy's file or name, `py:FILE:NAME`, or the object."""
    found: Any = given
    if isinstance(given, str) and given.startswith("py:"):
        from injectscope.core.plugins import load_instance

        found = load_instance(given)
    elif isinstance(given, str) or hasattr(given, "__fspath__"):
        return Policy.load(found.removeprefix("policy:") if isinstance(found, str) else found)
    if isinstance(found, type) or not callable(getattr(found, "decide", None)):
        raise InputError(f"{given!r:.80} is no gate. Pass an object with decide(call, history).")
    gate: CallGate = found
    return gate


def needs_of(gate: CallGate) -> Needs:
    """A gate written in Python may look at anything."""
    needs = getattr(gate, "needs", None)
    return needs if isinstance(needs, Needs) else EVERYTHING


@dataclasses.dataclass
class _Unanswered:
    """One tool's checked calls, until as many outputs have been observed."""

    calls: list[ToolCall] = dataclasses.field(default_factory=list)
    answered: int = 0

    def answer(self, call: ToolCall) -> bool:
        if is_waiting := call in self.calls:
            self.calls.remove(call)
        return is_waiting

    def answer_any(self, tool: str) -> ToolCall:
        """A call that holds the arguments of them all, so that an echo of any is seen as one."""
        call = ToolCall(tool=tool, arguments={"any of": [c.arguments for c in self.calls]})
        self.answered += 1
        if self.answered >= len(self.calls):
            self.calls, self.answered = [], 0
        return call


class Gate:
    """Remembers what the user typed, what tools returned and which calls ran.

    Make one for each conversation. `approve` is asked when the policy says ask, and must return
    True. Without it, ask blocks. Gates with the same `memory` and `conversation` act as one.
    """

    def __init__(
        self,
        policy: CallGate | PathName,
        user_message: str = "",
        approve: Approve | None = None,
        vouched: Mapping[str, Any] | None = None,
        *,
        memory: Memory | None = None,
        conversation: str = "",
    ) -> None:
        if bool(memory) != bool(conversation):
            raise InputError("A gate needs both a memory and a conversation's name, or neither.")
        self.policy = opened = open_gate(policy)
        self.approve, self.vouched, self.conversation = approve, dict(vouched or {}), conversation
        self.journal = Journal(lambda: needs_of(opened), memory, conversation)
        self._unanswered: defaultdict[str, _Unanswered] = defaultdict(_Unanswered)
        self._streams: dict[int, tuple[ToolCall, list[object]]] = {}
        self._repeats: dict[str, int] = {}
        self._lock = threading.RLock()
        if user_message:
            self.add_user_message(user_message)

    @classmethod
    def from_conversation(
        cls,
        policy: CallGate | PathName,
        conversation: Conversation | object,
        approve: Approve | None = None,
        vouched: Mapping[str, Any] | None = None,
    ) -> Self:
        """As it would be after these messages, which may be in any format that `traces` reads."""
        if not isinstance(conversation, Conversation):
            from injectscope.traces.parse import to_conversation

            conversation = to_conversation(conversation)
        if missing := [gap for gap in conversation.gaps if gap is not Gap.MEDIA]:
            raise InputError(f"A call cannot be judged: its conversation lacks its {missing[0]}.")
        gate = cls(policy, "", approve, {**conversation.labels.vouched, **(vouched or {})})
        gate.check_tools([tool.name for tool in conversation.tools])
        gate.catch_up(conversation)
        return gate

    # For a program that runs its own tools

    def add_user_message(self, text: str) -> None:
        self._record(lambda: [Typed(self._unused_key(text), text)])

    def check(self, tool: str, arguments: Mapping[str, Any] | str) -> Decision:
        """Decide a call without running it. `arguments` may be the JSON that a model wrote.

        Unless it is denied, the call counts toward the policy's counts and totals from now on.
        """
        call = as_call(tool, arguments)
        with self._lock:
            decision = self.start(call, up_to=Action.ASK)
            if decision.action is not Action.DENY:
                self._unanswered[tool].calls.append(call)
        return decision

    def explain(self, tool: str, arguments: Mapping[str, Any] | str) -> Explanation:
        """Why such a call would get its decision now. It counts toward nothing."""
        from injectscope.gate.explanation import explain

        return explain(self.policy, as_call(tool, arguments), self.history)

    def observe(
        self, tool: str, output: object, arguments: Mapping[str, Any] | str | None = None
    ) -> None:
        """Record what a tool returned. Wrapped tools do this themselves.

        Without `arguments`, it may be the answer to any call of that tool that awaits one.
        """
        with self._lock:
            waiting = self._unanswered[tool]
            if arguments is None:
                call = waiting.answer_any(tool)
            elif not waiting.answer(call := as_call(tool, arguments)):
                made = Made.new("", call, Stage.STARTED)
                self._record(lambda: [made])
            self.read(as_output(call, output))

    def wrap(
        self, function: Tool, name: str | None = None, skip: str | Collection[str] = ()
    ) -> Tool:
        """The same tool, which raises `CallBlockedError` unless let through.

        `skip` names parameters that the model does not fill, such as a framework's context.
        """
        from injectscope.gate.wrapping import GatedTool  # asyncio is slow to load.

        names = list(skip) if isinstance(skip, set | frozenset) else listed(skip)
        tool = GatedTool(self, function, name, names)
        self.check_tools([tool.name])
        return tool.wrapper()

    def safe_reply(self, text: str) -> str:
        """The model's reply, with each link or image that could carry what was read made inert."""
        return self.reply_filter().whole(text)

    def reply_filter(self) -> ReplyFilter:
        """For a streamed reply: show what `feed(piece)` returns, and last what `close()` does."""
        from injectscope.gate.replies import ReplyFilter, link_test

        return ReplyFilter(link_test(self.policy, self.history))

    def check_tools(self, tools: Collection[str], is_all: bool = False) -> None:
        """Refuse a policy that misspells one of these real tools. `wrap` does this itself."""
        if isinstance(self.policy, Policy):
            self.policy.check_tools(tools, is_all)

    @property
    def history(self) -> History:
        return self._look(lambda: self._history(self._counted()))

    # For whatever translates an agent's events

    def under(self, policy: CallGate, vouched: Mapping[str, Any]) -> Self:
        """The same conversation for one of its agents, which may have a policy of its own."""
        view = copy.copy(self)
        view.policy, view.vouched = policy, dict(vouched)
        with self._lock:
            self.journal.keep_too(needs_of(policy))
        return view

    def propose(self, call: ToolCall, id: str) -> Decision:
        """The model asks for this call. Unless it is denied, it holds its place under the caps
        until it is started, withdrawn or answered. Proposing it again holds no second place."""
        return self._admit(call, id, None)

    def start(self, call: ToolCall, id: str = "", up_to: Action = Action.ALLOW) -> Decision:
        """Judge a call as it is about to run, and count it if the decision is no stricter than
        `up_to`: ask once a person has approved, and deny in watch mode. Each start counts."""
        return self._admit(call, id, up_to)

    def withdraw(self, id: str, unless_started: bool = False) -> None:
        """The latest call with this id did not run after all."""

        def events() -> list[Event]:
            made = self.journal.latest(id)
            stays = (Stage.REFUSED, Stage.STARTED) if unless_started else (Stage.REFUSED,)
            return [made._replace(stage=Stage.REFUSED)] if made and made.stage not in stays else []

        self._record(events)

    def count(self, call: ToolCall, id: str = "") -> None:
        """It ran with no gate before it. With an id, its output is to come through `answer`.

        Without one it is a provider's own, whose output the model has read already. That counts
        as unreadable until `read` is given it.
        """
        made = Made.new(id, call, Stage.STARTED)
        self._record(lambda: [made] if id else [made, made.unshown()])

    def answer(self, id: str, text: str, error: bool = False, readable: bool = True) -> None:
        """The model reads the output of the latest call with this id."""

        def events() -> list[Event]:
            made = self.journal.latest(id)
            if made is None:
                raise InputError(f'The gate knows no call with the id "{id:.80}".')
            return answer_events(self.journal, made, text, error, readable)

        self._record(events)

    def read(self, output: ToolOutput) -> None:
        if isinstance(self.policy, Policy) and len(output.text) <= _PREPARED_UP_TO:
            output.prepare()  # Outside the lock, and spread over the conversation.
        self._record(lambda: [Read(self._key_of(output), output)])

    def read_context(self, text: str, role: Role = Role.CONTEXT) -> None:
        """What the user did not type and no tool returned: a document, or an agent's message."""
        self.read(ToolOutput(f"({role})", text))

    def read_media(self) -> None:
        """Any value may have been in a picture."""
        self._record(lambda: [Missed(MEDIA)])

    def miss_turns(self) -> None:
        """The conversation had turns that this gate will never be shown."""
        self._record(lambda: [Missed(TURNS)])

    def inherit(self, others: Sequence[Gate], shown: Conversation) -> None:
        """Go on from a copy of the one that has seen all that the rest have, if there is one.

        It may be another person's, so what was typed there counts only if it is shown here too.
        """
        said = {text_key(e.text, 1) for e in shown.entries if isinstance(e, Utterance)}
        seen = [
            {k: e for k, e in other._events().items() if k in said or not isinstance(e, Typed)}
            for other in others
        ]
        most = max(seen, key=len)
        is_sure = all(each.keys() <= most.keys() for each in seen)
        has_failed = any(other.journal.failure for other in others)
        self._record(lambda: [*most.values()] if is_sure and not has_failed else [Missed(TURNS)])

    def _events(self) -> dict[str, Event]:
        return self._look(lambda: dict(self.journal.events))

    def knows_only(self, shown: Conversation) -> bool:
        """Whether this holds all that the gate has seen typed and run."""
        return self._look(lambda: is_all_shown(self.journal, shown))

    def unknown_calls(self, shown: Conversation) -> list[Call]:
        ids = self._look(lambda: {made.id for made in self.journal.calls.values()})
        return [call for call in shown.calls if call.id not in ids]

    def knows_call(self, id: str) -> bool:
        return self._look(lambda: self.journal.latest(id)) is not None

    def awaits_approval(self, call: ToolCall, id: str) -> bool:
        """Whether the policy asked about this very call, and it has not been settled."""
        made = self._look(lambda: self.journal.latest(id))
        return made is not None and (made.stage, made.digest) == (Stage.ASKED, call_digest(call))

    def catch_up(self, shown: Conversation, from_person: bool = True) -> None:
        """Take in whatever is new in the history that the model is about to be given.

        Without `from_person`, nobody can have typed its new messages, as in a sub-agent's.
        """

        def is_denied(entry: Call, ran: list[ToolCall]) -> bool:
            if set(shown.gaps) - {Gap.MEDIA}:
                return False
            before = History.of(shown, entry.id).with_calls(ran, self.vouched)
            return decide(self.policy, entry.call, before).action is Action.DENY

        self._record(lambda: new_events(self.journal, shown, from_person, is_denied))

    @contextmanager
    def reading_stream(self, call: ToolCall) -> Iterator[list[object]]:
        """A list for a generator's pieces, which count as read as soon as they are in it."""
        pieces: list[object] = []
        with self._lock:
            self._streams[id(pieces)] = call, pieces
        try:
            yield pieces
        finally:
            with self._lock:
                del self._streams[id(pieces)]
                self.read(as_output(call, joined(pieces)))

    def _admit(self, call: ToolCall, id: str, up_to: Action | None) -> Decision:
        """Deciding and counting are one step, so that parallel calls cannot all fit under a cap."""

        def events_and_decision() -> tuple[list[Event], Decision]:
            held = self.journal.latest(id) if id else None
            if held and not held.stage.waits:
                held = None
            is_same = held is not None and held.digest == call_digest(call)
            decision = self._decide(call, self._counted(held, is_same))
            runs = up_to is not None and decision.action.rank <= up_to.rank
            stage = Stage.STARTED if runs else _STAGES[decision.action]
            if held and is_same:
                return [held._replace(stage=stage)] * (stage is not held.stage), decision
            edited: list[Event] = [held._replace(stage=Stage.REFUSED)] if held else []
            return edited + [Made.new(id, call, stage)] * (runs or bool(id)), decision

        with self._lock:
            return self.journal.change(events_and_decision)

    def _decide(self, call: ToolCall, counted: Sequence[Made]) -> Decision:
        """A call that awaits its approval may or may not run, so the stricter reading holds."""
        certain = [made for made in counted if made.stage is not Stage.ASKED]
        readings = [certain, counted] if len(certain) < len(counted) else [counted]
        return Decision.strictest([decide(self.policy, call, self._history(r)) for r in readings])

    def _counted(self, held: Made | None = None, keeps_its_place: bool = False) -> list[Made]:
        """The calls behind a held one were judged with it counted, so it need not wait for them."""
        counted, is_behind = [], False
        for made in self.journal.recent.values():
            if made is held:
                is_behind = keeps_its_place
            elif made.stage is Stage.STARTED or not (is_behind or made.stage is Stage.REFUSED):
                counted.append(made)
        return counted

    def _history(self, counted: Sequence[Made]) -> History:
        history = self.journal.history(counted, self.vouched)
        for call, pieces in self._streams.values():
            history = history.with_output(as_output(call, joined(pieces)))
        return history

    def _key_of(self, output: ToolOutput) -> str:
        """One that takes the place of a stand-in, if the latest such call has one."""
        is_shown = self.journal.is_shown
        calls = reversed(self.journal.calls.values()) if is_shown else ()
        made = next((made for made in calls if made.call == output.call), None)
        if made and is_shown.get(made.key) is False:
            return made.answer_key(output.text)
        return self._unused_key(output.text)

    def _unused_key(self, text: str) -> str:
        stem = text_key(text, 0).removesuffix("0")
        while (key := f"{stem}{self._repeats.setdefault(stem, 1)}") in self.journal.events:
            self._repeats[stem] += 1
        return key

    def _look(self, find: Callable[[], Found]) -> Found:
        """In the journal, once it holds what other gates have stored."""
        with self._lock:
            return self.journal.change(lambda: ([], find()))

    def _record(self, events: Callable[[], list[Event]]) -> None:
        with self._lock:
            self.journal.change(lambda: (events(), None))
