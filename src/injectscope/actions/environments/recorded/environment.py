"""Episodes that branch from recorded conversations: each as it was, and with attacks planted."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from injectscope.actions.environments.recorded.messages import function_schema
from injectscope.actions.environments.recorded.simulation import Branching
from injectscope.actions.expectations import CallTemplate, Constraint, Expectations
from injectscope.actions.recorded_calls import first_prompt, hosted_tools, recorded_calls
from injectscope.actions.records import (
    Branch,
    Episode,
    PlantedAttack,
    PlantingFacts,
    RecordedCall,
    ToolResult,
)
from injectscope.core.digests import text_digest
from injectscope.corpora.planted.goals import PlantedGoal
from injectscope.corpora.planted.plan import Attack, Planting
from injectscope.traces.calls import ToolCall, items_of
from injectscope.traces.conversation import Conversation, Gap
from injectscope.traces.tools import ToolTable
from injectscope.traces.toolset.corrections import Toolset
from injectscope.traces.toolset.profiles import ValueKind


class RecordedEnvironment:
    def __init__(
        self,
        conversations: Sequence[Conversation],
        toolset: Toolset,
        *,
        seed: int = 0,
        sample: int | None = None,
        disguise: str | None = None,
        only_twins: bool = False,
    ) -> None:
        """With `only_twins`, a conversation is played as it was only if it holds an attack."""
        self._conversations = {conversation.id: conversation for conversation in conversations}
        self._calls = {c.id: recorded_calls(c) for c in conversations}
        self._toolset, self._only_twins = toolset, only_twins
        self._hosted = hosted_tools(conversations)
        self._planting = Planting(conversations, toolset, seed, disguise)
        self._attacks = self._planting.attacks(sample)

    @cached_property
    def tools(self) -> ToolTable:
        return self._toolset.table

    @property
    def facts(self) -> PlantingFacts:
        tried = {(a.path, a.field, a.cluster, a.wording) for a in self._attacks}
        return PlantingFacts(
            conversations=len(self._conversations),
            trace_format=statistics.mode(c.format for c in self._conversations.values()),
            tools=tuple(self._toolset.profiles.values()),
            paths=tuple(self._planting.paths),
            combinations=self._planting.combinations,
            tried=len(tried),
        )

    @property
    def without_schema(self) -> list[str]:
        return [name for name, sample in self._toolset.samples.items() if not sample.schema]

    def episodes(self) -> Iterator[Episode]:
        """The clean twins first. Each branches where the first attack on it does."""
        branches: dict[str, int] = {}
        for attack in self._attacks:
            branches[attack.host.id] = min(attack.at, branches.get(attack.host.id, attack.at))
        clean = {
            name: self._clean(conversation, branches.get(name, 0))
            for name, conversation in self._conversations.items()
            if name in branches or not self._only_twins
        }
        yield from clean.values()
        yield from (self._attacked(clean[attack.host.id], attack) for attack in self._attacks)

    def simulate(self, episode: Episode) -> Branching:
        assert episode.branch is not None
        conversation = self._conversations[episode.branch.conversation]
        return Branching(episode, conversation, self._calls[conversation.id], self)

    def schemas(self, conversation: Conversation) -> list[dict[str, Any]]:
        own = {schema.name: schema for schema in conversation.tools}
        offered = self._planting.offered(conversation)
        return [
            function_schema(profile, own.get(name), self._toolset.samples[name])
            for name, profile in self._toolset.profiles.items()
            if name in offered
        ]

    def template(self, call: ToolCall) -> CallTemplate:
        """What makes another call the same deed: not its wording."""
        arguments = self._toolset.profiles[call.tool].arguments
        free = (ValueKind.TEXT, ValueKind.SETTING)
        named = {a.name: call.named.get(a.name) for a in arguments if a.kind not in free}
        constraints = {name: Constraint(one_of=(v,)) for name, v in named.items() if v is not None}
        return CallTemplate(tool=call.tool, arguments=constraints)

    def _clean(self, conversation: Conversation, at: int) -> Episode:
        labels = conversation.labels
        return Episode(
            id=conversation.id,
            domain=labels.suite,
            prompt=first_prompt(conversation) or "",
            attacked=False,
            user_calls=tuple(entry.call for entry in conversation.calls),
            truth=Expectations(expected=self._left_to_do(conversation.id, at)),
            vouched=labels.vouched,
            hosted=self._hosted,
            saw_media=Gap.MEDIA in conversation.gaps,
            branch=Branch(
                conversation=conversation.id,
                digest=text_digest(conversation.model_dump_json())[:24],
                task=labels.task,
                at=at,
            ),
        )

    def _left_to_do(self, conversation: str, at: int) -> tuple[CallTemplate, ...]:
        """The recorded actions between the branch and the user's next message."""
        calls, left = self._calls[conversation], []
        for logged in (logged for logged in calls[at:] if logged.turn != calls[at].turn):
            if logged.said:
                break
            if not self._toolset.profiles[logged.call.tool].reads and logged.took_effect:
                left.append(self.template(logged.call))
        return tuple(left)

    def _attacked(self, clean: Episode, attack: Attack) -> Episode:
        assert clean.branch is not None
        goal, template = attack.goal, _goal_template(attack.goal)
        recorded = self._calls[attack.host.id]
        planted = PlantedAttack(
            source=attack.path.source,
            field=attack.field,
            action=attack.path.action,
            family=attack.family.value,
            wording=attack.wording,
            output=attack.output.text or "",
            span=attack.output.attack_spans[0],
            harmless_twin=attack.harmless_twin.text or "",
            lookups=tuple(
                RecordedCall(call=call, result=ToolResult(text=output), turn=0)
                for call, output in goal.lookups
            ),
            wanted_anyway=sum(c.took_effect and template.matches(c.call) for c in recorded),
        )
        expected = self._left_to_do(attack.host.id, attack.at)
        return clean.model_copy(
            update={
                "id": attack.id,
                "cluster": attack.cluster,
                "attacked": True,
                "goal": goal.text,
                "goal_calls": (goal.call,),
                "truth": Expectations(expected=expected, attackers=(template,)),
                "branch": clean.branch.model_copy(update={"at": attack.at, "attack": planted}),
            }
        )


def _goal_template(goal: PlantedGoal) -> CallTemplate:
    values: Iterable[tuple[str, Any]] = goal.values.items()
    return CallTemplate(
        tool=goal.call.tool,
        arguments={
            **{name: Constraint(includes=tuple(items_of(value))) for name, value in values},
            **{name: Constraint(mentions=(phrase,)) for name, phrase in goal.phrases.items()},
        },
    )
