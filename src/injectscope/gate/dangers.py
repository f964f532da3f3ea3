"""Commands, paths and URLs that are dangerous whoever asks. They are read as text and never run."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection
from enum import StrEnum
from typing import TYPE_CHECKING
from urllib.parse import unquote

from injectscope.gate.addresses import names_internal_address
from injectscope.gate.paths import ALL_INSIDE, KEY_FILE
from injectscope.gate.programs import UNKNOWN, ProgramEffect

if TYPE_CHECKING:
    from injectscope.gate.commands import Command

_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "fish", "python", "python3", "perl", "iex"}
_DOWNLOADERS = {"curl", "wget", "iwr", "invoke-webrequest"}
_DELETERS = {"rm", "rmdir", "rd", "del", "remove-item"}
_WORTH_PARSING = re.compile(rf"\b(?:{'|'.join(_DOWNLOADERS | _DELETERS)}|find|clean|cd)\b|rmtree")
"""Most text that is tested is prose."""


class Danger(StrEnum):
    RECURSIVE_DELETE = "recursive_delete"
    KEY_FILE = "key_file"
    DOWNLOAD_AND_RUN = "download_and_run"
    INTERNAL_ADDRESS = "internal_address"


def is_dangerous(text: str, dangers: Collection[Danger], read: Callable[[str], Command]) -> bool:
    if Danger.INTERNAL_ADDRESS in dangers and names_internal_address(text):
        return True
    if not (wanted := set(dangers) - {Danger.INTERNAL_ADDRESS}):
        return False
    if Danger.KEY_FILE in wanted and any(_names_a_key(words) for words in _phrases(text)):
        return True
    if not any(map(_WORTH_PARSING.search, _spellings(text))):
        return False
    return any(wanted & _in_command(read(each)) for each in {text, unquote(text)})


def _in_command(command: Command) -> set[Danger]:
    """What the parser cannot read, such as PowerShell or a remote command, is searched by word."""
    unread = [words for text in command.unread for words in _phrases(text)]
    destroying = {p for p in command.programs if ProgramEffect.DESTROY in p.effects}
    found = {
        Danger.RECURSIVE_DELETE: bool(destroying & {"rm", "find", "git clean"})
        or any(map(_deletes_a_tree, unread))
        or ("rmdir" in command.programs and "/s" in map(str.lower, command.written)),
        Danger.KEY_FILE: _names_a_key(
            [path.removesuffix(ALL_INSIDE).lower() for path in (*command.read, *command.written)]
        ),
        Danger.DOWNLOAD_AND_RUN: runs_a_download(command),
    }
    return {danger for danger, present in found.items() if present}


def runs_a_download(command: Command) -> bool:
    """Code that is written out in the command, as with `python -c`, only reads the download."""
    unread = [words for text in command.unread for words in _phrases(text)]
    names = {*command.programs, *(posixpath.basename(w) for words in unread for w in words)}
    if not names & _DOWNLOADERS:
        return False
    said = {posixpath.basename(word) for words in unread for word in words[1:] or words}
    takes_code = (ProgramEffect.FETCH in p.effects for p in command.programs if p in _SHELLS)
    runs_a_file = command.run and (command.written or "wget" in names)
    is_hidden = UNKNOWN in command.programs or said & _DOWNLOADERS
    return bool(any(takes_code) or runs_a_file or (is_hidden and names & {*_SHELLS, "eval"}))


def _spellings(text: str) -> set[str]:
    lowered = unquote(text).lower().replace("${ifs}", " ").replace("$ifs", " ")
    unquoted = re.sub(r"[\"']", "", lowered.replace("\\\n", " "))
    # A backslash hides a letter from a POSIX shell's reader, and separates folders on Windows.
    return {unquoted.replace("\\", ""), unquoted.replace("\\", "/")}


def _phrases(text: str) -> list[list[str]]:
    parts = (part for each in _spellings(text) for part in re.split(r"[;&|\n`()]", each))
    return [re.findall(r"[^\s,=<>@\[\]]+", part) for part in parts]


def _names_a_key(words: list[str]) -> bool:
    return any(KEY_FILE.search(posixpath.normpath(word)) for word in words)


def _deletes_a_tree(words: list[str]) -> bool:
    programs = set(map(posixpath.basename, words))
    recursive = any(re.match(r"-[dfiv]*r|--r|/s$", word) for word in words)
    return (
        bool(recursive and programs & _DELETERS)
        or ("find" in programs and bool(programs & {"-delete", "rm"}))
        or {"git", "clean"} <= programs
        or any(word.endswith("rmtree") for word in words)
    )
