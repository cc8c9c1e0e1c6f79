"""Times BANKING77's test split as a batch, and as requests to a server. docs/batches.md has the results."""

import argparse
import csv
import json
import os
import shlex
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import banking
from launch import Server, launch

CHAT = "/v1/chat/completions"
Json = dict[str, Any]


def request(text: str, intents: list[str]) -> Json:
    properties = {"intent": {"type": "string", "enum": intents}}
    schema = {
        "type": "object",
        "properties": properties,
        "required": ["intent"],
        "additionalProperties": False,
    }
    return {
        "messages": banking.prompted(text, intents, []),
        "response_format": {"type": "json_schema", "json_schema": {"name": "intent", "schema": schema}},
        "temperature": 0,
        "max_tokens": 48,
    }


def as_batch(bodies: list[Json], flags: list[str]) -> tuple[float, list[Json]]:
    """The time includes the start of the process."""
    with tempfile.TemporaryDirectory() as name:
        lines, out = Path(name) / "input.jsonl", Path(name) / "out"
        requests = [{"custom_id": str(index), "url": CHAT, "body": body} for index, body in enumerate(bodies)]
        lines.write_text("".join(json.dumps(line) + "\n" for line in requests))
        command = [os.environ["TEALIGHT_BIN"], "batch", str(lines), "--out", str(out), *flags]
        started = time.monotonic()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.monotonic() - started
        answers = (out / "output.jsonl").read_text().splitlines()
        return seconds, [json.loads(line)["response"]["body"] for line in answers]


def as_requests(server: Server, bodies: list[Json], clients: int) -> tuple[float, list[Json]]:
    """The server is warm, and has the shared prefix in its cache."""
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda body: server.post(CHAT, body), bodies[:1] * clients))
        started = time.monotonic()
        answers = list(pool.map(lambda body: server.post(CHAT, body), bodies))
        return time.monotonic() - started, answers


def intent(answer: Json) -> str | None:
    try:
        return str(json.loads(answer["choices"][0]["message"]["content"])["intent"])
    except json.JSONDecodeError:
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="BANKING77's test.csv")
    parser.add_argument("--flags", default="", help="for tealight, as in --flags='--model X'")
    parser.add_argument("--every", type=int, default=1, help="take every Nth record")
    parser.add_argument(
        "--rounds", type=int, default=1, help="the ways take turns, each with a part of the records"
    )
    parser.add_argument("--clients", type=int, nargs="*", default=[1], help="how many requests go at once")
    parser.add_argument("--peer", help="the root URL of another server, which gets 16 requests at once")
    options = parser.parse_args()
    with options.csv.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    intents, flags = sorted({row["category"] for row in rows}), shlex.split(options.flags)
    rows = [row for first in range(options.rounds) for row in rows[:: options.every][first :: options.rounds]]
    bodies, size = [request(row["text"].strip(), intents) for row in rows], -(-len(rows) // options.rounds)

    results: dict[str, list[tuple[float, list[Json]]]] = {}
    for part in (bodies[first : first + size] for first in range(0, len(bodies), size)):
        for clients in options.clients:
            with launch(*flags) as server:
                results.setdefault(f"{clients} at once", []).append(as_requests(server, part, clients))
        results.setdefault("batch", []).append(as_batch(part, flags))
        if options.peer:
            results.setdefault("peer", []).append(as_requests(Server(options.peer), part, 16))

    batch_seconds = sum(seconds for seconds, _ in results["batch"])
    batch_choices = [answer["choices"] for _, answers in results["batch"] for answer in answers]
    for way, runs in results.items():
        seconds, answers = sum(run[0] for run in runs), [answer for run in runs for answer in run[1]]
        right = sum(intent(answer) == row["category"] for answer, row in zip(answers, rows, strict=True))
        equal = sum(
            answer["choices"] == choices for answer, choices in zip(answers, batch_choices, strict=True)
        )
        tokens = sum(answer["usage"]["completion_tokens"] for answer in answers) / len(rows)
        print(
            f"{way}: {seconds:.1f} s, {seconds / batch_seconds:.2f} times the batch, {right / len(rows):.1%} right, "
            f"{tokens:.1f} tokens an answer, {equal} of {len(rows)} equal to the batch's"
        )


if __name__ == "__main__":
    main()
