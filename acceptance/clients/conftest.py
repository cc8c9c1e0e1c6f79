import os

import pytest
from launch import EMBEDDING_MODEL, KEY, RERANK_MODEL, launch
from manual import Reader

# Set before any client is imported: none may report, trace or download anything.
os.environ.update(
    CO_API_URL="http://127.0.0.1:1",
    DO_NOT_TRACK="1",
    HF_DATASETS_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_TELEMETRY="False",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
    no_proxy="127.0.0.1," + os.environ.get("no_proxy", ""),
)


@pytest.fixture(scope="session")
def server():
    with launch("--embedding-model", EMBEDDING_MODEL, "--default-max-tokens", "120") as server:
        # A client that ignored its base URL would otherwise call OpenAI.
        os.environ.update(
            OPENAI_BASE_URL=server.base_url, OPENAI_API_BASE=server.base_url, OPENAI_API_KEY=KEY
        )
        server.post("/tokenize", {"prompt": "This waits for the download."})
        yield server


@pytest.fixture(scope="session")
def server_with_reranker():
    """Apart from `server`, so that the default suite downloads no reranker."""
    with launch("--model", "none", "--rerank-model", RERANK_MODEL) as server:
        server.post("/v1/rerank", {"query": "This waits", "documents": ["for the download."]})
        yield server


@pytest.fixture
def reader(tmp_path):
    with Reader(tmp_path) as reader:
        yield reader


@pytest.fixture(scope="session")
def client(server):
    from openai import OpenAI

    return OpenAI(base_url=server.base_url, api_key=KEY, max_retries=0, _strict_response_validation=True)
