"""Runs a built image as its own user, with a read-only root and no /dev/shm. `run` provides the image."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from function import Function, emulator_arguments
from harness import KEY, MODEL, chat, free_port, post, running
from stack import TEMPLATE, load

ROOT = Path(os.environ["IMAGE_ROOT"])
IMAGE = json.loads(os.environ["IMAGE_JSON"])["OCIv1"]
CONFIG = IMAGE["config"]
IS_ARM = os.environ["IMAGE_ARCHITECTURE"] == "arm64"
SERVER = [*(["/mnt/qemu-aarch64-static", "-cpu", "neoverse-n1"] if IS_ARM else []), *CONFIG["Entrypoint"]]
CHAT = "/v1/chat/completions"
VARIABLES = dict(pair.split("=", 1) for pair in CONFIG["Env"])
needs_language_model = pytest.mark.skipif(not any((ROOT / "opt/model").iterdir()), reason="MODEL is none")

# Runs in a mount namespace of its own. The image's /mnt holds the programs that a platform would supply.
ENTER = """
set -e
root=$1 tools=$2 user=$3; shift 3
mkdir -p "$root/proc" "$root/dev" "$root/mnt"; touch "$root/dev/null"
cp /etc/hosts /etc/resolv.conf "$root/etc"
mount --bind "$root" "$root"; mount -o remount,bind,ro "$root"
mount -t proc proc "$root/proc"; mount --bind /dev/null "$root/dev/null"; mount --bind "$tools" "$root/mnt"
exec env -i $VARIABLES "$(command -v chroot)" --userspec "$user" "$root" "$@"
"""


def inside(folder, command, **variables):
    """The command line and the environment that run `command` in the image."""
    tools = folder / "tools"
    tools.mkdir(mode=0o755)
    shutil.copy(shutil.which("qemu-aarch64-static" if IS_ARM else "aws-lambda-rie"), tools)
    settings = {"TEALIGHT_HOST": "127.0.0.1", "AWS_EC2_METADATA_DISABLED": "true", **variables}
    pairs = " ".join([*CONFIG["Env"], *(f"{name}={value}" for name, value in settings.items())])
    enter = ["unshare", "--mount", "sh", "-c", ENTER, "enter", ROOT, tools, CONFIG["User"], *command]
    return enter, {"VARIABLES": pairs, "PATH": os.environ["PATH"]}


def container(folder, command, port, **variables):
    return running(*inside(folder, command, **variables), folder / "container.log", port)


def test_the_image_is_small_and_of_its_architecture():
    sizes = {file.relative_to(ROOT): file.stat().st_size for file in ROOT.rglob("*") if file.is_file()}
    beside_the_weights = sum(
        size
        for file, size in sizes.items()
        if file.name not in ("weights.pack", "warm.pack") and not file.is_relative_to("opt/encoders")
    )
    print(*(f"{size:>12} {file}" for file, size in sizes.items()), sep="\n")
    print(f"{beside_the_weights:>12} beside the weights")
    assert beside_the_weights <= 60e6
    assert IMAGE["architecture"] == ("arm64" if IS_ARM else "amd64")
    assert CONFIG["WorkingDir"] == "/"
    assert "TEALIGHT_HOST=0.0.0.0" in CONFIG["Env"]
    assert (ROOT / "etc/ssl/certs/ca-certificates.crt").stat().st_size > 100_000
    assert (ROOT / "tmp").stat().st_mode & 0o7777 == 0o1777


def test_the_built_template_deploys_it_to_its_own_architecture_alone():
    built = TEMPLATE.parents[1] / ".aws-sam/build/template.yaml"
    resources = load(built)["Resources"]
    assert resources["Function"]["Properties"]["ImageUri"] == "function:latest"
    check = load(built.parent / resources["ArchitectureCheck"]["Properties"]["TemplateURL"])
    assert check["Parameters"]["Architecture"]["AllowedValues"] == [os.environ["IMAGE_ARCHITECTURE"]]


@needs_language_model
def test_it_answers_as_a_user_who_is_not_root(tmp_path):
    port = free_port()
    with container(tmp_path, SERVER, port, TEALIGHT_PORT=port) as pid:
        status, body = post(f"http://127.0.0.1:{port}{CHAT}", chat())
        assert "\nUid:\t65532\t65532\t" in Path(f"/proc/{pid}/status").read_text()
    assert status == 200, body
    assert "Paris" in json.loads(body)["choices"][0]["message"]["content"]


@pytest.mark.parametrize(
    ("encoder", "path", "body"),
    [
        ("embedding", "/v1/embeddings", {"input": "a candle"}),
        ("rerank", "/v1/rerank", {"query": "light", "documents": ["a candle"]}),
        ("classify", "/classify", {"input": "a candle"}),
    ],
)
def test_it_serves_the_encoders_that_it_holds_and_no_others(tmp_path, encoder, path, body):
    is_packed = (ROOT / "opt/encoders" / encoder).exists()
    assert VARIABLES[f"TEALIGHT_{encoder.upper()}_MODEL"] == (f"/opt/encoders/{encoder}" if is_packed else "")
    if is_packed:
        port = free_port()
        with container(tmp_path, SERVER, port, TEALIGHT_PORT=port):
            status, reply = post(f"http://127.0.0.1:{port}{path}", body)
        assert status == 200, reply


def test_it_can_resolve_names_and_check_certificates(tmp_path):
    command, variables = inside(
        tmp_path, [*SERVER, "manifest", MODEL], HF_ENDPOINT=os.environ.get("HF_ENDPOINT", "")
    )
    assert json.loads(subprocess.check_output(command, env=variables, timeout=300))["model"] == MODEL


@needs_language_model
@pytest.mark.skipif(IS_ARM, reason="the stand-in adapter is built for x64 only")
def test_lambda_starts_the_adapter_as_an_extension(tmp_path):
    port, function = free_port(), Function(free_port(), tmp_path / "container.log")
    command = ["/mnt/aws-lambda-rie", *emulator_arguments(function.port), *CONFIG["Entrypoint"]]
    with container(
        tmp_path, command, function.port, TEALIGHT_PORT=port, AWS_LWA_PORT=port, TEALIGHT_API_KEY=KEY
    ):
        chunks = function.call_url(CHAT, chat(stream=True)).chunks()
    assert "Paris" in "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
