"""MinIO on loopback, in place of S3."""

import contextlib
import json
import secrets
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
from harness import Json, free_port, running, tealight, wait_for


@dataclass
class Minio:
    variables: dict[str, str]
    bucket: str = "models"

    def client(self, service: str = "s3") -> Any:
        return boto3.client(
            service,
            endpoint_url=self.variables["AWS_ENDPOINT_URL"],
            aws_access_key_id=self.variables["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.variables["AWS_SECRET_ACCESS_KEY"],
            aws_session_token=self.variables.get("AWS_SESSION_TOKEN"),
            region_name="us-east-1",
        )

    def restricted(self, statements: list[Json]) -> "Minio":
        """The same server, with credentials that allow only these IAM statements."""
        role = self.client("sts").assume_role(
            RoleArn="arn:aws:iam::000000000000:role/restricted",
            RoleSessionName="restricted",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": statements}),
        )["Credentials"]
        credentials = {
            "AWS_ACCESS_KEY_ID": role["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": role["SecretAccessKey"],
            "AWS_SESSION_TOKEN": role["SessionToken"],
        }
        return Minio(self.variables | credentials)

    def push(self, folder: Path, prefix: str) -> str:
        location = f"s3://{self.bucket}/{prefix}"
        pushed = tealight("push", "--model", folder, location, variables=self.variables)
        assert pushed.returncode == 0, pushed.stderr
        return location


def is_ready(endpoint: str) -> bool:
    with contextlib.suppress(OSError), urllib.request.urlopen(f"{endpoint}/minio/health/cluster", timeout=10):
        return True
    return False


@contextlib.contextmanager
def minio_in(folder: Path) -> Iterator[Minio]:
    port, secret = free_port(), secrets.token_hex()
    settings = {
        "MINIO_ROOT_USER": "tester",
        "MINIO_ROOT_PASSWORD": secret,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    endpoint = f"http://127.0.0.1:{port}"
    command: list[str | Path] = [
        "minio",
        "server",
        "--certs-dir",
        folder / "certs",
        "--address",
        f"127.0.0.1:{port}",
        folder / "data",
    ]
    with running(command, settings, folder / "minio.log", port):
        minio = Minio(
            {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": secret}
        )
        wait_for(lambda: is_ready(endpoint))
        minio.client().create_bucket(Bucket=minio.bucket)
        yield minio
