"""The snippets that build and deploy. Images are built from $TEALIGHT_BIN.

`sam deploy` needs AWS. In its place, the function starts under the emulator, as the template would set it up.
"""

import json
import os
import shutil

import pytest
from function import emulated
from harness import ROOT, chat
from manual import snippet
from stack import Stack

STAND_INS = f"""
sam() {{
    if [ "$1" = deploy ]; then echo "${{*:3}}" >deployed; else (cd '{ROOT}' && python acceptance/image/sam.py "$@" 2>&1); fi
}}
# acceptance/image/test_image.py runs an image as `docker run --read-only` would.
docker() {{
    [ "$1" = run ] || (cd '{ROOT}' && acceptance/image/bin/docker "$@" 2>&1)
}}
"""


@pytest.fixture
def build(reader):
    binaries = reader.folder / "binaries"
    (binaries / "x86_64").mkdir(parents=True)
    shutil.copy(os.environ["TEALIGHT_BIN"], binaries / "x86_64/tealight")
    options = f"--build-context binaries={binaries}"
    return lambda code: reader.shell(STAND_INS + code, KEY="k" * 24, BUILDAH_OPTIONS=options)


def deployed(reader):
    parameters = dict(pair.split("=") for pair in (reader.folder / "deployed").read_text().split())
    assert parameters.keys() <= Stack().template["Parameters"].keys()
    return Stack(**parameters)


def call(reader, minio, path, body):
    """Asks the function that was deployed, whose image has no model."""
    stack = deployed(reader)
    (reader.folder / "empty").mkdir()
    settings = minio.restricted(stack.s3_statements("Role")).variables | stack.variables("Function")
    with emulated(reader.folder, reader.folder / "empty", **settings) as function:
        reply = function.call_url(path, body, key=stack.values["ApiKey"])
    assert reply.status == 200, reply.body
    return reply.json()


@pytest.mark.parametrize("commands", [snippet("README.md", "sam build"), snippet("lambda.md", "openssl")])
def test_the_default_stack(reader, build, commands):
    printed = build(commands)
    assert "Packed HuggingFaceTB/SmolLM2-135M" in printed and "Build Succeeded" in printed
    assert deployed(reader).variables("Function")["TEALIGHT_API_KEY"] == printed.split()[0]


def test_calling_a_function_url(reader):
    """A plain server stands at the URL."""
    url = {"FUNCTION_URL": f"{reader.url}/", "KEY": "k" * 24}
    reader.shell('tealight --api-key "$KEY"', **url)
    assert reader.shell(snippet("lambda.md", "curl"), **url).endswith("data: [DONE]\n\n")
    reader.shell(snippet("lambda.md", "bench-client"), **url)
    [run] = (reader.folder / "results").glob("*.commands")
    assert json.loads(run.with_suffix(".json").read_text())["completed"] == 20


def test_a_model_in_s3(reader, build, minio):
    assert "Build Succeeded" in build(snippet("lambda.md", "ModelBucket"))
    assert "360M" in call(reader, minio, "/v1/chat/completions", chat())["model"]


def test_encoders_in_the_image_and_in_s3(reader, build, minio):
    assert "Packed sentence-transformers/all-MiniLM-L6-v2" in build(snippet("lambda.md", "EncoderBucket"))
    assert (
        len(call(reader, minio, "/v1/rerank", {"query": "light", "documents": ["a candle"]})["results"]) == 1
    )


def test_a_stack_with_batches(reader, build):
    assert "Build Succeeded" in build(snippet("batches.md", "sam build"))
    assert "TEALIGHT_BATCH_STATE_MACHINE" in deployed(reader).variables("Function")


def test_an_image_for_docker(build):
    assert "localhost/tealight:latest" in build(snippet("lambda.md", "docker build"))
