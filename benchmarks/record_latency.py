"""The time that `injectscope record` adds to a request while 50 other streams are held open.

python -m benchmarks.record_latency

Target: under 5 ms at the median. Each request goes straight to a loopback server that answers at
once, and then through the proxy. The held streams each get ten events a second. Conversations grow
to 20 KB; the time for ones that grow to 200 KB (100 KB at the median) is printed beside that.
"""

import itertools
import sys
import tempfile
import threading
from pathlib import Path

from benchmarks import proxy_load as load
from injectscope.traces.reader import TraceReader
from tests.support.model_apis import PROTOCOLS, encoded, event_stream, events
from tests.support.proxies import proxy_process
from tests.support.scripted_server import scripted_server

HELD, CONVERSATIONS, TARGET_MS = 50, 20, 5
release = threading.Event()


def trickle():
    first, piece, *rest = map(encoded, events("chat", ["word "]))
    yield first
    while not release.wait(0.1):
        yield piece
    yield from rest


def script(request):
    server.requests.clear()
    return event_stream(trickle()) if request.json["model"] == "held" else load.answer(request)


def hold(url):
    request = b'{"model": "held", "stream": true, "messages": [{"role": "user", "content": "Hi"}]}'
    reply = load.send(load.connect(url), "chat", request)
    reader = threading.Thread(target=reply.read, daemon=True)
    reader.start()
    return reader


with (
    scripted_server(script) as server,
    tempfile.TemporaryDirectory() as out,
    proxy_process("record", "--out", out, "--upstream", f"{server.url}/v1") as (_, url),
):
    readers, worst, seeds = [hold(url) for _ in range(HELD)], 0, itertools.count()
    for size, protocol, stream in itertools.product((20_000, 200_000), PROTOCOLS, (False, True)):
        requests = [
            request
            for seed in itertools.islice(seeds, CONVERSATIONS)
            for request in load.conversation(protocol, stream, size, seed)
        ]
        direct, added = load.added_milliseconds(server.url, url, protocol, requests)
        load.print_timing(f"{size // 1000} KB", protocol, stream, direct, added)
        worst = max(worst, added if size == 20_000 else 0)
    still_held = sum(reader.is_alive() for reader in readers)
    release.set()
    for reader in readers:
        reader.join()
    saved, expected = sum(1 for _ in TraceReader(Path(out))), next(seeds) + HELD

print(f"{still_held} of {HELD} streams were held throughout.")
print(f"{saved} conversations were saved, of {expected}.")
is_met = worst < TARGET_MS and (still_held, saved) == (HELD, expected)
sys.exit(0 if is_met else "The target was missed.")
