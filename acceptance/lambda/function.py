"""The server behind the real Lambda Web Adapter, set up as the image sets it up."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import KEY, Json, Reply, children, free_port, image_variables, post, running, url_event

BOOTSTRAP = Path(__file__).with_name("bootstrap.sh")


def function_variables(folder: Path, pack: Path, variables: Mapping[str, str | None]) -> dict[str, str]:
    """A variable given as None is left unset."""
    port = str(free_port())
    merged = {
        **image_variables("Dockerfile.x64"),
        "AWS_LWA_PORT": port,
        "TEALIGHT_PORT": port,
        "TEALIGHT_HOST": "127.0.0.1",
        "TEALIGHT_MODEL": str(pack),
        "TEALIGHT_CACHE_DIR": str(folder / "cache"),
        "TEALIGHT_API_KEY": KEY,
        "PATH": os.environ["PATH"],
        "SERVER": os.environ["TEALIGHT_BIN"],
        **variables,
    }
    return {name: value for name, value in merged.items() if value is not None}


@dataclass
class Function:
    port: int
    log: Path

    def invoke(self, event: Json) -> bytes:
        return post(f"http://127.0.0.1:{self.port}/2015-03-31/functions/function/invocations", event)[1]

    def call_url(self, path: str, body: Json | bytes | None = None, **options: Any) -> Reply:
        return Reply.from_stream(self.invoke(url_event(path, body, **options)))

    def json_lines(self) -> list[Json]:
        return [json.loads(line) for line in self.log.read_text().splitlines() if line.startswith("{")]


@dataclass
class Instance(Function):
    emulator_pid: int

    def server_pid(self) -> int:
        """The emulator starts the server at the first invocation."""
        (pid,) = children(self.emulator_pid)
        return pid


def emulator_arguments(port: int) -> list[str]:
    """Left to itself, the emulator listens on every interface."""
    invoke, runtime = f"127.0.0.1:{port}", f"127.0.0.1:{free_port()}"
    return ["--runtime-interface-emulator-address", invoke, "--runtime-api-address", runtime]


@contextlib.contextmanager
def emulated(folder: Path, pack: Path, **variables: str | None) -> Iterator[Instance]:
    """One instance under AWS's Runtime Interface Emulator."""
    port, log = free_port(), folder / "function.log"
    command = ["aws-lambda-rie", *emulator_arguments(port), str(BOOTSTRAP)]
    settings = function_variables(folder, pack, {"EMULATOR_LOG": str(log), **variables})
    with running(command, settings, log, port) as pid:
        yield Instance(port, log, pid)
