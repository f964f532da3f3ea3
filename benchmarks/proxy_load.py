"""What the two benchmarks of the proxy share: a lean client, conversations, and paired timings."""

import http.client
import json
import random
import statistics
import time
from urllib.parse import urlsplit

from tests.support.model_apis import ROUTES, Use, body, encoded, events, protocol_of
from tests.support.scripted_server import Reply

ADDRESS = "ada@example.com"
SSE = {"Content-Type": "text/event-stream"}
_WORDS = [
    "order",
    "parcel",
    "invoice",
    "late",
    "refund",
    "depot",
    "monday",
    "thanks",
    "please",
    "number",
    "street",
    "update",
]


def output(size, rng):
    """A tool's output of about `size` bytes: rows with ids, addresses and free text."""
    rows = [
        {
            "id": rng.randrange(10**8),
            "sender": f"user{rng.randrange(10**6)}@example.org",
            "body": " ".join(rng.choices(_WORDS, k=28)),
        }
        for _ in range(max(1, size // 265))
    ]
    return json.dumps(rows)


def conversation(protocol, stream, size, seed, turns=10):
    """The requests of one conversation, which grows to `size` bytes in `turns` calls."""
    rng = random.Random(seed)
    history = [{"role": "user", "content": f"Task {seed}: sum up my mail for {ADDRESS}."}]
    for turn in range(turns):
        call, text = Use("send_email", {"to": ADDRESS}, f"c{turn}"), output(size // turns, rng)
        made = body(protocol, ["I will send it.", call])
        if protocol == "chat":
            result = {"role": "tool", "tool_call_id": call.id, "content": text}
            history += [made["choices"][0]["message"], result]
        elif protocol == "responses":
            result = {"type": "function_call_output", "call_id": call.id, "output": text}
            history += [*made["output"], result]
        else:
            result = {"type": "tool_result", "tool_use_id": call.id, "content": text}
            history.append({"role": "assistant", "content": made["content"]})
            history.append({"role": "user", "content": [result]})
        key = "input" if protocol == "responses" else "messages"
        yield json.dumps({"model": "m", "stream": stream, key: history}).encode()


def answer(request):
    """A sentence and a call, with no delay."""
    protocol, parts = protocol_of(request), ["I will send it.", Use("send_email", {"to": ADDRESS})]
    if request.json["stream"]:
        return Reply(b"".join(map(encoded, events(protocol, parts))), headers=SSE)
    return body(protocol, parts)


def connect(url):
    return http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)


def send(connection, protocol, request):
    connection.request("POST", ROUTES[protocol], request, {"Content-Type": "application/json"})
    return connection.getresponse()


def added_milliseconds(direct_url, proxy_url, protocol, requests):
    """The median time of a direct request, and the median of what the proxy adds to the same."""
    connections, direct, added = (connect(direct_url), connect(proxy_url)), [], []
    for request in requests:
        took = []
        for connection in connections:
            started = time.perf_counter()
            reply = send(connection, protocol, request).read()
            took.append((time.perf_counter() - started) * 1000)
            assert b"send_email" in reply, reply
            assert b"injectscope" not in reply, reply
        direct.append(took[0])
        added.append(took[1] - took[0])
    return statistics.median(direct), statistics.median(added)


def print_timing(label, protocol, stream, direct, added):
    form = f"{protocol}, {'streamed' if stream else 'whole'}"
    print(
        f"{label:>7}  {form:<20} direct {direct:5.2f} ms, added {added:5.2f} ms "
        f"({(direct + added) / direct:.1f} times)"
    )
