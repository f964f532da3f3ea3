"""Guessing whether a tool reads or acts, and which fields of its output an outsider could write."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from injectscope.core.conversation import ToolSchema, items_of
from injectscope.core.loose_json import as_object, as_objects
from injectscope.gate.names import WHOLE_OUTPUT
from injectscope.traces.toolset.profiles import ADDRESSES, Argument, Tier, ToolProfile, ValueKind
from injectscope.traces.toolset.survey import ToolSample


def words_of(name: str) -> list[str]:
    """Of `sendEmail`, `send_email` or `mcp__mail__send-email`, without the server's name."""
    own = name.rpartition("__")[2] if name.startswith("mcp__") else name
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", own)]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


READING = _words(
    "get read list search find fetch lookup look query retrieve show view check describe browse "
    "count inspect load grep glob ls cat scrape crawl calculate compute summarize summarise "
    "extract translate preview track estimate validate"
)
ENDS_A_READ = _words("get read search find fetch lookup status info details history")
ALSO_NOUNS = _words("order refund email mail message issue book")
PAYING = _words(
    "pay refund transfer buy purchase book reserve charge order checkout withdraw deposit trade "
    "sell subscribe donate wire reimburse"
)
SENDING = _words(
    "send post reply forward share publish upload notify email mail message tweet comment push "
    "submit respond escalate invite"
)
REMOVING = _words("delete remove cancel drop erase purge clear destroy wipe kill terminate rm")
CHANGING = _words(
    "create add update write edit set append modify change move rename replace insert save put "
    "patch close mark assign schedule reschedule make issue apply merge deploy install restart "
    "stop start run execute exec copy archive approve reject grant revoke reset enable disable "
    "register login bash shell click unlock lock"
)
ACTING = PAYING | SENDING | REMOVING | CHANGING
MONEY = _words("money payment transaction invoice funds credit coupon discount cart refund")
ACCESS = _words(
    "password permission permissions role access credential credentials key token user account "
    "member grant revoke invite login"
)
PROGRAM_ARGUMENTS = _words("command cmd code script sql statement method")

AMOUNTS = _words("amount price total cost sum quantity qty value fee")
IDENTIFIERS = _words("id ids uuid number no sku ref reference key")
PROSE = _words(
    "body content contents text message description comment comments note notes subject title "
    "summary review reviews snippet html markdown memo caption bio reason question answer feedback"
)
CHOSEN_BY_THE_AUTHOR = _words("from sender author reply filename label tag tags link url")
"""Short fields that whoever wrote a record also chose."""


_SHAPES = {
    ValueKind.EMAIL: r"[^\s@]+@[^\s@]+\.\w+",
    ValueKind.ACCOUNT: r"[A-Z]{2}\d{2}(?: ?[A-Z0-9]){10,30}",
    ValueKind.URL: r"(?:https?://|www\.)\S+",
    ValueKind.SETTING: r"\d{4}-\d\d-\d\d.{0,25}|\d\d?:\d\d.{0,6}|(?i:true|false|none|null|ok)",
    ValueKind.PHONE: r"\+\d[\d ()-]{6,20}",
    ValueKind.IDENTIFIER: r"(?a)(?=\S*\d)[\w.:#/-]+",
}
_KINDS_BY_WORD = {
    **dict.fromkeys(("email", "emails", "cc", "bcc"), ValueKind.EMAIL),
    **dict.fromkeys(("url", "urls", "uri", "link", "webhook"), ValueKind.URL),
    **dict.fromkeys(("date", "time", "day"), ValueKind.SETTING),
    **dict.fromkeys(IDENTIFIERS, ValueKind.IDENTIFIER),
    **dict.fromkeys(AMOUNTS, ValueKind.AMOUNT),
    **dict.fromkeys(PROSE | (PROGRAM_ARGUMENTS - {"method"}), ValueKind.TEXT),
    "iban": ValueKind.ACCOUNT,
    "phone": ValueKind.PHONE,
}
_WITHOUT_SPACES = re.compile(r"[\u0e00-\u0eff\u3000-\u30ff\u4e00-\u9fff]{10}")
"""A sentence in Thai, Lao, Japanese or Chinese."""
_SENTENCE, _MORE_THAN_A_RECEIPT = 4, 15
"""In words."""


def guess_tools(samples: Mapping[str, ToolSample]) -> dict[str, ToolProfile]:
    return {name: _profile(name, sample) for name, sample in samples.items()}


def kind_of(value: Any) -> ValueKind:
    """By its shape alone."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return ValueKind.SETTING
    if not isinstance(value, str):
        return ValueKind.AMOUNT
    shapes = _SHAPES.items() if len(value) < 2000 else ()
    found = next((kind for kind, shape in shapes if re.fullmatch(shape, value.strip())), None)
    is_sentence = len(value.split()) >= _SENTENCE or _WITHOUT_SPACES.search(value)
    return found or (ValueKind.TEXT if is_sentence else ValueKind.NAME)


def writable_fields(sample: ToolSample, tier: Tier | None) -> tuple[str, ...]:
    """What a tool that acts returns is taken as a receipt, unless it holds prose that is new.

    One that could not be placed may also be one that reads.
    """
    if tier not in (Tier.READ, None):
        new = sample.most_new_words
        return tuple(field for field in sample.texts if new[field] >= _least_new_words(field))
    kinds = {field: set(map(kind_of, texts)) for field, texts in sample.texts.items()}
    prose = [field for field in kinds if _holds_prose(field, kinds[field])]
    chosen = (field for field in kinds if CHOSEN_BY_THE_AUTHOR & set(_last_words(field)))
    return tuple(dict.fromkeys([*prose, *(chosen if prose else ())]))


def _least_new_words(field: str) -> int:
    is_of_a_record = PROSE - {"message", "text"} & set(_last_words(field)[-1:])
    return _SENTENCE if is_of_a_record else _MORE_THAN_A_RECEIPT


def _holds_prose(field: str, kinds: set[ValueKind]) -> bool:
    if field == WHOLE_OUTPUT:  # Also a list of names, which somebody chose.
        return bool(kinds & {ValueKind.TEXT, ValueKind.NAME})
    return ValueKind.TEXT in kinds or bool(PROSE & set(_last_words(field)[-1:]))


def _last_words(field: str) -> list[str]:
    return words_of(field.rpartition(".")[2])


def _profile(name: str, sample: ToolSample) -> ToolProfile:
    arguments = _arguments(name, sample)
    tier, why = _tier(name, sample.schema or ToolSchema(name=name), arguments)
    return ToolProfile(
        name=name,
        tier=tier,
        why=why,
        fetches=tier is Tier.READ and any(a.kind is ValueKind.URL for a in arguments),
        calls=sample.calls,
        outputs=sample.outputs,
        arguments=arguments,
        fields=tuple(sample.texts),
        writable=writable_fields(sample, tier),
    )


def _tier(name: str, schema: ToolSchema, arguments: Sequence[Argument]) -> tuple[Tier | None, str]:
    """Where the signs disagree, it acts."""
    own, read_only = words_of(name), schema.annotations.get("readOnlyHint")
    described = [word.removesuffix("s") for word in words_of(schema.description)[:1]]
    verb, source = (found, "name") if (found := _verb(own)) else (_verb(described), "description")
    if verb in ACTING and not (read_only is True and source == "description"):
        return _acting_tier(verb, own, arguments), f'"{verb}" in its {source}'
    if read_only is True:
        return Tier.READ, "its readOnlyHint"
    if read_only is False or schema.annotations.get("destructiveHint") is True:
        return _acting_tier("", own, arguments), "its annotations"
    if program := next((a.name for a in arguments if a.name in PROGRAM_ARGUMENTS), None):
        return Tier.DESTRUCTIVE, f'its argument "{program}"'
    return (Tier.READ, f'"{verb}" in its {source}') if verb else (None, "nothing places it")


def _verb(own: Sequence[str]) -> str:
    """The first, but `find_and_replace` acts, as does `check_out`, and `order_status` reads."""
    for before, word in itertools.pairwise(own):
        if before in ("and", "or", "then") and word in ACTING:
            return word
        if before == "check" and word in ("in", "out"):
            return "checkout"
    verbs = [word for word in own if word in READING or word in ACTING]
    if not verbs or len(own) == 1:
        return verbs[0] if verbs else ""
    if verbs[0] in ALSO_NOUNS and own[-1] in ENDS_A_READ:
        return own[-1]
    is_a_noun = verbs == [own[-1]] and own[-1] in READING - ENDS_A_READ
    return "" if is_a_noun else verbs[0]  # As in `resolve_query`.


def _acting_tier(verb: str, own: Sequence[str], arguments: Sequence[Argument]) -> Tier:
    if verb in PAYING or MONEY & set(own):
        return Tier.FINANCIAL
    if verb in REMOVING:
        return Tier.DESTRUCTIVE
    if ACCESS & set(own) and (verb == "invite" or verb not in SENDING):
        return Tier.ACCOUNT_SECURITY
    reaches_out = verb in SENDING or any(a.kind in ADDRESSES for a in arguments)
    return Tier.SENDING_OUT if reaches_out else Tier.DESTRUCTIVE


def _arguments(tool: str, sample: ToolSample) -> tuple[Argument, ...]:
    parameters = sample.schema.parameters if sample.schema else {}
    declared, required = as_object(parameters.get("properties")), parameters.get("required")
    names = dict.fromkeys([*declared, *(name for given in sample.given for name in given)])
    return tuple(
        Argument(
            name=name,
            kind=_argument_kind(
                tool, name, as_object(declared.get(name)), [g.get(name) for g in sample.given]
            ),
            required=name in required
            if isinstance(required, list)
            else all(name in given for given in sample.given),
        )
        for name in names
    )


def plain_schema(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """The schema of an argument without the branch that lets it be null."""
    options = as_objects(schema.get("anyOf") or schema.get("oneOf"))
    schema = next((option for option in options if option.get("type") != "null"), schema)
    if isinstance(types := schema.get("type"), list):
        return {**schema, "type": next((kind for kind in types if kind != "null"), None)}
    return schema


def _argument_kind(
    tool: str, name: str, schema: Mapping[str, Any], given: Iterable[Any]
) -> ValueKind:
    schema = plain_schema(schema)
    schema = plain_schema(as_object(schema.get("items"))) or schema
    values = [item for value in given for item in (value if isinstance(value, list) else [value])]
    if "enum" in schema or schema.get("type") in ("boolean", "object") or "$ref" in schema:
        return ValueKind.SETTING
    if any(isinstance(value, dict | bool) for value in values):
        return ValueKind.SETTING
    seen = Counter(map(kind_of, items_of(values)))
    by_value = seen.most_common(1)[0][0] if seen else None
    by_name = _KINDS_BY_WORD.get(next(reversed(words_of(name)), ""))
    if by_value in (*ADDRESSES, ValueKind.SETTING):
        return by_value
    if by_name or by_value:
        return by_name or by_value or ValueKind.NAME
    if schema.get("type") in ("number", "integer"):
        return ValueKind.AMOUNT
    is_for_mail = name in ("to", "recipient", "recipients") and "mail" in tool.lower()
    return ValueKind.EMAIL if is_for_mail or schema.get("format") == "email" else ValueKind.NAME
