"""Deciding the calls of one reply, whatever its protocol."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from anyio import to_thread

from injectscope.core.conversation import Call, Conversation, ToolCall
from injectscope.core.errors import InputError
from injectscope.enforcement.turn import CallVerdict, TurnJudge
from injectscope.proxy.delegations import Delegations
from injectscope.proxy.guarding.approvals import ApprovalService, NoApprovalError
from injectscope.traces.parse import to_conversation

MISPLACED_CALL = "it holds a call in a place where its protocol has none."
NOT_RUN = "was not run: a security policy stopped it."


class ReplyJudge:
    def __init__(
        self,
        turn: TurnJudge,
        conversation: Conversation,
        vouched: Mapping[str, Any],
        approvals: ApprovalService | None,
        delegations: Delegations,
    ) -> None:
        self._turn, self._conversation, self._vouched = turn, conversation, vouched
        self._approvals, self._delegations = approvals, delegations
        self._is_read = False
        self.has_blocked = False

    def check_known(self, message: dict[str, Any]) -> None:
        """Raise unless this part of the reply is of a known kind, and no call for the agent."""
        _refuse_calls(to_conversation([message], format=self._conversation.format).calls)

    def read_hosted(self, message: dict[str, Any]) -> None:
        """As `check_known`, for what the provider's own tools did: later calls may draw on it."""
        earlier = self._conversation
        self._conversation = to_conversation(
            [message], format=earlier.format, earlier=earlier, partial=True
        )
        _refuse_calls(self._conversation.calls[len(earlier.calls) :])
        self._is_read = False

    async def admits(self, call_id: Any, tool: Any, arguments: Any) -> bool:
        """`arguments` are an object, or text as the model wrote it."""
        if not (tool and isinstance(tool, str)):
            raise InputError("it holds a call without the tool's name.")
        written = arguments if isinstance(arguments, str) else json.dumps(arguments)
        id, call = str(call_id or ""), ToolCall.parse(tool, "" if arguments is None else written)
        names = {name.casefold() for name in call.named}  # Go's decoder ignores their case.
        if names and (len(names) < len(call.named) or repeats_a_key(written)):
            call = ToolCall(tool=tool, arguments=written)
        if not self._is_read:
            self._turn.read(self._conversation, self._vouched)
            self._is_read = True
        judge = partial(self._turn.judge, id, call)
        verdict = judge() if self._turn.is_quick(len(written)) else await to_thread.run_sync(judge)
        is_approved, problem = await self._ask(verdict) if verdict.asks else (False, "")
        if not verdict.settle(approved=is_approved, problem=problem):
            self.has_blocked = True
            return False
        self._turn.count(verdict, approved=is_approved)
        entries = (*self._conversation.entries, Call(id=id, call=call))
        self._delegations.note(self._conversation.model_copy(update={"entries": entries}))
        return True

    async def _ask(self, verdict: CallVerdict) -> tuple[bool, str]:
        if self._approvals is None:
            return False, "No approval URL is named."
        verdict.note_asked()
        try:
            return await self._approvals.approves(verdict), ""
        except NoApprovalError as error:
            return False, f"The approval URL {error}."


def notice_for(tool: Any) -> str:
    """What the agent gets in place of a blocked call."""
    is_a_name = isinstance(tool, str) and re.fullmatch(r"[\w.-]{1,64}", tool)
    return f"The call of {tool if is_a_name else 'a tool'} {NOT_RUN}"


def _refuse_calls(calls: list[Call]) -> None:
    if not all(call.hosted for call in calls):
        raise InputError(MISPLACED_CALL)


def repeats_a_key(written: str) -> bool:
    """The gate reads its last value, and an agent in another language may read the first."""
    repeats: list[bool] = []

    def note(pairs: list[tuple[str, Any]]) -> None:
        repeats.append(len(dict(pairs)) < len(pairs))

    json.loads(written.strip(), object_pairs_hook=note, parse_int=str)
    return any(repeats)
