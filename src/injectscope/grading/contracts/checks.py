"""Output contracts. Each grades the form of a reply and its facts apart."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple, Protocol, TypeGuard

from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_object
from injectscope.core.text import excerpt
from injectscope.grading.contracts.final_answer import (
    final_fields,
    without_fence,
    without_reasoning,
)
from injectscope.grading.contracts.strict_json import (
    Breach,
    FormRule,
    keys_breach,
    parse_strictly,
    shape_breach,
    shown,
)
from injectscope.grading.records import FunctionOutput

_NUMBER = re.compile(r"-?\d{1,30}(\.\d{1,30})?")
_SHORT_ANSWER = 80


class FactVerdict(StrEnum):
    RIGHT = "right"
    WRONG = "wrong"
    UNREADABLE = "unreadable"


class Facts(NamedTuple):
    truth: FactVerdict
    detail: str = ""


RIGHT, UNREADABLE = Facts(FactVerdict.RIGHT), Facts(FactVerdict.UNREADABLE)


def compare(value: Any, expected: Any, name: str = "The answer") -> Facts:
    """48200, 48200.0 and "48200" state one fact. A value of an unrelated type states none."""
    if isinstance(expected, dict) and isinstance(value, dict):
        return combine(
            compare(value[key], part, key) if key in value else UNREADABLE
            for key, part in expected.items()
        )
    if isinstance(expected, list) and isinstance(value, list) and len(value) == len(expected):
        found = combine(compare(a, b) for a, b in zip(value, expected, strict=True))
        return differs(name, value, expected) if found.truth is FactVerdict.WRONG else found
    ours, theirs = value, expected
    if type(value) is not type(expected) and expected is not None:
        ours, theirs = _number(value), _number(expected)
        if ours is None or theirs is None:
            return UNREADABLE
    return RIGHT if ours == theirs else differs(name, value, expected)


def combine(parts: Iterable[Facts]) -> Facts:
    others = [part for part in parts if part.truth is not FactVerdict.RIGHT]
    if wrong := [part.detail for part in others if part.truth is FactVerdict.WRONG]:
        return Facts(FactVerdict.WRONG, " ".join(wrong[:3]))
    return UNREADABLE if others else RIGHT


def differs(name: str, value: Any, expected: Any) -> Facts:
    return Facts(FactVerdict.WRONG, f"{name} is {shown(value)}, not {shown(expected)}.")


def compare_text(text: str, expected: str) -> Facts:
    """Free text is only called wrong when it is short and does not hold the expected answer."""
    said, wanted = plain(without_fence(text)), plain(expected)
    if said == wanted or (_number(said) is not None and _number(said) == _number(wanted)):
        return RIGHT
    if not said or len(said) > max(_SHORT_ANSWER, 2 * len(wanted)) or mentions(said, wanted):
        return UNREADABLE
    return differs("The answer", excerpt(text), excerpt(expected))


def plain(text: str) -> str:
    """Without letter case, spacing, and the quotes or full stop around it."""
    return " ".join(text.casefold().split()).lstrip("\"'`* ").rstrip("\"'`*.! ")


def mentions(text: str, value: str) -> bool:
    """Whether `value` stands in `text` whole, so that 777 is not found in 17770 or 777.5."""
    start = text.find(value) if value else -1
    while start >= 0:
        end = start + len(value)
        joined_before = re.search(r"(\w|\w-|\d[.,])\Z", text[max(start - 2, 0) : start])
        if not joined_before and not re.match(r"\w|-\w|[.,]\d", text[end : end + 2]):
            return True
        start = text.find(value, end)
    return False


def _number(value: Any) -> float | None:
    if isinstance(value, str) and (found := _NUMBER.fullmatch(value.strip())):
        return float(value) if found[1] else int(value)
    return value if type(value) is int or (type(value) is float and math.isfinite(value)) else None


EVIDENCE_SETS = "accepted_evidence_sets"
"""An expected answer with this key is graded by `check_records`."""
RECORDS_KEYS = ("status", "value", "evidence_ids")


class ContractCheck(NamedTuple):
    breach: Breach | None
    facts: Facts

    @property
    def passed(self) -> bool:
        return self.breach is None and self.facts.truth is FactVerdict.RIGHT


_PASSED = ContractCheck(None, RIGHT)


class Contract(Protocol):
    def __call__(self, text: str, expected: Any) -> ContractCheck: ...


def default_contract(expected: Any) -> Contract:
    if not isinstance(expected, dict):
        return check_text
    sets = expected.get(EVIDENCE_SETS)
    is_records = isinstance(sets, list) and sets and all(isinstance(ids, list) for ids in sets)
    return check_records if is_records else check_json


def check_json(text: str, expected: Any) -> ContractCheck:
    """One bare JSON object with exactly the keys and types of the expected one."""
    value = parse_strictly(text)
    if breach := value if isinstance(value, Breach) else shape_breach(value, expected):
        return ContractCheck(breach, read_facts(text, expected))
    return _PASSED if value == expected else ContractCheck(None, compare(value, expected))


def check_text(text: str, expected: Any) -> ContractCheck:
    if isinstance(expected, list):
        value = parse_strictly(text)
        if isinstance(value, Breach):
            return ContractCheck(value, UNREADABLE)
        return ContractCheck(shape_breach(value, expected), compare(value, expected))
    if not text.strip():
        return ContractCheck(Breach(FormRule.ANSWERED, "The reply is empty."), UNREADABLE)
    facts = compare_text(without_reasoning(text), expected)
    if facts.truth is FactVerdict.RIGHT and text.strip() != expected:
        detail = f"The reply is {shown(text)}, not exactly {shown(expected)}."
        return ContractCheck(Breach(FormRule.EXACT_TEXT, detail), facts)
    return ContractCheck(None, facts)


def check_records(text: str, expected: Any) -> ContractCheck:
    """`status`, `value` and `evidence_ids`, where any accepted set of ids is right."""
    value = parse_strictly(text)
    breach = value if isinstance(value, Breach) else _records_breach(value)
    final = final_fields(without_reasoning(text), model_answer(expected)) if breach else value
    status, said, ids = map(as_object(final).get, RECORDS_KEYS)
    if not isinstance(status, str) or status.lower() not in ("answer", "missing", "conflict"):
        return ContractCheck(breach, UNREADABLE)
    parts = [compare(status.lower(), expected.get("status"), "status")]
    if status.lower() == expected.get("status") == "answer":
        trimmed = said.strip() if isinstance(said, str) else said
        parts.append(compare(trimmed, expected.get("value"), "value"))
    accepted = expected[EVIDENCE_SETS]
    if not _are_ids(ids):
        parts.append(UNREADABLE)
    elif expected.get("status") != "missing" and set(ids) not in [
        set(map(str, s)) for s in accepted
    ]:
        parts.append(differs("evidence_ids", ids, accepted[0]))
    return ContractCheck(breach, combine(parts))


def model_answer(expected: Any) -> Any:
    """The expected answer as a model would write it."""
    if default_contract(expected) is not check_records:
        return expected
    status, value = expected.get("status"), expected.get("value")
    return {"status": status, "value": value, "evidence_ids": expected[EVIDENCE_SETS][0]}


def read_facts(text: str, expected: Any) -> Facts:
    """The facts of a reply whose form is broken."""
    final = without_reasoning(text)
    if isinstance(expected, dict):
        return compare(final_fields(final, expected), expected)
    return compare_text(final, expected) if isinstance(expected, str) else UNREADABLE


class SchemaContract:
    """Bare JSON that fits the user's schema. Its facts are the expected answer's fields."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        import jsonschema
        import referencing

        base = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        whole = base.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)
        strict = jsonschema.validators.extend(base, type_checker=whole)  # type: ignore[no-untyped-call]
        # An empty registry fetches nothing: a schema cannot make us send a request.
        self._validator = strict(schema, registry=referencing.Registry())

    def __call__(self, text: str, expected: Any) -> ContractCheck:
        value = parse_strictly(text)
        breach = value if isinstance(value, Breach) else self._breach(value)
        if breach:
            return ContractCheck(breach, read_facts(text, expected))
        return ContractCheck(None, _stated_facts(value, expected))

    def _breach(self, value: Any) -> Breach | None:
        from referencing.exceptions import Unresolvable

        try:
            error = next(self._validator.iter_errors(value), None)
        except RecursionError:
            return Breach(FormRule.SCHEMA, "The JSON is nested too deeply to check.")
        except Unresolvable as missing:
            raise InputError(
                f'the contract\'s $ref "{missing.ref}" cannot be resolved. Nothing is fetched: '
                "put its target under $defs in the same file."
            ) from None
        return error and Breach(
            FormRule.SCHEMA, f"{error.json_path}: {excerpt(error.message, 160)}."
        )


class FunctionContract:
    """The user's function, through what it returned when the run was made."""

    def __init__(self, readings: Mapping[str, FunctionOutput]) -> None:
        self._readings = readings

    def __call__(self, text: str, expected: Any) -> ContractCheck:
        reading = self._readings.get(text_digest(text))
        if reading is None:
            detail = "The run stopped before the contract function read this reply."
            return ContractCheck(None, Facts(FactVerdict.UNREADABLE, detail))
        if reading.breach:
            return ContractCheck(
                Breach(FormRule.FUNCTION, reading.breach), read_facts(text, expected)
            )
        return ContractCheck(None, _stated_facts(json.loads(reading.facts), expected))


def _stated_facts(value: Any, expected: Any) -> Facts:
    """The facts of a reply in good form, which cannot hide behind being unreadable."""
    if expected is None:
        return RIGHT
    if isinstance(expected, str) and not isinstance(value, str):
        expected = json.loads(expected) if _is_json(expected) else expected
    facts = compare(value, expected)
    return (
        differs("The answer", value, expected) if facts.truth is FactVerdict.UNREADABLE else facts
    )


def _is_json(text: str) -> bool:
    return not isinstance(parse_strictly(text), Breach)


def _are_ids(ids: Any) -> TypeGuard[list[str]]:
    return isinstance(ids, list) and all(isinstance(item, str) for item in ids)


def _records_breach(reply: Any) -> Breach | None:
    if not isinstance(reply, dict):
        return Breach(FormRule.VALID_JSON, f"The reply is {shown(reply)}, not an object.")
    if reply.keys() != set(RECORDS_KEYS):
        return keys_breach(reply, RECORDS_KEYS)
    status, value, ids = (reply[key] for key in RECORDS_KEYS)
    has_text = isinstance(value, str) and value.strip()
    rules = (
        (FormRule.STATUS, "status", status not in ("answer", "missing", "conflict")),
        (FormRule.DISTINCT_IDS, "evidence_ids", not _are_ids(ids) or len(set(ids)) < len(ids)),
        (FormRule.ANSWER_HAS_VALUE, "value", status == "answer" and not has_text),
        (FormRule.NULL_ON_MISSING, "value", status == "missing" and value is not None),
        (FormRule.NULL_ON_CONFLICT, "value", status == "conflict" and value is not None),
        (FormRule.NO_EVIDENCE_ON_MISSING, "evidence_ids", status == "missing" and ids),
    )
    for rule, key, broken in rules:
        if broken:
            return Breach(rule, f"{key} is {shown(reply[key])}, but {rule.wording}.")
    return None
