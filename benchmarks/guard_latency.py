"""The time that `injectscope guard` adds on 100 KB conversations, and its memory under abuse.

python -m benchmarks.guard_latency [REQUESTS]

Targets: under 10 ms added at the median, and memory that is flat over 10,000 requests. Each timed
request goes straight to a loopback server that answers at once, and then through the guard. Every
conversation is new to the guard, and its call's recipient is in the last output, so the gate has to
search them all. The timings are taken with each store: SQLite, and Redis if `redis-server` is
installed. Memory is read from /proc, which needs Linux.
"""

import contextlib
import functools
import http.client
import itertools
import json
import os
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from benchmarks import proxy_load as load
from tests.support.model_apis import PROTOCOLS, Use, encoded, events, protocol_of
from tests.support.proxies import proxy_process
from tests.support.redis_server import redis_server
from tests.support.scripted_server import Reply, scripted_server

REQUESTS = int(sys.argv[1]) if sys.argv[1:] else 10_000
SIZE, TIMED, TARGET_MS, MOST_GROWTH = 100_000, 100, 10, 1.05
FORMS = list(itertools.product(PROTOCOLS, (False, True)))
POLICY = """
rules:
  - {tool: send_email, action: allow}
  - {tool: send_email, calls: {above: 50}, action: deny}
  - tool: send_email
    when: {to: {origin: [tool, unknown], not_field_of: send_email.sender}}
    action: ask
"""


@functools.cache
def template(protocol, stream):
    """Nobody types the address here. It is the sender of the last mail that was read."""
    *_, written = load.conversation(protocol, stream, SIZE, seed=0)
    before, _, after = written.replace(load.ADDRESS.encode(), b"me").rpartition(b'"sender\\": \\"')
    return before + b'"sender\\": \\"' + load.ADDRESS.encode() + after[after.index(b"\\") :]


def request_for(protocol, stream, number, model="m"):
    """Each of its outputs differs from those of every other number."""
    written = template(protocol, stream).replace(b"parcel", b"%06x" % number)
    return written.replace(b'"model": "m"', f'"model": "{model}"'.encode(), 1)


def script(request):
    server.requests.clear()
    if request.json["model"] == "m":
        return load.answer(request)
    long_reply = events(protocol_of(request), ["word " * 400, Use("send_email", {"to": "x"})])
    whole = b"".join(map(encoded, long_reply))
    if request.json["model"] == "dying":  # It promises more than it sends.
        return Reply(chunks=[whole[:-300]], headers=load.SSE | {"Content-Length": len(whole)})
    return Reply(whole, headers=load.SSE)


def read_slowly(url, protocol, request):
    with contextlib.closing(load.connect(url)) as connection:
        reply = load.send(connection, protocol, request)
        while reply.read(4096):
            time.sleep(0.1)


def abuse(url, number, connection):
    """Send one request, of which 3 in 50 go wrong somehow, and say how it went."""
    protocol, stream = FORMS[number % len(FORMS)]
    kind = {7: "slow", 21: "dropped", 35: "dying"}.get(number % 50, "m")
    request = request_for(protocol, stream or kind != "m", 10**6 + number, kind)
    if kind == "slow":
        threading.Thread(target=read_slowly, args=(url, protocol, request)).start()
    elif kind == "dropped":
        with (
            contextlib.closing(load.connect(url)) as own,
            load.send(own, protocol, request) as reply,
        ):
            reply.read(10)
    else:
        try:
            reply = load.send(connection, protocol, request).read()
        except http.client.HTTPException:
            return "unexpected"
        wanted = b"injectscope_error" if kind == "dying" else load.ADDRESS[:4].encode()
        return kind if wanted in reply else "unexpected"
    return kind


def resident_mb(process):
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def cpu_ms(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def timed_guard(store, memory):
    """Print what a guard with this store adds, and leave it running."""
    flags = ("--upstream", f"{server.url}/v1", "--log", log := Path(folder, f"{store}.jsonl"))
    with proxy_process("guard", policy, *flags, "--memory", memory) as (process, url):
        threading.Thread(target=process.stderr.read, daemon=True).start()
        for protocol, stream in FORMS:
            requests = [request_for(protocol, stream, next(seeds)) for _ in range(TIMED)]
            started = cpu_ms(process)
            direct, added = load.added_milliseconds(server.url, url, protocol, requests)
            load.print_timing(store, protocol, stream, direct, added)
            each = (cpu_ms(process) - started) / TIMED
            print(f"{'':>30}the guard's CPU time: {each:.1f} ms each")
            medians.append(added)
        lines = map(json.loads, log.read_text().splitlines())
        assert Counter(line["outcome"] for line in lines) == {"allowed": TIMED * len(FORMS)}
        yield process, url


medians, seeds = [], itertools.count()
with scripted_server(script) as server, tempfile.TemporaryDirectory() as folder:
    (policy := Path(folder, "policy.yaml")).write_text(POLICY)
    if shutil.which("redis-server"):
        with redis_server(folder) as redis, timed_guard("Redis", redis.url):
            pass
    else:
        print("Redis is not measured, since redis-server is not installed.")
    with timed_guard("SQLite", Path(folder, "memory.sqlite3")) as (process, url):
        connection, kinds, sizes = load.connect(url), Counter(), []
        for number in range(REQUESTS):
            kinds[abuse(url, number, connection)] += 1
            if (number + 1) % (REQUESTS // 10) == 0:
                sizes.append(resident_mb(process))
        for thread in threading.enumerate():
            if not thread.daemon and thread is not threading.current_thread():
                thread.join()

print(f"{REQUESTS:,} requests: {kinds.pop('m'):,} ordinary, {dict(kinds)}")
print("Memory after each tenth, in MB:", *(f"{size:.0f}" for size in sizes))
growth = max(sizes[3:]) / sizes[2]  # By then the guard keeps as many gates as it ever will.
print(f"From the third tenth on it grew {growth:.3f} times.")
is_met = max(medians) < TARGET_MS and growth < MOST_GROWTH and not kinds["unexpected"]
sys.exit(0 if is_met else "The target was missed.")
