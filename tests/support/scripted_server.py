"""A threaded loopback server whose replies come from a Python function.

    with scripted_server(lambda request: completion("hello")) as server:
        ...  # server.url is http://127.0.0.1:PORT, and server.requests is what arrived

The function returns a `Reply`, or any JSON value to be sent with status 200.
"""

import json
import socket
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    """With names in lower case."""
    json: object
    number: int
    """From 0, in order of arrival."""
    at: float

    @property
    def prompt(self):
        """Every message of a chat request, as one text."""
        return "\n".join(message.get("content") or "" for message in self.json["messages"])


@dataclass
class Reply:
    body: object = None
    """Text and bytes are sent as they are, anything else as JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    hang_up: bool = False
    chunks: Iterable[bytes] | None = None
    """Sent one by one in place of `body`, until they end or the client leaves."""


def completion(content, finish_reason="stop", *, model="scripted-1", usage=None, **message):
    """A chat completion. Other keywords, such as `tool_calls`, go into its message."""
    message = {"role": "assistant", "content": content, **message}
    return {
        "object": "chat.completion",
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": usage or {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
    }


def api_error(status, message, *, headers=None, **fields):
    """An error in OpenAI's shape. `fields` are `type`, `code` and `param`."""
    return Reply({"error": {"message": message, **fields}}, status, headers or {})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        length = int(self.headers.get("Content-Length", 0))
        if len(content := self.rfile.read(length)) < length:
            raise ConnectionResetError  # The client was killed in the middle of its request.
        headers = {name.lower(): value for name, value in self.headers.items()}
        with self.server.guard:
            body, number = json.loads(content) if content else None, len(self.server.requests)
            request = Request(self.command, self.path, headers, body, number, time.monotonic())
            self.server.requests.append(request)
        reply = self.server.script(request)
        self._send(reply if isinstance(reply, Reply) else Reply(reply))

    def do_GET(self):
        self.do_POST()

    def _send(self, reply):
        self.server.closing.wait(reply.delay)
        if reply.hang_up:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        body = reply.body if isinstance(reply.body, str | bytes) else json.dumps(reply.body)
        body = body.encode() if isinstance(body, str) else body
        length = {"Connection": "close"} if reply.chunks else {"Content-Length": len(body)}
        self.send_response(reply.status)
        for name, value in ({"Content-Type": "application/json"} | length | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        for chunk in reply.chunks or [body]:
            self.wfile.write(chunk)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.requests, self.errors = script, [], []
        self.guard, self.closing = threading.Lock(), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # A client may leave at any time.
            self.errors.append(sys.exception())


@contextmanager
def scripted_server(script):
    """Serve until the block ends. An exception in `script` is raised again then."""
    with _Server(script) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
    if server.errors:
        raise server.errors[0]
