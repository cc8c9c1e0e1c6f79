"""Processes, events and replies shared by the Lambda and S3 tests. Everything stays on loopback."""

import base64
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "an-acceptance-test-key"
PATIENCE_SECONDS = 300
# What ends the status and headers that open a streamed Lambda response.
PRELUDE_END = b"\0" * 8
# A Dockerfile's ${ARGUMENT:+text}.
IF_SET = re.compile(r"\$\{(\w+):\+(.*?)\}")

Json = dict[str, Any]
Variables = Mapping[str, str]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_for(condition: Callable[[], object]) -> None:
    give_up = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > give_up:
            raise TimeoutError("the condition never held")
        time.sleep(0.05)


def environment(variables: Variables) -> dict[str, str]:
    """The caller's environment with no way to reach a real AWS account."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "TEALIGHT_"))}
    offline = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    return {**kept, **offline, **variables}


def tealight(*arguments: str | Path, variables: Variables | None = None) -> subprocess.CompletedProcess[str]:
    command = [os.environ["TEALIGHT_BIN"], *arguments]
    env = environment(variables or {})
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=900, check=False)


@contextlib.contextmanager
def running(command: Sequence[str | Path], variables: Variables, log: Path, port: int) -> Iterator[int]:
    """Runs `command` for the length of the block, which gets its process id once it listens on `port`."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, env=environment(variables), stdout=output, stderr=output, start_new_session=True
        )
    try:
        give_up = time.monotonic() + PATIENCE_SECONDS
        while not is_listening(port):
            if process.poll() is not None or time.monotonic() > give_up:
                raise RuntimeError(f"{command[0]} did not start")
            time.sleep(0.02)
        yield process.pid
    finally:
        kill_tree(process.pid)
        process.wait()
        print(log.read_text(errors="replace")[-4000:])


def kill_tree(pid: int) -> None:
    """The emulator puts its children in a process group of their own."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
        for child in children(pid):
            kill_tree(child)
        os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def crawling(pid: int) -> Iterator[None]:
    """Lets a process run a twentieth of the time, so that a little work lasts long enough to be cut short."""
    over = threading.Event()

    def pace() -> None:
        with contextlib.suppress(ProcessLookupError):
            while not over.wait(0.005):
                os.kill(pid, signal.SIGSTOP)
                over.wait(0.095)
                os.kill(pid, signal.SIGCONT)

    pacer = threading.Thread(target=pace)
    pacer.start()
    try:
        yield
    finally:
        over.set()
        pacer.join()


def children(pid: int) -> list[int]:
    found = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{pid}\n" in status.read_text():
                found.append(int(status.parent.name))
    return found


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def post(url: str, body: Json) -> tuple[int, bytes]:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    try:
        with urllib.request.urlopen(request, timeout=PATIENCE_SECONDS) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def chat(question: str = "What is the capital of France?", **options: Any) -> Json:
    return {
        "messages": [{"role": "user", "content": question}],
        "temperature": 0,
        "max_tokens": 12,
        **options,
    }


def url_event(
    path: str,
    body: Json | bytes | None,
    key: str | None = KEY,
    headers: Variables | None = None,
    method: str | None = None,
) -> Json:
    """What Lambda makes of a request to a Function URL (payload format 2.0)."""
    authorization = {"authorization": f"Bearer {key}"} if key else {}
    host = "example.lambda-url.us-east-1.on.aws"
    http = {
        "method": method or ("GET" if body is None else "POST"),
        "path": path,
        "protocol": "HTTP/1.1",
        "sourceIp": "192.0.2.1",
        "userAgent": "test",
    }
    event = {
        "version": "2.0",
        "rawPath": path,
        "rawQueryString": "",
        "headers": {"host": host, "content-type": "application/json", **authorization, **(headers or {})},
        "requestContext": {"domainName": host, "http": http, "timeEpoch": int(time.time() * 1000)},
        "isBase64Encoded": isinstance(body, bytes),
    }
    if body is not None:
        event["body"] = base64.b64encode(body).decode() if isinstance(body, bytes) else json.dumps(body)
    return event


@dataclass
class Reply:
    status: int
    headers: dict[str, str]
    body: bytes

    @classmethod
    def from_stream(cls, payload: bytes) -> "Reply":
        prelude, end, body = payload.partition(PRELUDE_END)
        if not end:
            raise ValueError(f"not a streamed response: {payload[:300]!r}")
        head = json.loads(prelude)
        return cls(head["statusCode"], head["headers"], body)

    def json(self) -> Any:
        return json.loads(self.body)

    def chunks(self) -> list[Json]:
        """The events of a stream, which must have ended with [DONE]."""
        *events, last = [line[6:] for line in self.body.splitlines() if line.startswith(b"data: ")]
        if last != b"[DONE]":
            raise ValueError(f"the stream was cut after {last!r}")
        return [json.loads(event) for event in events]


def image_variables(dockerfile: str, **arguments: str) -> dict[str, str]:
    """What a Dockerfile's ENV lines set, given these build arguments."""
    text = (ROOT / dockerfile).read_text().replace("\\\n", " ")
    lines = IF_SET.sub(lambda found: found[2] if arguments.get(found[1]) else "", text).splitlines()
    pairs = [pair for line in lines if line.startswith("ENV ") for pair in line.split()[1:]]
    return dict(pair.split("=", 1) for pair in pairs)
