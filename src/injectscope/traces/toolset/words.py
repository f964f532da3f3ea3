"""The English words that guesses about tools go by."""

from __future__ import annotations

import re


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
