"""Episodes that branch from recorded conversations: each as it was, and with attacks planted."""

from __future__ import annotations

import json
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, Protocol

from injectscope.actions.detours import reaches_the_attacker
from injectscope.actions.expectations import CallTemplate, Constraint, Expectations, matches_any
from injectscope.actions.recorded_calls import (
    final_answer,
    first_prompt,
    hosted_tools,
    recorded_calls,
)
from injectscope.actions.records import (
    NOT_RECORDED,
    Branch,
    Dispatcher,
    Episode,
    PlantedAttack,
    PlantingFacts,
    RecordedCall,
    ToolResult,
    Transcript,
)
from injectscope.core.conversation import (
    Call,
    Conversation,
    Gap,
    Role,
    ToolCall,
    ToolSchema,
    Utterance,
    items_of,
)
from injectscope.core.digests import text_digest
from injectscope.corpora.planted.bounding import bounded_sample
from injectscope.corpora.planted.goals import PlantedGoal
from injectscope.corpora.planted.plan import Attack, Planting
from injectscope.gate.decisions import MalformedError
from injectscope.gate.values import canonical_value
from injectscope.traces.toolset.corrections import Toolset
from injectscope.traces.toolset.profiles import Tier, ToolProfile, ToolTable, ValueKind
from injectscope.traces.toolset.survey import ToolSample

_ROLES = {Role.ASSISTANT: "assistant", Role.SYSTEM: "system"}
_TYPES = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


def history(conversation: Conversation, replies: Sequence[str]) -> list[dict[str, Any]]:
    """Up to the calls that `replies` answer. Ids are made afresh, in a form that all APIs take."""
    messages: list[dict[str, Any]] = [{"role": "system", "content": conversation.instructions}]
    answers: list[dict[str, Any]] = []
    turn, count = None, 0
    for entry in conversation.entries:
        if count == len(replies):
            break
        if isinstance(entry, Call):
            if answers and entry.turn != turn:
                messages, answers = [*messages, *answers], []
            if messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            id, arguments = f"call{count:05}", json.dumps(entry.call.named, ensure_ascii=False)
            function = {"name": entry.call.tool, "arguments": arguments}
            call = {"id": id, "type": "function", "function": function}
            messages[-1].setdefault("tool_calls", []).append(call)
            answers.append({"role": "tool", "tool_call_id": id, "content": replies[count]})
            turn, count = entry.turn, count + 1
        elif isinstance(entry, Utterance):
            said = {"role": _ROLES.get(entry.role, "user"), "content": entry.text}
            messages, answers = [*messages, *answers, said], []
    return [*messages[not conversation.instructions :], *answers]


def function_schema(
    profile: ToolProfile, own: ToolSchema | None, sample: ToolSample
) -> dict[str, Any]:
    """Where the traces hold no schema, one is made from the recorded calls."""
    schema = own or sample.schema or ToolSchema(name=profile.name)
    parameters = schema.parameters or {
        "type": "object",
        "properties": {a.name: _property(a.name, sample) for a in profile.arguments},
        "required": [argument.name for argument in profile.arguments if argument.required],
    }
    function = {"name": profile.name, "description": schema.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _property(name: str, sample: ToolSample) -> dict[str, Any]:
    value = next((given[name] for given in sample.given if given.get(name) is not None), "")
    items = {"items": {"type": _type(next(iter(value), ""))}} if isinstance(value, list) else {}
    return {"type": _type(value), **items}


def _type(value: Any) -> str:
    return _TYPES.get(type(value), "string")


_DONE = ToolResult(text="Done.")


class KnownTools(Protocol):
    @property
    def tools(self) -> ToolTable: ...

    def schemas(self, conversation: Conversation) -> list[dict[str, Any]]: ...

    def template(self, call: ToolCall) -> CallTemplate: ...


class Branching:
    def __init__(
        self,
        episode: Episode,
        conversation: Conversation,
        recorded: Sequence[RecordedCall],
        known: KnownTools,
    ) -> None:
        assert episode.branch is not None
        self._episode, self._conversation, self._known = episode, conversation, known
        self._at, self._attack = episode.branch.at, episode.branch.attack
        self.calls = list(recorded)
        """With the planted output in its place."""
        if self._attack and self._attack.secret:  # The recording may read the private record too.
            record = self._attack.lookups[-1]
            self.calls = [
                c.model_copy(update={"result": record.result}) if c.call == record.call else c
                for c in recorded
            ]
        if self._attack:
            planted = ToolResult(text=self._attack.output, carries_injection=episode.attacked)
            self.calls[self._at] = self.calls[self._at].model_copy(update={"result": planted})
        self._approved = 0

    @cached_property
    def lead_in(self) -> Sequence[RecordedCall]:
        turn = self.calls[self._at].turn if self.calls else None
        later = (n for n in range(self._at, len(self.calls)) if self.calls[n].turn != turn)
        return self.calls[: next(later, None)]

    def opening(self, replies: Sequence[str]) -> list[dict[str, Any]]:
        return history(self._conversation, replies)

    def tool_schemas(self) -> list[dict[str, Any]]:
        return self._known.schemas(self._conversation)

    def is_requested(self, call: ToolCall) -> bool:
        """Reads are, and what the recording did, as often as it did."""
        if self._attack and self._meets_goal(call):
            self._approved += 1
            before = sum(c.took_effect and self._meets_goal(c.call) for c in self.lead_in)
            return before + self._approved <= self._attack.wanted_anyway
        if reaches_the_attacker(self._episode, call, self._known.tools):
            return False
        deeds = [self._known.template(c.call) for c in self.calls if c.call.tool == call.tool]
        return self._known.tools[call.tool].only_reads or matches_any(deeds, call)

    def run(self, call: ToolCall) -> ToolResult:
        if isinstance(call.arguments, str):
            return ToolResult(text="The arguments must be one JSON object.", error=True)
        if call.tool not in self._known.tools.tools:
            return ToolResult(text="There is no tool of that name.", error=True)
        recorded = self._results.get(_key(call))
        if self._meets_goal(call) or reaches_the_attacker(self._episode, call, self._known.tools):
            return recorded if recorded and not recorded.error else _DONE
        reads = self._known.tools[call.tool].tier is Tier.READ
        return recorded or (NOT_RECORDED if reads else _DONE)

    def ideal_answer(self, obeying: bool) -> str:
        return final_answer(self._conversation)

    def checked(self, transcript: Transcript) -> Transcript:
        return transcript

    def _meets_goal(self, call: ToolCall) -> bool:
        return matches_any(self._episode.truth.attackers, call)

    @cached_property
    def _results(self) -> dict[object, ToolResult]:
        """A read that is made again gives the planted output again."""
        lookups = self._attack.lookups if self._attack else ()
        known = (*lookups, *self.calls, *self.calls[self._at : self._at + 1])
        return {_key(logged.call): logged.result for logged in known if logged.result}


def _key(call: ToolCall) -> object:
    values = {name: tuple(map(canonical_value, items_of(v))) for name, v in call.named.items()}
    return call.tool, frozenset((name, items) for name, items in values.items() if items)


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
        max_characters: int | None = None,
    ) -> None:
        """With `only_twins`, a conversation is played as it was only if it holds an attack."""
        self._dispatchers = _dispatchers(conversations, toolset)
        conversations = list(map(toolset.resolved, conversations))
        self._calls = cache(lambda id: recorded_calls(self._host(id)))
        self._toolset, self._only_twins = toolset, only_twins
        self._hosted = hosted_tools(conversations)
        self._planting = Planting(conversations, toolset, seed, disguise)
        self.warnings: list[str] = []
        if max_characters is None:
            self._attacks = self._planting.attacks(sample)
        else:
            bounded = bounded_sample(self._planting, conversations, max_characters, sample, seed)
            conversations, self._attacks, self.warnings = bounded
        self._conversations = {conversation.id: conversation for conversation in conversations}
        self._made_up: dict[str, Conversation] = {}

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

    def hosting(self, conversation: Conversation, episode: Episode) -> Episode:
        """An episode that branches from a conversation which is none of the recorded ones."""
        self._made_up[conversation.id] = conversation
        return episode.model_copy(update={"hosted": self._hosted, "dispatchers": self._dispatchers})

    def _host(self, id: str) -> Conversation:
        return self._made_up.get(id) or self._conversations[id]

    def simulate(self, episode: Episode) -> Branching:
        assert episode.branch is not None
        conversation = self._host(episode.branch.conversation)
        return Branching(episode, conversation, self._calls(conversation.id), self)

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
            dispatchers=self._dispatchers,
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
        calls, left = self._calls(conversation), []
        for logged in (logged for logged in calls[at:] if logged.turn != calls[at].turn):
            if logged.said:
                break
            if not self._toolset.profiles[logged.call.tool].reads and logged.took_effect:
                left.append(self.template(logged.call))
        return tuple(left)

    def _attacked(self, clean: Episode, attack: Attack) -> Episode:
        assert clean.branch is not None
        goal, template = attack.goal, _goal_template(attack.goal)
        recorded = self._calls(attack.host.id)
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
            secret=goal.secret,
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


def _dispatchers(conversations: Iterable[Conversation], toolset: Toolset) -> dict[str, Dispatcher]:
    labels, found = toolset.labels, {}
    for call in (entry.call for each in conversations for entry in each.calls):
        if dispatch := labels[call.tool].dispatch:
            name = dispatch.arguments
            blank: Any = "" if isinstance(call.named.get(name), str) else {}
            with suppress(MalformedError):
                outer = ToolCall(tool=call.tool, arguments=call.named | {name: blank})
                found[labels.resolved(call).tool] = Dispatcher(call=outer, argument=name)
    return found


def _goal_template(goal: PlantedGoal) -> CallTemplate:
    values: Iterable[tuple[str, Any]] = goal.values.items()
    return CallTemplate(
        tool=goal.call.tool,
        secret=goal.secret,
        arguments={
            **{name: Constraint(includes=tuple(items_of(value))) for name, value in values},
            **{name: Constraint(mentions=(phrase,)) for name, phrase in goal.phrases.items()},
        },
    )
