"""The SAM template and the Dockerfiles, and what they must agree on."""

import json
import re
import subprocess
import tomllib

import pytest
from harness import ROOT, image_variables, tealight
from stack import TEMPLATE, Stack, load

DOCKERFILES = ["Dockerfile.x64", "Dockerfile.arm64"]
ENCODERS = ["embedding", "rerank", "classify"]


@pytest.fixture
def template():
    return load(TEMPLATE)


def test_the_templates_pass_cfn_lint():
    templates = TEMPLATE.parent.rglob("*.yaml")
    linted = subprocess.run(["cfn-lint", *templates], capture_output=True, text=True, check=False)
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


@pytest.mark.parametrize("dockerfile", DOCKERFILES)
def test_the_last_stage_has_a_working_directory(dockerfile):
    assert "\nWORKDIR /\n" in (ROOT / dockerfile).read_text().rpartition("\nFROM ")[2]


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


def test_a_build_takes_only_its_own_architecture_at_deployment(template):
    check = template["Resources"]["ArchitectureCheck"]["Properties"]
    assert template["Resources"]["Function"]["DependsOn"] == "ArchitectureCheck"
    assert check["Parameters"] == {"Architecture": {"Ref": "Architecture"}}
    condition, *files = check["TemplateURL"]["Fn::If"]
    allowed = [load(TEMPLATE.parent / file)["Parameters"]["Architecture"]["AllowedValues"] for file in files]
    assert (condition, allowed) == ("IsArm", [["arm64"], ["x86_64"]])


def test_old_versions_are_deleted_with_their_snapshots(template):
    assert template["Resources"]["Function"]["Properties"]["VersionDeletionPolicy"] == "Delete"


def test_a_new_version_always_has_a_changed_function(template):
    properties = template["Resources"]["Function"]["Properties"]
    assert properties["VersionDescription"] in properties["Environment"]["Variables"].values()


@pytest.mark.parametrize("page", ["README.md", "docs/lambda.md"])
def test_the_manual_deploys_a_new_key_and_never_the_users_own(page):
    before, *deployments = (ROOT / page).read_text().split("ApiKey=$")
    assert deployments and all(rest.startswith("KEY") for rest in deployments)
    assert "KEY=$(openssl rand" in before


def test_a_key_is_long_and_hidden(template):
    key = template["Parameters"]["ApiKey"]
    assert key["NoEcho"] is True
    assert re.fullmatch(key["AllowedPattern"], "k" * 16) and not re.fullmatch(key["AllowedPattern"], "k" * 15)


@pytest.mark.parametrize(
    ("parameters", "keys"),
    [
        ({}, {"TEALIGHT_API_KEY": ""}),
        ({"ApiKey": "k"}, {"TEALIGHT_API_KEY": "k"}),
        ({"ApiKeySha256": "d"}, {"TEALIGHT_API_KEY_SHA256": "d"}),
        ({"ApiKey": "k", "ApiKeySha256": "d"}, {"TEALIGHT_API_KEY": "k", "TEALIGHT_API_KEY_SHA256": "d"}),
        ({"AuthType": "AWS_IAM"}, {}),
    ],
)
def test_the_url_needs_a_key_or_a_signature(parameters, keys):
    stack = Stack(**parameters)
    assert {name: value for name, value in stack.variables("Function").items() if "KEY" in name} == keys
    assert stack.properties("Url")["AuthType"] == ("NONE" if keys else "AWS_IAM")
    for name in ("UrlPermission", "InvokePermission"):
        assert stack.resolve(stack.template["Resources"][name]) == bool(keys)
    rule = stack.template["Rules"]["APublicUrlHasAKey"]
    is_refused = stack.resolve(rule["RuleCondition"]) and not stack.resolve(rule["Assertions"][0]["Assert"])
    assert is_refused == (not parameters)


@pytest.mark.parametrize("function", ["Function", "BatchWorker"])
def test_the_server_knows_every_variable_that_is_set_for_it(template, function):
    names = {*template["Resources"][function]["Properties"]["Environment"]["Variables"]}
    names |= {*image_variables("Dockerfile.x64")}
    usage = tealight("serve", "--help").stdout
    assert [name for name in names if name.startswith("TEALIGHT_") and name not in usage] == []


def test_a_changed_setting_publishes_a_version_for_snapstart(template):
    properties = template["Resources"]["Function"]["Properties"]
    description = properties.pop("VersionDescription")["Fn::Sub"]
    del properties["Environment"]["Variables"]["STACK_SETTINGS"]
    text = json.dumps(properties)
    # Conditions name other conditions.
    for _ in range(2):
        text += json.dumps([condition for name, condition in template["Conditions"].items() if name in text])
    settings = set(re.findall(r'(?:"Ref": "|\${)(\w+)', text)) & set(template["Parameters"])
    # A description is short and not secret, so KeyNumber stands for the keys. Concurrency is not part of a version.
    left_out = {"ApiKey", "ApiKeySha256", "ReservedConcurrency"}
    assert set(re.findall(r"\${(\w+)}", description)) == settings - left_out | {"KeyNumber"}


def test_the_longest_version_description_fits(template):
    """The manual allows 165 characters of buckets and prefixes, which a language model alone cannot pass."""
    prefix = "p" * template["Parameters"]["ModelPrefix"]["MaxLength"]
    places = {"ModelBucket": "b" * 63, "ModelPrefix": prefix, "EncoderBucket": "b", "RerankPrefix": "p"}
    stack = Stack(KeyNumber=9999, AuthType="AWS_IAM", MemorySize=10240, EphemeralStorage=10240, **places)
    assert len("".join(places.values())) == 165
    assert len(stack.properties("Function")["VersionDescription"]) <= 256


@pytest.mark.parametrize("encoder", ENCODERS)
def test_an_encoders_variable_is_blank_unless_it_is_packed_into_the_image(template, encoder):
    argument = f"{encoder.upper()}_MODEL"
    arguments = template["Resources"]["Function"]["Metadata"]["DockerBuildArgs"]
    assert arguments[argument] == {"Ref": f"Image{encoder.title()}Model"}
    builder, _, image = (ROOT / "Dockerfile.x64").read_text().rpartition("\nFROM ")
    assert f"\nARG {argument}=\n" in builder and f"\nARG {argument}=\n" in image
    assert f'pack_encoder "${{{argument}:-}}" {encoder}\n' in (ROOT / "deploy/image/pack.sh").read_text()
    without, built = image_variables("Dockerfile.x64"), image_variables("Dockerfile.x64", **{argument: "a/b"})
    assert without[f"TEALIGHT_{argument}"] == ""
    assert built == without | {f"TEALIGHT_{argument}": f"/opt/encoders/{encoder}"}


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize(("function", "role"), [("Function", "Role"), ("BatchWorker", "BatchWorkerRole")])
def test_an_encoder_in_s3_adds_its_variable_and_read_access_to_its_prefix(function, role, encoder):
    without = Stack(Batches="true", EncoderBucket="models")
    stack = Stack(Batches="true", EncoderBucket="models", **{f"{encoder.title()}Prefix": "a/b"})
    sources = {name: value for name, value in stack.variables(function).items() if name.endswith("_MODEL")}
    assert sources == {f"TEALIGHT_{encoder.upper()}_MODEL": "s3://models/a/b"}
    read = {"Effect": "Allow", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::models/a/b/*"}
    assert stack.s3_statements(role) == [read, *without.s3_statements(role)]


def test_batches_add_nothing_until_they_are_asked_for(template):
    for name, part in [*template["Resources"].items(), *template["Outputs"].items()]:
        assert (part.get("Condition") == "HasBatches") == name.startswith("Batch")
    assert [name for name in Stack().variables("Function") if "BATCH" in name] == []
    assert Stack().s3_statements("Role") == []


def test_the_worker_has_the_functions_image_and_model(template):
    function, worker = template["Resources"]["Function"], template["Resources"]["BatchWorker"]
    assert (worker["Metadata"], worker["DependsOn"]) == (function["Metadata"], function["DependsOn"])
    stack = Stack(Batches="true", Architecture="arm64", ModelBucket="models", EphemeralStorage=1024)
    for name in ("Architectures", "EphemeralStorage"):
        assert stack.properties("BatchWorker")[name] == stack.properties("Function")[name]
    for name in ("TEALIGHT_MODEL", "TEALIGHT_BATCH_STORE"):
        assert stack.variables("BatchWorker")[name] == stack.variables("Function")[name]
    assert stack.s3_statements("Role")[0] in stack.s3_statements("BatchWorkerRole")


def test_the_definition_passes_cfn_lint(tmp_path):
    """cfn-lint does not follow a DefinitionUri."""
    properties = {"Definition": Stack().definition(), "RoleArn": {"Fn::ImportValue": "role"}}
    machine = {"Type": "AWS::StepFunctions::StateMachine", "Properties": properties}
    inline = tmp_path / "inline.json"
    inline.write_text(json.dumps({"Resources": {"Machine": machine}}))
    linted = subprocess.run(["cfn-lint", inline], capture_output=True, text=True, check=False)
    assert linted.returncode == 0, linted.stdout + linted.stderr


def test_every_task_outwaits_the_worker_and_retries_with_jitter():
    stack = Stack(Batches="true")
    timeout, states = stack.properties("BatchWorker")["Timeout"], stack.definition()["States"]
    assert stack.variables("BatchWorker")["TEALIGHT_REQUEST_TIMEOUT"] == str(timeout)
    states |= states["Ranges"]["ItemProcessor"]["States"]
    tasks = [state for state in states.values() if state["Type"] == "Task"]
    assert min(task["TimeoutSeconds"] for task in tasks) > timeout
    assert {retrier["JitterStrategy"] for task in tasks for retrier in task["Retry"]} == {"FULL"}
