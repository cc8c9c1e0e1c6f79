"""Gives a second to requests that need far more, and checks how soon each is answered and its work has stopped."""

import json
import sys
import time

from harness import Json
from subject import CHAT, COMPLETIONS, EMBEDDER, Server, ask, serving

TIMEOUT = 1.0
MOST_LATE = 0.5
MOST_EARLY = 0.2
# Of one core, in the second after the allowance.
MOST_BUSY = 0.1


def cases() -> dict[str, tuple[str, Json]]:
    options = [{"value": f"room {number}"} for number in range(255)]
    questions = [{"type": "choice", "instructions": "Which?", "choices": options}] * 180
    wide: Json = {"type": "object", "properties": {f"p{n}": {"type": "string"} for n in range(2000)}}
    wide["required"] = list(wide["properties"])
    return {
        "180 questions of 255 options": ("/v1/decisions", {"input": "Hi", "questions": questions}),
        "256 long prompts": (COMPLETIONS, {"prompt": [f"{n} " + "word " * 4000 for n in range(256)]}),
        "a schema of 2,000 properties": (CHAT, ask("Hi", guided_json=wide)),
        "a prompt of 8,000 tokens": (COMPLETIONS, {"prompt": [504] * 8000}),
        "128 choices": (CHAT, ask("Hi", n=128, ignore_eos=True)),
        "2,048 embeddings": ("/v1/embeddings", {"input": ["word " * 200] * 2048}),
    }


def overrun(server: Server, path: str, body: Json) -> tuple[int, float, float]:
    """The status, the seconds past the deadline, and how busy the server was afterwards."""
    payload, started = json.dumps(body).encode(), time.perf_counter()
    status, _ = server.fetch(path, payload)
    late = time.perf_counter() - started - TIMEOUT
    time.sleep(max(0, MOST_LATE - late))
    before = server.cpu_seconds()
    time.sleep(1)
    return status, late, server.cpu_seconds() - before


def newcomer_wait(server: Server) -> float:
    crowd = {"prompt": ["a", "b"], "n": 128, "max_tokens": 2000, "ignore_eos": True}
    with server.send(COMPLETIONS, crowd):
        time.sleep(2)
        started = time.perf_counter()
        status, reply = server.fetch(COMPLETIONS, {"prompt": "Hi", "max_tokens": 1})
        if status != 200:
            raise RuntimeError(f"the newcomer was refused: {reply!r}")
        return time.perf_counter() - started


def main() -> str | None:
    misses = []
    with serving("--preload", "--request-timeout", str(TIMEOUT), *EMBEDDER) as server:
        print("| request | status | late by, s | cores busy afterwards |\n|---|---|--:|--:|")
        for name, (path, body) in cases().items():
            status, late, busy = overrun(server, path, body)
            print(f"| {name} | {status} | {late:.2f} | {busy:.2f} |")
            if status >= 500 or late > MOST_LATE or busy > MOST_BUSY:
                misses.append(f"{name}: it did not stop within {MOST_LATE} s of its deadline")
            if late < -MOST_EARLY:
                misses.append(f"{name}: it ended before its deadline, so it shows nothing")
    with serving() as server:
        print(f"Beside a request for 256 answers, one token took {newcomer_wait(server):.2f} s")
    return "\n".join(misses) or None


if __name__ == "__main__":
    sys.exit(main())
