"""A function that has only an encoder, set up as the template sets it up."""

import math

from function import emulated
from harness import chat, tealight
from stack import Stack

EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def test_an_encoder_is_served_from_s3_with_the_role_of_the_template(tmp_path, minio):
    packed = tealight("pack", "--model", EMBEDDING_MODEL, "--out", tmp_path / "pack")
    assert packed.returncode == 0, packed.stderr
    minio.push(tmp_path / "pack", "encoders/minilm")
    stack = Stack(EncoderBucket=minio.bucket, EmbeddingPrefix="encoders/minilm")
    variables = minio.restricted(stack.s3_statements("Role")).variables | {
        "TEALIGHT_MODEL": "none",
        "TEALIGHT_EMBEDDING_MODEL": stack.variables("Function")["TEALIGHT_EMBEDDING_MODEL"],
    }
    texts = ["a candle", "a small lamp", "quarterly tax returns"]
    with emulated(tmp_path, tmp_path / "unused", **variables) as function:
        reply = function.call_url("/v1/embeddings", {"model": EMBEDDING_MODEL, "input": texts})
        models = function.call_url("/v1/models").json()["data"]
        refusal = function.call_url("/v1/chat/completions", chat())
    assert reply.status == 200, reply.body
    candle, lamp, tax = [item["embedding"] for item in reply.json()["data"]]
    assert len(candle) == 384
    assert math.dist(candle, lamp) < math.dist(candle, tax)
    assert [model["id"] for model in models] == [EMBEDDING_MODEL]
    assert 400 <= refusal.status < 500, refusal.body
