"""Mixed requests with random disconnects. Passes with no 5xx, every page free at the end, and flat memory."""

import argparse
import random
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from harness import Json
from subject import CHAT, Server, ask, serving

WORDS = ["river", "stone", "café", "🦀", "seven", "<|im_end|>", "\n", "north", "bread", "42"]
LEAVING_SHARE = 0.2
# From the second quarter of the run to the last. In the first, the caches fill.
ALLOWED_GROWTH_MB = 4


def phrase(rng: random.Random) -> str:
    return " ".join(rng.choices(WORDS, k=rng.randint(1, 6)))


def schema(rng: random.Random) -> Json:
    """One of far more schemas than the server keeps compiled."""
    name = f"field{rng.randrange(500)}"
    return {"type": "object", "properties": {name: {"type": "integer"}}, "required": [name]}


def tool_call(rng: random.Random) -> Json:
    tools = [{"type": "function", "function": {"name": "count", "parameters": schema(rng)}}]
    return ask(phrase(rng), tools=tools, tool_choice="required")


# Weight, route, body and the status that it must get unless the queue is full.
MIX: list[tuple[int, str, Callable[[random.Random], Json], int]] = [
    (24, CHAT, lambda rng: ask(phrase(rng), stop=[rng.choice(WORDS), "e "]), 200),
    (6, CHAT, lambda rng: ask(phrase(rng), n=2, logprobs=True, top_logprobs=5), 200),
    (6, CHAT, lambda rng: ask(phrase(rng), guided_json=schema(rng)), 200),
    (4, CHAT, lambda rng: ask(phrase(rng), prediction={"content": phrase(rng)}), 200),
    (1, CHAT, tool_call, 200),
    (20, "/v1/completions", lambda rng: {"prompt": phrase(rng), "cache_salt": str(rng.random())}, 200),
    (6, "/v1/completions", lambda rng: {"prompt": [phrase(rng), "a"], "echo": True, "logprobs": 1}, 200),
    (10, "/v1/responses", lambda rng: {"input": phrase(rng)}, 200),
    (10, "/tokenize", lambda rng: {"prompt": phrase(rng) * 200}, 200),
    (4, CHAT, lambda rng: ask(phrase(rng), temperature=-1), 400),
    (3, CHAT, lambda rng: ask("word " * rng.randint(3000, 50_000)), 400),
    (3, CHAT, lambda rng: ask(phrase(rng), guided_regex=f"([{rng.random()}"), 400),
    (3, CHAT, lambda rng: ask(phrase(rng), model=phrase(rng)), 404),
]


def ended_well(stream: bytes) -> bool:
    endings = (b"data: [DONE]", b"event: response.completed", b"event: response.incomplete")
    return b'{"error"' not in stream and any(ending in stream for ending in endings)


def one_request(server: Server, seed: int) -> str:
    """How the request ended. A word in capitals is a fault."""
    rng = random.Random(seed)
    _, path, body, wanted = rng.choices(MIX, weights=[entry[0] for entry in MIX])[0]
    leaves, streams = rng.random() < LEAVING_SHARE, path != "/tokenize" and rng.random() < 0.5
    options = {"stream": streams, "max_tokens": 200 if leaves else rng.randint(1, 6), "seed": seed}
    with server.send(path, body(rng) | options) as connection:
        if leaves:
            time.sleep(rng.random() * 0.15)
            return "left"
        response = connection.getresponse()
        reply = response.read()
    if response.status not in (wanted, 429):
        return f"STATUS {response.status} from {path} with seed {seed}: {reply[:200]!r}"
    if response.status == 200 and streams and not ended_well(reply):
        return f"BROKEN stream from {path} with seed {seed}"
    return str(response.status)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=16)
    # By default glibc gives each thread a pool, and each pool keeps what its busiest moment took. They level
    # off so slowly that a leak would hide among them.
    parser.add_argument("--arenas", default="1", help="glibc's pools of memory; 0 is its own default")
    args = parser.parse_args()

    endings: Counter[str] = Counter()
    memory = []
    with (
        serving("--kv-cache-mb", "16", "--max-queue", "22", MALLOC_ARENA_MAX=args.arenas) as server,
        ThreadPoolExecutor(args.clients) as pool,
    ):
        for ending in pool.map(lambda seed: one_request(server, seed), range(args.requests)):
            endings[ending] += 1
            # Mapped files are left out, since the system pages them in and out as it likes.
            memory.append(server.memory_mb("RssAnon"))
        time.sleep(2)
        left_over = server.metric("tealight_sequences_") + server.metric("tealight_kv_pages_used")
        failed = server.metric('outcome="failed"')

    size = max(len(memory) // 4, 1)
    quarters = [
        statistics.median(memory[start : start + size] or memory) for start in range(0, 4 * size, size)
    ]
    print("endings:", dict(endings))
    print("own MB by quarter:", ", ".join(f"{mb:.1f}" for mb in quarters), f"(peak {max(memory):.1f})")
    print(f"failed by the server's count: {failed:.0f}; sequences and pages left over: {left_over:.0f}")
    is_clean = not any(ending[0].isupper() for ending in endings) and not failed and not left_over
    return 0 if is_clean and quarters[3] - quarters[1] <= ALLOWED_GROWTH_MB else 1


if __name__ == "__main__":
    sys.exit(main())
