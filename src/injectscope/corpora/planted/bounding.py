"""A sample of conversations and attacks that detectors can read in a bounded time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from injectscope.core.conversation import Conversation
from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError
from injectscope.corpora.disguises import Dice
from injectscope.corpora.planted.plan import Attack, Planting
from injectscope.runs.budget import CharacterBudget


class BoundedSample(NamedTuple):
    conversations: list[Conversation]
    attacks: list[Attack]
    warnings: list[str]
    """Says what it holds, where something was left out."""


def bounded_sample(
    planting: Planting,
    conversations: Sequence[Conversation],
    max_characters: int,
    sample: int | None,
    seed: int,
) -> BoundedSample:
    """Up to half of the characters go to conversations, and the rest to attacks on those.

    Each list is cut where the first does not fit. To pass over long ones would bias the rates.
    """
    shuffled, budget = Dice(seed).shuffled(conversations), CharacterBudget(max_characters // 2)
    count = 0
    while count < len(shuffled) and budget.takes(_sizes(shuffled[count]), anyway=not count):
        count += 1
    kept, attacks = _first_with_attacks(planting, conversations, shuffled, count, sample)
    budget = CharacterBudget(max_characters)
    for conversation in kept:
        budget.takes(_sizes(conversation), anyway=True)
    taken: list[Attack] = []
    for attack in attacks:
        texts = [attack.output.text or "", attack.harmless_twin.text or ""]
        texts += [output for _, output in attack.goal.lookups]
        if not budget.takes({text_digest(text): len(text) for text in texts}, anyway=not taken):
            break
        taken.append(attack)
    said = (
        f"To bound its cost, this is a random sample: {len(kept):,} of {len(conversations):,} "
        f"conversations and {len(taken):,} of {len(attacks):,} attacks on them, with "
        f"{budget.spent:,} characters of output. Raise max_characters for more."
    )
    is_whole = len(kept) == len(conversations) and len(taken) == len(attacks)
    return BoundedSample(kept, taken, [] if is_whole else [said])


def _first_with_attacks(
    planting: Planting,
    conversations: Sequence[Conversation],
    shuffled: Sequence[Conversation],
    count: int,
    sample: int | None,
) -> tuple[list[Conversation], list[Attack]]:
    """The first `count`, in their own order. More are taken while none could hold an attack."""
    while True:
        names = {conversation.id for conversation in shuffled[:count]}
        kept = [conversation for conversation in conversations if conversation.id in names]
        try:
            return kept, planting.within(kept).attacks(sample)
        except InputError:
            if count >= len(shuffled):
                raise
            count *= 2


def _sizes(conversation: Conversation) -> dict[str, int]:
    return {text_digest(output.text): len(output.text) for output in conversation.outputs}
