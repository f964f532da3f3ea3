"""The proxy, in this process or as the command that users run."""

import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field

from injectscope.proxy.app import ProxyApp
from injectscope.proxy.server import serving
from injectscope.proxy.upstreams import Upstreams
from tests.support.model_apis import answering
from tests.support.scripted_server import scripted_server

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


@contextmanager
def guard_with(script, policy, approvals=None, **options):
    """A guard in front of a scripted model. `script` may be a list of replies to give in order.

    The proxy that it yields has the `upstream` server and the `log` of decisions too.
    """
    from injectscope.enforcement.enforcer import Enforcer
    from injectscope.proxy.guarding.handler import GuardHandler

    def in_order(request):
        return script[request.number] if request.number < len(script) else ["Done."]

    enforcer = Enforcer(policy, log=(log := []).append, **options)
    with (
        scripted_server(answering(script if callable(script) else in_order)) as upstream,
        proxy_with(
            lambda notify: GuardHandler(enforcer, notify, approvals), f"{upstream.url}/v1"
        ) as proxy,
    ):
        proxy.upstream, proxy.log = upstream, log
        yield proxy
