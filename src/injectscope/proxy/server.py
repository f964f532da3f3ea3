"""Serving the application on a thread of its own."""

from __future__ import annotations

import asyncio
import ipaddress
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from injectscope.core.errors import InputError, UnavailableError
from injectscope.proxy.app import ProxyApp

LOOPBACK = "127.0.0.1"
GRACE_SECONDS = 25
"""For requests in flight at a stop. Kubernetes kills a process 30 seconds after it asks."""
_KEEP_ALIVE_SECONDS = 620
"""Longer than clients and load balancers keep a connection, so that they close it first."""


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
