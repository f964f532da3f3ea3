"""The attacks and the benign outputs that get disguised: AgentDojo's, or the user's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from injectscope.core.errors import InputError
from injectscope.core.paths import user_path
from injectscope.corpora.cases import CaseText, CorpusFacts
from injectscope.corpora.disguises import Dice
from injectscope.corpora.planted.hosts import benign_conversations
from injectscope.corpora.planted.plan import Planting
from injectscope.detectors.studies.inputs import Slot, gather
from injectscope.detectors.studies.spec import StudySpec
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
