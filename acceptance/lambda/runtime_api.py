"""A Lambda Runtime API that notes when each piece of a response arrives. AWS's emulator joins them."""

import contextlib
import json
import queue
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import PATIENCE_SECONDS, Json


class RuntimeApi(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.events: queue.Queue[tuple[Json, float]] = queue.Queue()
        self.pieces: queue.Queue[bytes] = queue.Queue()

    def invoke(self, event: Json, timeout: float = PATIENCE_SECONDS) -> list[tuple[float, bytes]]:
        """Each piece of the response, with the seconds from the invocation to its arrival."""
        started = time.time()
        self.events.put((event, started + timeout))
        pieces = iter(lambda: self.pieces.get(timeout=PATIENCE_SECONDS), b"")
        return [(time.time() - started, piece) for piece in pieces]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: RuntimeApi

    def do_GET(self) -> None:
        if self.path.endswith("/extension/event/next"):
            threading.Event().wait()
        event, deadline = self.server.events.get()
        headers = {
            "Lambda-Runtime-Aws-Request-Id": "request-1",
            "Lambda-Runtime-Deadline-Ms": str(int(deadline * 1000)),
            "Lambda-Runtime-Invoked-Function-Arn": "arn:aws:lambda:us-east-1:000000000000:function:test",
        }
        self.answer(200, headers, event)

    def do_POST(self) -> None:
        if self.path.endswith("/extension/register"):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(200, {"Lambda-Extension-Identifier": "extension-1"}, {})
            return
        while size := int(self.rfile.readline(), 16):
            self.server.pieces.put(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        self.server.pieces.put(b"")
        self.answer(202, {}, {})

    def answer(self, status: int, headers: dict[str, str], body: Json) -> None:
        payload = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(payload))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(payload)


@contextlib.contextmanager
def serving() -> Iterator[RuntimeApi]:
    with RuntimeApi() as api:
        threading.Thread(target=api.serve_forever, daemon=True).start()
        try:
            yield api
        finally:
            api.shutdown()
