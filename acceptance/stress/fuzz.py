"""Runs schemathesis from the server's own OpenAPI document. Further arguments go to `schemathesis run`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from subject import EMBEDDER, serving

# A request can fit the document and still be refused, for its length or for options that clash. One that
# does not fit can be served, since null means absent and unknown fields are ignored.
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
TINY = Path(__file__).resolve().parents[2] / "server/engine/tests/encoders"


def main() -> int:
    hooks = {"SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("fuzz_hooks.py").resolve())}
    flags = ["--max-model-len", "512", "--default-max-tokens", "4", "--request-timeout", "0.5"]
    flags += EMBEDDER
    flags += ["--rerank-model", f"{TINY}/bert-reranker", "--classify-model", f"{TINY}/distilbert-classifier"]
    # A request that waited for a download would run out of time, and count as a failure.
    flags += ["--preload"]
    with serving(*flags) as server, tempfile.TemporaryDirectory() as scratch:
        document = f"http://127.0.0.1:{server.port}/openapi.json"
        options = ["--checks", CHECKS, "--suppress-health-check", "all", "--seed", "1", *sys.argv[1:]]
        command = ["schemathesis", "run", document, *options]
        status = subprocess.run(command, cwd=scratch, env=os.environ | hooks, check=False).returncode
        # A stream that fails has already sent its 200.
        served, failed = server.metric('outcome="ok"'), server.metric('outcome="failed"')
        requests = server.metric("tealight_requests_total")
        print(f"{requests:.0f} requests: {served:.0f} served, {failed:.0f} failed")
        return status or int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
