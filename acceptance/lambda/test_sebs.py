"""SeBS events, invoked directly through the real adapter, with the model in MinIO."""

import json
import subprocess
import sys

import pytest
import yaml
from function import emulated
from harness import KEY, ROOT, environment
from manual import Reader, snippet


def make_event(profile, manifest, location):
    command = [sys.executable, ROOT / "deploy/sebs/event.py", profile, manifest, location]
    return json.loads(subprocess.check_output(command))


@pytest.fixture
def sebs_function(tmp_path, minio):
    """Starts an instance as from an image with no model."""
    (tmp_path / "empty").mkdir()
    return lambda **variables: emulated(
        tmp_path, tmp_path / "empty", TEALIGHT_SEBS="true", **minio.variables, **variables
    )


def answer(function, event):
    wrapper = json.loads(function.invoke(event))
    assert wrapper.get("statusCode") == 200, wrapper
    return json.loads(wrapper["body"])


def test_the_profiles_cold_then_warm(sebs_function, pack, pushed):
    events = [make_event(profile, pack / "manifest.json", pushed) for profile in ("test", "small", "large")]
    assert [event["max_tokens"] for event in events] == [8, 32, 128]
    with sebs_function(AWS_LWA_INVOKE_MODE="buffered", cold_start="7") as function:
        bodies = [answer(function, event) for event in events]
        refusal = json.loads(function.invoke(events[0] | {"model_id": "another"}))
    assert refusal["error"]["param"] == "model_id"

    assert [body["is_cold"] for body in bodies] == [True, False, False]
    assert len({body["container_id"] for body in bodies}) == 1
    assert len({body["request_id"] for body in bodies}) == 3
    for event, body in zip(events, bodies, strict=True):
        result, measured = body["result"]["result"], body["result"]["measurement"]
        assert (body["cold_start_var"], body["results_time"]) == ("7", 0)
        assert result["model_id"] == event["model_id"]
        assert result["text"].startswith(bodies[0]["result"]["result"]["text"])
        assert "serverless" in result["text"]
        assert 0 < measured["output_tokens"] <= event["max_tokens"]
        assert measured["model_reused"] != body["is_cold"]
        assert (measured["model_download_time"] > 0) == (measured["model_init_time"] > 0) == body["is_cold"]
        assert measured["download_time"] == measured["model_download_time"]
        assert measured["compute_time"] == measured["model_init_time"] + measured["generation_time"]
        tokens = measured["input_tokens"] + measured["output_tokens"]
        assert measured["tokens_per_second"] == pytest.approx(
            tokens * 1e6 / measured["generation_time"], rel=1e-3
        )
        elapsed = (float(body["end"]) - float(body["begin"])) * 1e6
        assert elapsed / 2 < measured["download_time"] + measured["compute_time"] <= elapsed


def test_the_manuals_settings_and_event(tmp_path, minio, pack):
    minio.client().create_bucket(Bucket="my-bucket")
    for name, target in [("packed", pack), ("deploy", ROOT / "deploy")]:
        (tmp_path / name).symlink_to(target)
    (tmp_path / "empty").mkdir()
    settings = yaml.safe_load(snippet("lambda.md", "TEALIGHT_SEBS"))
    reader = Reader(tmp_path, environment(minio.variables))
    reader.shell("tealight push --model packed s3://my-bucket/smol-360m")
    with emulated(tmp_path, tmp_path / "empty", **minio.variables, **settings) as function:
        emulator = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{function.port}", "FUNCTION_NAME": "function"}
        reader.shell(snippet("lambda.md", "aws lambda invoke"), **emulator)
    body = json.loads(json.loads((tmp_path / "reply.json").read_text())["body"])
    assert body["result"]["measurement"]["output_tokens"] == 8


def test_a_wrong_hash_is_refused_and_the_next_event_is_served(sebs_function, pack, pushed):
    event = make_event("test", pack / "manifest.json", pushed)
    altered = [
        file | {"sha256": "0" * 64} if file["path"] == "prompt.pack" else file for file in event["files"]
    ]
    with sebs_function(AWS_LWA_INVOKE_MODE="buffered") as function:
        refusal = json.loads(function.invoke(event | {"files": altered, "model_id": "altered"}))
        assert "prompt.pack does not match" in refusal["error"]["message"]
        assert answer(function, event)["result"]["measurement"]["output_tokens"] == 8


def test_an_event_through_a_url_is_refused(sebs_function, pack, pushed, tmp_path):
    event = make_event("test", pack / "manifest.json", pushed)
    with sebs_function() as function:
        for headers in ({}, {"x-amzn-request-context": "null"}):
            assert function.call_url("/events", event, key=KEY, headers=headers).status == 403
            assert function.call_url("/events", event, key=None, headers=headers).status == 401
    assert not (tmp_path / "cache").exists()
