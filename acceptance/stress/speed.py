"""Measures speculation, warm prefixes, fairness, scaling with CPUs, and time and memory at ten times the usual load."""

import itertools
import json
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Json, tealight
from subject import CHAT, COMPLETIONS, Server, ask, serving

ROUNDS = 5
SOURCE = """def settle(accounts, payments):
    balances = {account.name: account.opening_balance for account in accounts}
    for payment in sorted(payments, key=lambda payment: payment.date):
        if payment.sender not in balances or payment.receiver not in balances:
            raise KeyError(f"unknown account in {payment}")
        if balances[payment.sender] < payment.amount:
            raise ValueError(f"{payment.sender} cannot cover {payment.amount}")
        balances[payment.sender] -= payment.amount
        balances[payment.receiver] += payment.amount
    return balances
"""
EDIT = ask(f"```python\n{SOURCE}```\nRename the function to clear. Reply with the code only.", temperature=0)
FREE_TEXT = ask("Write a long story.", seed=1, max_tokens=256, ignore_eos=True)
RANDOM = random.Random(1)


def noise(prompt_tokens: int, output_tokens: int) -> Json:
    prompt = RANDOM.choices(range(1000, 30000), k=prompt_tokens)
    return {"prompt": prompt, "max_tokens": output_tokens, "ignore_eos": True, "seed": 1}


def reply(server: Server, path: str, body: Json) -> Json:
    status, payload = server.fetch(path, body)
    if status != 200:
        raise RuntimeError(f"{path} answered {status}: {payload!r}")
    answer: Json = json.loads(payload)
    return answer


def decode_rate(answer: Json) -> float:
    return float((answer["usage"]["completion_tokens"] - 1) * 1000 / answer["timings"]["generation_ms"])


def speculation() -> None:
    prediction = {"type": "content", "content": f"```python\n{SOURCE}```"}
    cases = {"free text": FREE_TEXT, "edit": EDIT, "edit with prediction": {**EDIT, "prediction": prediction}}
    with serving() as guessing, serving("--no-speculation") as plain:
        for name, body in cases.items():
            pairs = [(reply(guessing, CHAT, body), reply(plain, CHAT, body)) for _ in range(ROUNDS)]
            if any(fast["choices"] != slow["choices"] for fast, slow in pairs):
                raise RuntimeError(f"speculation changed the answer to: {name}")
            gain = statistics.median(decode_rate(fast) / decode_rate(slow) for fast, slow in pairs)
            print(f"speculation, {name}: {gain:.2f}x over {pairs[0][0]['usage']['completion_tokens']} tokens")


def arrivals(server: Server, body: Json) -> Iterator[float]:
    with server.send(COMPLETIONS, {**body, "stream": True}) as connection:
        yield from (time.perf_counter() for line in connection.getresponse() if line.startswith(b"data: {"))


def fairness() -> None:
    with serving() as server, ThreadPoolExecutor(1) as pool:
        stream = arrivals(server, noise(16, 2000))
        times = [next(stream)]
        prefill = pool.submit(reply, server, COMPLETIONS, noise(4000, 1))
        times += itertools.takewhile(lambda _: not prefill.done(), stream)
        seconds = prefill.result()["timings"]["prefill_ms"] / 1000
    stall = max(later - earlier for earlier, later in itertools.pairwise(times))
    print(f"fairness: longest stall {stall * 1000:.0f} ms during a {seconds:.1f} s prefill")


def warm_prefix() -> None:
    system = SOURCE * 9
    body = ask("What does this do?", temperature=0, max_tokens=8)
    body["messages"].insert(0, {"role": "system", "content": system})

    def first_answer(pack: Path) -> tuple[float, Json]:
        start = time.perf_counter()
        with serving("--model", str(pack)) as server:
            answer = reply(server, CHAT, body)
            return time.perf_counter() - start, answer

    with tempfile.TemporaryDirectory() as folder:
        prompt, warm, cold = (Path(folder, name) for name in ("prompt.txt", "warm", "cold"))
        prompt.write_text(system)
        tealight("pack", "--out", warm, "--warm", prompt).check_returncode()
        tealight("pack", "--out", cold).check_returncode()
        pairs = [(first_answer(warm), first_answer(cold)) for _ in range(ROUNDS)]
    if any(fast[1]["choices"] != slow[1]["choices"] for fast, slow in pairs):
        raise RuntimeError("the warm prefix changed the answer")
    fast, slow = (statistics.median(pair[side][0] for pair in pairs) for side in (0, 1))
    tokens = pairs[0][0][1]["usage"]["prompt_tokens"]
    print(f"warm prefix, {tokens} tokens: first answer after {fast:.3f} s, against {slow:.3f} s")


def fewer_cpus() -> None:
    """The server inherits this process's affinity."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    with serving() as one:
        os.sched_setaffinity(0, allowed)
        with serving() as every:
            pairs = [
                [reply(server, COMPLETIONS, noise(512, 64)) for server in (one, every)] for _ in range(ROUNDS)
            ]
    decode = statistics.median(decode_rate(few) / decode_rate(many) for few, many in pairs)
    prefill = statistics.median(
        many["timings"]["prefill_ms"] / few["timings"]["prefill_ms"] for few, many in pairs
    )
    print(f"1 CPU of {len(allowed)}: prefill at {prefill:.2f} and decode at {decode:.2f} of the full rate")


def load(clients: int, prompt_tokens: int, output_tokens: int) -> tuple[float, float]:
    bodies = [noise(prompt_tokens, output_tokens) for _ in range(clients)]
    with serving() as server, ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        list(pool.map(lambda body: reply(server, COMPLETIONS, body), bodies))
        seconds, peak = time.perf_counter() - start, server.memory_mb("VmHWM")
    print(f"{clients} x ({prompt_tokens} + {output_tokens} tokens): {seconds:.2f} s, {peak:.0f} MB")
    return seconds, peak


def tenfold_loads() -> None:
    """Attention is most of a long prompt's work, and grows with its square."""
    for usual, tenfold, time_limit in [
        ((1, 512, 1), (1, 5120, 1), 50),
        ((16, 128, 128), (160, 128, 128), 15),
    ]:
        (seconds, peak), (more_seconds, higher_peak) = load(*usual), load(*tenfold)
        if more_seconds > time_limit * seconds or higher_peak > 10 * peak:
            raise RuntimeError("ten times the load cost more than its work")


if __name__ == "__main__":
    speculation()
    warm_prefix()
    fairness()
    fewer_cpus()
    tenfold_loads()
