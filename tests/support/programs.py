"""Finding and starting real server programs, and the folder that keeps what tests download."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from filelock import FileLock

_STARTUP_SECONDS = 180


def cache_folder():
    """The same folder as in scripts/install-servers."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("INJECTSCOPE_TEST_CACHE") or base / "injectscope-tests")


def cached(name, build):
    """The cached file or folder `name`. `build(path)` makes it once, however many processes ask."""
    path = cache_folder() / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"), tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            if not path.exists():
                build(Path(scratch) / path.name)
                (Path(scratch) / path.name).rename(path)
    return path


def find_program(name, installed_with=None):
    """The program's path, from scripts/install-servers or PATH. Without it the test is skipped."""
    installed = cache_folder() / "servers" / (installed_with or name) / "bin"
    found = shutil.which(name, path=installed) or shutil.which(name)
    if found is None:
        pytest.skip(f"{name} is not installed: run scripts/install-servers")
    return found


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class ServerDidNotStartError(RuntimeError):
    pass


@contextmanager
def serving(command, ready_url, environment=None):
    """Run `command` until the block ends. The block starts once `ready_url` answers 200."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [str(part) for part in command],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | (environment or {}),
        )
        try:
            if not _becomes_ready(process, ready_url):
                log.seek(0)
                raise ServerDidNotStartError(log.read().decode(errors="replace")[-3000:])
            yield
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _becomes_ready(process, url):
    deadline = time.monotonic() + _STARTUP_SECONDS
    with httpx.Client(trust_env=False, verify=False) as client:  # Plain HTTP: load no certificates.
        while process.poll() is None and time.monotonic() < deadline:
            try:
                if client.get(url).status_code == 200:
                    return True
            except httpx.TransportError:
                pass
            time.sleep(0.05)
    return False
