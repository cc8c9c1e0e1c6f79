"""Starts $TEALIGHT_BIN on a free loopback port, for the tests and the measurements here."""

import contextlib
import json
import os
import subprocess
import threading
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
RERANK_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
KEY = "a-client-test-key"
LISTENING = "listening on "


@dataclass(frozen=True)
class Server:
    root: str

    @property
    def base_url(self) -> str:
        return f"{self.root}/v1"

    def post(self, path: str, body: dict[str, Any]) -> Any:
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
        request = urllib.request.Request(self.root + path, json.dumps(body).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=900) as reply:
            return json.load(reply)


@contextlib.contextmanager
def launch(*flags: str) -> Iterator[Server]:
    program = os.environ.get("TEALIGHT_BIN", "tealight")
    command = [program, "--host", "127.0.0.1", "--port", "0", "--api-key", KEY, "--log-level", "info", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            assert process.stdout
            before = ""
            for line in process.stdout:
                if LISTENING in line:
                    break
                before += line
            else:
                raise RuntimeError(f"tealight did not start:\n{before}")
            # A full pipe would stop the server.
            threading.Thread(target=process.stdout.read, daemon=True).start()
            yield Server(line.split(LISTENING)[1].split()[0].rstrip('"}'))
        finally:
            process.kill()
