"""Sends requests past the limits beside a running stream, prints what each cost, and fails if it is too much."""

import itertools
import json
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import Json
from subject import CHAT, Server, ask, serving

MB = 1_000_000
ROUNDS = 5
FLOOD_CLIENTS = 64
MAX_MS = 100
MAX_GROWTH_MB = 450


def cases() -> dict[str, Json]:
    wide = {"type": "object", "properties": {f"p{n}": {"type": "string"} for n in range(20_000)}}
    return {
        "5 MB prompt of words": ask("word " * MB),
        "5 MB prompt of one word": ask("a" * 5 * MB),
        "500 kB prompt of words": ask("word " * (MB // 10)),
        "500 kB prompt of one word": ask("ab" * (MB // 4)),
        "256 prompts, the last too long": {"prompt": ["word " * 4000] * 255 + ["word " * 9000]},
        "7 MB body": ask("word " * (7 * MB // 5)),
        "1.9 million JSON values": ask("Hi", guided_json=[0] * 1_900_000),
        "490,000 JSON values": ask("Hi", guided_json={"enum": [0] * 490_000}),
        "4,096 messages": {"messages": [{"role": "user", "content": "Hi"}] * 4096},
        "schema of 20,000 properties": ask("Hi", guided_json=wide),
    }


class Stream(threading.Thread):
    """Notes when each event of an endless answer arrives."""

    def __init__(self, server: Server) -> None:
        super().__init__(daemon=True)
        self.server = server
        self.arrivals: list[float] = []
        self.done = False

    def run(self) -> None:
        body = ask("Tell a story.", stream=True, ignore_eos=True, logprobs=True, max_tokens=8000)
        with self.server.send(CHAT, body) as connection:
            for line in connection.getresponse():
                if self.done:
                    return
                if line.startswith(b"data:"):
                    self.arrivals.append(time.perf_counter())

    def longest_gap_ms(self, since: float) -> float:
        times = [since, *(at for at in self.arrivals if at > since), time.perf_counter()]
        return max(later - earlier for earlier, later in itertools.pairwise(times)) * 1000


def refusal_ms(server: Server, body: bytes) -> float:
    started = time.perf_counter()
    status, reply = server.fetch("/v1/completions" if body.startswith(b'{"prompt"') else CHAT, body)
    if not 400 <= status < 500:
        raise RuntimeError(f"not refused: {status} {reply[:200]!r}")
    return (time.perf_counter() - started) * 1000


def main() -> str | None:
    bodies = {name: json.dumps(body).encode() for name, body in cases().items()}
    with serving() as server:
        stream = Stream(server)
        stream.start()
        time.sleep(0.5)
        since = time.perf_counter()
        time.sleep(0.5)
        print("| request | refused in, ms | the stream's longest gap, ms |\n|---|---|---|")
        print(f"| none | | {stream.longest_gap_ms(since):.0f} |")
        misses = []
        for name, body in bodies.items():
            since = time.perf_counter()
            median = statistics.median(refusal_ms(server, body) for _ in range(ROUNDS))
            gap = stream.longest_gap_ms(since)
            print(f"| {name} | {median:.0f} | {gap:.0f} |")
            if "prompt" in name and median >= MAX_MS:
                misses.append(f"{name}: the refusal took {MAX_MS} ms or more")
            if gap >= MAX_MS:
                misses.append(f"{name}: the stream stalled for {MAX_MS} ms or more")
        if not stream.is_alive():
            misses.append("the stream ended early")
        stream.done = True
        stream.join()

        before = server.memory_mb()
        with ThreadPoolExecutor(FLOOD_CLIENTS) as pool:
            list(pool.map(lambda body: refusal_ms(server, body), [*bodies.values()] * FLOOD_CLIENTS))
        growth = server.memory_mb("VmHWM") - before
        print(f"{FLOOD_CLIENTS} clients sending all of these raised peak memory by {growth:.0f} MB")
    if growth > MAX_GROWTH_MB:
        misses.append(f"memory grew by more than {MAX_GROWTH_MB} MB")
    return "\n".join(misses) or None


if __name__ == "__main__":
    sys.exit(main())
