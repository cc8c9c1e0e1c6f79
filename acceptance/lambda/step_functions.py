"""The batch state machine under moto's interpreter, with real workers for Lambda and MinIO for S3."""

import contextlib
import io
import json
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import boto3
from harness import Json, free_port, wait_for
from moto.core.config import default_user_config
from moto.server import ThreadedMotoServer
from moto.stepfunctions.parser.api import HistoryEventType
from moto.stepfunctions.parser.asl.component.common.error_name.error_name import ErrorName
from moto.stepfunctions.parser.asl.component.common.error_name.failure_event import (
    FailureEvent,
    FailureEventException,
)
from moto.stepfunctions.parser.asl.component.state.exec.state_map.iteration import (
    distributed_iteration_component,
)
from stack import ACCOUNT, MACHINE

INTERPRETER = "moto.stepfunctions.parser.asl.component"
MAP = distributed_iteration_component.DistributedIterationComponent


@dataclass
class Machine:
    endpoint: str
    client: Any

    def run(self, job: Json) -> Any:
        name = str(uuid.uuid4())
        self.client.start_execution(stateMachineArn=MACHINE, name=name, input=json.dumps(job))
        return self.ended(name)

    def arn(self, name: str) -> str:
        return f"{MACHINE.replace('stateMachine', 'execution')}:{name}"

    def ended(self, name: str) -> Any:
        arn = self.arn(name)
        wait_for(lambda: self.client.describe_execution(executionArn=arn)["status"] != "RUNNING")
        return self.client.describe_execution(executionArn=arn)


def lambda_client(invoke: Callable[[Json], Json]) -> SimpleNamespace:
    def call(FunctionName: str, Payload: bytes) -> Json:
        reply = invoke(json.loads(Payload))
        failure = {"FunctionError": "Unhandled"} if "errorType" in reply else {}
        return {"StatusCode": 200, "Payload": io.BytesIO(json.dumps(reply).encode()), **failure}

    return SimpleNamespace(invoke=call)


def fail_with_a_child(self: Any, env: Any, eval_input: Any, run: Any = MAP._map_run) -> None:
    """moto's Map counts a failed child and goes on. AWS's fails, and does not say why the child did."""
    run(self, env, eval_input)
    if eval_input.map_run_record.item_counter.failed.get():
        error = "States.ExceedToleratedFailureThreshold"
        details: Any = {"mapRunFailedEventDetails": {"error": error, "cause": "A child failed"}}
        raise FailureEventException(
            FailureEvent(env, ErrorName(error), HistoryEventType.MapRunFailed, details)
        )


@contextlib.contextmanager
def interpreted(definition: Json, invoke: Callable[[Json], Json], s3: Any) -> Iterator[Machine]:
    # moto cannot parse a WriterConfig. This one shapes only the Map's result, which is discarded.
    del definition["States"]["Ranges"]["ResultWriter"]
    states = f"{INTERPRETER}.state.exec"
    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    with (
        patch.dict(default_user_config, stepfunctions={"execute_state_machine": True}),
        patch(f"{states}.state_task.lambda_eval_utils.boto_client_for", return_value=lambda_client(invoke)),
        patch(f"{states}.state_map.item_reader.eval.resource_eval_s3.boto_client_for", return_value=s3),
        # Retries do not wait.
        patch(f"{INTERPRETER}.common.retry.retrier_decl.time"),
        patch.object(MAP, "_map_run", fail_with_a_child),
        contextlib.ExitStack() as cleanup,
    ):
        server.start()
        cleanup.callback(server.stop)
        endpoint = f"http://127.0.0.1:{port}"
        client = boto3.client("stepfunctions", endpoint_url=endpoint, region_name="us-east-1")
        client.create_state_machine(
            name=MACHINE.rpartition(":")[2],
            definition=json.dumps(definition),
            roleArn=f"arn:aws:iam::{ACCOUNT}:role/machine",
        )
        yield Machine(endpoint, client)
