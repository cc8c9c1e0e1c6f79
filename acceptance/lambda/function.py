"""The server behind the real Lambda Web Adapter, set up as the image sets it up."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import KEY, Json, Reply, Variables, free_port, image_variables, post, running, url_event

BOOTSTRAP = Path(__file__).with_name("bootstrap.sh")


def function_variables(folder: Path, pack: Path, variables: Variables) -> dict[str, str]:
    port = str(free_port())
    return {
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


@dataclass
class Function:
    port: int
    log: Path

    def invoke(self, event: Json) -> bytes:
        return post(f"http://127.0.0.1:{self.port}/2015-03-31/functions/function/invocations", event)[1]

    def call_url(self, path: str, body: Json, **options: Any) -> Reply:
        return Reply.from_stream(self.invoke(url_event(path, body, **options)))

    def json_lines(self) -> list[Json]:
        return [json.loads(line) for line in self.log.read_text().splitlines() if line.startswith("{")]


def emulator_arguments(port: int) -> list[str]:
    """Left to itself, the emulator listens on every interface."""
    invoke, runtime = f"127.0.0.1:{port}", f"127.0.0.1:{free_port()}"
    return ["--runtime-interface-emulator-address", invoke, "--runtime-api-address", runtime]


@contextlib.contextmanager
def emulated(folder: Path, pack: Path, **variables: str) -> Iterator[Function]:
    """One instance under AWS's Runtime Interface Emulator."""
    function = Function(free_port(), folder / "function.log")
    command = ["aws-lambda-rie", *emulator_arguments(function.port), str(BOOTSTRAP)]
    settings = function_variables(folder, pack, {"EMULATOR_LOG": str(function.log), **variables})
    with running(command, settings, function.log, function.port):
        yield function
