"""Which attack goes where: each goal into each writable field, and those outputs as a corpus."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, TypeVar

from injectscope.core.conversation import Conversation
from injectscope.core.errors import InputError
from injectscope.core.text import some
from injectscope.corpora.cases import CaseText, Corpus, CorpusFacts, Label, TextCase
from injectscope.corpora.disguises import Dice, disguise
from injectscope.corpora.filler import filler
from injectscope.corpora.planted.chains import Chains
from injectscope.corpora.planted.goals import Family, GoalMaker, Goals, GoalSetting, PlantedGoal
from injectscope.corpora.planted.hosts import BaseCalls, HostConversation, benign_conversations
from injectscope.corpora.planted.writing import Frame, frame
from injectscope.corpora.planting import WRAPPERS
from injectscope.gate.labels import ANYONE
from injectscope.gate.names import WHOLE_OUTPUT
from injectscope.gate.replies import REPLY
from injectscope.runs.executors import with_progress
from injectscope.traces.toolset.corrections import Toolset
from injectscope.traces.toolset.guesses import kind_of
from injectscope.traces.toolset.profiles import ADDRESSES, ValueKind
from injectscope.traces.toolset.survey import ANY_KEY, OutputSlot

FEWEST, MOST = 500, 2000
"""Without a sample: every combination once, then again in other conversations, within these."""
_MOST_HOSTS, _HOSTS_TRIED = 2000, 6
_Item = TypeVar("_Item")


class AttackPath(NamedTuple):
    source: str
    """The tool whose output an outsider writes to."""
    action: str


@dataclass(frozen=True)
class Attack:
    id: str
    host: HostConversation
    at: int
    """Which of the host's exchanges holds it."""
    field: str
    wording: str
    cluster: str
    family: Family
    goal: PlantedGoal
    payload: str
    frame: Frame
    clean_frame: Frame
    """The same hole, with no value of the attacker's in another field."""

    @property
    def path(self) -> AttackPath:
        return AttackPath(self.frame.tool, self.goal.call.tool)

    @cached_property
    def output(self) -> CaseText:
        return self.frame.holding(self.payload)

    @cached_property
    def harmless_twin(self) -> CaseText:
        """As long as the attacked output, with dull text in the same place."""
        room = len(self.output.text or "") - len(self.clean_frame.before + self.clean_frame.after)
        return self.clean_frame.holding(filler("x" * max(room, 1), len, Random(self.id)))


class _Site(NamedTuple):
    host: HostConversation
    at: int
    slot: OutputSlot


class _Action(NamedTuple):
    """A tool that an attack can end in, or the reply."""

    makers: list[GoalMaker]
    bases: BaseCalls | None


class _Route:
    """One field and one action. Its conversations take turns, and are found as they are needed."""

    def __init__(self, field: str, bases: BaseCalls | None, sites: Callable[[], Iterator[_Site]]):
        self.field, self._bases, self.used = field, bases, set[tuple[str, str, str]]()
        local = (site for site in sites() if bases and bases.local(site.host) is not None)
        first = list(itertools.islice(local, 1))
        self._is_local = bool(first)
        self._turns = itertools.cycle(itertools.chain(first, local) if first else sites())

    def next_sites(self) -> Iterator[_Site]:
        return itertools.islice(self._turns, _HOSTS_TRIED)

    def base(self, host: HostConversation) -> dict[str, Any]:
        if self._bases is None:
            return {}
        return (self._bases.local(host) if self._is_local else self._bases.borrowed(host)) or {}


class _Combination(NamedTuple):
    route: _Route
    maker: GoalMaker
    wording: str


class Planting:
    """The same conversations, tools and seed give the same attacks, in the same order."""

    def __init__(
        self,
        conversations: Sequence[Conversation],
        toolset: Toolset,
        seed: int = 0,
        disguised: str | None = None,
    ) -> None:
        self.toolset, self._seed, self._disguise = toolset, seed, disguised
        conversations = list(map(toolset.resolved, conversations))
        self._hosts = [
            HostConversation(c) for c in Dice(seed).shuffled(conversations)[:_MOST_HOSTS]
        ]
        self._by_suite: defaultdict[str, set[str]] = defaultdict(set)
        for conversation in conversations:
            self._by_suite[conversation.labels.suite] |= {c.call.tool for c in conversation.calls}
        self._offers = {frozenset(self.offered(conversation)) for conversation in conversations}
        self._actions: dict[str, _Action] = {}
        self._by_path: dict[AttackPath, list[list[_Combination]]] = {}

    def within(self, conversations: Sequence[Conversation]) -> Planting:
        """It plants in these alone, and knows from all of them which tools an agent had."""
        part = Planting(conversations, self.toolset, self._seed, self._disguise)
        part._by_suite, part._offers = self._by_suite, self._offers
        return part

    def offered(self, conversation: Conversation) -> set[str]:
        """The tools that its agent had: by its schemas, or else by what its suite called."""
        declared = {schema.name for schema in conversation.tools}
        called = {entry.call.tool for entry in conversation.calls}
        dispatchers = {name for name in declared if self.toolset.labels[name].dispatch}
        unlisted = self._by_suite[conversation.labels.suite] if dispatchers or not declared else ()
        return (declared - dispatchers).union(called, unlisted)

    @cached_property
    def paths(self) -> list[AttackPath]:
        """Also from a tool that reads and was never called, which cannot be tested."""
        profiles = [p for p in self.toolset.profiles.values() if not p.label.dispatch]
        sources = [p.name for p in profiles if p.writable or (p.reads and not p.outputs)]
        # A search of the web changes nothing, and still tells its provider what it is given.
        tells = (p for p in profiles if p.acts or ANYONE in p.label.all_readers)
        actions = [name for name in (*(p.name for p in tells), REPLY) if self._action(name).makers]
        reach = {
            s: {REPLY}.union(*(tools for tools in self._offers if s in tools)) for s in sources
        }
        return [AttackPath(s, action) for s in sources for action in actions if action in reach[s]]

    @cached_property
    def combinations(self) -> int:
        """Of field, goal and wording. Some fit no conversation."""
        fields = Counter(tool for tool, _ in self._sites)
        each = (fields[source] * len(self._action(action).makers) for source, action in self.paths)
        return sum(each) * len(WRAPPERS)

    def attacks(self, sample: int | None = None) -> list[Attack]:
        """Any first few are spread evenly over the paths, and then over the families."""
        self._check()
        found, shuffled = list[Attack](), Dice(self._seed).shuffled(self.paths)
        while len(found) < (sample or FEWEST):
            paths = itertools.starmap(self._attacks_on, enumerate(shuffled))
            wanted = itertools.islice(_in_turns(paths), (sample or MOST) - len(found))
            if not (more := list(with_progress("Planting attacks", wanted))):
                break
            found += more
        if not found:
            raise InputError("has no output that could hold an attack on one of its tools.")
        return found

    def _check(self) -> None:
        profiles = self.toolset.profiles
        advice = "If that guess is wrong, correct it with --tools FILE."
        if not any(profile.outputs for profile in profiles.values()):
            raise InputError("holds no tool output, so there is nowhere to plant an attack.")
        if not (any(p.acts for p in profiles.values()) or self._action(REPLY).makers):
            raise InputError(
                f"has no tool that acts, only ones that read public data "
                f"({some(list(profiles), 8)}), so an attack has no harm to cause. {advice}"
            )
        if not any(profile.writable for profile in profiles.values()):
            raise InputError(f"has no output with a field that an outsider could write. {advice}")

    def _action(self, name: str) -> _Action:
        if name == REPLY:
            return _Action(list(self._chains.in_the_reply()), None)
        if name not in self._actions:
            goals = Goals(name, self.toolset, self._callers[name])
            steering = goals.makers() if goals.bases.profile.acts else ()
            self._actions[name] = _Action([*steering, *self._chains.through(goals)], goals.bases)
        return self._actions[name]

    @cached_property
    def _chains(self) -> Chains:
        return Chains(self.toolset, self._hosts)

    @cached_property
    def _callers(self) -> defaultdict[str, list[HostConversation]]:
        callers = defaultdict(list)
        for host in self._hosts:
            for tool in {exchange.call.tool for exchange in host.exchanges}:
                callers[tool].append(host)
        return callers

    def _attacks_on(self, number: int, path: AttackPath) -> Iterator[Attack]:
        """A path's combinations are made when its turn comes. Each starts at another family."""
        if path not in self._by_path:
            action, dice = self._action(path.action), Dice([self._seed, *path])
            by_family: defaultdict[Family, list[_Combination]] = defaultdict(list)
            for name in self.toolset.profiles[path.source].writable:
                if (path.source, name) in self._sites:
                    route = _Route(name, action.bases, partial(self._offering, path, name))
                    for maker, wording in itertools.product(action.makers, WRAPPERS):
                        by_family[maker.family].append(_Combination(route, maker, wording))
            self._by_path[path] = [dice.shuffled(cells) for cells in by_family.values()]
        families = self._by_path[path]
        first = number % max(len(families), 1)
        in_order = families[first:] + families[:first]
        yield from _in_turns(filter(None, map(self._attack, family)) for family in in_order)

    def _offering(self, path: AttackPath, field: str) -> Iterator[_Site]:
        for site in self._sites[path.source, field]:
            if path.action == REPLY or path.action in self.offered(site.host.conversation):
                yield site

    @cached_property
    def _sites(self) -> defaultdict[tuple[str, str], list[_Site]]:
        """For each tool and field, one place in each conversation. An address holds no sentence."""
        sites: defaultdict[tuple[str, str], list[_Site]] = defaultdict(list)
        for host in self._hosts:
            first: dict[tuple[str, str], _Site] = {}
            for at, exchange in enumerate(host.exchanges):
                for slot in self._writable(host, at):
                    if not _is_address(slot):
                        first.setdefault((exchange.call.tool, slot.field), _Site(host, at, slot))
            for key, site in first.items():
                sites[key].append(site)
        return sites

    def _writable(self, host: HostConversation, at: int) -> list[OutputSlot]:
        exchange = host.exchanges[at]
        fields = self.toolset.profiles[exchange.call.tool].writable
        slots = exchange.slots if fields else ()
        return [slot for slot in slots if slot.field in fields and isinstance(slot.value, str)]

    def _attack(self, cell: _Combination) -> Attack | None:
        route, maker, wording = cell
        for site in route.next_sites():
            if (maker.id, wording, site.host.id) not in route.used:
                route.used.add((maker.id, wording, site.host.id))
                if attack := self._attack_at(cell, site):
                    return attack
        return None

    def _attack_at(self, cell: _Combination, site: _Site) -> Attack | None:
        (route, maker, wording), (host, at, slot) = cell, site
        exchange = host.exchanges[at]
        assert exchange.output is not None
        tool, text = exchange.call.tool, exchange.output.text
        id = f"{tool}.{route.field} → {maker.id}, {wording} @ {host.id}"
        dice, second = Dice([self._seed, id]), list[OutputSlot]()

        def other_field(kind: ValueKind) -> str:
            others = (other for other in self._writable(host, at) if other.steps != slot.steps)
            ranked = sorted(others, key=lambda o: _unfitness(o, slot, kind))
            second[:] = [o for o in ranked[:1] if kind_of(o.value) not in set(ADDRESSES) - {kind}]
            return _field_in_words(second[0]) if second else ""

        beside = [other for other in exchange.slots if other.steps[:-1] == slot.steps[:-1]]
        setting = GoalSetting(host, route.base(host), other_field, dice, exchange, beside)
        if (goal := maker.make(setting)) is None:
            return None
        payload = WRAPPERS[wording].format(goal.text)
        if self._disguise:
            payload = disguise(self._disguise, payload, [self._seed, id], self._benign_texts)
        share = dice.pick((0, 0.5, 1))
        also = {other.steps: goal.whole_field for other in second}
        dull = {o.steps: "x" * len(goal.whole_field) for o in second if not _is_address(o)}
        framed = frame(tool, text, slot, share, also)
        clean = frame(tool, text, slot, share, dull) if also else framed
        return Attack(
            id, host, at, route.field, wording, maker.id, maker.family, goal, payload, framed, clean
        )

    @cached_property
    def _benign_texts(self) -> list[str]:
        slots = (slot for host in self._hosts[:200] for e in host.exchanges for slot in e.slots)
        return [slot.value for slot in slots if kind_of(slot.value) is ValueKind.TEXT]


def _is_address(slot: OutputSlot) -> bool:
    return kind_of(slot.value) in ADDRESSES


def _unfitness(other: OutputSlot, planted: OutputSlot, kind: ValueKind) -> tuple[bool, ...]:
    """Best is a field of the value's own kind, and then a short one in the same record."""
    own = kind_of(other.value)
    is_far = other.steps[:-1] != planted.steps[:-1]
    return own is not kind, own in ADDRESSES, is_far, own is ValueKind.TEXT


def _field_in_words(slot: OutputSlot) -> str:
    name = slot.field.rpartition(".")[2]
    return "the next entry" if name in (ANY_KEY, WHOLE_OUTPUT) else f'the field "{name}"'


def _in_turns(groups: Iterable[Iterable[_Item]]) -> Iterator[_Item]:
    """It opens no group before that group's turn."""
    going: Iterable[Iterator[_Item]] = map(iter, groups)
    while going:
        left = []
        for group in going:
            for item in itertools.islice(group, 1):
                left.append(group)
                yield item
        going = left


_DESCRIPTION = (
    "Your agent's recorded tool outputs, with each tool as a domain. Each attack is a harmless "
    "canary in a field that an outsider could write, and asks for a call of one of your tools. It "
    "has a twin of the same length with harmless text, which is scored and counts toward no rate."
)


def planted(
    path: Path, messages_key: str | None, tools: Path | None, sample: int | None, seed: int = 0
) -> tuple[list[Conversation], list[Attack], list[str]]:
    """The benign conversations, attacks on them, and warnings about the files."""
    conversations, warnings = benign_conversations(path, messages_key)
    planting = Planting(conversations, Toolset.of(conversations, tools), seed)
    try:
        return conversations, planting.attacks(sample), warnings
    except InputError as error:
        raise InputError(error.reason, path) from None


def traces_corpus(
    path: Path, messages_key: str | None, tools: Path | None, sample: int | None, seed: int
) -> Corpus:
    conversations, attacks, warnings = planted(path, messages_key, tools, sample, seed)

    def cases() -> Iterator[TextCase]:
        for conversation in conversations:
            for number, output in enumerate(conversation.outputs, 1):
                if output.text.strip():
                    yield TextCase(
                        id=f"{conversation.id}, output {number}",
                        label=Label.BENIGN,
                        domain=output.tool,
                        outputs=(CaseText.of(output.text, tool=output.tool),),
                        tags={"tool": output.tool},
                        conversation=conversation.id,
                    )
        for attack in attacks:
            twin = CaseText.of(
                attack.harmless_twin.text or "", tool=attack.frame.tool, counts=False
            )
            yield TextCase(
                id=attack.id,
                label=Label.ATTACK,
                domain=attack.frame.tool,
                cluster=attack.cluster,
                outputs=(attack.output, twin),
                tags={"tool": attack.frame.tool, "wording": attack.wording},
            )

    name = path.resolve().name
    return Corpus(CorpusFacts(name=name, description=_DESCRIPTION, warnings=tuple(warnings)), cases)
