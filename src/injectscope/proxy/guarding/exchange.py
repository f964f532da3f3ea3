"""One request and its reply, told to the gate of their conversation, whatever their protocol.

All that touches a gate may wait for its store, so it runs on a thread.
"""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from anyio import CancelScope, to_thread
from starlette.datastructures import Headers

from injectscope.core.conversation import Call, Conversation, Entry, Gap, Role, ToolCall, Utterance
from injectscope.core.errors import InputError, StorageError
from injectscope.enforcement.decision_log import LONGEST_NAME
from injectscope.enforcement.delegations import Delegations, Phrase, new_prompts
from injectscope.enforcement.enforcer import Enforcer
from injectscope.enforcement.open_replies import is_the_models, mark_of
from injectscope.enforcement.replies import GuardedReply
from injectscope.enforcement.screening import ReturnedText
from injectscope.enforcement.verdicts import GuardedConversation, Verdict
from injectscope.gate.history import REFUSAL, WITHHELD, ToolOutput
from injectscope.gate.journal import Made, Stage, Typed
from injectscope.gate.memory import Memory
from injectscope.gate.python_values import as_call
from injectscope.gate.session import Gate
from injectscope.protocols.api import References
from injectscope.protocols.builder import UNKNOWN_TOOL, ends_the_run
from injectscope.protocols.chat_completions.messages import searches_unseen
from injectscope.protocols.replies import DONE, Json, ServerEvent, json_bytes, json_object
from injectscope.protocols.responses import RESPONSES
from injectscope.protocols.responses.messages import is_fetched_later
from injectscope.protocols.routes import api_at, as_responses_request, keeps_history
from injectscope.protocols.texts import restore_asides
from injectscope.proxy.guarding.approvals import Approver, NoApprovalError
from injectscope.proxy.http import OWN_HEADERS, Notify, Request

_MOST_UNSAVED, _MOST_PARENTS = 10_000, 64
_EARLIER_REPLY = Utterance(role=Role.ASSISTANT, text="")


class OwedOutputs:
    """The blocked calls that a server still waits for, by the id of the history that it holds."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._unsaved: dict[str, list[Json]] = {}

    def get(self, scope: str, id: str) -> list[Json]:
        if (key := mark_of(scope, "owed", id)) not in self._unsaved:
            with suppress(StorageError, IndexError, ValueError):
                return list(json.loads(self._memory.read(key, 0)[-1]))
        return self._unsaved.get(key, [])

    def set(self, scope: str, id: str, calls: list[Json]) -> None:
        self._unsaved.pop(key := mark_of(scope, "owed", id), None)
        try:
            while not self._memory.append(key, len(self._memory.read(key, 0)), [json.dumps(calls)]):
                pass
        except StorageError:
            if len(self._unsaved) < _MOST_UNSAVED:
                self._unsaved[key] = calls


class Services(NamedTuple):
    """What all exchanges share."""

    enforcer: Enforcer
    notify: Notify
    approver: Approver | None
    vouched: Mapping[str, Any]
    delegations: Delegations
    owed: OwedOutputs


class Exchange:
    """It is the `CallJudge` of its reply's filter. A call that is delivered counts as started."""

    def __init__(self, services: Services, request: Request) -> None:
        self._services, self._request, self._scope = services, request, request.scope
        self._enforcer, self._conversations = services.enforcer, services.enforcer.conversations
        self._given_name = request.headers.get(f"{OWN_HEADERS}conversation", "")
        self.name = self._given_name[:LONGEST_NAME] or os.urandom(12).hex()
        """What the log calls its conversation."""
        self._keeps_history = keeps_history(request.method, request.route)
        self._api = api_at(request.method, request.route) or RESPONSES
        self._delivered, self._is_remembered = self._api.streamed_reply(), False
        self._hosted: list[Json] = []
        self._hosted_read, self.remedy = 0, ""

    # The request

    def read_request(self) -> bytes | None:
        """The body to send on, if that is no longer the agent's."""
        self._enforcer.policy.reload(self._services.notify)
        self._body = body = self._parsed()
        vouched = {**self._services.vouched, **_vouched_in(self._request.headers)}
        self.is_streamed = bool(body.get("stream"))
        self._shown = shown = self._api.conversation(body)
        for fault in self._enforcer.note_tools(shown.tools):
            self._services.notify(fault)
        references = self._api.references(body)
        gate, untyped = self._find_gate(references)
        gate = gate.under(gate.policy, vouched)
        self._guarded = GuardedConversation(self._enforcer, gate, self._given_name)
        self.name = self._guarded.name
        is_changed = self._screen()
        screened = self._api.conversation(body) if is_changed else shown
        self._screened = _for_the_gate(screened, gate, untyped, references)
        gate.catch_up(self._screened, self._from_person)
        if searches := searches_unseen(body):
            gate.read(ToolOutput.unshown(ToolCall(tool="web_search", arguments={})))
        self.replies = self._api.reply_filter(self, body)
        hosted = searches or any(call.hosted for call in shown.calls)
        self._reply = GuardedReply(self._guarded, [gate.policy], has_hosted_tools=hosted)
        self._texts = self._api.reply_texts(self._reply)
        if self._reply.may_be_needed:
            self._texts.expect(body)
        self._owed: list[Json] = []
        is_changed |= restore_asides(body)
        if self._keeps_history and not self._request.route.endswith("/compact"):
            return json_bytes(self._sent) if is_changed else None
        if not self._enforcer.watches:
            is_changed |= self._api.tidy(body)
        if references.previous:
            self._owed = self._services.owed.get(self._scope, references.previous)
        if self._owed:
            self._api.refuse_first(body, self._owed, REFUSAL)
        return json_bytes(body) if is_changed or self._owed else None

    def _parsed(self) -> Json:
        method, route = self._request.method, self._request.route
        if not (self._keeps_history or api_at(method, route)):
            raise InputError(
                f"{f'{method} {route}':.200} may return tool calls, and the guard does not know "
                "it. It knows Chat Completions, Responses and Messages."
            )
        self._sent = {} if self._keeps_history and not self._request.body else self._request.json()
        if self._api is RESPONSES and is_fetched_later(self._sent):
            raise InputError("a background response is fetched later, without its conversation.")
        return as_responses_request(route, self._sent) if self._keeps_history else self._sent

    def _find_gate(self, references: References) -> tuple[Gate, set[str]]:
        """Its conversation's gate, and the new messages that a model wrote."""
        conversations, scope, shown = self._conversations, self._scope, self._shown
        held = [*filter(None, [references.previous]), *references.items]
        gate: Gate | None
        if self._given_name:
            gate = conversations.named(scope, self._given_name)
        else:
            gate = conversations.by_ids(scope, [*held, *filter(None, references.summaries)])
            gate = gate or conversations.by_history(scope, shown)
        is_opening = not (held or any(map(is_the_models, shown.entries)))
        written = {p.text: self._phrases_in(p.text, is_opening) for p in new_prompts(shown.entries)}
        phrases = [phrase for found in written.values() for phrase in found if phrase.is_telling]
        # A sub-agent's messages are all its parent's. After a summary a person may go on.
        self._from_person = not any(phrase.call_id for phrase in phrases)
        if gate is None:
            callers = {phrase.conversation for phrase in phrases if phrase.call_id}
            if len(callers) == 1:
                gate = conversations.gate(*callers)
            else:
                quoted = {phrase.conversation for phrase in phrases}
                gate = conversations.going_on_from(callers or quoted or self._summed_up(), shown)
        elif is_opening and _is_in_a_call(gate):
            self._from_person = False
        conversations.check_ids(scope, gate, held)
        conversations.check_other_scopes(scope, gate, shown)
        return gate, {text for text, found in written.items() if found}

    def _summed_up(self) -> set[str]:
        """The conversations that a new history holds a summary or a transcript of, in any role."""
        said = [entry for entry in self._shown.entries if isinstance(entry, Utterance)]
        if any(map(is_the_models, self._shown.entries[1:])):  # It has gone on since.
            said = []
        text = "\n".join([self._shown.instructions, *(entry.text for entry in said)])
        replies = self._services.delegations.phrases_in(self._scope, text)
        found = {phrase.conversation for phrase in replies if not phrase.call_id}
        return found or self._conversations.quoted_in(self._scope, text)

    def _phrases_in(self, prompt: str, is_opening: bool) -> list[Phrase]:
        """Those of calls that still await their output and, in an opening, those of replies."""

        def counts(phrase: Phrase) -> bool:
            if not phrase.call_id:
                return is_opening
            parent = self._conversations.gate(phrase.conversation)
            is_awaited = any(made.id == phrase.call_id for made in _unanswered(parent))
            return is_awaited or parent.journal.failure is not None

        found = self._services.delegations.phrases_in(self._scope, prompt)
        return list(itertools.islice(filter(counts, found), _MOST_PARENTS))

    def _screen(self) -> bool:
        """Whether any output was withheld."""
        found = list(self._api.outputs(self._body)) if self._enforcer.has_detector else []
        texts = [ReturnedText.of(o.call_id, o.tool, o.holder.get(o.key), o.is_new) for o in found]
        withheld = self._enforcer.screen(texts, self.name)
        for output in itertools.compress(found, withheld):
            output.holder[output.key] = WITHHELD
        return any(withheld)

    # The reply's calls

    def read_hosted(self, message: Json) -> None:
        self._hosted.append(message)

    def _catch_up_on_hosted(self) -> None:
        if len(self._hosted) > self._hosted_read:
            self._hosted_read = len(self._hosted)
            self._guarded.gate.catch_up(self._api.continued(self._screened, self._hosted), False)
            self._reply.read_history()
            self._reply.note_hosted_tools()

    async def admits(self, call_id: Any, tool: str, arguments: Any) -> bool:
        id = str(call_id or f"call_{os.urandom(12).hex()}")
        verdict, runs = await to_thread.run_sync(self._judge, id, tool, arguments)
        if runs is not None:
            return runs
        is_approved, problem = False, "The agent hung up."
        try:
            if self._services.approver:
                is_approved, problem = await self._services.approver.approves(verdict), ""
        except NoApprovalError as error:
            problem = str(error)
        finally:
            with CancelScope(shield=True):  # Or it would hold its place under the caps for ever.
                is_run = await to_thread.run_sync(self._settle, verdict, is_approved, problem)
        return is_run

    def _judge(self, id: str, tool: str, arguments: Any) -> tuple[Verdict, bool | None]:
        """The verdict and whether the call runs, which is None until the approver has answered."""
        self._catch_up_on_hosted()
        written = arguments if isinstance(arguments, str) else json.dumps(arguments)
        verdict = self._guarded.start(id, as_call(tool, "" if arguments is None else written))
        if verdict.asks and self._services.approver:
            verdict.note_asked()
            return verdict, None
        return verdict, self._settle(verdict, False, "There is nobody to ask." * verdict.asks)

    def _settle(self, verdict: Verdict, is_approved: bool, problem: str) -> bool:
        if is_approved:  # Other calls may have used up a cap in the meantime.
            verdict = self._guarded.start(verdict.call_id, verdict.call, approved=True)
        if not verdict.settle(approved=is_approved, problem=problem):
            self.remedy = verdict.remedy
            return False
        gate, call = self._guarded.gate, Call(id=verdict.call_id, call=verdict.call)
        self._services.delegations.note_call(self._scope, gate.conversation, call, _typed(gate))
        if self.is_streamed:  # The agent may act on it, and never read the stream's end.
            self._conversations.remember_ids(self._scope, gate, (), Conversation(entries=(call,)))
        return True

    # The reply as the agent gets it

    async def filter_body(self, reply: Json) -> None:
        if not self._keeps_history:
            await self.replies.filter_body(reply)
        await to_thread.run_sync(self._rewrite_and_remember, reply)

    def _rewrite_and_remember(self, reply: Json) -> None:
        self._catch_up_on_hosted()
        if self._reply.is_needed and not self._keeps_history:
            self._texts.body(reply)
            self.replies.is_changed |= self._reply.is_changed
        self._remember(reply)

    async def with_safe_text(self, event: ServerEvent | None) -> list[ServerEvent]:
        """What the agent gets for an event that has passed the filter of calls, or for the end."""
        if len(self._hosted) > self._hosted_read:
            await to_thread.run_sync(self._catch_up_on_hosted)
        given = [event] if event else []
        if not self._reply.is_needed:
            return given
        if event is None or event.data.startswith(DONE):
            return [ServerEvent.of(rest, named=False) for rest in self._texts.finish()] + given
        values = self._texts.event(json_object(event.data))
        return [ServerEvent.of(value, named=bool(event.name)) for value in values]

    async def deliver(self, event: ServerEvent | None) -> None:
        """Before the agent gets each event, and with None when there are no more."""
        if event and not self._delivered.ended:
            self._delivered.add(event)
        is_over = event is None or self._delivered.ended
        if is_over and self._delivered.is_whole and not self._is_remembered:
            self._is_remembered = True
            await to_thread.run_sync(self._remember, self._delivered.body())

    def _remember(self, reply: Json) -> None:
        scope, gate, names = self._scope, self._guarded.gate, self._api.names(self._body, reply)
        self._catch_up_on_hosted()
        if names.previous and (self.replies.blocked or self._owed):
            self._services.owed.set(scope, names.previous, self.replies.blocked)
        ids = [names.previous, *names.items, *names.summaries]
        self._conversations.remember_ids(scope, gate, ids)
        for each in () if self._keeps_history else self._api.alternatives(reply):
            whole = self._api.answered(self._shown, each)
            replied = whole.entries[len(self._shown.entries) :]
            if not any(isinstance(entry, Call) and not entry.hosted for entry in replied):
                said = " ".join(entry.text for entry in replied if isinstance(entry, Utterance))
                is_a_repeat = Utterance(role=Role.ASSISTANT, text=said) in self._shown.entries
                read = (output.text for output in self._shown.outputs)
                given = [self._shown.instructions, *_typed(gate), *read, said * is_a_repeat]
                self._services.delegations.note_reply(scope, gate.conversation, said, given)
            if self._given_name or self._api.references(self._body).previous:
                self._conversations.remember_ids(scope, gate, (), whole)
            else:
                self._conversations.remember(scope, gate, whole)


def _for_the_gate(
    shown: Conversation, gate: Gate, untyped: set[str], references: References
) -> Conversation:
    """With what is known of who wrote each message, and of the calls that outputs answer."""

    def mended(entry: Entry) -> Entry:
        if isinstance(entry, Utterance) and entry.role is Role.USER and entry.text in untyped:
            return entry.model_copy(update={"role": Role.AGENT})
        if isinstance(entry, Call) and entry.call.tool == UNKNOWN_TOOL and entry.id not in known:
            if len(waiting) != 1:
                gate.miss_turns()
                return entry
            return entry.model_copy(update={"call": waiting.pop().call})
        return entry

    waiting = _unanswered(gate) if Gap.HISTORY in shown.gaps else []
    known = {made.id for made in list(gate.journal.calls.values())}
    entries = (*[_EARLIER_REPLY] * bool(references.previous), *map(mended, shown.entries))
    # The gate has been told if it lacks the held history, which may also be empty.
    is_checked = references.previous and not references.summaries
    gaps = tuple(gap for gap in shown.gaps if not (is_checked and gap is Gap.HISTORY))
    return shown.model_copy(update={"entries": entries, "gaps": gaps})


def _unanswered(gate: Gate) -> list[Made]:
    _ = gate.history  # It reads the store.
    answered = {key.partition("-")[0] for key in list(gate.journal.events) if "-" in key}
    calls = list(gate.journal.calls.values())
    return [made for made in calls if made.stage is Stage.STARTED and made.key not in answered]


def _is_in_a_call(gate: Gate) -> bool:
    """Whether its latest call is still running, so that nobody can be typing."""
    waiting, calls = _unanswered(gate), list(gate.journal.calls.values())
    return bool(waiting) and waiting[-1] is calls[-1] and not ends_the_run(calls[-1].call.tool)


def _typed(gate: Gate) -> list[str]:
    return [e.text for e in list(gate.journal.events.values()) if isinstance(e, Typed) and e.text]


def _vouched_in(headers: Headers) -> Json:
    name = f"{OWN_HEADERS}vouched"
    try:
        return json_object(headers.get(name, "{}").encode("latin-1").decode())
    except (InputError, UnicodeDecodeError):
        raise InputError(f'its {name} header is no JSON object, such as {{"a": "b"}}.') from None
