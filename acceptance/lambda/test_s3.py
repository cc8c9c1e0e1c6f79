"""`tealight push` and s3:// sources, against MinIO."""

import json
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import MODEL, chat, free_port, post, running, tealight


def serve_once(folder, source, variables):
    """The status and body of the first answer of a server that has `folder` for its cache."""
    port = free_port()
    command = [
        os.environ["TEALIGHT_BIN"],
        "--model",
        source,
        "--cache-dir",
        folder / "cache",
        "--port",
        str(port),
    ]
    with running(command, variables, folder / "server.log", port):
        status, body = post(f"http://127.0.0.1:{port}/v1/chat/completions", chat(model=MODEL))
    return status, json.loads(body)


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def flip_a_byte(data):
    data = bytearray(data)
    data[len(data) // 2] ^= 1
    return bytes(data)


def test_a_pushed_pack_is_served_and_stored_once(tmp_path, minio, pack, pushed):
    status, cold = serve_once(tmp_path, pushed, minio.variables)
    assert status == 200, cold
    assert "Paris" in cold["choices"][0]["message"]["content"]
    assert cold["timings"]["download_ms"] > 0
    assert size(pack) <= size(tmp_path / "cache") < size(pack) + 10_000

    # The second start has no endpoint to reach.
    for variables in (minio.variables, {}):
        _, warm = serve_once(tmp_path, pushed, variables)
        assert (warm["choices"], warm["timings"]["download_ms"]) == (cold["choices"], 0)


def test_the_manifest_is_uploaded_last(minio, pushed):
    objects = minio.client().list_objects_v2(Bucket=minio.bucket, Prefix="smol/q8/")["Contents"]
    times = {item["Key"].removeprefix("smol/q8/"): item["LastModified"] for item in objects}
    assert set(times) == {"manifest.json", "prompt.pack", "weights.pack"}
    assert times["manifest.json"] == max(times.values())


def test_a_flipped_byte_in_the_bucket_is_refused(tmp_path, minio, pack):
    location = minio.push(pack, "flipped")
    weights = flip_a_byte((pack / "weights.pack").read_bytes())
    minio.client().put_object(Bucket=minio.bucket, Key="flipped/weights.pack", Body=weights)
    status, refusal = serve_once(tmp_path, location, minio.variables)
    assert status >= 500
    assert f"{location}/weights.pack does not match" in refusal["error"]["message"]
    assert size(tmp_path / "cache") < 10_000


def test_a_flipped_byte_is_not_pushed(tmp_path, minio, pack):
    weights = shutil.copytree(pack, tmp_path / "pack") / "weights.pack"
    weights.write_bytes(flip_a_byte(weights.read_bytes()))
    refused = tealight("push", "--model", weights.parent, "s3://models/never", variables=minio.variables)
    assert refused.returncode == 1
    assert "weights.pack does not match" in refused.stderr
    assert minio.client().list_objects_v2(Bucket=minio.bucket, Prefix="never")["KeyCount"] == 0


@pytest.mark.parametrize(
    ("source", "variables", "message"),
    [
        ("s3://models/nothing", {}, "tealight push"),
        ("s3://no-bucket/smol/q8", {}, "the bucket does not exist"),
        ("s3://models/smol/q8", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "rejected the credentials"),
    ],
)
def test_a_failure_names_its_cause(minio, pushed, source, variables, message):
    refused = tealight("manifest", source, variables=minio.variables | variables)
    assert refused.returncode == 1
    assert source in refused.stderr
    assert message in refused.stderr


def test_get_object_on_the_prefix_is_all_that_serving_needs(tmp_path, minio, pack, pushed):
    statement = {"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::models/smol/q8/*"]}
    reader = minio.restricted([statement]).variables
    assert serve_once(tmp_path, pushed, reader)[0] == 200
    assert "grant s3:GetObject" in tealight("manifest", "s3://models/other", variables=reader).stderr
    assert "grant s3:PutObject" in tealight("push", "--model", pack, pushed, variables=reader).stderr


def test_a_request_that_gets_no_reply_is_sent_again(tmp_path, pack):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(60)
        variables = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{listener.getsockname()[1]}"}
        arguments = ["batch", "s3://bucket/in.jsonl", "--out", tmp_path / "out", "--model", pack]
        job = pool.submit(tealight, *arguments, variables=variables)
        with listener.accept()[0] as unanswered, listener.accept()[0] as again:
            assert unanswered.recv(5) == again.recv(1 << 16)[:5] == b"HEAD "
            again.sendall(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n")
            assert "s3:GetObject" in job.result().stderr
