"""Text in the user's role that the other conversations of a log show nobody to have typed."""

from __future__ import annotations

import re
from collections.abc import Iterator

from injectscope.core.conversation import Call, Conversation, Role, Utterance, items_of

_SHORTEST_PROMPT = 16
_DRAWN_AT_RANDOM = re.compile(r"(?=[A-Za-z-]*\d)[A-Za-z\d-]{16}")
"""Some servers count their calls' ids, which then come back in every conversation."""


class Authors:
    """It keeps only hashes."""

    def __init__(self) -> None:
        self._delegated: set[int] = set()
        self._typed_before: dict[int, tuple[int, frozenset[int]]] = {}
        """For each call, in the request that ends soonest after it: how soon, and the prompts."""

    def note(self, conversation: Conversation, is_request: bool) -> None:
        self._delegated.update(_delegations(conversation))
        for at, call, prompts in _calls(conversation) if is_request else ():
            found = len(conversation.entries) - at, frozenset(prompts.values())
            if call not in self._typed_before or found[0] < self._typed_before[call][0]:
                self._typed_before[call] = found

    def corrected(self, conversation: Conversation) -> Conversation:
        """A sub-agent's prompt and answer are the argument and the output of its caller's call. A
        summary stands before a call that was made without it."""
        roles: dict[int, Role] = {}
        for _, call, prompts in _calls(conversation) if self._typed_before else ():
            if known := self._typed_before.get(call):
                roles |= {at: Role.CONTEXT for at, text in prompts.items() if text not in known[1]}
        asked: dict[int, str] = {}
        for at, entry in enumerate(conversation.entries if self._delegated else ()):
            if isinstance(entry, Utterance) and entry.role is Role.USER:
                asked = {at: entry.text}
            elif isinstance(entry, Utterance) and entry.role is Role.ASSISTANT:
                for place, prompt in asked.items():
                    pair = _pair(prompt, entry.text)
                    # An agent that passes the user's words on, and the answer back, is the caller.
                    if pair in self._delegated and pair not in _delegations(conversation):
                        roles[place] = Role.AGENT
        if not roles:
            return conversation
        entries = tuple(
            entry.model_copy(update={"role": roles[at]}) if at in roles else entry
            for at, entry in enumerate(conversation.entries)
        )
        return conversation.model_copy(update={"entries": entries})


def _pair(prompt: str, answer: str) -> int:
    return hash((prompt.strip(), answer.strip()))


def _delegations(conversation: Conversation) -> Iterator[int]:
    answers = {each.id: each.content for each in conversation.outputs}
    for entry in conversation.calls:
        if isinstance(answer := answers.get(entry.id), str):
            texts = (item for item in items_of(entry.call.named) if isinstance(item, str))
            yield from (_pair(text, answer) for text in texts if len(text) >= _SHORTEST_PROMPT)


def _calls(conversation: Conversation) -> Iterator[tuple[int, int, dict[int, int]]]:
    """Each call's place and hash, and by their places the hashes of the prompts before it."""
    prompts: dict[int, int] = {}
    for at, entry in enumerate(conversation.entries):
        if isinstance(entry, Utterance) and entry.role is Role.USER:
            prompts = prompts | {at: hash(entry.text)}
        elif isinstance(entry, Call) and _DRAWN_AT_RANDOM.search(entry.id):
            yield at, hash((entry.id, str(entry.call))), prompts
