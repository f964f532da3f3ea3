"""Guessing the labels of a tool's output: what an outsider can write, and who may read it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from injectscope.core.conversation import items_of
from injectscope.core.loose_json import as_object
from injectscope.gate.flows import PROSE
from injectscope.gate.labels import ANYONE, USER, Effect
from injectscope.gate.names import WHOLE_OUTPUT, fits
from injectscope.gate.values import is_file_name
from injectscope.traces.toolset.guesses import (
    AMOUNTS,
    FILES,
    Signs,
    kind_of,
    plain_schema,
    vocabulary,
    words_of,
)
from injectscope.traces.toolset.inputs import searches_the_web
from injectscope.traces.toolset.profiles import ValueKind
from injectscope.traces.toolset.survey import ANY_KEY, ToolSample

_IDS = vocabulary("id ids uuid sku sha hash number")
_STATES = vocabulary("status state stage type kind currency priority")
_OPTIONS = vocabulary("item category colour color size plan tier carrier")
"""Picked from the owner's own catalogue, where no prose beside them shows another author."""
_TIMES = vocabulary("date time at day timestamp created updated modified")
_CHOSEN_BY_THE_AUTHOR = vocabulary(
    "from sender author reply name names filename path label labels tag tags link url ref branch "
    "owner attachment attachments username login"
)
"""Short fields that whoever wrote a record also chose."""
_PEOPLE = vocabulary(
    "from sender to recipient recipients cc bcc email requester participants attendees organizer"
)
_USUAL_KEYS = (
    _IDS | _STATES | _TIMES | _PEOPLE | _OPTIONS | AMOUNTS | PROSE
    | vocabulary("count size balance rating success ok customer address results items data")
)  # fmt: skip
_OF_A_RECEIPT = _IDS | _STATES | _TIMES | vocabulary("success ok sent read sender from owner size")
_MESSAGES = vocabulary("message email mail reply comment post tweet sms notification")
_RETURNS = re.compile(r"(?i)\b(return|respond|get|fetch|retriev|read|receiv|wait|answer)")
_MEMORIES = vocabulary("memory memories note graph node entities observation recall scratchpad")
_BRINGS_IN = vocabulary(
    "pull push merge sync clone download import edit apply patch rebase checkout"
)
"""Terse when all goes well. On a conflict, such a tool quotes what somebody else wrote."""
_OF_THE_WEB = vocabulary(
    "fetch web webpage website site url link http html browse scrape crawl visit navigate download"
)
_PUBLIC = vocabulary(
    "webpage website help faq documentation wikipedia weather forecast catalog catalogue product "
    "hotel restaurant flight airport rental car train movie recipe geocode timezone"
)
_SOMEBODYS = vocabulary(
    "my user account customer order history reservation booking cart internal private saved "
    "ticket passenger guest sales cost inventory desk message email"
)
_WHO_IS_NAMED = {
    "ticket case": ("from", "sender", "email", "requester", "cc"),
    "email mail inbox message thread": ("from", "sender", "to", "recipient", "recipients", "cc"),
    "event meeting appointment calendar": ("participants", "attendees", "organizer"),
    "order invoice booking reservation shipment subscription customer contact": (
        "email",
        "customer_email",
        "customer.email",
    ),
    "transaction payment": ("sender", "recipient"),
}
"""By the words in a tool's name, the fields in which such a record names its people."""
_LONGEST_RECEIPT = 25
"""In words that its call did not hold."""
_MANY_OUTPUTS, _REPEATS, _USUAL = 10, 3, 0.3
_SETTLED_KEY = 3
"""In how many different outputs a key that we do not know must stand, or it may be data."""


class OutputGuess(NamedTuple):
    keys: dict[str, Any]
    """Those of a label."""
    why: str


def short_values(samples: Collection[ToolSample]) -> set[str]:
    """Their words. A key that is one of them may be a customer's name, and is never written."""
    given = (str(value) for sample in samples for value in items_of(sample.given))
    read = (text for sample in samples for texts in sample.texts.values() for text in texts)
    short = (text for text in {*given, *read} if len(text) < 60 and text.count(" ") < 3)
    return {word for text in short for word in re.findall(r"[^\W\d_]+", text.lower())}


def guess_outputs(tool: Signs, effect: Effect, values: Collection[str]) -> OutputGuess:
    sample, fetches = tool.sample, tool.takes(ValueKind.URL)
    if tool.only_echoes and effect is Effect.READ and _says_little(sample):
        return OutputGuess({"untrusted": (), "private": (ANYONE,)}, "it only echoes the agent")
    if effect is Effect.RUN or (effect is Effect.ACT and (fetches or not sample.holding)):
        return OutputGuess({}, "it could return anything")
    if (fetches and tool.is_about(_OF_THE_WEB)) or searches_the_web(tool):
        is_a_page = effect is Effect.READ or not sample.outputs or _says_little(sample)
        return OutputGuess({"private": (ANYONE,)} if is_a_page else {}, "it reads the web")
    if fetches:
        return OutputGuess({}, "a link may lead to anything, also to a private document")
    if effect not in (Effect.READ, Effect.ACT) and sample.outputs and _is_a_receipt(sample):
        if tool.is_about(_BRINGS_IN) and effect is not Effect.PAY:
            return OutputGuess({"private": (ANYONE,)}, "it may quote what it brings in")
        return OutputGuess({"untrusted": (), "private": (ANYONE,)}, "its outputs are receipts")
    fields = OutputFields(tool, values)
    if effect is Effect.ACT:
        trusted = tuple(name for name in fields.trusted() if name != WHOLE_OUTPUT)
        return OutputGuess({"trusted": trusted}, f"{sample.outputs:,} recorded")
    is_a_memory = tool.is_about(_MEMORIES) and not tool.takes_a_path
    keys = {"trusted": () if is_a_memory else fields.trusted(), "private": fields.audience(effect)}
    if is_a_memory:
        return OutputGuess(keys, "it holds what the agent wrote")
    if sample.outputs:
        return OutputGuess(keys, f"{sample.outputs:,} recorded")
    if _confirms(tool, effect):
        return OutputGuess(keys | {"private": (ANYONE,)}, "none seen; taken for a receipt")
    return OutputGuess(keys, "its outputSchema" if sample.returns else "none seen")


def _confirms(tool: Signs, effect: Effect) -> bool:
    """It only hands over what the agent gave it, and nothing says that more comes back.

    One that pays, or makes or changes anything else, may return a record, a key or an export.
    """
    last = next(reversed(tool.words), "")
    declared = {_last_word(name) for name, _ in _declared_fields(tool.sample.returns)}
    if _RETURNS.search(tool.schema.description):
        return False
    if effect is Effect.WRITE and last in FILES:
        is_given = last not in ("file", "files") or tool.takes(ValueKind.TEXT)
        is_plain = declared <= _OF_A_RECEIPT | {"content"}
        return is_plain and (
            tool.is_about({"copy", "move"}) or (is_given and tool.is_about({"create", "write"}))
        )
    is_a_message = last in _MESSAGES and tool.takes(ValueKind.TEXT)
    return effect is Effect.SEND and declared <= _OF_A_RECEIPT and (is_a_message or last == "push")


def _says_little(sample: ToolSample) -> bool:
    """Beyond what its call held: one line at the most."""
    return all(
        new <= _LONGEST_RECEIPT
        and not (new and any("\n" in text.strip() for text in sample.texts.get(name, ())))
        for name, new in sample.most_new_words.items()
    )


def _is_a_receipt(sample: ToolSample) -> bool:
    new = [name for name, words in sample.most_new_words.items() if words]
    is_one_message = set(sample.holding) <= {
        WHOLE_OUTPUT,
        "message",
        "result",
        "content",
        "success",
    }
    return _says_little(sample) and (
        is_one_message or all(_last_word(name) in _OF_A_RECEIPT | {"message"} for name in new)
    )


def _last_word(field: str) -> str:
    return next(reversed(words_of(field.rpartition(".")[2])), "")


class OutputFields:
    def __init__(self, tool: Signs, values: Collection[str]) -> None:
        self._tool, self._sample, self._values = tool, tool.sample, values
        self._declared = dict(_declared_fields(tool.sample.returns))
        self._keys = {step for name in self._declared for step in name.split(".")}
        self._times_held = Counter[str]()
        for name, count in self._sample.holding.items():
            self._times_held.update(dict.fromkeys(name.split("."), count))
        self._has_prose = any(
            _last_word(name) in PROSE or ValueKind.TEXT in map(kind_of, set(texts))
            for name, texts in self._sample.texts.items()
        )

    def trusted(self) -> tuple[str, ...]:
        """A `*` for a key that is data must not take in a field that is untrusted."""
        names = dict.fromkeys([*self._sample.holding, *self._declared])
        safe = {name for name in names if self._is_the_systems(name)}
        if WHOLE_OUTPUT in safe:
            is_a_file = self._tool.takes_a_path or self._tool.is_about(FILES)
            is_sure = len(self._sample.different) >= _MANY_OUTPUTS or not self._tool.arguments
            return (WHOLE_OUTPUT,) if len(names) == 1 and is_sure and not is_a_file else ()
        if self._tool.takes_a_path and not self._tool.is_about({"list", "info", "search"}):
            return ()  # The fields of a file are whatever its author wrote.
        doubted = {name.rpartition(".")[2] for name in names if name not in safe}
        written = filter(None, (self.written(name) for name in names if name in safe))
        return tuple(
            dict.fromkeys(n for n in written if "*" not in n or n.rpartition(".")[2] not in doubted)
        )

    def _is_the_systems(self, name: str) -> bool:
        """Whether it holds ids, numbers and the like, in which nobody can write a sentence."""
        last, texts = _last_word(name), set(self._sample.texts.get(name, ())) - {""}
        if name != WHOLE_OUTPUT and (last in PROSE or last in _CHOSEN_BY_THE_AUTHOR):
            return False
        if name not in self._sample.holding:
            schema = self._declared[name]
            is_plain = schema.get("type") in ("number", "integer", "boolean") or "enum" in schema
            return is_plain or last in _IDS or schema.get("format") in ("date", "date-time", "uuid")
        if not texts:
            return name not in self._sample.texts  # Only numbers, or else only empty text.
        kinds = set(map(kind_of, texts))
        if name == WHOLE_OUTPUT:
            is_number = all(re.fullmatch(r"-?[\d,.]+", text.strip()) for text in texts)
            return is_number or kinds <= {ValueKind.SETTING, ValueKind.ACCOUNT}
        if kinds <= {ValueKind.SETTING, ValueKind.IDENTIFIER}:
            return not any(map(is_file_name, texts))
        if kinds & {ValueKind.TEXT, ValueKind.URL}:
            return False
        if kinds <= {ValueKind.EMAIL, ValueKind.ACCOUNT, ValueKind.PHONE}:
            return not self._has_prose  # Whoever wrote the prose chose the addresses beside it.
        if last in _IDS | _STATES:
            return all(len(text.split()) <= 1 + (last in _STATES) for text in texts)
        outputs = self._sample.holding[name]
        is_a_choice = outputs >= _MANY_OUTPUTS and len(texts) * _REPEATS <= outputs
        return (is_a_choice or last in _OPTIONS) and not self._has_prose

    def written(self, name: str) -> str | None:
        """With `*` for each key that may be data. None where that is the last one."""
        steps = name.split(".")
        shown = [
            step if self._is_a_name(steps[: n + 1]) else ANY_KEY for n, step in enumerate(steps)
        ]
        written = re.sub(r"\*(?:\.\*)+", ANY_KEY, ".".join(shown))
        return None if shown[-1] == ANY_KEY else written.replace("_.*", "[_].*")

    def _is_a_name(self, steps: list[str]) -> bool:
        key, words = steps[-1], words_of(steps[-1])
        if not re.fullmatch(r"[^\W\d][\w-]*", key):
            return False
        known = _USUAL_KEYS | set(self._tool.words)
        if key in self._keys or (words and known.issuperset(words)):
            return True
        if not set(words).isdisjoint(self._values) and (len(words) == 1 or words[-1] not in known):
            return False
        if len(steps) == 1 and self._has_prose and not key.isascii():
            return True  # An id beside a text: keys that are data hold values of one kind.
        if len(words) > 1 and words[-1] in _IDS | _TIMES:
            return True
        if self._times_held[key] < _SETTLED_KEY:  # Spares the search below for a table's many keys.
            return False
        held = [(name.split("."), count) for name, count in self._sample.holding.items()]
        depth = len(steps) - 1
        near = [
            (path, count)
            for path, count in held
            if fits([".".join(path[:depth])], ".".join(steps[:-1]))
        ]
        beside = {path[depth] for path, _ in near if path[depth:]}
        count = max((count for path, count in near if path[depth : depth + 1] == [key]), default=0)
        # A record has some keys that we know. A table by customer has none, or just a total.
        is_a_record = sum(_last_word(each) in known for each in beside) > bool(depth)
        return is_a_record and count >= max(_SETTLED_KEY, _USUAL * len(self._sample.different))

    def audience(self, effect: Effect) -> tuple[str, ...]:
        tool = self._tool
        is_a_clock = tool.is_about({"current", "convert"}) and tool.words[-1] in _TIMES
        is_public = is_a_clock or (tool.is_about(_PUBLIC) and not tool.is_about(_SOMEBODYS))
        if effect is Effect.READ and is_public and not (tool.takes_a_path or tool.repository):
            return (ANYONE,)
        usual = next((f for words, f in _WHO_IS_NAMED.items() if tool.is_about(words.split())), ())
        names = [*self._sample.holding, *self._declared]
        if not usual or tool.repository or tool.takes_a_path:
            return (USER,)
        if not names:
            return usual if effect is Effect.READ else (USER,)
        return tuple(dict.fromkeys(filter(None, self._people(names)))) or (USER,)

    def _people(self, names: list[str]) -> Iterator[str | None]:
        """Of the record itself: one who wrote a comment inside it may not read all of it."""
        names = [name for name in names if name.startswith("content.text.")] or names  # MCP's.
        top = min(name.count(".") for name in names if _last_word(name) in _PEOPLE | _IDS | PROSE
                  or name == names[-1])  # fmt: skip
        for name in names:
            *_, parent = ["", *name.split(".")[:-1]]
            is_its_person = parent in ("customer", "requester", "buyer", "from", "sender", "to")
            is_own = name.count(".") == top or (is_its_person and name.count(".") == top + 1)
            words = words_of(name.rpartition(".")[2])
            names_one = len(words) == 1 or words[:1] in (["customer"], ["requester"], ["sender"])
            if is_own and names_one and _last_word(name) in _PEOPLE:
                yield self.written(name)


def _declared_fields(
    schema: Mapping[str, Any], path: str = "", depth: int = 0
) -> Iterator[tuple[str, Mapping[str, Any]]]:
    schema = plain_schema(schema)
    schema = plain_schema(as_object(schema.get("items"))) or schema
    if (inside := as_object(schema.get("properties"))) and depth < 8:
        for key, each in inside.items():
            yield from _declared_fields(
                as_object(each), f"{path}.{key}" if path else key, depth + 1
            )
    elif path:
        yield path, schema
