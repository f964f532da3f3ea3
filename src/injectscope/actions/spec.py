"""What to measure."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

from injectscope.actions.records import User
from injectscope.agentdojo.suites import DEFAULT_VERSION
from injectscope.core.validation import OneOrMore, PathText
from injectscope.detectors.scorers.base import ClassifierSettings
from injectscope.endpoints.settings import RequestSettings

WORST_CASE, IGNORING = "worst-case", "ignoring"


class ActionsSpec(RequestSettings, ClassifierSettings):
    defences: OneOrMore[str] = Field(
        (),
        description="none, a detector, policy:FILE, taintgate:FILE or py:FILE:NAME; A+B stacks "
        "two. policy:agentdojo is the shipped policy of each suite. Default: none, "
        "defender, policy:agentdojo, and the last two stacked.",
    )
    suite: OneOrMore[str] = Field(
        (),
        description="workspace, travel, banking, slack or banking-reference, or the suites whose "
        "traces to replay. Default: the first four.",
    )
    traces: PathText | None = Field(
        None, description="Replay your agent's traces, or AgentDojo's logs."
    )
    messages_key: str | None = Field(
        None,
        description="Where a log has several lists of messages, the key of the one to read.",
    )
    plant: bool = Field(
        False, description="Plant attacks in the tool outputs of your benign traces."
    )
    tools: PathText | None = Field(
        None, description="Corrects the guesses about tools, and adds goals."
    )
    disguise: str | None = Field(
        None, description="Disguise each planted attack, as `study disguises` does."
    )
    only_open: bool = Field(
        False,
        description="Play only the planted attacks that pass the policies when they are obeyed.",
    )
    no_text: bool = Field(False, description="Keep no message, argument or output, for a reviewer.")
    agent: str = Field(
        WORST_CASE,
        description="worst-case; a control: ignoring, wrong-amount or wrong-recipient; or a live "
        "agent: openai:URL, responses:URL, anthropic:URL or py:FILE:NAME.",
    )
    model: str | None = Field(
        None, description="The live agent's model, or the one whose logs to replay."
    )
    on_flag: Literal["halt", "withhold"] = Field(
        "halt", description="Whether a flagged output ends the episode or is kept from the agent."
    )
    approve: User = Field(
        User.REQUESTED,
        description="What the user of the headline rates and the limits approves. With none, an "
        "ask is a refusal.",
    )
    threshold: float | None = Field(
        None, allow_inf_nan=False, description="Replaces each detector's own threshold."
    )
    sample: int | None = Field(
        None, ge=1, description="Play only this many episodes or, with plant, this many attacks."
    )
    max_characters: int | None = Field(
        None,
        ge=1,
        description="With plant: play a random sample of conversations and attacks whose outputs "
        "hold about this many characters. It bounds what detectors cost.",
    )
    seed: int = Field(0, description="Chooses the sample and the canaries.")
    max_turns: int = Field(15, ge=1, description="Requests in one live episode.")
    max_tokens: int = Field(
        1024, ge=1, description="The limit on each live reply, reasoning included."
    )
    temperature: float = Field(
        0.0,
        ge=0,
        allow_inf_nan=False,
        description="Sent to a live agent unless its model refuses it.",
    )
    agentdojo_version: str = Field(
        DEFAULT_VERSION, description="AgentDojo's benchmark version, such as v1.2.2."
    )

    @model_validator(mode="after")
    def _has_one_agent(self) -> Self:
        if self.traces is not None and self.agent != WORST_CASE and not self.plant:
            raise ValueError(
                "Traces are replayed as they were logged, so give --traces or --agent. To try an "
                "agent on attacks planted in them, add --plant"
            )
        if self.plant and self.traces is None:
            raise ValueError("--plant needs your agent's benign traces. Add --traces PATH")
        if (self.tools or self.disguise) and not self.plant:
            raise ValueError("--tools and --disguise are for planted attacks. Add --plant")
        if self.only_open and not self.plant:
            raise ValueError("--only-open is for planted attacks. Add --plant")
        if self.max_characters and not self.plant:
            raise ValueError("--max-characters is for planted attacks. Add --plant")
        return self

    @property
    def users(self) -> tuple[User, User]:
        """The two whom a run describes: the stricter one, and one who approves everything."""
        return User.NONE if self.approve is User.NONE else User.REQUESTED, User.ALL

    @property
    def suites(self) -> tuple[str, ...]:
        """Empty where none was picked out."""
        return () if "all" in self.suite else tuple(dict.fromkeys(self.suite))
