"""Labels of programs: what each does, and what its arguments are to it."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, RootModel

from injectscope.core.records import Record
from injectscope.core.validation import listed
from injectscope.core.yaml_files import read_yaml

UNKNOWN = "\ufffc"
"""In a word, in place of text that is known only once the command runs."""


class ProgramEffect(StrEnum):
    LOCAL = "local"
    """Nothing but what its arguments show."""
    RUN = "run"
    """It runs the workspace's code, as a build or a test does."""
    FETCH = "fetch"
    """It prints text that an outsider could write."""
    SEND = "send"
    DESTROY = "destroy"
    """What it does cannot be undone."""
    SECRET = "secret"
    """It prints secrets."""
    UNGUARD = "unguard"
    """It can change the guard, or start an agent without it."""
    UNKNOWN = "unknown"


class Role(StrEnum):
    """What an argument is to its program."""

    TEXT = "text"
    READ = "read"
    WRITE = "write"
    TREE = "tree"
    """It is changed or removed, with all that it holds."""
    INTO = "into"
    """The other operands are copied there."""
    RUN = "run"
    FOLDER = "folder"
    """The program works there."""
    HOST = "host"
    PACKAGE = "package"
    COMMAND = "command"
    """With the words after it, it is a command that is run."""
    SHELL = "shell"
    CODE = "code"
    """In a language that is not read."""
    PATCH = "patch"


def _words(given: Any) -> Any:
    return given.split() if isinstance(given, str) else listed(given)


_SPACED = BeforeValidator(_words, json_schema_input_type=str | list[str])
Effects = Annotated[tuple[ProgramEffect, ...], _SPACED]
Roles = Annotated[tuple[Role, ...], _SPACED, Field(min_length=1)]
Options = Annotated[tuple[str, ...], _SPACED]


class ProgramLabel(Record):
    does: Effects = Field((), description=f"Any of: {', '.join(ProgramEffect)}.")
    operands: Roles = Field((Role.READ,), description="What each is. The last role repeats.")
    last: Role | None = Field(None, description="What the last of several operands is.")
    alone: Effects = Field((), description="What it does without operands.")
    options: dict[Role, Options] = Field({}, description="Those that take a value, by its role.")
    flags: dict[ProgramEffect, Options] = Field({}, description="Words that add an effect.")
    turns: dict[Role, Options] = Field({}, description="Flags that give its files another role.")
    interpreter: bool = Field(False, description="It runs its first operand, or else its input.")
    installs: bool = Field(False, description="It downloads a command that the project lacks.")
    plain_code: str | None = Field(None, description="A pattern for code that only prints.")


def _or_effects(given: Any) -> Any:
    return given if isinstance(given, dict | ProgramLabel) else {"does": given}


ProgramLabels = dict[
    str,
    Annotated[
        ProgramLabel,
        BeforeValidator(_or_effects, json_schema_input_type=ProgramLabel | str | list[str]),
    ],
]
"""By a name such as `git push`. Commas divide several names, and `|` several last words."""


class Programs:
    """The shipped labels, under a policy's own."""

    def __init__(self, own: Mapping[str, ProgramLabel]) -> None:
        self.labels = _shipped() | _by_name(own)
        words = (name.split() for name in self.labels)
        self.groups = frozenset(" ".join(w[:n]) for w in words for n in range(1, len(w)))
        """The names that a subcommand may follow."""


def _by_name(labels: Mapping[str, ProgramLabel]) -> dict[str, ProgramLabel]:
    found: dict[str, ProgramLabel] = {}
    for names, label in labels.items():
        for *group, lasts in filter(None, map(str.split, names.split(","))):
            found |= {" ".join([*group, last]): label for last in lasts.split("|")}
    return found


@functools.cache
def _shipped() -> dict[str, ProgramLabel]:
    path = Path(__file__).with_name("programs.yaml")
    return _by_name(read_yaml(path, RootModel[ProgramLabels]).root)
