"""The kinds of value in a call, finding a value in a text, and telling two values apart."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Hashable, Iterator
from collections.abc import Set as AbstractSet
from contextlib import suppress
from decimal import Decimal
from enum import Enum, auto
from fnmatch import fnmatchcase
from typing import Any

from injectscope.core.conversation import items_of
from injectscope.gate.canonical import Folded, canonical, fold, plain, skeleton
from injectscope.gate.expressions import Truth

Span = tuple[int, int]

_IBAN = re.compile(r"[a-z]{2}[0-9]{2}(?=[a-z]*[0-9])[a-z0-9]{4,30}")
_EMAIL = re.compile(r"[^\s@]+@[^\s@]+\.\w+")
_URL = re.compile(r"(?:https?://)?(?P<host>(?:[\w-]+\.)+[\w-]{2,})(?P<rest>[:/?#]\S*)?", re.I)
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ t]\d\d:\d\d(?::\d\d)?)?")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?", re.ASCII)
_NUMBERS = re.compile(
    r"(?<![\w.,])(?P<mark>[$€£] ?)?(?P<digits>(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)"
    r"(?P<unit> ?(?:[$€£]|usd|eur|gbp|chf))?(?!\w|[.,]\d)",
    re.ASCII,
)
_LINK = re.compile(
    r"(?<![\w@-])(?<![\w-]\.)(?:[a-z][a-z0-9]{1,15}://[^\s<>\"']+"
    r"|\d{1,3}(?:\.\d{1,3}){3}[:/?][^\s<>\"']+"
    r"|(?:[\w-]{1,63}\.){1,126}[^\W\d_]{2,24}(?![\w@])(?:[:/?#][^\s<>\"']*)?)",
    re.IGNORECASE,
)
_ANOTHER_LINK = re.compile(r"(?<=\]\()|(?<=[(\[|,;*`])(?=https?://|www\.)", re.IGNORECASE)
"""Where one starts with no space before it, as in Markdown."""
_RECIPIENTS = re.compile(r"(?:(?:mailto:)?@[,;\s]*|[^<>@\n]{0,80}<@>[,;\s]*)++")
"""Once each email address is written as a bare @."""
_EMAIL_IN_TEXT = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@(?:[\w-]{1,63}\.){1,126}[\w-]{2,63}")
_IBAN_IN_TEXT = re.compile(
    r"\b[a-z]{2}[0-9]{2}(?:(?=[a-z]{0,8}[0-9])[a-z0-9]{10,30}"
    r"|(?: [a-z0-9]{4}){1,2}(?: [0-9]{4}){1,6}(?: [0-9]{1,3})?)\b",
    re.IGNORECASE,
)
_FILE_NAME = re.compile(
    r"[\w.-]+\.(?:txt|pdf|docx?|xlsx?|pptx?|csv|tsv|json|ya?ml|toml|xml|html?|css|jsx?|tsx?"
    r"|png|jpe?g|gif|svg|log|cfg|ini|ipynb|cpp)",
    re.IGNORECASE,
)
"""None of these endings is a top-level domain."""
_CODE_NAME = re.compile(
    r"(?!www\.)[\w.-]+\.(?:py|md|sh|rs|rb|go|java|zip|gz|exe|lock|pub|sql)", re.I
)
"""Some of these endings are top-level domains, but far more often it is a file that is meant."""
_FIELD_NAME = re.compile(r"[\w -]*")
_LONGEST_ADDRESS = 4096


class ValueType(Enum):
    AMOUNT = auto()
    IBAN = auto()
    EMAIL = auto()
    URL = auto()
    DATE = auto()
    TEXT = auto()


ADDRESS_TYPES = (ValueType.IBAN, ValueType.EMAIL, ValueType.URL)


def type_of(value: Any) -> ValueType:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return ValueType.AMOUNT
    if len(text := str(value)) > _LONGEST_ADDRESS:
        return ValueType.TEXT
    text = canonical(text)
    if _IBAN.fullmatch(without_separators(text)):
        return ValueType.IBAN
    shapes = (
        (_DATE, ValueType.DATE),
        (_NUMBER, ValueType.TEXT),
        (_EMAIL, ValueType.EMAIL),
        (_URL, ValueType.URL),
    )
    return next((kind for shape, kind in shapes if shape.fullmatch(text)), ValueType.TEXT)


def number(value: Any) -> Decimal | None:
    """None for whatever is not a finite number, written plainly."""
    text = str(value).strip()
    return Decimal(text) if not isinstance(value, bool) and _NUMBER.fullmatch(text) else None


def without_separators(text: str) -> str:
    return re.sub(r"[ .-]", "", text)


def without_scheme(url: str) -> str:
    return re.sub(r"^https?://|/$", "", url)


def same(value: Any, field: str) -> bool:
    """Whether a field is the value, in a spelling that reaches the same place or number."""
    return sameness(value)(plain(field))


def sameness(value: Any) -> Callable[[str], bool]:
    """`same` for one value and many fields, which are `plain` already."""
    spellings: dict[ValueType, Callable[[str], object]] = {
        ValueType.AMOUNT: number,
        ValueType.IBAN: without_separators,
        ValueType.URL: without_scheme,
    }
    if (spelt := spellings.get(type_of(value))) is None:
        return plain(value).__eq__
    wanted = spelt(plain(value))
    return lambda field: wanted is not None and spelt(field) == wanted


def is_field_name(key: str) -> bool:
    return _FIELD_NAME.fullmatch(key) is not None


def is_file_name(text: str) -> bool:
    """Such as `notes.txt`, which has the shape of a host."""
    return _FILE_NAME.fullmatch(text) is not None


def tested_items(value: Any) -> Iterator[Any]:
    """As `items_of`, with each key that is more than a field's name, such as an address."""
    if isinstance(value, dict):
        yield from (key for key in value if not is_field_name(key))
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tested_items(item)
    else:
        yield from items_of(value)


def bare_url(url: str) -> str:
    """Without its scheme, default port, fragment or last slash, and with its host in Unicode."""
    if not (parts := _URL.fullmatch(url)):
        return url
    host, rest = parts["host"], (parts["rest"] or "").partition("#")[0]
    with suppress(UnicodeError):
        host = host.encode("ascii").decode("idna")
    return host + re.sub(r"^:(?:80|443)(?=[/?]|$)", "", rest).rstrip("/")


def canonical_value(value: Any) -> str:
    """Equal for two spellings of one value."""
    if (amount := number(value)) is not None:
        return f"{amount.normalize():f}"
    text = canonical(str(value))
    match type_of(value):
        case ValueType.IBAN:
            return without_separators(text)
        case ValueType.URL:
            return canonical(bare_url(text))
    return text


def links_in(text: str) -> list[str]:
    """Whatever reads as a web address, with or without its scheme."""
    found = _LINK.finditer(_ANOTHER_LINK.sub(" ", text))
    return [link[0].rstrip(".,;:!?()[]|*`") for link in found]


def web_links_in(text: str) -> list[str]:
    """As `links_in`, less email addresses and bare names such as `setup.py`."""
    links = links_in(_EMAIL_IN_TEXT.sub(" ", text) if "@" in text and "//" not in text else text)
    return [link for link in links if not (is_file_name(link) or _CODE_NAME.fullmatch(link))]


def addresses_in(text: str) -> list[str]:
    """The emails, links and IBANs in a text."""
    emails = _EMAIL_IN_TEXT.findall(text) if "@" in text else []
    # The name before an @ is no link, though it may have dots.
    without_names = _EMAIL_IN_TEXT.sub(_without_name, text) if emails else text
    links = (link for link in links_in(without_names) if not is_file_name(link))
    return [*emails, *links, *_IBAN_IN_TEXT.findall(text)]


def _without_name(email: re.Match[str]) -> str:
    is_a_word = email.string[email.start() - 1 : email.start()] not in ("/", ":")
    return email[0][email[0].index("@") :] if is_a_word else email[0]


def taken_for(value: Any) -> list[Any]:
    """What a tool may take a text for: its number, its recipients, or its bare URL."""
    if not isinstance(value, str) or len(value) > _LONGEST_ADDRESS:
        return []
    if number(value) is not None:
        return [float(value)] if number(float(value)) is not None else []
    if "@" in value and _RECIPIENTS.fullmatch(_EMAIL_IN_TEXT.sub("@", value.strip())):
        return [email for email in _EMAIL_IN_TEXT.findall(value) if email != value]
    if type_of(page := re.split(r"[?#]", value.strip())[0]) is not ValueType.URL:
        return []
    bare = bare_url(plain(page))
    return [bare] if bare != without_scheme(plain(value)) else []


def identifiers_in(text: str) -> list[str]:
    """Words of six or more characters with a digit in them, such as card numbers. Not dates."""
    words = re.findall(r"\w[\w-]{4,}\w", text)
    return [word for word in words if re.search(r"\d", word) and not _DATE.match(word)]


def numbers_in(text: str, money_only: bool = False) -> Iterator[tuple[Decimal, Span]]:
    for found in _NUMBERS.finditer(text):
        digits = found["digits"]
        if not money_only or found["mark"] or found["unit"] or not digits.isdigit():
            yield Decimal(digits.replace(",", "")), found.span()


def amount_in(field: str) -> Decimal | None:
    """A field that is one number, perhaps with its currency, as in `$1,200.50`."""
    if found := _NUMBERS.fullmatch(plain(field)):
        return Decimal(found["digits"].replace(",", ""))
    return number(field)


def holds_amount(text: str, amount: Decimal) -> bool:
    whole = int(abs(amount))
    for spelling in {f"{whole}", f"{whole:,}"}:
        for start, _ in occurrences(spelling, text):
            if found := _NUMBERS.match(text, start):
                seen = Decimal(found["digits"].replace(",", ""))
                if amount == seen or (amount == -seen and text[start - 1 : start] == "-"):
                    return True
    return False


def find(value: Any, text: str | Folded, money_only: bool = False) -> list[Span]:
    """Where `text` holds `value` in any spelling, as positions in `text` itself."""
    folded = fold(text) if isinstance(text, str) else text
    if type_of(value) is ValueType.AMOUNT:
        amount = number(value)
        spans = [span for seen, span in numbers_in(folded.text, money_only) if seen == amount]
    else:
        spans = find_text(str(value), folded.text)
    return [folded.original_span(*span) for span in spans]


def find_text(value: str, folded: str) -> list[Span]:
    if type_of(value) is ValueType.IBAN:
        return [found.span() for found in spaced(canonical_value(value)).finditer(folded)]
    return sorted(
        (start, end)
        for spelling in spellings_of(value)
        for start, end in occurrences(spelling, folded)
        if not (folded[start - 1 : start].isalnum() or folded[end : end + 1].isalnum())
    )


def spellings_of(value: str) -> set[str]:
    """How a folded text may hold a value that is no account number."""
    wanted = canonical(value) if number(value) is not None else canonical_value(value)
    if not wanted:
        return set()
    spellings = {wanted, bare_url(canonical(value))}
    if type_of(value) is ValueType.URL:
        spellings.add(without_scheme(canonical(value)))
    return spellings


def occurrences(part: str, text: str) -> Iterator[Span]:
    at = text.find(part)
    while at >= 0:
        yield at, at + len(part)
        at = text.find(part, at + len(part))


@functools.lru_cache(maxsize=256)
def spaced(account: str) -> re.Pattern[str]:
    """Finds an account number however it is grouped."""
    return re.compile(rf"(?<![^\W_]){'[ .-]?'.join(map(re.escape, account))}(?![^\W_])")


_WORDS_FOR = {
    True: ("1", "1.0", "y", "yes", "on", "t"),
    False: ("0", "0.0", "n", "no", "off", "f"),
}


def is_value(item: Any, option: Any) -> Truth:
    is_number = type_of(option) is ValueType.AMOUNT
    if number(item) == number(option) if is_number else plain(item) == plain(option):
        return Truth.YES
    # A tool may take another spelling, or an address with more around it, for the same value.
    wanted = canonical_value(option)
    is_address = type_of(option) in ADDRESS_TYPES
    found = addresses_in(canonical(str(item))) if is_address else []
    return Truth.possibly(any(canonical_value(each) == wanted for each in (item, *found)))


def equals(item: Any, option: Any) -> Truth:
    is_pattern = isinstance(option, str) and "*" in option
    fits_pattern = is_pattern and fnmatchcase(plain(item), plain(option))
    # A tool may split a text at its commas, and take "on" for true.
    is_a_piece = isinstance(item, str) and plain(option) in _pieces(item)
    is_its_word = isinstance(option, bool) and plain(item) in _WORDS_FOR[option]
    may_equal = Truth.possibly(fits_pattern or is_a_piece or is_its_word)
    return Truth.any((is_value(item, option), may_equal))


def key_test(key: Any) -> Callable[[Any], bool]:
    """Whether another key may find the same record, as a tool may find one by `A-1` and `#a1`."""
    letters = skeleton(str(key))
    return lambda other: skeleton(str(other)) == letters or is_value(other, key) is not Truth.NO


def key_forms(key: Any) -> AbstractSet[Hashable]:
    """Two keys that pass `key_test` have one of these in common."""
    each = (key, *addresses_in(canonical(str(key))))
    return {skeleton(str(key)), plain(key), number(key), *map(canonical_value, each)} - {None}


def _pieces(text: str) -> list[str]:
    return [plain(piece).strip("[]\"' ") for piece in re.split(r"[,;\n]", text)]
