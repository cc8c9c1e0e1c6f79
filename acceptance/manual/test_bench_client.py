"""bench-client's snippets. Those that need other engines or AWS are only planned, with --dry-run."""

import json
import subprocess

import pytest
from harness import MODEL
from manual import snippet

# In the form of vLLM's own.
WORKLOAD = [
    {
        "test_name": "serving_llama8B_tp1",
        "qps_list": ["inf"],
        "server_parameters": {"model": MODEL},
        "client_parameters": {
            "model": MODEL,
            "dataset_name": "random",
            "random_input_len": 32,
            "random_output_len": 8,
        },
    }
]


def results(reader):
    """The runs that were saved since the last call. No request of theirs may have failed."""
    files = list((reader.folder / "results").glob("*.commands"))
    runs = [json.loads(file.with_suffix(".json").read_text()) for file in files]
    assert runs and not any(run.get("failed") for run in runs)
    assert "<svg" in (reader.folder / "results/report.html").read_text()
    reader.shell("rm -rf OLD && mv results OLD")
    return runs


def test_against_a_running_server(reader):
    (reader.folder / "FILE").write_text(json.dumps(WORKLOAD))
    reader.shell(snippet("bench-client.md", "tealight &"))
    assert len(results(reader)) == 7
    assert "llama8B" in reader.shell(snippet("bench-client.md", "--dry-run"))
    reader.shell(snippet("bench-client.md", "--select llama8B"))
    assert [run["completed"] for run in results(reader)] == [8]
    reader.shell(snippet("bench-client.md", "--goodput"))
    assert results(reader)[0]["request_goodput"] >= 0
    for pricing in [snippet("README.md", "--memory-mb"), snippet("bench-client.md", "--input-len 512")]:
        reader.shell(pricing)
        assert results(reader)[0]["cost_estimate"]["dollars_per_thousand_requests"] > 0

    reader.shell("cp -r OLD NEW")
    assert "regressions: 0" in reader.shell(snippet("bench-client.md", "compare"))
    reader.shell('sed -i \'s/"failed": 0/"failed": 1/\' NEW/*.json')
    with pytest.raises(subprocess.CalledProcessError):
        reader.shell(snippet("bench-client.md", "compare"))


def test_encoders(reader):
    reader.shell(snippet("bench-client.md", "vllm-rerank"))
    assert {run["backend"] for run in results(reader)} == {"openai-embeddings", "vllm-rerank"}
    reader.shell(snippet("bench-client.md", "L6-v2 --input-len 128"))
    assert results(reader)[0]["completed"] == 1000


def test_launched_engines(reader):
    reader.shell(snippet("bench-client.md", "tealight.toml"))
    assert [run["cold"]["cost_estimate"]["gb_seconds"] > 0 for run in results(reader)] == [True] * 3
    first, *_ = snippet("bench-client.md", "[[engine]]").split("\n\n")
    (reader.folder / "engines.toml").write_text(first)
    few = [test | {"client_parameters": test["client_parameters"] | {"num_prompts": 4}} for test in WORKLOAD]
    (reader.folder / "FILE").write_text(json.dumps(few))
    assert " ± " in reader.shell(snippet("bench-client.md", "--repeat"))
    assert len(results(reader)) == 5


def test_plans_for_other_engines_and_for_lambda(reader):
    (reader.folder / "engines.toml").write_text(snippet("bench-client.md", "[[engine]]"))
    for command, run in [
        ("bench-client --workload nightly-tests.json --engines engines.toml", "vllm_"),
        (snippet("bench-client.md", "cpu-peers.toml"), "ollama_"),
        (snippet("performance.md", "headline.toml"), "ik_llama.cpp"),
        (snippet("bench-client.md", "--lambda-function"), "cold_start_large"),
    ]:
        assert run in reader.shell(command.rstrip() + " --dry-run")
