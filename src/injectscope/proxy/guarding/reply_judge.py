"""Deciding the calls of one reply, whatever its protocol."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from anyio import to_thread

from injectscope.core.conversation import Call, Conversation, ToolCall
from injectscope.enforcement.turn import CallVerdict, TurnJudge
from injectscope.protocols.api import ModelApi
from injectscope.protocols.replies import Json, repeats_a_key
from injectscope.proxy.delegations import Delegations
from injectscope.proxy.guarding.approvals import ApprovalService, NoApprovalError


class ReplyJudge:
    def __init__(
        self,
        api: ModelApi,
        turn: TurnJudge,
        conversation: Conversation,
        vouched: Mapping[str, Any],
        approvals: ApprovalService | None,
        delegations: Delegations,
    ) -> None:
        self._turn, self._conversation, self._vouched = turn, conversation, vouched
        self._api, self._approvals, self._delegations = api, approvals, delegations
        self._is_read = False

    def read_hosted(self, message: Json) -> None:
        self._conversation = self._api.continued(self._conversation, [message])
        self._is_read = False

    async def admits(self, call_id: Any, tool: str, arguments: Any) -> bool:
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
