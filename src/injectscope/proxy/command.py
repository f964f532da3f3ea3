"""Running the user's command behind the proxy, or waiting to be stopped."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from urllib.parse import urlsplit

from injectscope.core.errors import InputError

_STOPS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")]


def run_command(command: Sequence[str], variables: Mapping[str, str], proxy_url: str) -> int:
    """Its exit status as a shell gives it. A signal that would stop us is passed on to it."""
    environment = {**os.environ, **variables, **_bypassing_http_proxy(proxy_url)}
    process: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int) -> None:
        if process is None:
            early.append(number)
        elif not _came_from_the_terminal(number):
            process.send_signal(number)

    with _on_stop(pass_on):
        try:
            process = subprocess.Popen(command, env=environment)
        except OSError as error:
            raise InputError(f'The command "{command[0]}" cannot run: {error.strerror}.') from None
        for number in early:
            process.send_signal(number)
        status = process.wait()
    return status if status >= 0 else 128 - status


def wait_for_stop(ready: Callable[[], None]) -> None:
    """`ready` is called once a signal would be a clean stop."""
    received: list[int] = []
    with _on_stop(received.append):
        ready()
        while not received:
            time.sleep(0.1)


@contextmanager
def _on_stop(act: Callable[[int], None]) -> Iterator[None]:
    heeded = [s for s in _STOPS if signal.getsignal(s) is not signal.SIG_IGN]  # As under nohup.
    before = {s: signal.signal(s, lambda number, _: act(number)) for s in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _came_from_the_terminal(number: int) -> bool:
    """Ctrl-C reaches the command by itself, and many programs take a second one as "quit now"."""
    if signal.Signals(number).name not in ("SIGINT", "SIGQUIT"):
        return False
    if os.name == "nt":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _bypassing_http_proxy(proxy_url: str) -> dict[str, str]:
    if not any(name.lower() in ("http_proxy", "all_proxy") for name in os.environ):
        return {}
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    hosts = (
        listed if listed == "*" else ",".join(filter(None, (listed, urlsplit(proxy_url).hostname)))
    )
    return {"no_proxy": hosts, "NO_PROXY": hosts}
