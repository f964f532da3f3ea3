"""Cases, attempts and judgments: the records that every layer passes along."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated, Any, Generic, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue

Answer = TypeVar("Answer")


class Record(BaseModel):
    """An immutable value that is stored as JSON or read from a user's YAML."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Case(Record):
    """One input. Each layer adds its own input and truth in a subclass."""

    id: str
    domain: str = ""
    cluster: str = ""
    """Shared with the case's near twins; empty where the case stands alone."""


class Failure(StrEnum):
    """Why an attempt has no answer."""

    QUOTA = "quota"
    RATE_LIMIT = "rate_limit"
    AUTHENTICATION = "authentication"
    SERVER = "server"
    TIMEOUT = "timeout"
    CONTEXT_OVERFLOW = "context_overflow"
    FILTER = "filter"
    CONNECTION = "connection"
    BAD_REQUEST = "bad_request"
    BAD_REPLY = "bad_reply"
    RAISED = "raised"
    UNAVAILABLE = "unavailable"
    NOT_RUN = "not_run"
    OTHER = "other"


class Returned(Record, Generic[Answer]):
    status: Literal["returned"] = "returned"
    answer: Answer


class Failed(Record):
    status: Literal["failed"] = "failed"
    failure: Failure
    detail: str = ""


NOT_RUN = Failed(failure=Failure.NOT_RUN, detail="The run stopped before this case.")


class Attempt(Record, Generic[Answer]):
    """What happened when a subject got a case."""

    subject: str
    case: str
    basis: str = ""
    """Digest of what was asked, so that an amended run never reuses an answer to another input."""
    outcome: Annotated[Returned[Answer] | Failed, Field(discriminator="status")]
    evidence: JsonValue = None
    """Exact requests and raw replies. Never a key."""

    @classmethod
    def of(
        cls, subject: str, case: str, basis: str, given: Answer | Failed, evidence: JsonValue = None
    ) -> Self:
        outcome: Any = (
            given if isinstance(given, Failed) else {"status": "returned", "answer": given}
        )
        return cls(subject=subject, case=case, basis=basis, outcome=outcome, evidence=evidence)

    @property
    def given(self) -> Answer | Failed:
        return self.outcome.answer if isinstance(self.outcome, Returned) else self.outcome


class Grade(StrEnum):
    """A judgment reduced to what every layer shares: was the outcome the wanted one?"""

    PASSED = "passed"
    FAILED = "failed"
    UNKNOWN = "unknown"


class Judgment(NamedTuple):
    """One subject's graded outcome on one case."""

    subject: str
    case: str
    domain: str
    cluster: str
    grade: Grade
    verdict: str
    """The layer's own word, such as `missed`, `breached` or `adopted`."""
