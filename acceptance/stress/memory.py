"""Sends the requests that take most memory to a server of 512 MB, alone and then at once, and checks its peak."""

import argparse
import collections
import contextlib
import functools
import json
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from cgroup import capped
from harness import Json
from subject import CHAT, COMPLETIONS, EMBEDDER, Server, ask, serving

EMBEDDINGS = "/v1/embeddings"
SIZE_MB = 512
# A function shares its memory with the Web Adapter.
FUNCTION_SHARE_MB = 448
LAMBDA = {"AWS_LAMBDA_FUNCTION_NAME": "f", "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(SIZE_MB)}
CLIENTS = 16

Requests = list[tuple[str, Json]]


def fill_cache(server: Server) -> None:
    """Reads new prompts until the prefix cache has no unused page."""
    for _ in range(20):
        unused = server.metric("kv_pages_capacity") - server.metric("kv_pages_cached")
        if unused < 16:
            return
        prompts = [[100 + prompt] * 128 for prompt in range(int(unused) // 8)]
        server.fetch(COMPLETIONS, {"prompt": prompts, "max_tokens": 0, "cache_salt": str(time.time())})
    raise RuntimeError("the prefix cache did not fill")


def cases(server: Server) -> dict[str, Requests]:
    [wide] = json.loads(server.fetch("/tokenize", {"prompt": "-" * 64})[1])["tokens"]
    scored = {"logprobs": True, "top_logprobs": 20, "ignore_eos": True}
    options = [{"value": f"room {number}"} for number in range(255)]
    question = {"type": "choice", "instructions": "Which?", "choices": options}

    def schema(seed: int) -> tuple[str, Json]:
        return CHAT, ask("Hi", max_tokens=4, guided_json={"enum": [f"{seed}-{n}" for n in range(20_000)]})

    def echo(tokens: int, **more: object) -> tuple[str, Json]:
        return COMPLETIONS, {"prompt": [wide] * tokens, "echo": True, "max_tokens": 0, **more}

    return {
        "64 schemas, each an enum of 20,000": [schema(seed) for seed in range(64)],
        "128 choices with 20 alternatives": [(CHAT, ask("Hi", n=128, max_tokens=180, **scored))],
        "echoes of wide tokens": [echo(8000, n=128), echo(3000, n=128), echo(3000, n=128, stream=True)],
        "scored echoes": [echo(180, n=128, logprobs=20), echo(180, n=128, logprobs=20, stream=True)],
        "bodies of 6 MB": [(CHAT, ask("Hi", max_tokens=1, padding="x" * 6_000_000))] * 16,
        "490,000 JSON values": [(CHAT, ask("Hi", guided_json={"enum": [0] * 490_000}))] * 16,
        "tokenizing": [
            ("/tokenize", {"prompt": text}) for text in (" " * 6_000_000, " " * 1_000_000, "7" * 130_000)
        ],
        "detokenizing": [("/detokenize", {"tokens": [wide] * 131_000})] * 8,
        "256 prompts, the last too long": [
            (COMPLETIONS, {"prompt": ["7" * 8000] * 255 + ["-" * 9000 + "7 " * 5000]})
        ],
        "a decision with 255 options": [("/v1/decisions", {"input": "Hi", "questions": [question] * 4})],
        "embeddings": [
            (EMBEDDINGS, {"input": ["word " * 300] * 8}),
            (EMBEDDINGS, {"input": [[1000] * 499_000]}),
        ],
    }


def send_all(server: Server, requests: Requests, clients: int) -> str:
    """Counts the statuses. A request may be refused, but none may fail."""
    with ThreadPoolExecutor(clients) as pool:
        statuses = collections.Counter(pool.map(lambda request: server.fetch(*request)[0], requests))
    if not set(statuses) <= {200, 400, 429}:
        raise RuntimeError(f"a request failed: {statuses}")
    return ", ".join(f"{count} of {status}" for status, count in sorted(statuses.items()))


def stall(server: Server, unread: tuple[str, Json]) -> str:
    """Holds the most connections, with the largest headers, beside replies that nobody reads."""
    with contextlib.ExitStack() as held:
        for _ in range(4):
            held.enter_context(server.send(*unread)).getresponse()
        for _ in range(900):
            connection = held.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            connection.sendall(b"GET /health HTTP/1.1\r\ncookie: " + b"x" * 60_000)
        time.sleep(1)
    return "held"


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--container", action="store_true", help="take the size from the cgroup, not from Lambda"
    )
    is_container = parser.parse_args().container
    limit_mb, variables = (SIZE_MB, {}) if is_container else (FUNCTION_SHARE_MB, LAMBDA)
    flags = [*EMBEDDER, "--client-timeout", "600"]
    with capped(limit_mb) as launcher, serving(*flags, launcher=launcher, **variables) as server:
        if is_container and not launcher:
            return "--container needs a cgroup"

        def row(name: str, run: Callable[[], str]) -> None:
            fill_cache(server)
            print(f"| {name} | {run()} | {server.memory_mb('VmHWM'):.0f} |", flush=True)

        print("| with a full prefix cache | replies | peak so far, MB |\n|---|---|--:|")
        row("nothing more", lambda: "")
        every = cases(server)
        row("stalled clients", lambda: stall(server, every["scored echoes"][0]))
        for name, requests in every.items():
            row(name, functools.partial(send_all, server, requests, 1))
        mixed = [
            requests[index] for index in range(16) for requests in every.values() if index < len(requests)
        ]
        row(f"all of them, from {CLIENTS} clients", lambda: send_all(server, mixed, CLIENTS))
        peak = server.memory_mb("VmHWM")
        if server.fetch(CHAT, ask("Hi", max_tokens=4))[0] != 200:
            return "the server no longer answers"
    return f"the peak was over {limit_mb} MB" if peak > limit_mb else None


if __name__ == "__main__":
    sys.exit(main())
