"""A memory cap that the kernel enforces, as a child of the caller's own cgroup."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def own_cgroup() -> tuple[Path, str]:
    """Its folder, and the name of a limit's file there."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in groups:
        return Path("/sys/fs/cgroup/memory" + groups["memory"]), "memory.limit_in_bytes"
    return Path("/sys/fs/cgroup" + groups[""]), "memory.max"


@contextlib.contextmanager
def capped(limit_mb: int) -> Iterator[list[str]]:
    """Words to put before a command, so that it runs under the cap. Empty, if the machine allows no cap."""
    parent, limit = own_cgroup()
    folder = parent / f"tealight-{os.getpid()}"
    with contextlib.ExitStack() as cleanup:
        try:
            folder.mkdir()
            cleanup.callback(folder.rmdir)
            (folder / limit).write_text(str(limit_mb << 20))
            launcher = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(folder / "cgroup.procs")]
            print(f"A cgroup enforces {limit_mb} MB.")
        except OSError as error:
            launcher = []
            print(f"No cap is enforced, so the peak is only measured: {error}")
        yield launcher
