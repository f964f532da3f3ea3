"""Serving on a thread, while the user's command runs or until a signal comes."""

from __future__ import annotations

import asyncio
import ipaddress
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from urllib.parse import urlsplit

import uvicorn

from injectscope.core.errors import InputError, UnavailableError
from injectscope.proxy.app import ProxyApp

LOOPBACK = "127.0.0.1"
GRACE_SECONDS = 25
"""For requests in flight at a stop. Kubernetes kills a process 30 seconds after it asks."""
_KEEP_ALIVE_SECONDS = 620
"""Longer than clients and load balancers keep a connection, so that they close it first."""
_SWITCH_SECONDS = 0.001
"""While a large output is parsed, other requests wait this long at each of their many steps."""


@contextmanager
def serving(app: ProxyApp, host: str = LOOPBACK, port: int = 0) -> Iterator[str]:
    """Yield the proxy's URL. When the block ends, requests in flight may finish first."""
    with _listen(host, port) as listener:
        url = _url(listener)
        port = listener.getsockname()[1]
        for address in app.upstreams.addresses:
            if address.port == port and address.host in ("localhost", "0.0.0.0", host, LOOPBACK):
                raise InputError(
                    f"The upstream {address} is this proxy itself. "
                    "Name the model's server with --upstream."
                )
        config = uvicorn.Config(
            app,
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",
            access_log=False,  # A query may hold a key.
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        server = uvicorn.Server(config)

        async def serve() -> None:
            try:
                await server.serve([listener])
            finally:
                await app.connections.close()

        thread = threading.Thread(target=lambda: asyncio.run(serve()), name="proxy", daemon=True)
        interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        thread.start()
        while not server.started:
            thread.join(0.005)
            if not thread.is_alive():
                raise UnavailableError("The proxy could not start.")
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
            sys.setswitchinterval(interval)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such address"
        raise InputError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = "::1" if ":" in host else LOOPBACK
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


_STOPS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")]
_HANG_UP = [s for s in _STOPS if s.name == "SIGHUP"]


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
def reloading(reload: Callable[[bool], None]) -> Iterator[None]:
    """Call it every second, and with True on SIGHUP, which then stops nothing."""
    orders: queue.SimpleQueue[bool | None] = queue.SimpleQueue()

    def watch() -> None:
        while True:
            try:
                if (is_ordered := orders.get(timeout=1)) is None:
                    return
            except queue.Empty:
                is_ordered = False
            reload(is_ordered)

    threading.Thread(target=watch, name="reload", daemon=True).start()
    before = {s: signal.signal(s, lambda *_: orders.put(True)) for s in _HANG_UP}
    try:
        yield
    finally:
        orders.put(None)
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _on_stop(act: Callable[[int], None]) -> Iterator[None]:
    heeded = [s for s in _STOPS if signal.getsignal(s) is not signal.SIG_IGN]  # As under nohup.
    heeded = [s for s in heeded if not (s in _HANG_UP and callable(signal.getsignal(s)))]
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
