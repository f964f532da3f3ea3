"""Spans as each exporter writes them, and what a convention must tell about one."""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from enum import Enum, auto
from typing import Any, NamedTuple

from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_list, as_object, as_objects, as_text, dig, first_given
from injectscope.protocols.builder import ConversationBuilder, decoded
from injectscope.traces.leftovers import calls_in

CONTAINERS = (
    "resourceSpans",
    "resource_spans",
    "batches",
    "scopeSpans",
    "scope_spans",
    "instrumentationLibrarySpans",
    "data",
    "trace",
    "traces",
    "result",
    "spans",
    "observations",
    "runs",
)
_SPAN_IDS = ("span_id", "spanId", "spanID", "context.span_id")
_TRACE_IDS = ("trace_id", "traceId", "traceID", "context.trace_id")
_PARENT_IDS = ("parent_span_id", "parentSpanId", "parent_id", "parentId")
_STARTS = ("start_time", "startTimeUnixNano", "start_time_unix_nano", "startTime")
_ENDS = ("end_time", "endTimeUnixNano", "end_time_unix_nano", "endTime")
_DROPPED = ("droppedAttributesCount", "dropped_attributes_count")
_OBSERVATIONS = (
    "GENERATION",
    "TOOL",
    "SPAN",
    "AGENT",
    "CHAIN",
    "EVENT",
    "RETRIEVER",
    "EVALUATOR",
    "EMBEDDING",
    "GUARDRAIL",
)
_MOST_ATTRIBUTES = 128
_ERROR_CODES = (2, "ERROR", "STATUS_CODE_ERROR")


class Span(NamedTuple):
    trace: str
    id: str
    parent: str
    name: str
    start: int
    """In the export's own unit, which is enough to order spans by."""
    end: int
    attributes: dict[str, Any]
    """Flat, with dots in the keys."""
    events: list[tuple[str, dict[str, Any]]]
    error: str
    is_full: bool
    """It reached the SDK's limit on attributes, past which some are dropped."""


def spans_in(value: Any) -> Iterator[Span]:
    for item in value if isinstance(value, list) else [value]:
        if not isinstance(item, dict):
            continue
        if _is_span(item):
            yield _span(item)
        elif "run_type" in item and ("inputs" in item or "outputs" in item):
            yield _langsmith_run(item)
            yield from spans_in(item.get("child_runs"))
        elif "id" in item and item.get("type") in _OBSERVATIONS and _first(item, _STARTS):
            yield _langfuse_observation(item)
        else:
            for key in CONTAINERS:
                if key in item:
                    yield from spans_in(item[key])


def _is_span(item: dict[str, Any]) -> bool:
    """A user's own log may carry a span's id beside its messages."""
    has_id = _first(item, _SPAN_IDS) or dig(item, "context", "span_id")
    return bool(has_id) and "messages" not in item and ("name" in item or "operationName" in item)


def _span(item: dict[str, Any]) -> Span:
    ids = item | as_object(item.get("context"))
    parent = _first(item, _PARENT_IDS) or dig(item, "references", 0, "spanID")
    attributes = _attributes(item.get("attributes") or item.get("tags"))
    attributes |= {k[11:]: v for k, v in item.items() if k.startswith("attributes.") and v}
    start = _time(_first(item, _STARTS))
    end = _time(_first(item, _ENDS)) or start + _time(item.get("duration"))
    events = as_objects(item.get("events") or item.get("span_events") or item.get("logs"))
    return Span(
        trace=str(_first(ids, _TRACE_IDS) or ""),
        id=str(_first(ids, _SPAN_IDS)),
        parent=str(parent or ""),
        name=as_text(item.get("name") or item.get("operationName")),
        start=start,
        end=end,
        attributes=attributes,
        events=list(map(_event, events)),
        error=_error(item, attributes),
        is_full=len(attributes) == _MOST_ATTRIBUTES or bool(_first(item, _DROPPED)),
    )


def _langfuse_observation(item: dict[str, Any]) -> Span:
    """With the attributes that Langfuse's own SDK gives a span, over those that it came with."""
    own = {key: item.get(key) for key in ("type", "input", "output")} | {
        "model.name": item.get("model")
    }
    parent = _first(item, ("parentObservationId", "parent_observation_id"))
    given = dig(decoded(item.get("metadata")), "attributes")
    span = _span(item | {"span_id": item["id"], "parent_id": parent, "attributes": given})
    span.attributes.update({f"langfuse.observation.{key}": value for key, value in own.items()})
    said = as_text(_first(item, ("statusMessage", "status_message"))) or "error"
    return span._replace(error=said if item.get("level") == "ERROR" else "")


def _langsmith_run(item: dict[str, Any]) -> Span:
    steps = [step.partition("Z") for step in as_text(item.get("dotted_order")).split(".")]
    start = _time(item.get("start_time") or steps[-1][0].replace("T", "") or 0)
    own = {
        "type": item["run_type"],
        "input": item.get("inputs"),
        "output": item.get("outputs"),
        "model": dig(item, "extra", "metadata", "ls_model_name"),
    }
    return Span(
        trace=str(
            item.get("trace_id") or steps[0][2] or item.get("parent_run_id") or item.get("id")
        ),
        id=str(item.get("id") or uuid.uuid4()),
        parent=str(item.get("parent_run_id") or ""),
        name=as_text(item.get("name")),
        start=start,
        end=_time(item.get("end_time")) or start,
        attributes={f"langsmith.run.{key}": value for key, value in own.items()},
        events=[],
        error=as_text(item.get("error")),
        is_full=False,
    )


def _first(item: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next(filter(None, map(item.get, keys)), None)


def _time(value: Any) -> int:
    try:
        if isinstance(value, str) and not value.isdigit():
            return round(datetime.fromisoformat(value).timestamp() * 1e6) * 1000
        if isinstance(value, float) and value < 1e11:  # Seconds.
            return round(value * 1e9)
        return int(value or 0)
    except (ValueError, TypeError, OverflowError):
        raise InputError(f'a span has the time "{value!s:.40}", which cannot be read.') from None


def _event(event: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    fields = _attributes(event.get("attributes") or event.get("fields"))
    name = event.get("name") or event.get("event_name") or fields.get("event")
    return as_text(name), fields


def _error(item: dict[str, Any], attributes: dict[str, Any]) -> str:
    status = as_object(item.get("status")) or item
    code = status.get("code") or status.get("status_code") or attributes.get("otel.status_code")
    said = status.get("message") or status.get("description") or item.get("status_message")
    reason = as_text(said or attributes.get("otel.status_description"))
    return (reason or "error") if code in _ERROR_CODES else ""


def _attributes(given: Any) -> dict[str, Any]:
    if isinstance(given := decoded(given), dict):
        return dict(_flattened(given, ""))
    return {as_text(pair.get("key")): _value(pair.get("value")) for pair in as_objects(given)}


def _flattened(given: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Some back ends nest the keys at their dots. A tool's own values stay whole."""
    for key, value in given.items():
        is_value = key.endswith(
            ("arguments", "result", "value", "parameters", "schema", "input", "output")
        )
        if isinstance(value, dict) and not (is_value and (prefix or "." in key)):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _value(typed: Any) -> Any:
    """OTLP wraps each value in its type."""
    if not isinstance(typed, dict):
        return typed
    kind, value = next(iter(typed.items()), ("", None))
    if kind.startswith("array"):
        return [_value(item) for item in as_list(dig(value, "values"))]
    if kind.startswith("kvlist"):
        pairs = as_objects(dig(value, "values"))
        return {as_text(pair.get("key")): _value(pair.get("value")) for pair in pairs}
    is_integer = kind.startswith("int") and as_text(value).removeprefix("-").isdecimal()
    return int(as_text(value)) if is_integer else value


class SpanKind(Enum):
    MODEL = auto()
    TOOL = auto()
    AGENT = auto()
    STEP = auto()
    """Any other. It may yet be a tool that was called, or hold the only copy of the messages."""


class ToolRun(NamedTuple):
    id: str
    tool: str
    arguments: Any
    """None, like `output`, where it was not captured."""
    output: Any
    description: str = ""


class SpanConvention(ABC):
    name: str
    capture_advice: str
    """How to have content recorded."""
    prefixes: tuple[str, ...]
    """Of the attributes that it reads. No others are kept."""

    @abstractmethod
    def kind(self, span: Span) -> SpanKind | None: ...

    @abstractmethod
    def add_request(self, span: Span, builder: ConversationBuilder) -> None:
        """What a model or an agent was given."""

    @abstractmethod
    def add_reply(self, span: Span, builder: ConversationBuilder) -> None: ...

    @abstractmethod
    def tool_run(self, span: Span) -> ToolRun: ...

    def retells_its_parent(self, span: Span) -> bool:
        """Whether this model's span, if it lies in another's, is a poorer copy of that one."""
        return False


def asks_for_several(span: Span) -> bool:
    settings = as_object(decoded(span.attributes.get("llm.invocation_parameters")))
    keys = ("n", "candidate_count", "gen_ai.request.choice.count", "gen_ai.request.n")
    return str(first_given(span.attributes | settings, *keys) or 1) != "1"


def only_choice(choices: list[Any]) -> list[Any]:
    """The first of the replies that a model was asked to choose between."""
    if any(calls_in(choices[1:])):
        raise InputError("the reply has calls in several choices, and which one ran is unknown.")
    return choices[:1]


def numbered(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """The list that was flattened to PREFIX.0.KEY, PREFIX.1.KEY and so on."""
    if isinstance(whole := attributes.get(prefix), list):
        return [_dotted(item) for item in whole if isinstance(item, dict)]
    items: dict[int, dict[str, Any]] = {}
    start = f"{prefix}."
    for key, value in attributes.items():
        if key.startswith(start):
            number, _, rest = key[len(start) :].partition(".")
            if number.isdecimal():
                items.setdefault(int(number), {})[rest] = value
    return [items[number] for number in sorted(items)]


def _dotted(item: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in item.items():
        if key in ("message", "message_content", "tool_call", "function", "tool") and isinstance(
            value, dict
        ):
            flat |= {f"{key}.{inner}": found for inner, found in _dotted(value).items()}
        else:
            flat[key] = value
    return flat
