"""The snippets of the README and the guides, as they are printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

from launch import EMBEDDING_MODEL, KEY, RERANK_MODEL, launch

DOCS = Path(__file__).parents[2] / "docs"


def snippets(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def run(snippet, folder, server=None):
    if server:
        snippet = snippet.replace("http://127.0.0.1:8080", server.root).replace('"unused"', repr(KEY))
    return subprocess.check_output([sys.executable, "-c", snippet], cwd=folder, text=True)


def test_from_a_csv_file_to_answers(tmp_path):
    write, read, upload = snippets("batches.md")
    (tmp_path / "test.csv").write_text('text,category\r\n"My card, it is lost",lost\r\nAny fees?,fees\r\n')
    run(write, tmp_path)
    command = [os.environ["TEALIGHT_BIN"], "batch", "requests.jsonl", "--out", "answers"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert re.findall(r'^(\d) \{\s*"intent": ?"(?:lost|fees)"', run(read, tmp_path), re.MULTILINE) == [
        "0",
        "1",
    ]
    with launch("--batch-store", str(tmp_path / "store")) as server:
        assert run(upload, tmp_path, server).count('"status_code":200') == 2


def test_the_readmes_request():
    [command] = re.findall(r"^curl .*", (DOCS.parent / "README.md").read_text(), re.MULTILINE)
    with launch("--default-max-tokens", "8") as server:
        command = command.replace("http://127.0.0.1:8080", server.root) + f" -sf -H 'x-api-key: {KEY}'"
        assert '"chat.completion"' in subprocess.check_output(command, shell=True, text=True)


def test_retrieval_with_reranking(tmp_path):
    [snippet] = snippets("embeddings.md")
    with launch(
        "--model", "none", "--embedding-model", EMBEDDING_MODEL, "--rerank-model", RERANK_MODEL
    ) as server:
        assert run(snippet, tmp_path, server) == "A tealight burns for about four hours.\n"
