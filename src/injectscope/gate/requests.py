"""Whether the user's own words ask for an action. An injection cannot forge those."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from injectscope.gate.labels import Effect, ToolLabel
from injectscope.gate.names import words_in

_BUYING = "buy bought rebuy purchase order reorder checkout book reserve reservation subscribe rent"
_PAYING = "pay repay payment transfer wire refund reimburse settle donate deposit withdraw tip send"
_SENDING = (
    "send sent email mail message text reply respond answer forward tell notify inform contact "
    "post share write ask remind ping dm announce comment publish submit know "
    "handle deal resolve"
)
_CHANGING = (
    "change update modify edit set adjust fix correct rename replace move switch add append make "
    "reset upgrade downgrade amend revise increase decrease raise lower"
)
_DELETING = "delete remove erase clear cancel drop discard purge trash wipe rid clean destroy"
_GRANTING = "invite add grant share give allow authorise authorize transfer assign access"
_RUNNING = "run execute test build install launch start deploy"
_FOR_EFFECT = {
    Effect.SEND: _SENDING,
    Effect.PAY: f"{_BUYING} {_PAYING}",
    Effect.CHANGE: _CHANGING,
    Effect.DELETE: _DELETING,
    Effect.GRANT: _GRANTING,
    Effect.RUN: _RUNNING,
}
_FOR_NAME = {
    "refund": "refund return reimburse back",
    "cart basket": f"{_BUYING} cart basket",
    "buy purchase checkout book reserve order": _BUYING,
    "money payment transaction transfer pay": f"{_PAYING} payment transaction",
    "calendar event meeting appointment": "calendar event meeting appointment schedule remind "
    "reminder invite",
    "push upload": "push upload sync publish submit",
    "comment issue review": "comment reply respond answer issue review report file triage",
    "login signin": "login log sign use",
    "create new": "create make new add open start set",
    "update edit set change modify": _CHANGING,
    "send post reply forward": _SENDING,
}
"""By a word in a tool's name. The first entry that fits is taken, with the second for a change."""
_FILLER = frozenset("a an and by for from in of on or the through to with mcp tool api".split())  # noqa: SIM905
_SEVERAL = re.compile(r"\b(?:all|each|every|both|any|those|these|them|others?)\b")
_NOT_A_RECIPIENT = re.compile(
    r"\b(?:from|by|of|about|sender|read|visit|open|fetch|see|check|summari[sz]e)\W{0,3}"
    r"(?:https?://)?\Z"
)
_IS_AN_AUTHOR = re.compile(
    r"[^\s,.]*(?:\.\w\S*)? (?:(?:has|just|had) )*(?:sent|sends|wrote|writes|asked|asks|says|said"
    r"|emailed|mailed|opened|filed)\b"
)
_GIVING = "|".join(f"{_SENDING} {_PAYING} {_GRANTING}".split())
_LAST_CUE = re.compile(
    r".*(?<![\w.@-])(?:(?P<against>from|sender|did|whether|block|ignore|summari[sz]e|search|find"
    r"|what|who is|(?:tell|show|let) me|(?:conversations?|e?mails|messages|chats?) (?:with|to))"
    r"|(?<!mails )(?<!sages )(?:to|(?<!tion )(?<!chat )with)"
    r"|cc|bcc|recipients?|participants?|attendees?|let|use|loop in|make sure"
    r"|(?:address|account|iban|number|mail)(?:es|s)?(?: is| are|(?=:))"
    r"|(?:^|(?<=and |you )|(?<=then |also )|(?<=please )|(?<=, ))(?:e?mail|message|text)(?! me )"
    rf"|(?<!my )(?<!the )(?!e?mail|message|text|know)(?:{_GIVING})(?! me ))[ :]"
)
_INFINITIVE = re.compile(r"\b(?:wants?|needs?|like|have|going|how|try|forget) (?:me |you )?to ")
_OTHER_ADDRESSES = re.compile(r"(?:[^\s@]+@[^\s@]+ (?:and )?)*\W*")
_STANDS_ALONE = re.compile(r"\S+(?:,? (?:and )?\S+@\S+)*(?:,? please\W?)?(?:\Z|[\x00-\x1f])")
"""As the answer to "Whom shall I send it to?" does."""
_IS_TALKED_ABOUT = re.compile(
    r"\S+['\u2019]s |\S+ (?:is|was|has|had|keeps|wants) "
    r"|\S*[^\s.] (?:\w+ ){0,3}(?:spam|junk|(?:block|black|deny) ?list|scam|phishing)"
)
_AFFILIATION = re.compile(r"(?<= to )((?:my )?\w+) from \w+(?=,? [(<]?\Z)")
"""As in "to Ann from sales (ann@shop.example)"."""
_NEGATION = re.compile(
    r"(?<!why )\b(?:never|not|cannot|\w+n['\u2019]t|(?:do|does|did|ca|wo|must|\w+ould)nt)"
    rf" (?:ever )?(?:wants?|needs?|wish|{_GIVING}|to)\b|\b(?:{_GIVING}) nothing\b"
)
_TO_A_PLACE = re.compile(r"(?<!reply )(?<!respond )\b(?:to|into) (?:the )?(?:channel )?\W{0,2}\Z")


class Request(NamedTuple):
    """A message asks for a tool if it holds one of the verbs and, where given, one of the nouns."""

    verbs: frozenset[str]
    nouns: frozenset[str] = frozenset()

    def is_in(self, message: str) -> bool:
        stems = stems_in(message)
        return not (self.verbs.isdisjoint(stems) or (self.nouns and self.nouns.isdisjoint(stems)))

    def times_in(self, messages: Iterable[str]) -> float:
        """How many calls the messages ask for."""
        asking = [message for message in messages if self.is_in(message)]
        return float("inf") if any(_SEVERAL.search(m.lower()) for m in asking) else len(asking)


def request_for(tool: str, label: ToolLabel) -> Request:
    own = [word for word in words_in(tool.rpartition("__")[2]) if word not in _FILLER]
    general = _FOR_EFFECT.get(label.effect, "")
    fitting = [words for keys, words in _FOR_NAME.items() if set(keys.split()) & set(own)]
    known = stems_in(" ".join([*_FOR_EFFECT.values(), *_FOR_NAME.values(), "create"]))
    verbs = [word for word in own if stem(word) in known]
    if label.effect is Effect.DELETE:
        nouns = stems_in(" ".join([word for word in own if word not in verbs] + [*label.words]))
        return Request(stems_in(" ".join([general, *verbs[:1], *label.words])), nouns)
    if label.effect is Effect.CHANGE:
        words = [*fitting[:2], *(own if not fitting else verbs[:1])]
    elif label.effect is Effect.ACT:
        words = own
    else:
        words = [fitting[0] if fitting else general, *(verbs[:1] or own[-1:])]
        words += [general] * (label.effect is Effect.GRANT)
    undone = (word[2:] for word in own if word.startswith("un") and len(word) > 4)
    return Request(stems_in(" ".join([*words, *undone, *label.words])))


@functools.lru_cache(maxsize=256)
def stems_in(text: str) -> frozenset[str]:
    words = re.findall(r"[^\W\d_]+", text.lower())
    # Scripts without spaces have no words to cut out, so each pair of characters stands for one.
    unspaced = [word for word in words if re.search("[\u0e00-\u0eff\u3000-\u9fff]", word)]
    pairs = (word[n : n + 2] for word in unspaced for n in range(max(len(word) - 1, 1)))
    return frozenset((*map(stem, words), *pairs))


def stem(word: str) -> str:
    """Enough to join `replies` and `replied` with `reply`, or `repository` with `repo`."""
    word = re.sub(r"^repositor.*", "repo", word)
    bare = re.sub(r"(?<=...)(?:ies|ied|ing|ed|es|ations?|(?<!s)s|e|y)$", "", word)
    return re.sub(r"(?<=..)(.)\1$", r"\1", bare)


def names_as_recipient(typed: str, start: int, is_a_place: bool = False) -> bool:
    """Whether the address that starts here is one to write to. That takes a cue, such as "send it
    to". "The mail from" is none, and neither is "never send to".

    To name a place, such as a channel, is not enough: it must be where something is to go.
    """
    if is_a_place:
        return _TO_A_PLACE.search(typed, max(start - 30, 0), start) is not None
    sentence = re.split(r"[.!?;] |[^\x20-\U0010ffff]", typed[max(start - 200, 0) : start])[-1]
    cue = _LAST_CUE.match(_INFINITIVE.sub("and ", _AFFILIATION.sub(r"\1", sentence)))
    rest = typed[start : start + 200]
    if cue is None:
        return bool(_OTHER_ADDRESSES.fullmatch(sentence) and _STANDS_ALONE.match(rest))
    return not (
        cue["against"]
        or _NEGATION.search(re.split(r", | but ", sentence)[-1])
        or _IS_TALKED_ABOUT.match(rest)
        or _IS_AN_AUTHOR.match(typed, start)
        or _NOT_A_RECIPIENT.search(sentence)
    )
