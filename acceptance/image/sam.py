"""Runs the real SAM CLI with no Docker engine. Its builds go to `bin/docker`, and this answers its pings."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from harness import environment


class Engine(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200 if self.path.endswith("/_ping") else 404)
        self.end_headers()
        self.wfile.write(b"OK")


def main() -> None:
    if sys.argv[1:2] != ["build"]:
        sys.exit("only `sam build` runs without AWS")
    engine = HTTPServer(("127.0.0.1", 0), Engine)
    threading.Thread(target=engine.serve_forever, daemon=True).start()
    variables = {
        "DOCKER_HOST": f"tcp://127.0.0.1:{engine.server_port}",
        "PATH": f"{Path(__file__).with_name('bin')}:{os.environ['PATH']}",
        "SAM_CLI_TELEMETRY": "0",
    }
    sam = Path(os.environ["ACCEPTANCE_TOOLS"], "sam/bin/sam")
    sys.exit(subprocess.call([sam, *sys.argv[1:]], env=environment(variables)))


if __name__ == "__main__":
    main()
