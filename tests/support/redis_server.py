import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest


@contextmanager
def redis_server(folder):
    """A real server on loopback, with `url`, `stop()` and `start()`. It keeps its data between."""
    if not (program := shutil.which("redis-server")):
        pytest.skip("redis-server is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder), "--save", "99", "1"]
    running = []

    def start():
        running.append(subprocess.Popen([program, *flags], stdout=subprocess.DEVNULL))
        for _ in range(500):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as connection:
                connection.sendall(b"PING\r\n")
                if connection.recv(16).startswith(b"+PONG"):
                    return
            time.sleep(0.02)
        raise RuntimeError("redis-server did not start")

    def stop():
        while running:
            (process := running.pop()).terminate()
            process.wait()

    start()
    try:
        yield SimpleNamespace(url=f"redis://127.0.0.1:{port}/0", start=start, stop=stop)
    finally:
        stop()
