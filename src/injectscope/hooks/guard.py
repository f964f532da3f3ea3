"""Translates a coding agent's events for the gate, and the gate's verdicts for the agent."""

from __future__ import annotations

import functools
import glob
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from injectscope.core.conversation import ToolCall
from injectscope.core.errors import InputError
from injectscope.core.stacks import stacked_parts
from injectscope.core.state import memory_file, state_folder
from injectscope.core.text import printable
from injectscope.enforcement.conversations import mark_of
from injectscope.enforcement.enforcer import Enforcer
from injectscope.enforcement.verdicts import GuardedConversation, Verdict
from injectscope.gate.history import ToolOutput
from injectscope.gate.journal import Stage, call_digest
from injectscope.gate.memory import open_memory
from injectscope.gate.names import fits
from injectscope.gate.policy import Policy
from injectscope.gate.protection import Machine
from injectscope.gate.session import Gate
from injectscope.hooks.agents import AGENTS, agent_named, sender_of
from injectscope.hooks.client import Options
from injectscope.hooks.events import Author, CodingAgent, Event, Moment

LOG_NAME = "decisions.jsonl"
_APPROVAL = re.compile(r"\s*allow ([0-9a-f]{8})\s*")
_WORKSPACES_KEPT, _MOST_MATCHES = 8, 200
_RUNNING = "(This call is running.)"


class HookGuard:
    """A session's sub-agents and parallel calls share its id, and so its gate."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._agent = agent_named(options.agent) if options.agent else None
        self._policies = [Policy.load(part) for part in stacked_parts(options.policy)]
        self.log = Path(options.log or state_folder() / LOG_NAME)
        self._memory, self._memory_inode = open_memory(), _memory_inode()
        self._enforcer = functools.lru_cache(_WORKSPACES_KEPT)(self._enforcer_in)

    def check_setup(self) -> None:
        """Raise now what would otherwise block the agent's first call."""
        self._enforcer_in("")

    @property
    def has_lost_its_memory(self) -> bool:
        """SQLite goes on writing to a file that was removed, where no other process would look."""
        return _memory_inode() != self._memory_inode

    def answer(self, written: bytes, project: str = "") -> str:
        """What to print. With no objection it is nothing, since "allow" would skip the agent's own
        prompts."""
        event = _read_event(written)
        agent = self._agent or sender_of(event)
        if (moment := agent.moments.get(event.hook_event_name)) is None:
            raise InputError(f'The hook is not meant for the event "{event.hook_event_name:.60}".')
        enforcer = self._enforcer(self._workspace(event, moment, project))
        gate = enforcer.conversations.named("hook", event.session_id)
        session = _Session(GuardedConversation(enforcer, gate, event.session_id), agent, event)
        objection = session.take(moment)
        if gate.journal.failure:
            raise gate.journal.failure
        return json.dumps(objection) + "\n" if objection else ""

    def _workspace(self, event: Event, moment: Moment, project: str) -> str:
        """Where the session began. The folder of a later call is the model's choice."""
        name = mark_of("hook", "workspace", event.session_id)
        known = self._memory.read(name, 0)
        folder = known[0] if known else (project if not event.turn_id else "") or event.cwd
        if moment in (Moment.START, Moment.PROMPT):  # Adding nothing puts its expiry off.
            self._memory.append(name, len(known), [] if known else [folder])
        return folder

    def _enforcer_in(self, workspace: str) -> Enforcer:
        folders = dict.fromkeys([workspace, os.path.realpath(workspace)] if workspace else [])
        machine, own = Machine(str(Path.home()), _real_paths), list(self._own_files())
        protected = [*own, *map(os.path.realpath, own)]
        policies = [
            p.on(machine, [*folders], protected) if p.commands else p for p in self._policies
        ]
        watch, log_content = self._options.watch, self._options.log_content
        return Enforcer(policies, watch=watch, log=self.log, log_content=log_content)

    def _own_files(self) -> Iterator[str]:
        yield from map(str, (state_folder(), self.log, Path(__file__).parents[1], sys.executable))
        yield from (str(policy.path) for policy in self._policies)
        for agent in AGENTS.values():
            yield from (str(agent.settings_folder() / name) for name in agent.settings_files)


def _memory_inode() -> int | None:
    path = memory_file()
    return path.stat().st_ino if path.exists() else None


def _real_paths(path: str) -> list[str]:
    if not path.startswith("/") or "\0" in path:
        return []
    fixed, inside, rest = path.partition("/**")
    found = itertools.islice(glob.iglob(fixed), _MOST_MATCHES) if glob.has_magic(fixed) else ()  # noqa: PTH207
    return [os.path.realpath(each) + inside + rest for each in (fixed, *found)]


def _read_event(written: bytes) -> Event:
    try:
        # Half of a surrogate pair, which an agent leaves where it cuts text, has no UTF-8 form.
        text = json.dumps(json.loads(written), ensure_ascii=False)
        return Event.model_validate_json(text.encode(errors="replace"))
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"][:1])) or "it"
        problem = f"{place}: {error.errors()[0]['msg'].lower()}"
    except (ValueError, RecursionError):
        problem = "it is not JSON"
    raise InputError(f"The event on standard input cannot be read ({problem}).")


class _Session:
    """One event, in the conversation that it belongs to."""

    def __init__(self, guarded: GuardedConversation, agent: CodingAgent, event: Event) -> None:
        self._guarded, self._gate, self._agent, self._event = guarded, guarded.gate, agent, event

    def take(self, moment: Moment) -> dict[str, object] | None:
        is_a_beginning = moment is Moment.PROMPT or self._event.source in ("startup", "clear")
        if not (is_a_beginning or _has_begun(self._gate)):
            self._gate.miss_turns()  # It was forked, or began before the hook or its memory did.
        if moment is Moment.PROMPT:
            self._prompt()
        elif moment is not Moment.START:
            if not self._event.tool_name:
                raise InputError("The event names no tool.")
            call = self._call(moment)
            id = self._event.tool_use_id or call_digest(call)
            if moment is Moment.BEFORE_CALL:
                return self._before(id, call)
            self._after(id, call)
        return None

    def _prompt(self) -> None:
        text, author = self._agent.typed(self._event), self._agent.author(self._event)
        if author is Author.OUTSIDER:
            self._gate.read_context(self._event.prompt)
        elif author is Author.PERSON:
            self._gate.add_user_message(text)
            if approval := _APPROVAL.fullmatch(text):
                calls = self._gate.journal.calls.values()
                refused = [m for m in calls if m.key.startswith(approval[1])]
                marks = [self._approval_mark(made.digest) for made in refused]
                self._guarded.enforcer.conversations.mark(self._gate, marks)

    def _approval_mark(self, digest: str) -> str:
        """It holds how often the call has run, so that one approval is good for one run."""
        calls = self._gate.journal.calls.values()
        runs = sum(made.digest == digest and made.stage is Stage.STARTED for made in calls)
        return mark_of(self._gate.conversation, "approved", digest, runs)

    def _call(self, moment: Moment) -> ToolCall:
        """A command or a patch means nothing without the folder in which it runs."""
        call, policies = self._agent.call(self._event), self._guarded.enforcer.policy.policies
        if call.named and any(call.tool in p.trust.commands.arguments for p in policies):
            folder = self._folder_before() if moment is Moment.AFTER_CALL else None
            arguments = {**call.named, "cwd": folder or self._event.cwd}
            return ToolCall(tool=call.tool, arguments=arguments)
        return call

    def _folder_before(self) -> str | None:
        """The command may have left it."""
        calls = reversed(self._gate.journal.calls.values())
        return next(
            (m.call.named.get("cwd") for m in calls if m.id == self._event.tool_use_id), None
        )

    def _before(self, id: str, call: ToolCall) -> dict[str, object] | None:
        for tool in self._agent.unhooked_tools(self._event):
            if tool not in self._gate.history.tools:
                self._expect_output(ToolCall(tool=tool, arguments={}))
        mark = self._approval_mark(call_digest(call))
        approved = bool(self._guarded.enforcer.conversations.find([mark])[0])
        verdict = self._guarded.start(id, call, approved=approved)
        if verdict.asks and not approved and self._agent.can_ask(self._event):
            verdict.note_asked()
            self._expect_output(call)
            return self._agent.question(f"injectscope: {verdict.question}")
        if verdict.settle(approved=approved):
            self._expect_output(call)
            return None
        made = (m for m in reversed(self._gate.journal.calls.values()) if m.id == id)
        why = verdict.question if verdict.asks else printable(" ".join(verdict.decision.reasons))
        return self._agent.refusal(_refusal(verdict, next(made).key[:8]), f"injectscope: {why}")

    def _expect_output(self, call: ToolCall) -> None:
        """The model may read an output before the hook is told of it, or without that."""
        if call.tool not in self._agent.delegating:
            is_kept = self._keeps_text_of(call.tool)
            self._gate.read(ToolOutput.of(call, _RUNNING * is_kept, is_kept, readable=is_kept))

    def _keeps_text_of(self, tool: str) -> bool:
        return fits(self._guarded.enforcer.policy.needs.outputs_of, tool)

    def _after(self, id: str, call: ToolCall) -> None:
        if self._gate.awaits_approval(call, id):
            self._guarded.start(id, call, approved=True).settle(approved=True)
        elif not self._has_started(id, call):  # Another hook changed it, or the hook missed it.
            self._gate.count(call, id)
            self._expect_output(call)
        if self._keeps_text_of(call.tool) and call.tool not in self._agent.delegating:
            self._gate.answer(id, self._agent.output(self._event), bool(self._event.error))

    def _has_started(self, id: str, call: ToolCall) -> bool:
        wanted = id, call_digest(call), Stage.STARTED
        return any((m.id, m.digest, m.stage) == wanted for m in self._gate.journal.calls.values())


def _has_begun(gate: Gate) -> bool:
    history = gate.history
    return bool(history.user_messages or history.outputs or gate.journal.events)


def _refusal(verdict: Verdict, code: str) -> str:
    """The model reads it, so it names the rules and quotes nothing."""
    rules = ", ".join(verdict.decision.rules)
    text = f"injectscope: {verdict.refusal} Rules: {rules}."
    if verdict.asks:
        text += (
            f' To let it run once, the user sends the message "allow {code}", and you then repeat '
            "the very same call. Do not look for another way to do it."
        )
    return printable(text)
