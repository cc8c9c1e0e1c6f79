import pytest
from harness import environment, tealight
from object_store import minio_in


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


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with minio_in(tmp_path_factory.mktemp("minio")) as minio:
        yield minio


@pytest.fixture(scope="session")
def pushed(minio, pack):
    """Where the pack is in MinIO."""
    return minio.push(pack, "smol/q8")
