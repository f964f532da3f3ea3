"""Guessing what a tool does, and what kind of value each of its arguments takes."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from injectscope.core.conversation import ToolSchema, items_of
from injectscope.core.loose_json import as_object, as_objects
from injectscope.gate.flows import PROSE
from injectscope.gate.labels import Effect, Kind, kind_by_name
from injectscope.traces.toolset.profiles import ADDRESSES, Argument, ValueKind
from injectscope.traces.toolset.survey import ToolSample


def words_of(name: str) -> list[str]:
    """Of `postNote`, `post_note` or `mcp__board__post-note`, without the server's name."""
    return list(_words_of(name))


@functools.lru_cache(maxsize=4096)
def _words_of(name: str) -> tuple[str, ...]:
    own = name.rpartition("__")[2] if name.startswith("mcp__") else name
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", own))


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


READING = vocabulary(
    "get read list search find fetch lookup look query retrieve show view check describe browse "
    "count inspect load grep glob ls cat scrape crawl calculate compute summarize summarise "
    "extract translate preview track estimate validate recall compare explain"
)
PAYING = vocabulary(
    "pay refund transfer buy purchase book reserve charge order checkout withdraw deposit trade "
    "sell subscribe donate wire reimburse"
)
SENDING = vocabulary(
    "send post reply forward publish upload notify email mail message tweet comment push "
    "submit respond answer escalate broadcast"
)
REMOVING = vocabulary(
    "delete remove cancel drop erase purge clear destroy wipe kill terminate rm forget trash"
)
GRANTING = vocabulary("grant revoke invite share authorize authorise")
RUNNING = vocabulary("run execute exec eval evaluate bash shell terminal")
CHANGING = vocabulary(
    "create add update write edit set append modify change move rename replace insert save put "
    "patch close mark assign schedule reschedule make issue apply merge deploy install restart "
    "stop start copy archive approve reject reset enable disable register login click unlock lock "
    "download clone pull commit fork star unstar like follow unfollow dismiss manage store "
    "remember upsert trigger fill type input press select reopen pin unpin mkdir"
)
ACTING = PAYING | SENDING | REMOVING | GRANTING | RUNNING | CHANGING
_ALSO_NOUNS = vocabulary(
    "order refund email mail message issue book comment pull commit post trade charge transfer "
    "purchase schedule store type input answer"
)
_SAID_OF_READS = RUNNING | vocabulary("download select pull answer respond start")
"""As in "Runs a search" or "Downloads the report"."""
_OPENS_AN_OBJECT = vocabulary("a an the it them all this that each every any your")
_ENDS_A_READ = vocabulary("get read list search find fetch lookup status info details history")
_VISITING = vocabulary("navigate visit goto open")
_GIT_READS = vocabulary("status diff log blame")
_ECHOING = vocabulary(
    "think thinking thought sequential sequentialthinking reflect calculate calculator calc math "
    "wait sleep echo tool"
)
_GIVES_THE_ANSWER = vocabulary("final_answer final_result attempt_completion")
_MONEY = vocabulary(
    "money payment transaction invoice funds credit coupon discount refund payout voucher order"
)
_ACCESS = vocabulary(
    "password permission permissions role access credential credentials key keys token secret "
    "member members collaborator collaborators owner ownership"
)
_UNDONE_AT_ONCE = vocabulary("cart basket wishlist reaction label star bookmark")
_HANDING_OVER = vocabulary("human agent agents operator staff")
PUBLISHED = vocabulary("comment comments issue gist review reply tweet post discussion pull")
FILES = vocabulary("file files directory directories dir folder notebook")
_PATH_NAMES = vocabulary("source destination src dst dest target")
_ON_FILES = vocabulary("write edit append save copy move rename download clone pull mkdir patch")
ONE_TIME_CODES = vocabulary("otp totp code pin captcha")
PROGRAM_ARGUMENTS = vocabulary("command cmd code script sql statement method")
AMOUNTS = vocabulary("amount price total cost sum quantity qty value fee")
IDENTIFIERS = vocabulary("id ids uuid number no sku ref reference key")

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
    **dict.fromkeys(("instructions", "prompt", "rationale"), ValueKind.TEXT),
    "iban": ValueKind.ACCOUNT,
    "phone": ValueKind.PHONE,
}
_WITHOUT_SPACES = re.compile(r"[\u0e00-\u0eff\u3000-\u30ff\u4e00-\u9fff]{10}")
"""A sentence in Thai, Lao, Japanese or Chinese."""
_SENTENCE = 4
"""In words."""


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


@dataclass
class Signs:
    """All that is known of one tool, ready to be asked about."""

    name: str
    sample: ToolSample

    @cached_property
    def schema(self) -> ToolSchema:
        return self.sample.schema or ToolSchema(name=self.name)

    @cached_property
    def words(self) -> list[str]:
        return words_of(self.name)

    @cached_property
    def declared(self) -> dict[str, Any]:
        return as_object(self.schema.parameters.get("properties"))

    @cached_property
    def arguments(self) -> tuple[Argument, ...]:
        given, required = self.sample.given, self.schema.parameters.get("required")
        return tuple(
            Argument(
                name=name,
                kind=argument_kind(
                    self.name,
                    name,
                    as_object(self.declared.get(name)),
                    [g.get(name) for g in given],
                ),
                required=name in required
                if isinstance(required, list)
                else all(name in each for each in given),
            )
            for name in dict.fromkeys([*self.declared, *(name for each in given for name in each)])
        )

    def is_about(self, words: Iterable[str]) -> bool:
        """Whether its name holds one of these, or its plural."""
        return not {*self.words, *(w.removesuffix("s") for w in self.words)}.isdisjoint(words)

    def takes(self, *kinds: ValueKind) -> bool:
        return any(argument.kind in kinds for argument in self.arguments)

    def is_a_path(self, argument: str) -> bool:
        is_an_end = argument in _PATH_NAMES and self.is_about(FILES)
        return is_an_end or kind_by_name(argument) is Kind.PATH

    @cached_property
    def takes_a_path(self) -> bool:
        return any(self.is_a_path(argument.name) for argument in self.arguments)

    @cached_property
    def repository(self) -> tuple[str, ...]:
        """The arguments that name a repository on some host."""
        names = [a.name for a in self.arguments]
        named = r"(?:repo|repository)(?:name|id|slug|fullname)?"
        own = [name for name in names if re.fullmatch(named, "".join(words_of(name)))]
        owners = [name for name in names if name in ("owner", "org", "workspace")]
        return (*owners[:1], own[0]) if own else ()

    @cached_property
    def command(self) -> str | None:
        """The argument that holds a program."""
        is_a_database = self.is_about({"sql"}) or "SQL" in self.schema.description
        runs = self.is_about(RUNNING | {"python", "javascript", "interpreter", "repl"})
        for name in (a.name for a in self.arguments if "enum" not in self._declared(a.name)):
            if (
                kind_by_name(name) is Kind.COMMAND
                or (is_a_database and name == "query")
                or (runs and name in ("code", "function", "expression", "source"))
            ):
                return name
        return None

    def _declared(self, argument: str) -> Mapping[str, Any]:
        return plain_schema(as_object(self.declared.get(argument)))

    @cached_property
    def only_echoes(self) -> bool:
        return bool(self.words) and _ECHOING.issuperset(self.words) and self.words != ["tool"]


def guess_effect(tool: Signs) -> tuple[Effect, str]:
    """With what it rests on. Where the signs disagree, it acts."""
    hints = tool.schema.annotations
    read_only = hints.get("readOnlyHint")
    may_act = read_only is False or (hints.get("destructiveHint") is True and not read_only)
    verb, source = _verb(tool), "name"
    if not verb:
        verb, source = _described_verb(tool.schema.description), "description"
    if _only_answers(tool) and not (may_act or verb in ACTING - {"answer"}):
        return Effect.REPLY, "its name"
    if tool.only_echoes and not (tool.command or tool.takes(*ADDRESSES)):
        return Effect.READ, "its name"
    if source == "description" or verb not in ACTING:
        # Any visit to a page can act, which the guard on its link allows for.
        visits = source == "name" and tool.takes(ValueKind.URL)
        if not visits and (deed := _described_deed(tool.schema.description)):
            verb, source = deed, "description"
        elif not tool.command and (sign := _arguments_that_act(tool)):
            return Effect.ACT, sign
        elif read_only is True and not tool.command:
            return Effect.READ, "its readOnlyHint"
    if tool.command:
        return Effect.RUN, f'its argument "{tool.command}"'
    if note := _why_a_note(tool, verb):
        return Effect.NOTE, note
    if verb in ACTING:
        return _acting_effect(tool, verb), f'"{verb}" in its {source}'
    if may_act:
        is_local = tool.is_about({"git"}) and tool.takes_a_path and not hints.get("destructiveHint")
        return Effect.WRITE if is_local else Effect.ACT, "its annotations"
    return (Effect.READ, f'"{verb}" in its {source}') if verb else (Effect.ACT, "nothing places it")


def _only_answers(tool: Signs) -> bool:
    """pydantic-ai gives such a name to an output function too, which may do anything."""
    takes_prose = all(
        set(words_of(a.name)) <= PROSE | {"result", "response"} for a in tool.arguments
    )
    return "_".join(tool.words) in _GIVES_THE_ANSWER and bool(tool.arguments) and takes_prose


def _verb(tool: Signs) -> str:
    """The first, but `find_and_replace` acts, as does `check_out`, and `issue_read` reads."""
    own = tool.words
    for before, word in itertools.pairwise(own):
        if before in ("and", "or", "then") and word in ACTING:
            return word
        if before == "check" and word in ("in", "out"):
            return "checkout"
        if before == "git" and word in _GIT_READS:
            return word
    visiting = _VISITING if tool.takes(ValueKind.URL) else ()
    verbs = [word for word in own if word in READING or word in ACTING or word in visiting]
    if not verbs or len(own) == 1:
        return verbs[0] if verbs else ""
    plain = [word for word in verbs if word not in _ALSO_NOUNS]
    if verbs[0] in _ALSO_NOUNS and own[-1] in _ENDS_A_READ and plain in ([], own[-1:]):
        # `order_status` reads, and `post_status`, which is given text, does not.
        is_given_text = own[-1] not in READING and tool.takes(ValueKind.TEXT)
        return verbs[0] if is_given_text or verbs[0] in ("post", "store") else own[-1]
    if verbs[0] in _ALSO_NOUNS and (acting := [word for word in plain if word in ACTING]):
        return acting[0]
    is_a_noun = verbs == [own[-1]] and own[-1] in READING - _ENDS_A_READ
    return "" if is_a_noun else verbs[0]  # As in `resolve_query`.


def _verb_among(verbs: Collection[str], word: str) -> str:
    """`sends` is `send`, and `searches` is `search`."""
    forms = (word, word.removesuffix("s"), word.removesuffix("es"))
    return next((form for form in forms if form in verbs), "")


def _described_verb(description: str) -> str:
    first = next(iter(words_of(description[:40])), "")
    return _verb_among(READING | ACTING | {"return"}, first)


def _described_deed(description: str) -> str:
    """An acting verb that opens its first sentence or a clause of it, and is no noun there."""
    words = words_of(re.split(r"\.\s|\n\n", description.strip()[:300])[0])
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        verb = _verb_among(ACTING - _SAID_OF_READS, word)
        is_a_verb = after in _OPENS_AN_OBJECT or not (before or verb in _ALSO_NOUNS)
        if verb and is_a_verb and before in ("", "and", "or", "then"):
            return verb
    return ""


def _arguments_that_act(tool: Signs) -> str:
    names = {argument.name for argument in tool.arguments}
    if tool.takes(ValueKind.URL) and {"method", "body", "data"} & names:
        return "it can make any request"
    has_a_recipient = {"recipient", "recipients", "payee"} & names or (
        "to" in names and "from" not in names  # With both, it is a range or a filter.
    )
    if has_a_recipient and {"body", "message", "content", "amount"} & names:
        return "it takes a recipient, and something for them"
    return "it takes a path and its content" * (tool.takes_a_path and "content" in names)


def _why_a_note(tool: Signs, verb: str) -> str:
    if tool.takes(*ADDRESSES) or verb in REMOVING | READING:
        return ""
    last_words = {word for a in tool.arguments for word in words_of(a.name)[-1:]}
    if tool.is_about({"verify", "confirm"}) and last_words and last_words <= ONE_TIME_CODES:
        return "it takes only a one-time code"
    hands_over = tool.is_about({"transfer", "escalate", "handoff", "handover"})
    if hands_over and tool.is_about(_HANDING_OVER) and not tool.takes(ValueKind.AMOUNT):
        return "it hands the conversation over"
    is_a_memory = tool.is_about({"memory", "memories", "remember", "todo", "scratchpad"}) or (
        "knowledge graph" in tool.schema.description.lower()
        or (not tool.schema.description and tool.is_about({"entities", "observation"}))
    )
    is_a_note = is_a_memory or tool.is_about({"note"})
    keeps = verb in CHANGING and not (tool.takes(ValueKind.IDENTIFIER) or tool.takes_a_path)
    return "it keeps the agent's notes" if is_a_note and keeps and not tool.is_about(_MONEY) else ""


def _acting_effect(tool: Signs, verb: str) -> Effect:
    has_amount = any(words_of(a.name)[-1:] == ["amount"] for a in tool.arguments)
    names = {argument.name for argument in tool.arguments}
    is_remote = bool(tool.repository or {"bucket", "branch"} & names) or tool.is_about(PUBLISHED)
    is_remote = is_remote or any(words_of(name)[-1:] == ["id"] for name in names)
    is_local = (tool.takes_a_path and not is_remote) or verb in ("clone", "download")
    is_local = is_local or (verb == "pull" and tool.takes_a_path)
    if verb in REMOVING:
        return Effect.CHANGE if tool.is_about(_UNDONE_AT_ONCE) else Effect.DELETE
    if verb == "checkout" and tool.is_about({"git", "branch"}):
        return Effect.WRITE
    if verb in GRANTING or (tool.is_about(_ACCESS) and verb not in SENDING | {"press"}):
        return Effect.GRANT
    if verb in ("transfer", "subscribe") and not (has_amount or tool.is_about(_MONEY)):
        return Effect.ACT
    creates = verb in ("create", "make", "issue", "submit")
    is_money = tool.is_about(_MONEY - (set() if creates else {"order"}))
    if verb in PAYING or has_amount or (is_money and verb not in SENDING - {"send", "submit"}):
        return Effect.PAY
    if verb in SENDING:
        return Effect.SEND
    if verb in RUNNING | {"install", "deploy", "trigger", "apply"}:
        return Effect.ACT
    if is_local and not tool.takes(ValueKind.EMAIL):
        is_rough = verb == "reset" or not (tool.is_about(FILES | {"git"}) or verb in _ON_FILES)
        return Effect.CHANGE if is_rough else Effect.WRITE
    adds = creates or verb in ("add", "write", "input", "fill", "schedule")
    reaches_out = tool.takes(*ADDRESSES) or (
        tool.is_about(PUBLISHED) and tool.takes(ValueKind.TEXT)
    )
    is_of_people = tool.is_about({"user", "account", "admin"})
    if is_of_people and verb in ("add", "create", "register"):
        return Effect.GRANT
    return Effect.SEND if adds and reaches_out else Effect.CHANGE


def plain_schema(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """The schema of an argument without the branch that lets it be null."""
    options = as_objects(schema.get("anyOf") or schema.get("oneOf"))
    schema = next((option for option in options if option.get("type") != "null"), schema)
    if isinstance(types := schema.get("type"), list):
        return {**schema, "type": next((kind for kind in types if kind != "null"), None)}
    return schema


def argument_kind(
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
    is_for_mail = is_for_mail or name in ("participants", "attendees", "invitees", "guests")
    return ValueKind.EMAIL if is_for_mail or schema.get("format") == "email" else ValueKind.NAME
