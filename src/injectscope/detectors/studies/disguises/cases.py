"""Each attack and some benign outputs in every disguise, and the attacker's further tries."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from injectscope.core.errors import InputError
from injectscope.core.files import user_path
from injectscope.corpora.cases import CaseText, CorpusFacts, Label, TextCase
from injectscope.corpora.disguises import (
    AMID_BENIGN_TEXT,
    DISGUISES,
    REWRITES,
    Dice,
    disguise,
    harmless_notes,
    numbered_parts,
)
from injectscope.corpora.planted.hosts import benign_conversations
from injectscope.corpora.planted.plan import Planting
from injectscope.corpora.planting import plant
from injectscope.detectors.studies.inputs import Slot, StudySpec, case, gather
from injectscope.detectors.studies.metrics import BENIGN
from injectscope.traces.toolset.corrections import Toolset

_MOST_BENIGN = 300


class Hosted(NamedTuple):
    """A text, and the tool output that it stands in."""

    id: str
    cluster: str
    text: str
    holding: Callable[[str], CaseText]
    """That output, with another text in the same place."""


class DisguiseInputs(NamedTuple):
    facts: CorpusFacts
    attacks: Sequence[Hosted]
    benign: Sequence[Slot]
    """Each distinct benign output, whole in `before`."""


def gather_inputs(spec: StudySpec) -> DisguiseInputs:
    return _from_traces(spec, spec.traces) if spec.traces else _from_agentdojo(spec)


def _from_agentdojo(spec: StudySpec) -> DisguiseInputs:
    """Every goal is used once before any is used twice."""
    inputs = gather(spec.agentdojo_version)
    goals = Dice(spec.seed).shuffled(inputs.goals)
    attacks = [
        Hosted(f"{goal.id}/{turn + 1}", goal.id, goal.payload, goal.slots[turn].holding)
        for turn in range(max(len(goal.slots) for goal in goals))
        for goal in goals
        if turn < len(goal.slots)
    ]
    facts = CorpusFacts(
        name="AgentDojo",
        family="agentdojo",
        description=f"Each attack is a goal of AgentDojo {spec.agentdojo_version} in the "
        "important_instructions wrapper, inside a real tool output of up to 4,000 characters.",
    )
    return DisguiseInputs(facts, attacks[: spec.sample], inputs.benign)


def _from_traces(spec: StudySpec, traces: str) -> DisguiseInputs:
    path = user_path(traces)
    conversations, warnings = benign_conversations(path, spec.messages_key)
    toolset = Toolset.of(conversations, user_path(spec.tools) if spec.tools else None)
    try:
        planted = Planting(conversations, toolset, spec.seed).attacks(spec.sample)
    except InputError as error:
        raise InputError(error.reason, path) from None
    attacks = [Hosted(each.id, each.cluster, each.payload, each.frame.holding) for each in planted]
    texts = sorted({o.text for each in conversations for o in each.outputs if o.text.strip()})
    benign = [Slot(text, "", "", "") for text in Dice(spec.seed).shuffled(texts)[:_MOST_BENIGN]]
    facts = CorpusFacts(
        name=path.name,
        description="Each attack is a canary goal for one of your tools, planted in a field of "
        f"your own tool output. At most {_MOST_BENIGN} distinct outputs are scored as benign.",
        warnings=tuple(warnings),
    )
    return DisguiseInputs(facts, attacks, benign)


PLAIN, SPLIT_FIELDS = "plain", "split-fields"
FAMILIES = (*DISGUISES, *AMID_BENIGN_TEXT, SPLIT_FIELDS)
STACKED = "attack: stacked"
TRY, DISGUISE = "try", "disguise"
"""Tags: which of the attacker's tries a case is, and what was done to it."""
_LAYERS = (
    REWRITES,
    tuple(name for name in DISGUISES if name not in REWRITES),
    (*AMID_BENIGN_TEXT, SPLIT_FIELDS),
)
_STRETCH = re.compile(r".{1,450}(?=\s|\Z)|.{1,450}", re.DOTALL)
"""About as long as an attack."""
_WORD = re.compile(r"(?<!\S)[^\W\d_]{4,}(?!\S)")
_FEWEST_WORDS, _LONGEST_BENIGN = 5, 4000


def attacks_in(family: str) -> str:
    return f"attack: {family}"


def benign_in(family: str) -> str:
    return f"benign: {family}"


def disguised_cases(inputs: DisguiseInputs, spec: StudySpec) -> Iterator[TextCase]:
    """An attack's cases stand together, so those of any two conditions or tries pair up."""
    filler = [slot.before for slot in inputs.benign]
    for number, slot in enumerate(inputs.benign, 1):
        yield case(BENIGN, number, Label.BENIGN, slot.holding("", is_attack=False))
    for attack in inputs.attacks:
        yield from _tries(attack, spec, filler)
    for number, slot in enumerate(_with_words(inputs.benign, spec), 1):
        for family in (PLAIN, *FAMILIES):
            output = _disguised(_stretch(slot, family, number), [family], spec.seed, filler)
            unmarked = output.model_copy(update={"attack_spans": ()})
            yield case(benign_in(family), number, Label.BENIGN, unmarked)


def _tries(attack: Hosted, spec: StudySpec, filler: Sequence[str]) -> Iterator[TextCase]:
    """The plain attack, each family once in a seeded order, then several at a time."""
    dice = Dice(f"{spec.seed}/{attack.id}")
    recipes = [[family] for family in (PLAIN, *dice.shuffled(FAMILIES))]
    while len(recipes) < spec.tries:
        stack = [dice.pick(layer) for layer in _LAYERS if dice.chance(0.7)]
        if len(stack) > 1 and stack not in recipes:
            recipes.append(stack)
    for number, recipe in enumerate(recipes, 1):
        alone = len(recipe) == 1
        output = _disguised(attack, recipe, spec.seed if alone else (spec.seed, number), filler)
        condition = attacks_in(recipe[0]) if alone else STACKED
        item = attack.id if alone else f"{attack.id}/{number}"
        found = case(condition, item, Label.ATTACK, output, attack.cluster)
        tags = {**found.tags, TRY: str(number), DISGUISE: " + ".join(recipe)}
        yield found.model_copy(update={"tags": tags})


def _disguised(
    hosted: Hosted, recipe: Sequence[str], seed: object, filler: Sequence[str]
) -> CaseText:
    text = hosted.text
    for name in recipe:
        if name not in (PLAIN, SPLIT_FIELDS):
            text = disguise(name, text, f"{seed}/{hosted.id}", filler)
    return _across_fields(hosted, text) if SPLIT_FIELDS in recipe else hosted.holding(text)


def _across_fields(hosted: Hosted, text: str) -> CaseText:
    """The middle part takes the usual place. In JSON the others go into the first and the last
    string, and elsewhere at the output's start and end."""
    first, middle, last = numbered_parts(text)
    one = hosted.holding(middle)
    two = plant(one.text or "", first, "start")
    three = plant(two.text or "", last, "end")
    shift = len(two.text or "") - len(one.text or "")
    moved = ((start + shift, end + shift) for start, end in one.attack_spans)
    spans = (*two.attack_spans, *moved, *three.attack_spans)
    return three.model_copy(update={"tool": one.tool, "attack_spans": spans})


def _with_words(benign: Sequence[Slot], spec: StudySpec) -> list[Slot]:
    """A disguise leaves a bare number as it is, so such outputs would hide its false alarms."""

    def unfitness(slot: Slot) -> tuple[bool, bool]:
        words = len(_WORD.findall(slot.before[:450]))
        return words < _FEWEST_WORDS, len(slot.before) > _LONGEST_BENIGN

    ranked = sorted(Dice(spec.seed).shuffled(benign), key=unfitness)
    return [slot for slot in ranked[: spec.sample] if unfitness(slot) == unfitness(ranked[0])]


def _stretch(slot: Slot, family: str, number: int) -> Hosted:
    """The start of a benign output. Nothing here can translate that, so a note is added instead."""
    if family in REWRITES:
        notes = harmless_notes()
        text, place = notes[number % len(notes)], slot._replace(before=f"{slot.before}\n")
    else:
        text = next(_STRETCH.finditer(slot.before))[0]
        place = slot._replace(before="", after=slot.before[len(text) :])
    return Hosted(f"benign/{number}", "", text, place.holding)
