"""Keeps the gate loaded between a coding agent's events, on a socket that only its user can reach.

All that it knows is in the gate's memory too, so it may end at any time. It does so when it has
been idle, when injectscope changes on disk, and when its socket is removed.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from injectscope.hooks.client import Options

if TYPE_CHECKING:
    from injectscope.hooks.guard import HookGuard

IDLE_SECONDS = 900
_LOOK_SECONDS, _HANDOVER_SECONDS = 1.0, 2.0
_PACKAGE = Path(__file__).parents[1]


def _stamps(paths: Iterable[Path]) -> dict[Path, tuple[int, ...]]:
    stamps: dict[Path, tuple[int, ...]] = dict.fromkeys(paths, ())
    for path in stamps:
        with suppress(OSError):
            found = path.stat()
            stamps[path] = found.st_ino, found.st_size, found.st_ctime_ns
    return stamps


class Resident:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._guard: HookGuard | None = None
        deciding = (_PACKAGE / name for name in ("core", "gate", "enforcement", "hooks"))
        sources = (
            p for folder in deciding for p in folder.rglob("*") if p.suffix in (".py", ".yaml")
        )
        # Taken before they are read, so that no edit falls between the two.
        self._sources = _stamps(sources)
        self._policies: dict[Path, tuple[int, ...]] = {}

    def answer(self, connection: socket.socket) -> bool:
        """Whether it may go on. If it hangs, the alarm ends it, and the client starts another."""
        signal.alarm(int(self._options.deadline) + 1)
        with connection, suppress(OSError):
            with connection.makefile("rb") as stream:
                project, event = stream.readline(), stream.read()
            try:
                reply = {"output": self._current_guard().answer(event, json.loads(project))}
            except Exception as error:
                is_ours = type(error).__module__.startswith("injectscope")
                reply = {"problem": str(error) if is_ours else f"{error!r:.300}"}
            connection.sendall(json.dumps(reply).encode() + b"\n")
        signal.alarm(0)
        return self._guard is not None

    def _current_guard(self) -> HookGuard:
        """An edit that breaks the policy blocks. The old one does not stand in for it."""
        from injectscope.hooks.guard import HookGuard

        names = [self._options.policy, *self._options.policy.split("+")]
        policies = _stamps(map(Path, names))
        if not self._guard or policies != self._policies or self._guard.has_lost_its_memory:
            self._guard = None
            self._guard, self._policies = HookGuard(self._options), policies
        return self._guard

    def serve(self, address: Path) -> None:
        with socket.socket(socket.AF_UNIX) as listener:
            address.unlink(missing_ok=True)
            listener.bind(address.name)
            listener.listen(128)
            listener.settimeout(_LOOK_SECONDS)
            own, used = _stamps([address]), time.monotonic()
            while _stamps(own) == own and time.monotonic() - used < IDLE_SECONDS:
                with suppress(TimeoutError):
                    connection, _ = listener.accept()
                    if _stamps(self._sources) != self._sources or not self.answer(connection):
                        connection.close()
                        break
                    used = time.monotonic()
            address.unlink(missing_ok=True)


def main(address: Path, options: Options) -> None:
    os.umask(0o077)
    resident = Resident(options)
    if resident.answer(socket.socket(fileno=os.dup(0))):
        with suppress(Timeout), FileLock(address.with_suffix(".lock"), _HANDOVER_SECONDS):
            address.with_suffix(".pid").write_text(str(os.getpid()))
            resident.serve(address)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Options.parse(sys.argv[2:]))
