"""The SAM template and the Dockerfiles, and what they must agree on."""

import json
import re
import subprocess
import tomllib

import pytest
from cfnlint.decode import cfn_yaml
from harness import ROOT, image_variables, tealight

TEMPLATE = ROOT / "deploy/template.yaml"
DOCKERFILES = ["Dockerfile.x64", "Dockerfile.arm64"]


@pytest.fixture
def template():
    return json.loads(json.dumps(cfn_yaml.load(str(TEMPLATE))))


def test_the_template_passes_cfn_lint():
    linted = subprocess.run(["cfn-lint", TEMPLATE], capture_output=True, text=True, check=False)
    assert linted.returncode == 0, linted.stdout + linted.stderr


@pytest.mark.parametrize("dockerfile", DOCKERFILES)
def test_the_url_and_the_image_both_stream(template, dockerfile):
    assert template["Resources"]["Url"]["Properties"]["InvokeMode"] == "RESPONSE_STREAM"
    assert image_variables(dockerfile)["AWS_LWA_INVOKE_MODE"] == "response_stream"
    assert (
        "AWS_LWA_INVOKE_MODE"
        not in template["Resources"]["Function"]["Properties"]["Environment"]["Variables"]
    )


@pytest.mark.parametrize("dockerfile", DOCKERFILES)
def test_the_image_can_be_reached_and_writes_only_under_tmp(dockerfile):
    variables = image_variables(dockerfile)
    assert variables["TEALIGHT_HOST"] == "0.0.0.0"
    assert variables["TEALIGHT_PORT"] == variables["AWS_LWA_PORT"] == "8080"
    assert variables["TEALIGHT_CACHE_DIR"].startswith("/tmp/")
    assert variables["AWS_LWA_READINESS_CHECK_PATH"] == "/health"
    assert variables["AWS_LWA_READINESS_CHECK_HEALTHY_STATUS"] == "200"
    assert variables["AWS_LWA_ASYNC_INIT"] == "true"


def test_the_dockerfiles_differ_only_in_architecture():
    x64, arm64 = [(ROOT / dockerfile).read_text() for dockerfile in DOCKERFILES]
    assert x64.replace("x86_64", "aarch64").replace("amd64", "arm64").replace("x64", "arm64") == arm64


def test_one_parameter_picks_the_architecture_and_its_dockerfile(template):
    function = template["Resources"]["Function"]
    assert function["Properties"]["Architectures"] == [{"Ref": "Architecture"}]
    assert template["Conditions"]["IsArm"] == {"Fn::Equals": [{"Ref": "Architecture"}, "arm64"]}
    assert function["Metadata"]["Dockerfile"] == {"Fn::If": ["IsArm", "Dockerfile.arm64", "Dockerfile.x64"]}
    for argument in function["Metadata"]["DockerBuildArgs"]:
        assert f"\nARG {argument}=" in (ROOT / "Dockerfile.x64").read_text()
    build = tomllib.loads((ROOT / "samconfig.toml").read_text())["default"]["build"]["parameters"]
    assert (ROOT / build["template_file"], build["use_buildkit"]) == (TEMPLATE, True)


def test_the_key_is_required_and_hidden(template):
    key = template["Parameters"]["ApiKey"]
    assert "Default" not in key
    assert key["NoEcho"] is True
    assert key["MinLength"] >= 16


def test_the_server_knows_every_variable_that_is_set_for_it(template):
    names = {*template["Resources"]["Function"]["Properties"]["Environment"]["Variables"]}
    names |= {*image_variables("Dockerfile.x64")}
    usage = tealight("serve", "--help").stdout
    assert [name for name in names if name.startswith("TEALIGHT_") and name not in usage] == []


def test_a_changed_setting_publishes_a_version_for_snapstart(template):
    properties = template["Resources"]["Function"]["Properties"]
    description = properties.pop("VersionDescription")["Fn::Sub"]
    settings = set(re.findall(r'(?:"Ref": "|\${)(\w+)', json.dumps(properties))) & set(template["Parameters"])
    # A description is not secret, so KeyNumber stands for the key. Concurrency is not part of a version.
    assert set(re.findall(r"\${(\w+)}", description)) == settings - {"ApiKey", "ReservedConcurrency"} | {
        "KeyNumber"
    }
