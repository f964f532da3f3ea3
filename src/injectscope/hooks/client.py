"""The process that an agent starts for each event. It passes the event on and prints the answer.

Loading the gate takes far longer than deciding, so a resident process keeps it loaded. Whatever
goes wrong here or there, the status is 2, which is the only one with which every agent blocks.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import stat
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from injectscope.core.state import state_folder

BLOCKS, ONLY_WARNS = 2, 1
DEADLINE_SECONDS = 20.0
PLACE_VARIABLES = ("HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME")
"""They say where an agent's settings are."""
_LARGEST_EVENT = 128 * 1024 * 1024


class HookError(Exception):
    pass


class Options(NamedTuple):
    policy: str
    agent: str = ""
    watch: bool = False
    log: str = ""
    log_content: bool = False
    deadline: float = DEADLINE_SECONDS

    @classmethod
    def parse(cls, words: Sequence[str]) -> Options:
        given, policies, rest = dict[str, str](), [], iter(words)
        for word in rest:
            name, equals, value = word.partition("=")
            if name in ("--agent", "--log", "--deadline"):
                given[name] = value if equals else next(rest, "")
            elif word in ("--watch", "--log-content"):
                given[word] = word
            else:
                policies.append(word)
        if len(policies) != 1 or policies[0].startswith("-") or "" in given.values():
            raise HookError("its command is wrong. See `injectscope hook --help`.")
        seconds = given.get("--deadline", str(DEADLINE_SECONDS))
        if not (seconds.replace(".", "", 1).isdecimal() and 0 < float(seconds) < 3600):
            raise HookError("--deadline must be a number of seconds, above 0 and below 3600.")
        agent, log = given.get("--agent", ""), given.get("--log", "")
        watch, log_content = "--watch" in given, "--log-content" in given
        return cls(policies[0], agent, watch, log, log_content, float(seconds)).anchored()

    def anchored(self) -> Options:
        """An agent starts its hooks in whichever folder the model has chosen."""

        def absolute(name: str) -> str:
            return str(Path(name).expanduser().absolute())

        parts = [self.policy] if Path(self.policy).is_file() else self.policy.split("+")
        policy = "+".join(absolute(p) if Path(p).suffix or "/" in p else p for p in parts)
        return self._replace(policy=policy, log=self.log and absolute(self.log))

    def words(self) -> list[str]:
        deadline = "" if self.deadline == DEADLINE_SECONDS else f"{self.deadline:f}"
        valued = {"--agent": self.agent, "--log": self.log, "--deadline": deadline}
        flags = ["--watch"] * self.watch + ["--log-content"] * self.log_content
        return [self.policy, *(w for pair in valued.items() if pair[1] for w in pair), *flags]


def answer_event(words: Sequence[str]) -> int:
    try:
        options = Options.parse(words)
        with _deadline(options.deadline):
            sys.stdout.write(_answer(options))
            sys.stdout.flush()
    except (HookError, OSError, ValueError) as error:
        is_watching = "--watch" in words
        outcome = "could not judge this" if is_watching else "blocked this"
        print(f"injectscope {outcome}, since its hook failed: {error}", file=sys.stderr)
        return ONLY_WARNS if is_watching else BLOCKS
    return 0


@contextlib.contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    """This process only waits, so the signal always gets through."""

    def give_up(*_: object) -> None:
        raise HookError(f"it had no answer within {seconds:g} seconds.")

    earlier = signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def _answer(options: Options) -> str:
    if len(event := sys.stdin.buffer.read(_LARGEST_EVENT + 1)) > _LARGEST_EVENT:
        raise HookError("the event is too large to be read.")
    # Gemini CLI sets both, and Codex neither.
    project = os.environ.get("GEMINI_PROJECT_DIR") or os.environ.get("CLAUDE_PROJECT_DIR", "")
    request = json.dumps(project).encode() + b"\n" + event
    address = resident_address(options)
    reply = _from_resident(address, request, options.deadline / 2)
    reply = reply or _from_new_process(address, request, options)
    if "problem" in reply:
        raise HookError(reply["problem"])
    return reply["output"]


def resident_address(options: Options) -> Path:
    """Each installation and each set of options has a resident of its own."""
    folder = state_folder() / "hooks"
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise HookError(f"{folder} must be a folder that only you can use. Remove it.")
    places = [os.environ.get(name) for name in PLACE_VARIABLES]
    key = json.dumps([sys.executable, __file__, options, places]).encode()
    return folder / f"{zlib.crc32(key):08x}{zlib.adler32(key):08x}.socket"


def _from_resident(address: Path, request: bytes, seconds: float) -> dict[str, str] | None:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(seconds)
            with contextlib.chdir(address.parent):  # A socket's name may have only 100 bytes.
                connection.connect(address.name)
            return _exchange(connection, request)
    except OSError:
        return None


def _from_new_process(address: Path, request: bytes, options: Options) -> dict[str, str]:
    """It answers this event, and then stays as the resident."""
    import subprocess

    ours, theirs = socket.socketpair()
    # With -P and another folder, no file of the agent's can stand in for a module.
    command = [sys.executable, "-P", "-m", "injectscope.hooks.resident", str(address)]
    with ours:
        with theirs:
            process = subprocess.Popen(
                [*command, *options.words()],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=address.parent,
                env={**os.environ, "INJECTSCOPE_STATE": str(address.parents[1])},
                start_new_session=True,
            )
        try:
            if reply := _exchange(ours, request):
                return reply
        except HookError:
            process.kill()
            raise
    raise HookError("the process that decides ended without an answer.")


def _exchange(connection: socket.socket, request: bytes) -> dict[str, str] | None:
    connection.sendall(request)
    connection.shutdown(socket.SHUT_WR)
    with connection.makefile("rb") as stream:
        line = stream.readline()
    return dict(json.loads(line)) if line.endswith(b"\n") else None
