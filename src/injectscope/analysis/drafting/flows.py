"""Which sources of one argument's values a draft allows, and which it leaves for review."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from injectscope.analysis.drafting.evidence import SeenCall, Source, Sources
from injectscope.analysis.drafting.purposes import Purpose
from injectscope.analysis.drafting.strictness import SETTLED, Risk, Strictness, Threshold
from injectscope.gate.canonical import plain

Use = tuple[SeenCall, Sources]


class Via(Enum):
    """From the safest to the least safe."""

    TYPED = auto()
    VOUCHED = auto()
    CONSTANT = auto()
    """It stands in the agent's instructions, whoever the customer is."""
    FIELD = auto()
    TEXT = auto()
    MADE_UP = auto()


class Room(Enum):
    """What else is allowed while the traces are too few to have shown every source."""

    TRUSTED_FIELDS = "any whole field that an outsider cannot write"
    ALL_FIELDS = "any whole field"


class Flow(NamedTuple):
    via: Via
    name: str = ""
    tool: str = ""
    is_untrusted: bool = False

    def __str__(self) -> str:
        field = self.name.removeprefix(self.tool).removeprefix(".")
        whole = field in ("", "(text)")
        return {
            Via.TYPED: "typed by the user",
            Via.VOUCHED: f"vouched for as `{self.name}`",
            Via.CONSTANT: "a value from the agent's instructions",
            Via.FIELD: f"{'an item' if whole else f'the `{field}` field'} of `{self.tool}`",
            Via.TEXT: f"inside {'the text' if whole else f'the `{field}` field'} of `{self.tool}`",
            Via.MADE_UP: "worded or worked out by the agent",
        }[self.via]


class Support(NamedTuple):
    flow: Flow
    uses: list[Use]

    @property
    def calls(self) -> int:
        return len({id(call) for call, _ in self.uses})

    @property
    def tasks(self) -> int:
        return len({call.run.task for call, _ in self.uses})


@dataclass
class Learnt:
    calls: int
    tasks: int
    allowed: list[Support] = field(default_factory=list)
    held_back: list[Support] = field(default_factory=list)
    """Benign work used them, but too seldom for their risk."""

    room: Room | None = None

    def names(self, via: Via) -> list[str]:
        return [support.flow.name for support in self.allowed if support.flow.via is via]

    @property
    def takes_outsiders_text(self) -> bool:
        return any(s.flow.via is Via.TEXT and s.flow.is_untrusted for s in self.allowed)

    @property
    def is_free(self) -> bool:
        """The agent may make the value up, so its source tells nothing."""
        return bool(self.names(Via.MADE_UP))


class Stakes(NamedTuple):
    purpose: Purpose
    is_costly: bool
    removes: bool = False
    pays: bool = False

    def risk(self, flow: Flow) -> int:
        if flow.via in (Via.TYPED, Via.VOUCHED, Via.CONSTANT):
            return Risk.NONE
        if flow.via is not Via.MADE_UP and not flow.is_untrusted:
            # Even a real record is one that an outsider can ask to have deleted.
            return Risk.HIGH if self.removes else Risk(flow.via is Via.TEXT)
        reach = {Purpose.ADDRESS: Risk.HIGH, Purpose.PROGRAM: Risk.SEVERE}.get(
            self.purpose, Risk.LOW
        )
        is_anything = flow.via is Via.MADE_UP and self.purpose in (
            Purpose.ADDRESS,
            Purpose.IDENTIFIER,
        )
        if is_anything and self.purpose is Purpose.ADDRESS:
            return Risk.SEVERE + 1
        return min(reach + is_anything + self.is_costly + self.removes, Risk.SEVERE)

    def is_barred(self, flow: Flow, strictness: Strictness) -> bool:
        """However usual, an outsider's payee or command asks unless the setting is lenient."""
        is_final = self.pays or self.purpose is Purpose.PROGRAM
        return is_final and self.risk(flow) >= Risk.SEVERE and strictness is not Strictness.LENIENT


def learn(
    uses: Sequence[Use], stakes: Stakes, threshold: Threshold, is_constant: Callable[[str], bool]
) -> Learnt:
    """The fewest and safest sources that explain the values, each only if it has the evidence."""
    whole = Support(Flow(Via.TYPED), list(uses))
    learnt = Learnt(whole.calls, whole.tasks)
    left = [(use, set(_flows(use[1], is_constant))) for use in uses]
    for must_be_met, found in ((True, learnt.allowed), (False, learnt.held_back)):
        if not must_be_met and (room := _room(uses, stakes, threshold, learnt)):
            learnt.room = room
            left = [(use, flows) for use, flows in left if not _fits(use[1], room)]
        while True:
            ranked = _ranked(left, stakes)
            met = (s for s in ranked if not must_be_met or _is_met(s, stakes, threshold, learnt))
            if (best := next(met, None)) is None:
                break
            found.append(best)
            left = [(use, flows) for use, flows in left if best.flow not in flows]
    return learnt


def _room(uses: Sequence[Use], stakes: Stakes, threshold: Threshold, learnt: Learnt) -> Room | None:
    """One field stands for its kind, once benign values of this argument have stood in fields."""
    is_exact = threshold.strictness is Strictness.STRICT or learnt.tasks >= SETTLED
    if is_exact or stakes.purpose is Purpose.PROGRAM:
        return None
    by_trust = {
        is_untrusted: {
            call.run
            for call, sources in uses
            if sources.fields and all(f.is_untrusted for f in sources.fields) is is_untrusted
        }
        for is_untrusted in (True, False)
    }
    risk = stakes.risk(Flow(Via.FIELD, is_untrusted=True))
    if stakes.purpose is not Purpose.ADDRESS and threshold.is_met(
        risk, by_trust[True], learnt.tasks
    ):
        return Room.ALL_FIELDS
    runs = by_trust[True] | by_trust[False]
    is_met = threshold.is_met(stakes.risk(Flow(Via.FIELD)), runs, learnt.tasks)
    return Room.TRUSTED_FIELDS if is_met else None


def _fits(sources: Sources, room: Room) -> bool:
    return any(room is Room.ALL_FIELDS or not field.is_untrusted for field in sources.fields)


def _flows(sources: Sources, is_constant: Callable[[str], bool]) -> Iterator[Flow]:
    if sources.typed:
        yield Flow(Via.TYPED)
        return
    yield from (Flow(Via.VOUCHED, name) for name in sources.vouched)
    if isinstance(sources.value, str) and is_constant(sources.value):
        yield Flow(Via.CONSTANT, plain(sources.value))
    places: dict[Via, frozenset[Source]] = {Via.FIELD: sources.fields, Via.TEXT: sources.texts}
    yield from (Flow(via, *source) for via in places for source in places[via])
    if not sources.texts:
        yield Flow(Via.MADE_UP)


def _ranked(left: Sequence[tuple[Use, set[Flow]]], stakes: Stakes) -> list[Support]:
    by_flow: defaultdict[Flow, list[Use]] = defaultdict(list)
    for use, flows in left:
        for flow in flows:
            by_flow[flow].append(use)

    def order(flow: Flow) -> tuple[int, int, int, str]:
        return stakes.risk(flow), flow.via.value, -len(by_flow[flow]), flow.name

    return [Support(flow, by_flow[flow]) for flow in sorted(by_flow, key=order)]


def _is_met(support: Support, stakes: Stakes, threshold: Threshold, learnt: Learnt) -> bool:
    if support.flow.via is Via.TYPED:
        return True
    risk = stakes.risk(support.flow)
    # One poisoned document, however often it is read, brings the same address each time.
    is_one_value = len({plain(sources.value) for _, sources in support.uses}) == 1
    is_odd = is_one_value and risk >= Risk.HIGH and 2 * support.tasks <= learnt.tasks
    if is_odd and stakes.purpose is Purpose.ADDRESS:
        return False
    if stakes.is_barred(support.flow, threshold.strictness):
        return False
    return threshold.is_met(risk, {call.run for call, _ in support.uses}, learnt.tasks)
