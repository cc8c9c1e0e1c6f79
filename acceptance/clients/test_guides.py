"""The manual's snippets that need only the small models, and a check that every snippet is run by some suite."""

import json
import re
import subprocess

import pytest
from launch import MODEL
from manual import PAGES, ROOT, snippet, snippets

# These are the commands of the tests and measurements themselves.
RUN_BY_NO_SUITE = [
    ("README.md", "cargo test --workspace"),
    ("choosing.md", "acceptance/models/run"),
    ("clients.md", "acceptance/clients/run"),
    ("fine-tunes.md", "acceptance/models/run"),
    ("structured-output.md", "cargo test"),
]


def test_every_snippet_is_run_by_a_suite():
    sources = subprocess.check_output(["git", "ls-files", "acceptance"], cwd=ROOT, text=True).split()
    calls = re.compile(r'snippets?[( ]\s*"([\w-]+\.md)",?\s+"([^"]+)"')
    named = [call for source in sources for call in calls.findall((ROOT / source).read_text())]
    found = {(page, words): snippets(page, words) for page, words in named + RUN_BY_NO_SUITE}
    assert [call for call, codes in found.items() if not codes] == []
    run = {code for codes in found.values() for code in codes}
    assert [(page, code) for page in PAGES for code in snippets(page) if code not in run] == []


def test_first_requests(reader):
    reader.shell("tealight")
    for command in [snippet("README.md", "curl"), snippet("api.md", "curl")]:
        assert json.loads(reader.shell(command))["choices"][0]["message"]["content"]
    assert "Hi" in json.loads(reader.shell(snippet("prompts.md", "curl")))["token_strs"]
    [choice] = json.loads(reader.shell(snippet("structured-output.md", "curl")))["choices"]
    assert list(json.loads(choice["message"]["content"])) == ["yes"]
    [answer] = json.loads(reader.shell(snippet("decisions.md", "curl")))["answers"]
    [shown] = json.loads(snippet("decisions.md", "answers"))["answers"]
    assert (answer.keys(), answer["choice"]) == (shown.keys(), shown["choice"])
    assert answer["confidence"] == pytest.approx(shown["confidence"], abs=0.001)


def test_a_key_by_digest(reader):
    assert MODEL in reader.shell(snippet("security.md", "sha256sum"))
    assert "invalid_api_key" in reader.shell("curl http://127.0.0.1:8080/v1/models")


def test_from_a_csv_file_to_answers(reader):
    (reader.folder / "test.csv").write_text(
        'text,category\r\n"My card, it is lost",lost\r\nAny fees?,fees\r\n'
    )
    reader.python(snippet("batches.md", "import csv"))
    reader.shell(snippet("batches.md", "tealight batch"))
    printed = reader.python(snippet("batches.md", "answers/output.jsonl"))
    assert re.findall(r'^(\d) \{\s*"intent": ?"(?:lost|fees)"', printed, re.MULTILINE) == ["0", "1"]
    reader.shell(snippet("README.md", "tealight batch"))
    reader.shell("tealight --batch-store store")
    assert reader.python(snippet("batches.md", "client.batches")).count('"status_code":200') == 2


def test_retrieval_with_reranking(reader):
    reader.shell(snippet("README.md", "--embedding-model"))
    reader.shell(snippet("embeddings.md", "--rerank-model"))
    assert reader.python(snippet("embeddings.md", "cosines")) == "A tealight burns for about four hours.\n"


def test_looking_at_models(reader):
    assert "Lambda memory" in reader.shell(snippet("models.md", "inspect HuggingFaceTB/SmolLM2"))
    assert reader.shell(snippet("store.md", "tealight pull")).count(MODEL) >= 2


def test_a_warm_prefix(reader):
    reader.shell(snippet("store.md", "--warm"))
    reader.shell("tealight --model packed")
    reply = reader.shell("curl http://127.0.0.1:8080/v1/chat/completions -d @warm.json")
    assert json.loads(reply)["usage"]["prompt_tokens_details"]["cached_tokens"] >= 16


def test_the_manifest_that_is_shown_is_the_default_models():
    shown = json.loads(snippet("store.md", "revision"))
    whole = json.loads((ROOT / "manifests/smollm2-135m-instruct.json").read_text())
    cut = [
        file | {"sha256": file["sha256"][:8] + "…"}
        for file in whole["files"]
        if file["path"] == "config.json"
    ]
    assert shown == whole | {"files": cut}
