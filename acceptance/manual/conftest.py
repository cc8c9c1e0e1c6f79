import pytest
from harness import environment
from manual import ROOT, Reader
from object_store import minio_in


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with minio_in(tmp_path_factory.mktemp("minio")) as minio:
        minio.client().create_bucket(Bucket="my-bucket")
        yield minio


@pytest.fixture
def reader(tmp_path, minio):
    for folder in ("manifests", "bench-client"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    with Reader(tmp_path, environment(minio.variables)) as reader:
        yield reader
