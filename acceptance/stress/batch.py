"""Runs batches of 10,000 and 100,000 lines, and checks that the longer takes no more memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Json

LINES = (10_000, 100_000)
# What the allocator's pools may add as they settle. Keeping every line would add 54 MB.
SLACK_MB = 20
TEXT = "A customer asks why their card has not arrived, and when it will. " * 8


def request(number: int) -> Json:
    """Most lines only tokenize, so that the run takes minutes. Their answers are as large as the others."""
    if number % 20:
        return {"url": "/tokenize", "body": {"prompt": f"{TEXT}{number}"}}
    return {"url": "/v1/completions", "body": {"prompt": f"{TEXT}{number % 7}", "max_tokens": 1}}


def peak_mb(lines: int, folder: Path) -> float:
    source, out = folder / f"{lines}.jsonl", folder / str(lines)
    with source.open("w") as file:
        for number in range(lines):
            print(json.dumps({"custom_id": str(number), **request(number)}), file=file)
    command = [os.environ["TEALIGHT_BIN"], "batch", str(source), "--out", str(out), "--kv-cache-mb", "16"]
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{command} failed")
    with (out / "output.jsonl").open() as answers:
        if not all(
            json.loads(line)["custom_id"] == str(n) for n, line in zip(range(lines), answers, strict=True)
        ):
            raise RuntimeError("the answers are out of order")
    sizes = " | ".join(f"{file.stat().st_size / 1e6:.0f}" for file in (source, out / "output.jsonl"))
    print(f"| {lines:,} | {sizes} | {time.monotonic() - started:.0f} | {usage.ru_maxrss / 1024:.0f} |")
    return usage.ru_maxrss / 1024


def main() -> str | None:
    print("| lines | input, MB | output, MB | seconds | peak, MB |\n|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        # The first run may have to pack the model.
        _, short, long = (peak_mb(lines, Path(folder)) for lines in (20, *LINES))
    return f"the peak grew by {long - short:.0f} MB" if long > short + SLACK_MB else None


if __name__ == "__main__":
    sys.exit(main())
