"""The proxy, in this process or as the command that users run."""

import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field

from injectscope.proxy.app import ProxyApp
from injectscope.proxy.server import serving
from injectscope.proxy.upstreams import Upstreams

INJECTSCOPE = [sys.executable, "-m", "injectscope"]


@dataclass
class Running:
    url: str = ""
    """The origin, without /v1."""
    notices: list = field(default_factory=list)
    handler: object = None


@contextmanager
def proxy_with(make_handler, upstream):
    """`make_handler` is given the function that takes notices."""
    proxy = Running()
    proxy.handler = make_handler(proxy.notices.append)
    upstreams = upstream if isinstance(upstream, Upstreams) else Upstreams.choose(upstream)
    with serving(ProxyApp(upstreams, proxy.handler, proxy.notices.append)) as proxy.url:
        yield proxy


@contextmanager
def proxy_process(*arguments):
    """`injectscope ARGUMENTS` without a command. Yields the process and the proxy's origin."""
    command = [*INJECTSCOPE, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = []
            while not (found := re.search(r"Listening on (\S+),", "".join(lines))):
                lines.append(process.stderr.readline())
                assert lines[-1], "".join(lines)
            yield process, found[1]
        finally:
            process.kill()
