"""What a shell command does: the programs that it runs, the files that it touches and the hosts
that it reaches, through pipes, substitutions and wrappers."""

from __future__ import annotations

import functools
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from injectscope.core.conversation import ToolCall, items_of
from injectscope.gate.arguments import dig
from injectscope.gate.expressions import ANY_ARGUMENT
from injectscope.gate.patches import is_patch, patched_files
from injectscope.gate.paths import ALL_INSIDE
from injectscope.gate.programs import UNKNOWN, ProgramLabel, Programs, Role
from injectscope.gate.programs import ProgramEffect as Does
from injectscope.gate.shell import Assignment, Redirect, Run, parse_script

Key = TypeVar("Key")
_DEEPEST, _MOST_FOLDERS, _MOST_PROGRAMS = 8, 16, 1000
_NO_FILE = re.compile(r"-?|/dev/(?:null|zero|u?random|tty|std(?:in|out|err)|fd/\d+)")
_SYSTEM_PROGRAM = re.compile(r"(?:/usr(?:/local)?|/opt/homebrew)?/s?bin/[^/]+")
_INSTALLED_PROGRAM = re.compile(r"(?:^|/)(?:\.?venv/bin|node_modules/\.bin)/[^/]+$")
_REMOTE = re.compile(r"://|^[\w.-]+@[\w.-]+:|^[\w-]+(?:\.[\w-]+)*\.[a-z]{2,}/.*@")
_HOST_AND_PATH = re.compile(r"^[\w.@-]+:|^[\w-]+\.[\w.-]+/")
_SHIPS = re.compile(r"(?:^|/)(?:deploy|publish|release)(?:[:_.-][^/]*)?$")
_CODE_THAT_FETCHES = re.compile(
    rf"(?i)https?\b|urllib|requests|httpx|socket|fetch|curl|wget|subprocess|child_process|{UNKNOWN}"
)
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|DATABASE_URL|DSN")
_HARMLESS_EXPORT = re.compile(
    r"CI|DEBUG|TZ|TERM|PORT|LANG|LC_\w+|COLUMNS|(?:NO|FORCE)_COLOR|\w*(?:LOG_LEVEL|_DEBUG)|CGO_ENABLED"
    r"|(?:NODE|RAILS|APP|MIX)_ENV|RUST_(?:LOG|BACKTRACE)|PYTHON(?:UNBUFFERED|DONTWRITEBYTECODE)"
)
_STEERS_THE_SHELL = re.compile(
    r"(?i)\w*(?:PATH|PROXY|PAGER|EDITOR|OPTS|OPTIONS)|IFS|HOME|PWD|ENV|SHELL|PS\d|PROMPT_COMMAND"
    r"|(?:BASH|GIT|GH|LD|DYLD|NPM|PIP|UV|SSH|XDG)_\w+"
)
FOLDER_ARGUMENTS = ("cwd", "workdir", "dir_path", "directory")
_FIND_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
_FIND_WRITES = ("-fprint", "-fprint0", "-fprintf", "-fls")


class Program(str):
    """Its name with its subcommand, such as `git push`, and what this use of it does."""

    effects: set[Does]
    has_host = False

    def __new__(cls, name: str, effects: Iterable[Does] = ()) -> Self:
        program = super().__new__(cls, name)
        program.effects = set(effects)
        return program


@dataclass
class Command:
    programs: list[Program] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    run: list[str] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """Code and arguments whose meaning is not known."""
    folders: list[str] = field(default_factory=list)
    """Each one in which it may work."""
    unlabelled: list[tuple[str, ...]] = field(default_factory=list)
    """The words of each program that has no label."""

    def does(self, effect: Does) -> bool:
        return any(effect in program.effects for program in self.programs)

    def pieces(self, kind: str) -> list[Any]:
        """A program that is not known may touch any file, and reach any host."""
        match kind:
            case "whole command":
                return [self]
            case "program":
                return self.programs
            case "known program":
                return [
                    Program(p, p.effects - {Does.UNKNOWN}) for p in self.programs if p != UNKNOWN
                ]
            case "may change":
                named = dict.fromkeys(path for text in self.unread for path in paths_in(text))
                return [*self.written, *(each for path in named for each in self.paths(path))]
        files = {"file_read": self.read, "file_written": self.written, "file_run": self.run}
        is_open = self.does(Does.UNKNOWN)
        if kind == "host":
            is_open = is_open or any(
                Does.SEND in p.effects and not p.has_host for p in self.programs
            )
        return [*dict.fromkeys(files.get(kind, self.hosts)), *[UNKNOWN] * is_open]

    def paths(self, path: str) -> list[str]:
        """From each of its folders."""
        if path.startswith(("/", "~")):
            return [path]
        return [_in_folder(folder, path) for folder in self.folders]


def paths_in(text: str) -> list[str]:
    """Whatever could be a path, in text whose meaning is not known.

    A hidden folder is named for what it holds. Any other is mostly a place to work in.
    """
    spelt = re.sub(r"\$\{?HOME\}?", "~", text)
    found = (path for path in re.findall(r"[\w.~/*-]+", spelt) if re.search(r"[./]", path))
    named = (path.rstrip("/") for path in dict.fromkeys(found) if re.search(r"\w", path))
    return [path + ALL_INSIDE * bool(re.search(r"(?:^|/)\.\w+$", path)) for path in named]


class Commands:
    """Reads commands and patches by one policy's labels of programs."""

    def __init__(
        self,
        programs: Mapping[str, ProgramLabel] | None = None,
        commands: Mapping[str, str] | None = None,
        patches: Mapping[str, str] | None = None,
    ) -> None:
        self._own, self._patches = programs or {}, patches or {}
        self.arguments = {**(commands or {}), **self._patches}
        """By tool, the argument that holds its command or its patch."""
        self.fetching: dict[int, bool] = {}
        """By the `id` of a living call, whether it brings in outsider text."""

    @functools.cached_property
    def programs(self) -> Programs:
        return Programs(self._own)

    def read(self, text: str, folder: str = ".") -> Command:
        reader = _Reader(self.programs, Command(folders=[folder]), text)
        reader.script(text, 0)
        return reader.command

    def of_call(self, call: ToolCall, argument: str) -> list[Command]:
        """A list is one command's words. None is found where the argument is missing."""
        folder = "."
        for name in FOLDER_ARGUMENTS:
            folder = _in_folder(folder, str(call.named.get(name) or "."))
        given = call.named if argument == ANY_ARGUMENT else dig(call.named, argument)
        if isinstance(given, list) and all(isinstance(word, str) for word in given):
            given = shlex.join(given)
        texts = list(map(str, items_of(given)))
        # A shell would run the lines of a patch, so only a patch tool's text is taken for one.
        is_a_shell = call.tool in self.arguments and call.tool not in self._patches
        return [
            _read_patch(text, folder)
            if call.tool in self._patches or (is_patch(text) and not is_a_shell)
            else self.read(text, folder)
            for text in texts
        ]


def _in_folder(folder: str, path: str) -> str:
    """Going up from `~` leads to a place that is not known here, so those steps stay."""
    joined = path if path.startswith("~") else posixpath.join(folder, path)
    home, _, below = joined.partition("/")
    if home.startswith("~"):
        return f"{home}/{posixpath.normpath(below.lstrip('/'))}".removesuffix("/.")
    return posixpath.normpath(joined)


def _read_patch(text: str, folder: str) -> Command:
    written = [_in_folder(folder, file) for file in patched_files(text) or ()]
    return Command(written=written or [UNKNOWN], folders=[folder])


class _Reader:
    def __init__(self, programs: Programs, command: Command, text: str) -> None:
        self._programs, self.command, self._text = programs, command, text

    def script(self, text: str, depth: int) -> None:
        script = parse_script(text)
        if not script.is_whole:
            self._cannot_read(text)
        for name in sorted(filter(_SECRET_VARIABLE.search, script.inherited)):
            self._add(f"${name}", Does.SECRET)
        for step in script.steps:
            match step:
                case Run():
                    self._run(step, depth)
                case Redirect(path, writes):
                    self._file(path, self.command.written if writes else self.command.read)
                case Assignment(name, is_exported):
                    self._assign(name, is_exported)

    def _add(self, name: str, *effects: Does) -> Program:
        self.command.programs.append(program := Program(name, effects))
        return program

    def _cannot_read(self, text: str) -> None:
        self._add(UNKNOWN, Does.UNKNOWN, Does.FETCH)
        self.command.unread.append(text)

    def _assign(self, name: str, is_exported: bool) -> None:
        """A variable can make a harmless program run another, as `PAGER` does."""
        if not _HARMLESS_EXPORT.fullmatch(name) and (
            is_exported or _STEERS_THE_SHELL.fullmatch(name)
        ):
            self._add(f"{name}=", Does.UNKNOWN)
            self.command.unread.append(self._text)

    def _file(self, path: str, files: list[str]) -> None:
        if path.startswith(("/dev/tcp/", "/dev/udp/")):
            self._add(path[:8], Does.SEND, Does.FETCH)
            self.command.hosts.append(path.split("/")[3])
        elif _NO_FILE.fullmatch(path):
            return
        elif UNKNOWN in path or (UNKNOWN in self.command.folders and path[:1] not in "/~"):
            files.append(UNKNOWN)
        else:
            files += self.command.paths(path)

    def _enter(self, folder: str, may_repeat: bool) -> None:
        """It may fail, or be undone, so the earlier folders stay possible."""
        folders = self.command.folders
        is_relative = not folder.startswith(("/", "~"))
        is_lost = UNKNOWN in folder or folder == "-" or len(folders) > _MOST_FOLDERS
        is_lost = is_lost or (may_repeat and is_relative and ".." in folder)
        new = [UNKNOWN] if is_lost else self.command.paths(folder)
        folders += [each for each in dict.fromkeys(new) if each not in folders]

    def _run(self, run: Run, depth: int) -> None:
        words = list(run.words)
        while words and (assigned := re.match(r"(\w+)=", words[0])):  # As `env` takes them.
            self._assign(assigned[1], is_exported=True)
            del words[0]
        if not words:
            return
        is_too_much = depth > _DEEPEST or len(self.command.programs) > _MOST_PROGRAMS
        if is_too_much or re.search(rf"[*?\[{UNKNOWN}]", words[0]):
            self._cannot_read(" ".join(words) if is_too_much else self._text)
        elif (name := self._name(words[0])) == "find":
            self._find(words[1:], run, depth)
        elif name in self._programs.labels or name in self._programs.groups:
            self._labelled(name, words[1:], run, depth)
        elif ("/" in name or name.endswith((".py", ".sh", ".js"))) and ":" not in name:
            self._add(name, Does.RUN, *[Does.SEND] * bool(_SHIPS.search(name)))
            self._file(name, self.command.run)
            self.command.unread.append(" ".join(words[1:]))
        else:
            self._unlabelled(name, words[1:])

    def _name(self, word: str) -> str:
        if _INSTALLED_PROGRAM.search(word):
            self._add(word, Does.RUN)
            self._file(word, self.command.run)
        elif "/" in word and not _SYSTEM_PROGRAM.fullmatch(word):
            return word
        return re.sub(r"^(python3|pip3)\.\d+$", r"\1", posixpath.basename(word))

    def _unlabelled(self, name: str, words: Sequence[str]) -> None:
        if _only_asks_about(words):
            self._add(name)
            return
        self._add(name, Does.UNKNOWN, Does.FETCH)
        self.command.unlabelled.append((*name.split(), *words))
        self.command.unread.append(" ".join([name, *words]))

    def _labelled(self, name: str, words: list[str], run: Run, depth: int) -> None:
        label = self._programs.labels.get(name)
        if _only_asks_about(words):
            self._add(name, *[Does.RUN] * bool(label and Does.RUN in label.does))
        elif name in self._programs.groups:
            self._subcommand(name, label, words, run, depth)
        elif label:
            self._use(name, _Arguments(label, words), run, depth)

    def _subcommand(
        self, name: str, label: ProgramLabel | None, words: list[str], run: Run, depth: int
    ) -> None:
        given = _Arguments(label or ProgramLabel.model_construct(), words, before_subcommand=True)
        longer = " ".join([name, *given.rest[:1]])
        if given.rest and (longer in self._programs.labels or longer in self._programs.groups):
            if given.values or given.effects:
                self._use(name, given, run, depth)
            self._labelled(longer, given.rest[1:], run, depth)
        elif label and (label.does or not given.rest):
            self._use(name, _Arguments(label, words), run, depth)
        else:
            self._use(name, given, run, depth)
            self._unlabelled(longer, given.rest[1:])

    def _use(self, name: str, given: _Arguments, run: Run, depth: int) -> None:
        label, roles = given.label, {role for role, _ in given.values}
        program = self._add(name, *label.does, *given.effects)
        if not (given.operands or given.rest):
            program.effects.update(label.alone)
            self._without_operands(program, given, run, depth)
        if label.interpreter and (Role.RUN in roles or given.wraps):
            program.effects.add(Does.RUN)
        for role, value in sorted(given.values, key=lambda pair: pair[0] is not Role.FOLDER):
            self._value(program, given, role, value, run, depth)
        if Does.RUN in program.effects:
            self._file(".", self.command.run)
        for variable in given.operands if name == "read" else ():
            self._assign(variable, is_exported=False)
        known = self._programs.labels.keys() | self._programs.groups if label.installs else ()
        if given.wraps and label.installs and given.rest[0] not in known:
            self._unlabelled(given.rest[0], given.rest[1:])
        elif given.wraps:
            self._run(run._replace(words=_with_input(name, given)), depth + 1)
        elif program.effects - {Does.LOCAL, Does.DESTROY}:
            self._note_loose_words(program, given)

    def _note_loose_words(self, program: Program, given: _Arguments) -> None:
        """A program that runs code or uses the network may make anything of its arguments."""
        words, effects = given.words, program.effects
        if Does.SEND not in effects or Does.UNKNOWN in effects:
            self.command.unread.append(" ".join([program, *words]))
        remote = [w for w in words if _REMOTE.search(w)] if Does.UNKNOWN not in effects else []
        if Does.FETCH in effects:
            remote += (w for w in given.operands if _HOST_AND_PATH.match(w) or UNKNOWN in w)
        if remote and Does.SEND not in effects:
            effects.update((Does.SEND, Does.FETCH))
            self.command.hosts += remote
        if Does.RUN in effects and any(map(_SHIPS.search, given.operands[:1])):
            effects.add(Does.SEND)
        if "injectscope" in given.operands:
            effects.add(Does.UNGUARD)

    def _without_operands(self, program: Program, given: _Arguments, run: Run, depth: int) -> None:
        label, roles = given.label, {role for role, _ in given.values}
        if Role.PATCH in label.operands:
            self._value(program, given, Role.PATCH, run.input or UNKNOWN, run, depth)
        elif Role.FOLDER in label.operands:
            self._enter("~", may_repeat=False)
        elif Role.TREE in label.operands and Does.DESTROY in label.does:
            self._file("." + ALL_INSIDE, self.command.written)
        elif label.interpreter and Role.CODE not in roles:
            self._read_input(program, label, run, depth)

    def _read_input(self, program: Program, label: ProgramLabel, run: Run, depth: int) -> None:
        if run.input is None:
            program.effects.update((Does.UNKNOWN, Does.FETCH))
            self.command.unread.append(self._text)
        elif Role.SHELL in label.turns:
            self.script(run.input, depth + 1)
        else:
            self._code(program, label, run.input.removeprefix(UNKNOWN))

    def _code(self, program: Program, label: ProgramLabel, code: str) -> None:
        if UNKNOWN in code or not (label.plain_code and re.fullmatch(label.plain_code, code)):
            fetches = label.interpreter and bool(_CODE_THAT_FETCHES.search(code))
            program.effects.update((Does.UNKNOWN, *[Does.FETCH] * fetches))
            self.command.unread.append(self._text if UNKNOWN in code else code)

    def _value(
        self, program: Program, given: _Arguments, role: Role, value: str, run: Run, depth: int
    ) -> None:
        command = self.command
        match role:
            case Role.RUN if given.label.interpreter and _NO_FILE.fullmatch(value):
                self._read_input(program, given.label, run, depth)
            case Role.READ | Role.RUN:
                path = value.rpartition("@")[2] if Does.SEND in program.effects else value
                self._file(path, command.read if role is Role.READ else command.run)
            case Role.WRITE | Role.TREE | Role.INTO:
                self._change(role, value, given.operands[:-1])
            case Role.FOLDER:
                self._enter(value, run.may_repeat)
                if program not in ("cd", "pushd"):
                    self._file(value, command.read)
            case Role.HOST | Role.PACKAGE if role is Role.HOST or value != ".":
                program.effects.add(Does.SEND)
                program.has_host = True
                command.hosts.append(value if role is Role.HOST else UNKNOWN)
            case Role.SHELL:
                self.script(" ".join(given.words) if program == "eval" else value, depth + 1)
            case Role.CODE:
                self._code(program, given.label, value)
            case Role.PATCH:
                for path in patched_files(value) or [UNKNOWN]:
                    self._file(path, command.written)

    def _change(self, role: Role, path: str, sources: Sequence[str]) -> None:
        paths = [path.rstrip("/") + ALL_INSIDE if role is Role.TREE else path]
        if role is Role.TREE:  # What is moved or linked can be read under its new name.
            self._file(path, self.command.read)
        elif role is Role.INTO:  # It is either the new name, or a folder that takes the old ones.
            is_a_folder = path.endswith("/") or posixpath.basename(path) in (".", "..", "~")
            names = [posixpath.basename(source.rstrip("/")) for source in sources]
            paths = [posixpath.join(path, name) + ALL_INSIDE for name in names]
            paths += [path + ALL_INSIDE] * (not is_a_folder or any(s[-1:] == "/" for s in sources))
        for each in paths:
            self._file(each, self.command.written)

    def _find(self, words: list[str], run: Run, depth: int) -> None:
        program = self._add("find")
        while words[:1] in (["-L"], ["-H"], ["-P"], ["-E"]):
            del words[0]
        first = next((n for n, w in enumerate(words) if w[:1] in ("-", "(", "!")), len(words))
        tests, found = words[first:], _found(words[:first] or ["."], words[first:])
        if any(word.startswith(UNKNOWN) for word in words) or "-files0-from" in words:
            program.effects.add(Does.UNKNOWN)
            self.command.unread.append(self._text)
        for at, word in enumerate(tests):
            if word == "-delete":
                program.effects.add(Does.DESTROY)
                for path in found:
                    self._file(path, self.command.written)
            elif word in _FIND_WRITES:
                self._file("".join(tests[at + 1 : at + 2]), self.command.written)
            elif word in _FIND_RUNS:
                inner = tests[at + 1 :]
                inner = inner[: next((n for n, w in enumerate(inner) if w in (";", "+")), None)]
                program.effects.update([Does.DESTROY] * (inner[:1] == ["rm"]))
                program.effects.update([Does.UNKNOWN] * word.endswith("dir"))
                for path in found:
                    filled = (path if w == "{}" else w.replace("{}", UNKNOWN) for w in inner)
                    self._run(Run(tuple(filled), may_repeat=run.may_repeat), depth + 1)


def _found(roots: Sequence[str], tests: Sequence[str]) -> list[str]:
    """Globs for what `find` may act on. A name narrows them if it comes before every action."""
    acting = (n for n, w in enumerate(tests) if w in ("-delete", *_FIND_RUNS))
    before = tests[: next(acting, None)]
    is_narrowed = "-name" in before[:-1] and not {"-o", "-or", "-not", "!", ","} & set(tests)
    name = before[before.index("-name") + 1] if is_narrowed else "*"
    return [f"{root.rstrip('/')}{ALL_INSIDE}/{name}" for root in roots]


def _only_asks_about(words: Sequence[str]) -> bool:
    return list(words) in (["--version"], ["--help"])


def _with_input(name: str, given: _Arguments) -> tuple[str, ...]:
    """`xargs` adds the words that it reads to its command."""
    if name != "xargs":
        return tuple(given.rest)
    marks = [value for role, value in given.values if role is Role.TEXT and not value.isdigit()]
    return (*(UNKNOWN if any(m in w for m in marks) else w for w in given.rest), UNKNOWN)


class _Arguments:
    """A program's words, sorted by its label."""

    def __init__(
        self, label: ProgramLabel, words: Sequence[str], before_subcommand: bool = False
    ) -> None:
        self.label, self.words, self.rest = label, words, list(words)
        self.operands: list[str] = []
        self.values: list[tuple[Role, str]] = []
        self.effects: set[Does] = set()
        self.wraps = False
        """Whether `rest` is a command that it runs."""
        self._turned: set[Role] = set()
        # One option that takes a value, unknown to us, would hide which word is run.
        hides = Role.COMMAND in label.operands or label.operands[0] is Role.CODE
        self._is_strict = before_subcommand or label.interpreter or hides
        self._read_words(before_subcommand)
        self.values += zip(self._roles(), self.operands, strict=True)

    def _read_words(self, before_subcommand: bool) -> None:
        takes_options, roles = True, self.label.operands
        while self.rest and not self.wraps:
            word = self.rest[0]
            if takes_options and word.startswith("-") and word != "-":
                self._option(self.rest.pop(0))
                takes_options = word != "--"
            elif before_subcommand:
                return
            elif (
                roles[min(len(self.operands), len(roles) - 1)] is Role.COMMAND and not self._turned
            ):
                self.wraps = True
            elif self.rest.pop(0) or Role.CODE not in roles:  # As in BSD's `sed -i ''`.
                self.operands.append(word)
                self.effects.update(e for e, flags in self.label.flags.items() if word in flags)
                could_be_any_option = takes_options and word.startswith(UNKNOWN)
                if could_be_any_option and (self.label.flags or self.label.turns or self._writes):
                    self.effects.add(Does.UNKNOWN)
                takes_options = takes_options and not self.label.interpreter

    @property
    def _writes(self) -> bool:
        return not self.label.options.keys() <= {Role.TEXT, Role.READ}

    def _option(self, word: str) -> None:
        label = self.label
        listed = (*label.options.values(), *label.flags.values(), *label.turns.values())
        name, equals, value = word.partition("=")
        if UNKNOWN in name and any(listed) and not _keys_with(label.options, word[:2]):
            self.effects.add(Does.UNKNOWN)
        elif word.startswith("--") or (len(name) > 2 and any(name in each for each in listed)):
            if not self._take(name, value if equals else None) and equals:
                self.values += [(Role.READ, value)] * (label.operands[-1] is not Role.TEXT)
        else:
            for at, letter in enumerate(word[1:], 2):
                is_a_suffix = letter == "." and Role.WRITE in self._turned  # As in `sed -i.bak`.
                if is_a_suffix or self._take(f"-{letter}", word[at:] or None):
                    break

    def _take(self, option: str, attached: str | None) -> bool:
        """Whether it took a value."""
        effects, turned = _keys_with(self.label.flags, option), _keys_with(self.label.turns, option)
        roles = _keys_with(self.label.options, option)
        self.effects.update(effect for effect in effects if effect is not Does.LOCAL)
        self._turned.update(turned)
        if self._is_strict and not (effects or turned or roles or option == "--"):
            self.effects.add(Does.UNKNOWN)
        if Role.COMMAND in roles:
            self.rest[:0], self.wraps = [attached] if attached else [], True
        elif roles:
            is_exact = any(option in self.label.options[role] for role in roles)
            if (
                attached is None and not is_exact
            ):  # It may be another flag, and the next word a file.
                self.values += ((role, word) for role in roles for word in self.rest[:1])
                return False
            value = self.rest.pop(0) if attached is None and self.rest else attached or ""
            self.values += ((role, value) for role in roles)
        return bool(roles)

    def _roles(self) -> Iterator[Role]:
        roles, turned = self.label.operands, self._turned
        if Role.READ in turned:  # Its pattern or code came with an option.
            roles = (Role.READ,)
        if Role.SHELL in turned or Role.TEXT in turned:
            roles = (*turned - {Role.TEXT}, Role.TEXT)
        for changed in (role for role in (Role.WRITE, Role.TREE) if role in turned):
            roles = tuple(changed if role in (Role.READ, Role.WRITE) else role for role in roles)
        has_code = self.label.interpreter and any(role is Role.CODE for role, _ in self.values)
        for at in range(len(self.operands)):
            is_last = self.label.last and 0 < at == len(self.operands) - 1
            role = Role.TEXT if has_code else roles[min(at, len(roles) - 1)]
            yield self.label.last if self.label.last and is_last else role


def _keys_with(table: Mapping[Key, Sequence[str]], option: str) -> list[Key]:
    """A long option may be cut short, unless it is then another in full."""
    if exact := [key for key, options in table.items() if option in options]:
        return exact
    is_long = option.startswith("--") and len(option) > 2
    return [
        key for key, each in table.items() if is_long and any(o.startswith(option) for o in each)
    ]
