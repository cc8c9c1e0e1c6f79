import json
import secrets
import time
import urllib.request
from dataclasses import dataclass

import boto3
import pytest
from harness import environment, free_port, running, tealight


@pytest.fixture(scope="session", autouse=True)
def offline_aws():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_PROFILE", raising=False)
        for name, value in environment({}).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def pack(tmp_path_factory):
    """The default model, packed as the images pack it."""
    out = tmp_path_factory.mktemp("pack")
    packed = tealight("pack", "--out", out)
    assert packed.returncode == 0, packed.stderr
    return out


@dataclass
class Minio:
    variables: dict
    bucket: str = "models"

    def client(self, service="s3"):
        return boto3.client(
            service,
            endpoint_url=self.variables["AWS_ENDPOINT_URL"],
            aws_access_key_id=self.variables["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.variables["AWS_SECRET_ACCESS_KEY"],
            aws_session_token=self.variables.get("AWS_SESSION_TOKEN"),
            region_name="us-east-1",
        )

    def restricted(self, statements):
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

    def push(self, folder, prefix):
        location = f"s3://{self.bucket}/{prefix}"
        pushed = tealight("push", "--model", folder, location, variables=self.variables)
        assert pushed.returncode == 0, pushed.stderr
        return location


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    folder, port, secret = tmp_path_factory.mktemp("minio"), free_port(), secrets.token_hex()
    settings = {
        "MINIO_ROOT_USER": "tester",
        "MINIO_ROOT_PASSWORD": secret,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    endpoint = f"http://127.0.0.1:{port}"
    command = [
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
        wait_until_ready(f"{endpoint}/minio/health/cluster")
        minio.client().create_bucket(Bucket=minio.bucket)
        yield minio


def wait_until_ready(url):
    for _ in range(600):
        try:
            urllib.request.urlopen(url, timeout=10).close()
            return
        except OSError:
            time.sleep(0.1)
    pytest.fail("MinIO did not become ready")


@pytest.fixture(scope="session")
def pushed(minio, pack):
    """Where the pack is in MinIO."""
    return minio.push(pack, "smol/q8")
