"""The server under stress."""

import contextlib
import http.client
import json
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import PATIENCE_SECONDS, Json, free_port, running

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
EMBEDDER = ["--embedding-model", "sentence-transformers/all-MiniLM-L6-v2"]


def ask(text: str, **options: object) -> Json:
    return {"messages": [{"role": "user", "content": text}], **options}


@dataclass
class Server:
    port: int
    pid: int

    @contextlib.contextmanager
    def send(self, path: str, body: Json | bytes | None = None) -> Iterator[http.client.HTTPConnection]:
        """Sends a request, and hangs up at the end of the block."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        with contextlib.closing(connection):
            payload = json.dumps(body).encode() if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, payload)
            yield connection

    def fetch(self, path: str, body: Json | bytes | None = None) -> tuple[int, bytes]:
        with self.send(path, body) as connection:
            response = connection.getresponse()
            return response.status, response.read()

    def metric(self, selector: str) -> float:
        """The sum of the samples whose line holds `selector`."""
        lines = self.fetch("/metrics")[1].decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if selector in line and not line.startswith("#"))

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def memory_mb(self, field: str = "VmRSS") -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


@contextlib.contextmanager
def serving(*flags: str, launcher: Sequence[str] = (), **variables: str) -> Iterator[Server]:
    """The default model, loaded, on a free loopback port."""
    port = free_port()
    command = [*launcher, os.environ["TEALIGHT_BIN"], "--port", str(port), "--log-level", "warn", *flags]
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        with running(command, variables, log, port) as pid:
            server = Server(port, pid)
            give_up = time.monotonic() + PATIENCE_SECONDS
            while server.fetch("/health")[0] != 200 and time.monotonic() < give_up:
                time.sleep(0.1)
            status, reply = server.fetch("/tokenize", {"prompt": "Hi"})
            if status != 200:
                raise RuntimeError(f"the model did not load: {reply!r}")
            yield server
            if "panicked" in log.read_text():
                raise RuntimeError("the server panicked")
