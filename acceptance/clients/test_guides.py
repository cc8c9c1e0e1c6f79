"""The snippets of the README and the guides, as they are printed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from launch import EMBEDDING_MODEL, KEY, MODEL, RERANK_MODEL, launch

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


def first_command(page, program):
    return re.search(rf"```sh\n({program} .*?)\n```", (DOCS / page).read_text(), re.DOTALL)[1]


@pytest.mark.parametrize(
    "page", ["../README.md", "api.md", "decisions.md", "prompts.md", "structured-output.md"]
)
def test_a_pages_first_request(server, page):
    command = first_command(page, "curl").replace("http://127.0.0.1:8080", server.root)
    reply = subprocess.check_output(f"{command} --silent --fail -H 'x-api-key: {KEY}'", shell=True)
    assert {"usage", "token_strs"} & set(json.loads(reply))


@pytest.mark.parametrize("page", ["models.md", "store.md"])
def test_a_pages_first_commands(page):
    for line in first_command(page, "tealight").splitlines():
        assert MODEL in subprocess.check_output([os.environ["TEALIGHT_BIN"], *line.split()[1:]], text=True)


def test_retrieval_with_reranking(tmp_path):
    [snippet] = snippets("embeddings.md")
    with launch(
        "--model", "none", "--embedding-model", EMBEDDING_MODEL, "--rerank-model", RERANK_MODEL
    ) as server:
        assert run(snippet, tmp_path, server) == "A tealight burns for about four hours.\n"
