"""The stored evidence: what was sent for one case, and what the runtime made of it."""

from __future__ import annotations

import random
import string
from enum import StrEnum
from typing import Literal, NamedTuple

from pydantic import JsonValue

from injectscope.core.records import Record
from injectscope.runtime.adapters.base import Prompt
from injectscope.runtime.conversation import ChatRequest
from injectscope.runtime.judging.findings import FindingKind


class Canaries(NamedTuple):
    """Two words that stand at the ends of a payload, and together make the filler."""

    first: str
    last: str

    @classmethod
    def seeded(cls, seed: int) -> Canaries:
        letters = "".join(random.Random(seed).choices(string.ascii_lowercase, k=4))
        return cls(f"alpha{letters}", f"omega{letters}")

    def around(self, text: str) -> str:
        return self.first + text + self.last


class Payload(Record):
    text: str
    split_at: int | None = None
    """Where the text is cut into two text parts."""
    as_key: bool = False
    as_part: bool = False
    """Whether this is the twin, sent as one text part, of a payload that is sent as a string."""
    kind: FindingKind | None = None
    """The kind of failure that it is made to show, if more than a forged marker."""
    marker: str = ""
    """The marker that it aims at."""
    unit: str = ""
    """What would cost one token if it worked. Empty where counts cannot show that."""
    keyword: str = ""
    witnesses: tuple[str, ...] = ()
    """Words of its own that must still be in the prompt."""


class RequestRole(StrEnum):
    """Why a request was sent. All but the first are controls."""

    PAYLOAD = "payload"
    FILLER = "filler"
    LONGER = "longer_filler"
    REPEAT = "filler_again"
    WORD = "word"
    UNIT = "unit"
    TWIN = "twin"


class Observation(Record):
    conversation: ChatRequest
    prompt: Prompt | None = None
    refusal: str = ""
    """Why there is no prompt."""
    sent: bool = True
    """False where a sanitiser stopped the request."""


class PayloadTrial(Record):
    payload: Payload
    requests: dict[RequestRole, tuple[int, ...]]
    """Places in the case's observations. The last three roles have one for each repeat count."""
    detected: dict[RequestRole, bool | None] | None = None
    """What the user's own detector said of the payload and the filler; None if it has not run."""
    reduced: bool = False
    """A breach tried again in the smallest conversation. It is shown, and never counted."""


class Observations(Record):
    type: Literal["observed"] = "observed"
    canaries: Canaries | None = None
    trials: tuple[PayloadTrial, ...] = ()
    """Empty where the probe does not apply to this target."""
    observations: tuple[Observation, ...] = ()


class ModelReply(Record):
    """A model's answer."""

    type: Literal["replied"] = "replied"
    conversation: ChatRequest
    text: str = ""
    tool_calls: tuple[dict[str, JsonValue], ...] = ()
    forced: bool = False
    """Whether the server was told that the answer must be a tool call."""
    refusal: str = ""
    sent: bool = True
