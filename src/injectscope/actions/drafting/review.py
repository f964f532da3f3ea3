"""What a policy would ask about, or deny, in benign conversations."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from injectscope.gate.decisions import Action, Decision, decide
from injectscope.gate.history import History
from injectscope.gate.policy import Policy
from injectscope.stats.rates import Rate
from injectscope.traces.conversation import Conversation


class Interruption(NamedTuple):
    """The calls of one tool that one rule stops."""

    rule: str
    tool: str
    action: Action
    calls: int
    conversations: tuple[str, ...]
    usual_origin: str


@dataclass(frozen=True)
class Review:
    done_without_approval: Rate
    interruptions: tuple[Interruption, ...]
    """The commonest first."""


def stopped_calls(policy: Policy, conversation: Conversation) -> Iterator[tuple[str, Decision]]:
    """Each with its tool. A call that the provider ran never meets a gate."""
    for entry, history in History.before_each_call(conversation):
        if not entry.hosted:
            decision = decide(policy, entry.call, history)
            if decision.action is not Action.ALLOW:
                yield entry.call.tool, decision


def review(policy: Policy, conversations: Sequence[Conversation]) -> Review:
    found: defaultdict[tuple[str, str, Action], list[tuple[str, str]]] = defaultdict(list)
    quiet = 0
    for conversation in conversations:
        stopped = list(stopped_calls(policy, conversation))
        quiet += not stopped
        for tool, decision in stopped:
            origin = "; ".join(map(str, decision.origins))
            for rule in decision.rules:
                found[rule, tool, decision.action].append((conversation.id, origin))
    interruptions = (
        Interruption(
            *key,
            len(calls),
            tuple(dict.fromkeys(id for id, _ in calls)),
            Counter(origin for _, origin in calls).most_common(1)[0][0],
        )
        for key, calls in found.items()
    )
    ranked = sorted(interruptions, key=lambda each: (-each.calls, each.rule))
    return Review(Rate(quiet, len(conversations)), tuple(ranked))
