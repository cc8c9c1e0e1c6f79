"""Finds the manual's snippets, and runs them as they are printed. `manual.py PAGE WORDS` prints one."""

import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Self

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
# A fenced block, or a command that ends a table's row.
SNIPPET = re.compile(
    r"^```\w+\n(.*?)^```|\| `((?:tealight |bench-client |KEY=)[^`\n]*)` \|$", re.DOTALL | re.MULTILINE
)


def snippets(page: str, words: str = "") -> list[str]:
    found = [block or command for block, command in SNIPPET.findall(PAGES[page].read_text())]
    return [code for code in found if words in code]


def snippet(page: str, words: str) -> str:
    """The only one on the page that has these words."""
    [code] = snippets(page, words)
    return code


class Reader:
    """Follows the manual in a folder, with $TEALIGHT_BIN and the bench-client beside it. Each call gives the output."""

    def __init__(self, folder: Path, variables: Mapping[str, str] = os.environ) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = str(probe.getsockname()[1])
        programs, server = folder / "programs", Path(os.environ["TEALIGHT_BIN"])
        programs.mkdir()
        (programs / "tealight").symlink_to(server)
        (programs / "bench-client").symlink_to(server.with_name("bench-client"))
        path = os.pathsep.join([str(programs), str(Path(sys.executable).parent), variables["PATH"]])
        self.folder, self.url = folder, f"http://127.0.0.1:{port}"
        self.variables = {**variables, "PATH": path, "READER_PORT": port}

    def shell(self, code: str, **variables: str) -> str:
        code = re.sub(r" &$", "", code, flags=re.MULTILINE)
        return self.run("bash", Path(__file__).with_name("reader.sh").read_text() + code, variables)

    def python(self, code: str) -> str:
        return self.run(sys.executable, code, {})

    def run(self, program: str, code: str, variables: Mapping[str, str]) -> str:
        command = [program, "-c", code.replace("http://127.0.0.1:8080", self.url)]
        env = {**self.variables, **variables}
        return subprocess.check_output(command, cwd=self.folder, env=env, text=True, timeout=3600)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for server in self.folder.glob("server.pid"):
            os.kill(int(server.read_text()), signal.SIGKILL)


if __name__ == "__main__":
    print(snippet(*sys.argv[1:]))
