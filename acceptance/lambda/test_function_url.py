"""Function URL events, through the real adapter."""

from pathlib import Path

import pytest
import runtime_api
from function import BOOTSTRAP, emulated, function_variables
from harness import KEY, MODEL, Reply, chat, children, running, url_event

CHAT = "/v1/chat/completions"
ENDLESS = chat("Tell a story.", max_tokens=8000, ignore_eos=True, temperature=1, seed=1)
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


@pytest.fixture(scope="module")
def function(tmp_path_factory, pack):
    with emulated(tmp_path_factory.mktemp("function"), pack) as function:
        yield function


def test_a_whole_answer(function):
    reply = function.call_url(CHAT, chat())
    assert reply.status == 200
    assert reply.json()["model"] == MODEL
    assert "Paris" in reply.json()["choices"][0]["message"]["content"]


def test_a_streamed_answer(function):
    reply = function.call_url(CHAT, chat(stream=True))
    assert reply.headers["content-type"].startswith("text/event-stream")
    assert "Paris" in "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in reply.chunks())


@pytest.mark.parametrize(
    ("path", "key", "status"), [(CHAT, None, 401), (CHAT, "wrong", 401), ("/events", KEY, 404)]
)
def test_a_refusal_has_a_body(function, path, key, status):
    reply = function.call_url(path, chat(), key=key)
    assert reply.status == status
    assert reply.json()["error"]["message"]


def test_logs_carry_metrics_and_no_secrets(function):
    reply = function.call_url(CHAT, chat("Is a quokka a marsupial?"))
    # An instance takes one request at a time, so the first is logged by the end of the second.
    function.call_url(CHAT, chat())
    request_id, usage = reply.headers["x-request-id"], reply.json()["usage"]
    log = function.log.read_text()
    assert f"END RequestId: {request_id}" in log
    (metrics,) = [
        line for line in function.json_lines() if "_aws" in line and line["request_id"] == request_id
    ]
    assert (metrics["InputTokens"], metrics["OutputTokens"]) == (
        usage["prompt_tokens"],
        usage["completion_tokens"],
    )
    assert any(request_id in str(line) and "level" in line for line in function.json_lines())
    assert KEY not in log
    assert "quokka" not in log


def test_the_deadline_ends_a_long_answer_cleanly(tmp_path, pack):
    with emulated(tmp_path, pack, AWS_LAMBDA_FUNCTION_TIMEOUT="5") as function:
        *_, last, totals = function.call_url(CHAT, ENDLESS | STREAMED).chunks()
        assert last["choices"][0]["finish_reason"] == "length"
        assert 0 < totals["usage"]["completion_tokens"] < ENDLESS["max_tokens"]
        whole = function.call_url(CHAT, ENDLESS).json()
        assert whole["choices"][0]["finish_reason"] == "length"
        assert 0 < whole["usage"]["completion_tokens"] < ENDLESS["max_tokens"]


@pytest.fixture
def smallest_function(tmp_path, pack):
    """A 512 MB function on a Runtime API of our own, and its process id."""
    with runtime_api.serving() as api:
        platform = {
            "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{api.server_port}",
            "AWS_LAMBDA_FUNCTION_NAME": "test",
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "512",
            # Otherwise the number of pieces would depend on the machine's speed.
            "TEALIGHT_STREAM_INTERVAL_MS": "0",
        }
        variables = function_variables(tmp_path, pack, platform)
        with running([BOOTSTRAP], variables, tmp_path / "log", int(variables["TEALIGHT_PORT"])) as pid:
            yield api, pid


def joined(pieces):
    return Reply.from_stream(b"".join(piece for _, piece in pieces))


def test_chunks_arrive_one_by_one(smallest_function):
    api, _ = smallest_function
    pieces = api.invoke(url_event(CHAT, ENDLESS | STREAMED | {"max_tokens": 100}))
    generation_seconds = joined(pieces).chunks()[-1]["timings"]["generation_ms"] / 1000
    arrivals = [at for at, piece in pieces if b'"content"' in piece]
    assert len(arrivals) > 50
    # Pieces that were held back would all arrive together, at the end.
    assert arrivals[-1] - arrivals[0] > generation_seconds / 2


def test_a_long_prompt_fits_in_512_mb(smallest_function):
    api, pid = smallest_function
    body = {"prompt": list(range(1000, 3048)), "max_tokens": 16, "ignore_eos": True}
    usage = joined(api.invoke(url_event("/v1/completions", body))).json()["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (2048, 16)
    assert sum(peak_mb(process) for process in [pid, *children(pid)]) < 512


def peak_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
