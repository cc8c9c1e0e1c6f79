"""Times the first token of an answer about an image, in turns with transformers in float32. For docs/images.md."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import receipt
import torch
from launch import launch
from vision import SMOLVLM, Reference, answer

ROUNDS = 3
THREADS = 2


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    torch.set_num_threads(THREADS)
    reference = Reference(SMOLVLM)
    with launch("--model", SMOLVLM, "--threads", str(THREADS)) as server:
        # The processor cuts a strip like this into four tiles, and adds one of the whole.
        for tiles, detail, size in [(1, "low", (512, 512)), (5, "high", (2048, 512))]:
            ours, theirs = [], []
            for turn in range(ROUNDS + 1):
                # Each image is new, so no cache helps.
                image = receipt.draw(600 + turn).resize(size)
                ours.append(seconds(partial(answer, server, image, detail, 1)))
                theirs.append(seconds(partial(reference.answer, image, tiles > 1, 1)))
            own, peer = statistics.median(ours[1:]), statistics.median(theirs[1:])
            print(f"{tiles} tiles: {own:.2f} s, transformers {peer:.2f} s, lead {peer / own:.2f}x")


if __name__ == "__main__":
    main()
