"""Batches as the template deploys them. Each part has its variables, and its role's access to S3."""

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError
from function import emulated
from harness import KEY, chat, crawling, environment, tealight, url_event, wait_for
from manual import Reader, snippet
from stack import BUCKET, MACHINE, Stack
from step_functions import interpreted

CHAT = "/v1/chat/completions"
RANGES, RANGE_LINES = 4, 4
STACK = Stack(ApiKey=KEY, Batches="true", BatchWorkers=RANGES, BatchRangeLines=RANGE_LINES)


def line(custom_id, body, url=CHAT):
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body}) + "\n"


def questions(last_tokens):
    """Line 3 is not JSON, and line 11 repeats line 1. Each range ends with an answer of `last_tokens`."""
    lines = [
        line(f"q{n}", chat(f"{n} + {n} =", max_tokens=4 if n % RANGE_LINES else last_tokens, ignore_eos=True))
        for n in range(1, RANGES * RANGE_LINES + 1)
    ]
    lines[2], lines[10] = "not JSON\n", lines[0]
    return "".join(lines)


QUICK, SLOW = questions(4), questions(200)
ANSWERED = [f"q{n}" for n in range(1, RANGES * RANGE_LINES + 1) if n not in (3, 11)]
ERRORS = [(3, "invalid_json_line"), (11, "duplicate_custom_id")]


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


def answers(output):
    return [(line["custom_id"], line["response"]["body"]["choices"]) for line in output]


def ids(output):
    return [line["custom_id"] for line in output]


def codes(errors):
    return [(line["error"]["line"], line["error"]["code"]) for line in errors]


class Bucket:
    def __init__(self, s3):
        self.s3 = s3

    def put(self, key, text):
        self.s3.put_object(Bucket=BUCKET, Key=key, Body=text.encode())
        return key

    def lines(self, key):
        return parsed(self.s3.get_object(Bucket=BUCKET, Key=key)["Body"].read())

    def under(self, prefix):
        return [
            item["Key"] for item in self.s3.list_objects_v2(Bucket=BUCKET, Prefix=prefix).get("Contents", [])
        ]

    def saved_answers(self, out, range_folder=""):
        parts = [self.lines(key)[0] for key in self.under(f"{out}/tealight-work/parts/{range_folder}")]
        return [entry["output"] for part in parts for entry in part if not entry["failure"]]


class Workers:
    """Like Lambda, it gives an instance one event at a time, and starts another when none is idle."""

    def __init__(self, start):
        self.start, self.idle = start, []
        # Each takes one "work" event in place of `deliver`.
        self.faults, self.steps = [], []

    def invoke(self, event):
        self.steps.append(event["step"])
        deliver = pop(self.faults) if event["step"] == "work" else None
        return (deliver or self.deliver)(event)

    def deliver(self, event):
        instance = pop(self.idle) or self.start()
        reply = json.loads(instance.invoke(event))
        self.idle.append(instance)
        return reply


def pop(items):
    with contextlib.suppress(IndexError):
        return items.pop(0)


@pytest.fixture(scope="module")
def bucket(minio):
    minio.client().create_bucket(Bucket=BUCKET)
    return Bucket(minio.client())


@pytest.fixture(scope="module")
def start(tmp_path_factory, pack, minio, bucket):
    """Starts an instance of one of the template's functions."""

    def start(function, role, **variables):
        settings = (
            minio.restricted(STACK.s3_statements(role)).variables | STACK.variables(function) | variables
        )
        return instances.enter_context(emulated(tmp_path_factory.mktemp(function), pack, **settings))

    with contextlib.ExitStack() as instances:
        yield start


@pytest.fixture(scope="module")
def pool(start):
    return Workers(
        lambda **variables: start("BatchWorker", "BatchWorkerRole", TEALIGHT_API_KEY=None, **variables)
    )


@pytest.fixture
def workers(pool):
    pool.faults, pool.steps = [], []
    return pool


@pytest.fixture(scope="module")
def machine(minio, pool):
    s3 = minio.restricted(STACK.s3_statements("BatchMachineRole")).client()
    with interpreted(STACK.definition(), pool.invoke, s3) as machine:
        yield machine


@pytest.fixture(scope="module")
def start_api(start, machine):
    return lambda: start("Function", "Role", AWS_ENDPOINT_URL_SFN=machine.endpoint)


@pytest.fixture(scope="module")
def api(start_api):
    return start_api()


@pytest.fixture(scope="module")
def local_answers(tmp_path_factory, pack):
    folder = tmp_path_factory.mktemp("local")
    (folder / "in.jsonl").write_text(SLOW)
    ran = tealight("batch", folder / "in.jsonl", "--out", folder / "out", "--model", pack)
    assert ran.returncode == 3, ran.stderr
    output = parsed((folder / "out/output.jsonl").read_text())
    assert ids(output) == ANSWERED
    return answers(output)


def call(api, path, body=None, **options):
    reply = api.call_url(path, body, **options)
    assert reply.status == 200, reply.body
    return reply.json()


def upload(api, text):
    fields = {'name="purpose"': "batch", 'name="file"; filename="in.jsonl"': text}
    form = "".join(
        f"--cut\r\nContent-Disposition: form-data; {name}\r\n\r\n{value}\r\n"
        for name, value in fields.items()
    )
    headers = {"content-type": "multipart/form-data; boundary=cut"}
    return call(api, "/v1/files", f"{form}--cut--\r\n".encode(), headers=headers)["id"]


def create(api, file):
    return call(api, "/v1/batches", {"input_file_id": file, "endpoint": CHAT, "completion_window": "24h"})[
        "id"
    ]


def content(api, file):
    return parsed(api.call_url(f"/v1/files/{file}/content").body)


def test_one_instance_starts_a_batch_and_another_serves_its_answers(api, start_api, machine, workers, bucket):
    name = create(api, upload(api, QUICK))
    execution = machine.ended(name)
    assert (execution["status"], json.loads(execution["input"])) == ("SUCCEEDED", {"batch": name})
    assert workers.steps == ["plan", *["work"] * RANGES, "finish"]

    other = start_api()
    batch = call(other, f"/v1/batches/{name}")
    assert batch["status"] == "completed"
    assert batch["request_counts"] == {"total": 16, "completed": 14, "failed": 2}
    assert batch in call(other, "/v1/batches")["data"]
    assert ids(content(other, batch["output_file_id"])) == ANSWERED
    assert codes(content(other, batch["error_file_id"])) == ERRORS

    for file in (batch["input_file_id"], batch["output_file_id"], batch["error_file_id"]):
        assert call(other, f"/v1/files/{file}", method="DELETE")["deleted"]
    assert bucket.under(f"jobs/{name}/") == [f"jobs/{name}/job.json", f"jobs/{name}/summary.json"]
    assert bucket.under(f"queue/{name}") == []


def test_the_manual_starts_a_job_with_the_aws_cli(tmp_path, minio, machine, workers, bucket):
    (tmp_path / "requests.jsonl").write_text(QUICK)
    reader = Reader(tmp_path, environment(minio.variables | {"AWS_ENDPOINT_URL_SFN": machine.endpoint}))
    printed = reader.shell(
        snippet("batches.md", "aws s3 cp"), BATCH_BUCKET=BUCKET, BATCH_STATE_MACHINE=MACHINE
    )
    name = json.loads(printed[printed.index("{") :])["executionArn"].rpartition(":")[2]
    assert machine.ended(name)["status"] == "SUCCEEDED"
    assert ids(bucket.lines("answers/output.jsonl")) == ANSWERED


def test_faults_change_nothing_in_the_result(machine, workers, bucket, local_answers):
    # One thread and no guessing ahead keep the long answers slow on any machine.
    slow = {"TEALIGHT_PRELOAD": "true", "TEALIGHT_THREADS": "1", "TEALIGHT_NO_SPECULATION": "true"}
    doomed, hurried = workers.start(**slow), workers.start(**slow, AWS_LAMBDA_FUNCTION_TIMEOUT="8")
    for instance in (doomed, hurried):
        instance.invoke({})
    seen, threads = {}, ThreadPoolExecutor()

    def kill(event):
        pid, folder = doomed.server_pid(), f"{event['range']['first_line']:012}"
        with crawling(pid):
            reply = threads.submit(doomed.invoke, event)
            wait_for(lambda: bucket.saved_answers("faults", folder))
            os.kill(pid, signal.SIGKILL)
        seen["saved"], seen["killed"] = bucket.saved_answers("faults", folder), json.loads(reply.result())
        return seen["killed"]

    def run_out_of_time(event):
        with crawling(hurried.server_pid()):
            reply = threads.submit(hurried.invoke, event)
            # The last quarter of its time is for saving.
            time.sleep(6)
        seen["hurried"] = json.loads(reply.result())
        return seen["hurried"]

    def deliver_twice(event):
        seen["twice"] = list(threads.map(workers.deliver, [event, event]))
        return seen["twice"][0]

    def throttle(event):
        error = {"Code": "TooManyRequestsException", "Message": "Rate Exceeded."}
        raise ClientError(
            {"Error": error, "ResponseMetadata": {"HTTPStatusCode": 429, "RequestId": ""}}, "Invoke"
        )

    workers.faults = [kill, run_out_of_time, deliver_twice, throttle]
    execution = machine.run({"input": bucket.put("slow.jsonl", SLOW), "out": "faults"})
    assert execution["status"] == "SUCCEEDED", execution

    assert "errorType" in seen["killed"]
    assert seen["hurried"]["done"] is False
    assert [reply["done"] for reply in seen["twice"]] == [True, True]
    # The killed, the hurried and the throttled range each came again.
    assert workers.steps.count("work") == RANGES + 3
    assert workers.deliver(seen["hurried"])["done"] is True

    output = bucket.lines("faults/output.jsonl")
    assert answers(output) == local_answers
    assert [answer for answer in seen["saved"] if answer not in output] == []
    assert codes(bucket.lines("faults/errors.jsonl")) == ERRORS
    assert bucket.under("faults/tealight-work/") == []


def test_a_direct_execution_gives_a_summary_and_a_second_does_no_work(machine, workers, bucket):
    job = {"input": f"s3://{BUCKET}/{bucket.put('quick.jsonl', QUICK)}", "out": f"s3://{BUCKET}/direct/"}
    execution = machine.run(job)
    summary = json.loads(execution["output"])
    assert (summary["requests"], summary["completed"], summary["failed"]) == (16, 14, 2)
    assert summary["usage"]["output_tokens"] == 14 * 4
    assert ids(bucket.lines("direct/output.jsonl")) == ANSWERED
    (map_run,) = machine.client.list_map_runs(executionArn=execution["executionArn"])["mapRuns"]
    assert machine.client.describe_map_run(mapRunArn=map_run["mapRunArn"])["maxConcurrency"] == RANGES

    workers.steps.clear()
    assert json.loads(machine.run(job)["output"]) == summary
    assert workers.steps == ["plan", "finish"]


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"input": "missing.jsonl", "out": "never"}, "missing.jsonl"),
        ({"input": "s3://models/in.jsonl", "out": "never"}, "`input`"),
        ({"input": "quick.jsonl", "out": "s3://models/never"}, "`out`"),
        ({"batch": "batch_unknown"}, "batch_unknown"),
        ({}, "must have `input` and `out`"),
    ],
)
def test_a_refused_execution_fails_with_the_cause_and_no_retry(machine, workers, job, cause):
    execution = machine.run(job)
    assert (execution["status"], execution["error"]) == ("FAILED", "Tealight.JobFailed")
    assert cause in execution["cause"]
    assert workers.steps == ["plan", "fail"]


@pytest.mark.parametrize("text", ["", "\n \r\n"])
def test_a_batch_with_no_requests_fails(api, machine, bucket, text):
    name = create(api, bucket.put("blank.jsonl", text))
    execution, batch = machine.ended(name), call(api, f"/v1/batches/{name}")
    assert (execution["status"], batch["status"]) == ("FAILED", "failed")
    assert batch["errors"]["data"][0]["message"] == execution["cause"]


def test_a_range_that_never_succeeds_fails_its_batch_after_a_few_tries(api, machine, workers):
    locked_out = workers.start(AWS_SECRET_ACCESS_KEY="wrong")
    workers.faults = [lambda event: json.loads(locked_out.invoke(event))] * 7
    name = create(api, upload(api, line("only", chat())))
    execution, batch = machine.ended(name), call(api, f"/v1/batches/{name}")
    assert (execution["status"], batch["status"]) == ("FAILED", "failed")
    assert workers.steps == ["plan", *["work"] * 6, "fail", "fail"]
    # The range's own cause stands, and not the Map's.
    assert "status code: 500" in batch["errors"]["data"][0]["message"]


def test_a_new_execution_goes_on_where_a_failed_one_stopped(machine, workers, bucket):
    job = {"input": bucket.put("quick.jsonl", QUICK), "out": "again"}
    workers.faults = [lambda event: workers.deliver(event | {"range": None})]
    assert machine.run(job)["status"] == "FAILED"
    assert (workers.steps.count("work"), workers.steps.count("fail")) == (RANGES, 2)
    saved = bucket.saved_answers("again")
    assert 0 < len(saved) < len(ANSWERED)

    assert machine.run(job)["status"] == "SUCCEEDED"
    output = bucket.lines("again/output.jsonl")
    assert ids(output) == ANSWERED
    assert [answer for answer in saved if answer not in output] == []


def test_a_cancelled_batch_keeps_the_answers_that_it_has(api, machine, workers):
    answered, cancelled = threading.Event(), threading.Event()

    def answer(event):
        reply = workers.deliver(event)
        answered.set()
        return reply

    def hold(event):
        wait_for(cancelled.is_set)
        return workers.deliver(event)

    workers.faults = [answer, *[hold] * (RANGES - 1)]
    name = create(api, upload(api, QUICK))
    wait_for(answered.is_set)
    status = call(api, f"/v1/batches/{name}/cancel", {})["status"]
    cancelled.set()
    assert (status, machine.ended(name)["status"]) == ("cancelling", "SUCCEEDED")
    batch = call(api, f"/v1/batches/{name}")
    counts = batch["request_counts"]
    assert (batch["status"], counts["completed"] + counts["failed"]) == ("cancelled", RANGE_LINES)
    assert len(content(api, batch["output_file_id"])) == counts["completed"]


def test_a_batch_whose_execution_was_stopped_can_be_cancelled(api, machine, workers):
    stopped = threading.Event()
    workers.faults = [lambda event: wait_for(stopped.is_set) or {"done": True}]
    name = create(api, upload(api, line("only", chat())))
    wait_for(lambda: not workers.faults)
    machine.client.stop_execution(executionArn=machine.arn(name))
    stopped.set()
    assert machine.ended(name)["status"] == "ABORTED"
    call(api, f"/v1/batches/{name}/cancel", {})
    assert machine.ended(f"{name}-cancel")["status"] == "SUCCEEDED"
    assert call(api, f"/v1/batches/{name}")["status"] == "cancelled"


def test_a_step_through_a_url_is_refused(api, workers, bucket):
    step = {"step": "plan", "job": {"input": bucket.put("quick.jsonl", QUICK), "out": "refused"}}
    assert api.call_url("/batch-steps", step).status == 404
    for headers in ({}, {"x-amzn-request-context": "null"}):
        assert workers.deliver(url_event("/batch-steps", step, headers=headers))["statusCode"] == 403
    assert bucket.under("refused") == []


def test_the_command_goes_on_in_s3_after_a_kill(minio, pack, bucket, local_answers):
    source = f"s3://{BUCKET}/{bucket.put('slow.jsonl', SLOW)}"
    arguments = ["batch", source, "--out", f"s3://{BUCKET}/resumed", "--model", pack]
    command = [os.environ["TEALIGHT_BIN"], *arguments, "--no-speculation"]
    with subprocess.Popen(command, env=environment(minio.variables)) as first:
        try:
            wait_for(lambda: bucket.under("resumed/job.json") or first.poll() is not None)
            with crawling(first.pid):
                wait_for(lambda: bucket.saved_answers("resumed") or bucket.under("resumed/summary.json"))
        finally:
            first.kill()
    saved = bucket.saved_answers("resumed")
    assert 0 < len(saved) < len(ANSWERED)

    second = tealight(*arguments, variables=minio.variables)
    assert second.returncode == 3, second.stderr
    output = bucket.lines("resumed/output.jsonl")
    assert answers(output) == local_answers
    assert [answer for answer in saved if answer not in output] == []
    assert codes(bucket.lines("resumed/errors.jsonl")) == ERRORS


def test_a_large_output_is_uploaded_in_parts(minio, pack, bucket):
    names = [f"{n:04}" * 25_000 for n in range(180)]
    bucket.put("large.jsonl", "".join(line(name, {"prompt": "Hello"}, "/tokenize") for name in names))
    places = [f"s3://{BUCKET}/large.jsonl", "--out", f"s3://{BUCKET}/large"]
    as_worker = minio.restricted(STACK.s3_statements("BatchWorkerRole")).variables
    ran = tealight("batch", *places, "--model", pack, variables=as_worker)
    assert ran.returncode == 0, ran.stderr
    assert ids(bucket.lines("large/output.jsonl")) == names
    # The ETag of a multipart upload ends with its number of parts.
    assert bucket.s3.head_object(Bucket=BUCKET, Key="large/output.jsonl")["ETag"].endswith('-3"')
