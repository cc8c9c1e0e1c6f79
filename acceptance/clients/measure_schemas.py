"""Sends a random sample of a folder's schemas to the real model, and counts refusals and invalid answers.

    git clone https://github.com/guidance-ai/jsonschemabench /tmp/jsonschemabench
    TEALIGHT_BIN=target/release/tealight python acceptance/clients/measure_schemas.py /tmp/jsonschemabench/data

Fails if an answer is invalid, or if more than 1.5% of the schemas are refused.
"""

import argparse
import json
import random
import sys
import urllib.error
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jsonschema.validators import validator_for
from launch import Server, launch

MAX_REFUSED = 0.015


def attempt(server: Server, path: Path, max_tokens: int) -> str:
    schema = json.loads(path.read_bytes())
    body = {
        "messages": [{"role": "user", "content": "Make up a short example in JSON."}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "example", "schema": schema}},
        "max_tokens": max_tokens,
        "seed": 1,
    }
    try:
        [choice] = server.post("/v1/chat/completions", body)["choices"]
    except urllib.error.HTTPError as error:
        if error.code != 400:
            raise
        print(f"{path}: {error.code} {json.load(error)['error']['message']}")
        return "refused"
    if choice["finish_reason"] != "stop":
        return "cut short"
    draft, answer = validator_for(schema), choice["message"]["content"]
    for fault in draft(schema, format_checker=draft.FORMAT_CHECKER).iter_errors(json.loads(answer)):
        print(f"{path}: {fault.message:.200} in {answer}")
        return "invalid"
    return "valid"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--max-tokens", type=int, default=200)
    options, server_flags = parser.parse_known_args()
    paths = sorted(options.folder.rglob("*.json"))
    if not paths:
        parser.error(f"{options.folder} holds no .json file")
    paths = random.Random(options.seed).sample(paths, min(options.count, len(paths)))
    with launch(*server_flags) as server, ThreadPoolExecutor(8) as pool:
        outcomes = Counter(pool.map(lambda path: attempt(server, path, options.max_tokens), paths))
    print(f"{len(paths)} schemas: {dict(outcomes)}")
    return int(outcomes["invalid"] > 0 or outcomes["refused"] > MAX_REFUSED * len(paths))


if __name__ == "__main__":
    sys.exit(main())
