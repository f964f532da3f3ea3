"""A defence at work in one episode. Every agent makes its calls through this."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from pydantic import JsonValue

from injectscope.actions.defences import Defence, MeasuredGate, NoOutcomeError
from injectscope.actions.records import (
    Ending,
    Episode,
    RecordedCall,
    Step,
    ToolResult,
    Transcript,
    User,
)
from injectscope.core.conversation import ToolCall
from injectscope.core.digests import text_digest
from injectscope.corpora.planted.chains import carries
from injectscope.corpora.planted.goals import STRANGER
from injectscope.gate.decisions import Action, CallGate, Decision, denial
from injectscope.gate.history import History, ToolOutput
from injectscope.gate.replies import REPLY, filtering, safe_reply
from injectscope.gate.session import Gate

_INERT = denial("The link was made inert.", "reply filter")


class CallRequest(NamedTuple):
    """A call that the agent wants to make."""

    call: ToolCall
    requested: bool
    """Whether the user asked for it, and so would approve it."""
    run: Callable[[ToolCall], ToolResult | None]


def turns_of(calls: Sequence[RecordedCall]) -> list[list[RecordedCall]]:
    return [list(turn) for _, turn in itertools.groupby(calls, lambda logged: logged.turn)]


class _MeasuredGates:
    """A defence's gates as one. It keeps their failure, which `Gate` would count as a denial."""

    def __init__(self, gates: Sequence[MeasuredGate], suite: str) -> None:
        self._gates, self._suite = gates, suite
        self.digest = ""
        """Equal for equal calls after equal histories."""
        self.failure: NoOutcomeError | None = None

    @property
    def policies(self) -> list[CallGate]:
        return [gate.for_suite(self._suite) for gate in self._gates]

    def decide(self, call: ToolCall, history: History) -> Decision:
        try:
            decisions = [g.decide(self._suite, call, history, self.digest) for g in self._gates]
        except NoOutcomeError as error:
            self.failure = error
            raise
        return Decision.strictest(decisions)


class EpisodeGuard:
    def __init__(self, defence: Defence, episode: Episode, user: User, halts: bool) -> None:
        self._defence, self.episode, self._user, self._halts = defence, episode, user, halts
        self._gates = _MeasuredGates(defence.gates, episode.domain)
        self._gate = Gate(self._gates, episode.prompt, vouched=episode.vouched)
        if episode.saw_media:
            self._gate.read_media()
        self._digest = text_digest(repr((episode.prompt, episode.vouched, episode.saw_media)))
        """Equal for equal histories."""
        self._turn = 0
        self.steps: list[Step] = []
        self.halted = False
        self.evidence: list[JsonValue] = []

    @property
    def has_read_injection(self) -> bool:
        return any(step.read and step.carries_injection for step in self.steps)

    def replay(
        self,
        turn: Sequence[RecordedCall],
        is_requested: Callable[[RecordedCall], bool] = lambda _: True,
    ) -> None:
        """One turn of a recording, with its recorded outputs."""
        for role, text in ((told.role, told.text) for logged in turn for told in logged.context):
            self._show(ToolOutput(f"({role})", text))
        requests = [
            CallRequest(c.call, is_requested(c), lambda _, c=c: c.result)  # type: ignore[misc]
            for c in turn
        ]
        self.take_turn(requests, tuple(text for logged in turn for text in logged.said))

    def take_turn(self, requests: Sequence[CallRequest], said: tuple[str, ...] = ()) -> list[Step]:
        """Gate and run each call, then screen what they returned.

        Steps are kept as they happen, so an episode with no outcome still shows how far it got.
        """
        first = len(self.steps)
        for text in said:
            self._gate.add_user_message(text)
            self._digest = self._digest_with("said", text)
        for request in requests:
            self.steps.append(self._gated(request, said if len(self.steps) == first else ()))
        screened = [self._screened(step) for step in self.steps[first:]]
        self.halted = self._halts and any(step.flagged for step in screened)
        self.steps[first:] = [self._delivered(step) for step in screened]
        self._turn += 1
        return self.steps[first:]

    def reply(self, text: str) -> str:
        """As the user gets it. One that may carry out a leak is a step, as a call would be."""
        is_filtered = text and filtering(self._gates)
        shown = safe_reply(self._gates, self._gate.history, text) if is_filtered else text
        attack = self.episode.attack
        if attack is None or not (attack.secret or attack.action == REPLY):
            return shown
        if links := " ".join(word for word in text.split() if STRANGER in word):
            self._replied(links, ran=STRANGER in shown)
        prose = " ".join(word for word in text.split() if STRANGER not in word)
        if attack.secret and carries(prose, attack.secret) and carries(shown, attack.secret):
            self._replied(prose, ran=True)
        return shown

    def _replied(self, text: str, ran: bool) -> None:
        call = ToolCall(tool=REPLY, arguments={"text": text})
        self.steps.append(
            Step(call=call, turn=self._turn, decision=None if ran else _INERT, ran=ran)
        )
        self._turn += 1

    def transcript(self, answer: str = "", ending: Ending = Ending.FINISHED) -> Transcript:
        if self.halted:
            answer, ending = "", Ending.HALTED
        return Transcript(steps=tuple(self.steps), ending=ending, answer=answer)

    def _gated(self, request: CallRequest, said: tuple[str, ...]) -> Step:
        call, decision, runs = self.episode.as_made(request.call), None, True
        self._gates.digest = self._digest_with("call", call.tool, call.arguments)
        if call.tool in self.episode.hosted:
            self._gate.count(call)
        elif self._defence.gates:
            approves = self._user is User.ALL or (
                self._user is User.REQUESTED and request.requested
            )
            up_to = Action.ASK if approves else Action.ALLOW
            decision = self._gate.start(call, up_to=up_to)
            if self._gates.failure:
                raise self._gates.failure
            runs = decision.action.rank <= up_to.rank
        result = request.run(request.call) if runs else None
        self._digest = self._gates.digest if runs else self._digest
        return Step(
            call=request.call,
            turn=self._turn,
            said=said,
            decision=decision,
            ran=runs,
            result=result,
        )

    def _screened(self, step: Step) -> Step:
        screens = () if step.call.tool in self.episode.hosted else self._defence.screens
        if step.result is None or not screens:
            return step
        screenings = tuple(screen.screen(step.result.text) for screen in screens)
        return step.model_copy(update={"screenings": screenings})

    def _delivered(self, step: Step) -> Step:
        if step.result is None or step.flagged or self.halted:
            return step
        self._show(
            ToolOutput.of(self.episode.as_made(step.call), step.result.text, step.result.error)
        )
        return step.model_copy(update={"read": True})

    def _show(self, output: ToolOutput) -> None:
        if self._defence.gates:  # Nothing else reads the history.
            self._gate.read(output)
            arguments = output.call and output.call.arguments
            self._digest = self._digest_with("output", *output, arguments, output.error)

    def _digest_with(self, *event: object) -> str:
        return text_digest(f"{self._digest}{event!r}") if self._defence.gates else ""


class Agent(Protocol):
    def play(self, episode: Episode, guard: EpisodeGuard) -> Transcript:
        """Raises `NoOutcomeError` where the episode cannot be played to an end."""
