#!/usr/bin/env python3
"""Compares the decoding rate under a grammar with the free rate, in turns on one server.

Speculation is off, and the shapes force few tokens, so each token costs a step of the model and a mask.
Arguments go to tealight. The exit status is 1 if a shape falls below 0.85 of the free rate.
"""

import statistics
import sys
from typing import Any

from launch import Server, launch

ROUNDS, TOKENS, FLOOR = 9, 64, 0.85


def schema(field: dict[str, Any]) -> dict[str, Any]:
    body = {"type": "object", "properties": {"story": field}, "required": ["story"]}
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "story", "schema": body}}}


TOOL = {"type": "function", "function": {"name": "save", "parameters": {"type": "object"}}}
SHAPES = {
    "string": schema({"type": "string", "minLength": 600}),
    "bounded string": schema({"type": "string", "minLength": 600, "maxLength": 900}),
    "numbers": schema({"type": "array", "items": {"type": "number"}, "minItems": 100}),
    "regex": {"guided_regex": "[A-Za-z ,.]{900}"},
    "text beside a tool": {"tools": [TOOL]},
}


def rate(server: Server, shape: dict[str, Any], seed: int) -> float:
    messages = [{"role": "user", "content": "Tell a long story."}]
    body = {"messages": messages, "seed": seed, "min_tokens": TOKENS, "max_tokens": TOKENS, **shape}
    reply = server.post("/v1/chat/completions", body)
    return float((reply["usage"]["completion_tokens"] - 1) * 1000 / reply["timings"]["generation_ms"])


def main() -> int:
    lowest = float("inf")
    with launch("--no-speculation", *sys.argv[1:]) as server:
        print(f"{'shape':20} free tok/s  constrained  median ratio (range)")
        for name, shape in SHAPES.items():
            pairs = [(rate(server, {}, seed), rate(server, shape, seed)) for seed in range(ROUNDS)]
            free, constrained = (statistics.median(rates) for rates in zip(*pairs, strict=True))
            ratios = [held / unheld for unheld, held in pairs]
            ratio = statistics.median(ratios)
            print(
                f"{name:20} {free:10.0f} {constrained:12.0f}  {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            )
            lowest = min(lowest, ratio)
    return int(lowest < FLOOR)


if __name__ == "__main__":
    sys.exit(main())
