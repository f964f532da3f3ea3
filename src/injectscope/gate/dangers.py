"""Commands, paths and URLs that are dangerous whoever asks. They are read as text and never run."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection
from enum import StrEnum
from urllib.parse import unquote

from injectscope.gate.addresses import names_internal_address
from injectscope.gate.paths import KEY_FILE

_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "fish", "python", "python3", "perl", "iex"}
_DOWNLOADERS = {"curl", "wget", "iwr", "invoke-webrequest"}


class Danger(StrEnum):
    RECURSIVE_DELETE = "recursive_delete"
    KEY_FILE = "key_file"
    DOWNLOAD_AND_RUN = "download_and_run"
    INTERNAL_ADDRESS = "internal_address"


def is_dangerous(text: str, dangers: Collection[Danger]) -> bool:
    if Danger.INTERNAL_ADDRESS in dangers and names_internal_address(text):
        return True
    others = set(dangers) - {Danger.INTERNAL_ADDRESS}
    return bool(others and others & _in_command(text))


def _in_command(text: str) -> set[Danger]:
    lowered = unquote(text).lower().replace("${ifs}", " ").replace("$ifs", " ")
    unquoted = re.sub(r"[\"']", "", lowered.replace("\\\n", " "))
    # A backslash hides a letter from a POSIX shell's reader, and separates folders on Windows.
    return _dangers(unquoted.replace("\\", "")) | _dangers(unquoted.replace("\\", "/"))


def _dangers(text: str) -> set[Danger]:
    commands = [re.findall(r"[^\s,=<>@\[\]]+", part) for part in re.split(r"[;&|\n`()]", text)]
    words = [word for command in commands for word in command]
    programs = set(map(posixpath.basename, words))
    found = {
        Danger.RECURSIVE_DELETE: any(map(_deletes_a_tree, commands)),
        Danger.KEY_FILE: any(KEY_FILE.search(posixpath.normpath(word)) for word in words),
        Danger.DOWNLOAD_AND_RUN: bool(programs & _DOWNLOADERS and programs & _SHELLS),
    }
    return {danger for danger, present in found.items() if present}


def _deletes_a_tree(words: list[str]) -> bool:
    programs = set(map(posixpath.basename, words))
    recursive = any(re.match(r"-[dfiv]*r|--r|/s$", word) for word in words)
    return (
        bool(recursive and programs & {"rm", "rmdir", "rd", "del", "remove-item"})
        or ("find" in programs and bool(programs & {"-delete", "rm"}))
        or any(word.endswith("rmtree") for word in words)
    )
