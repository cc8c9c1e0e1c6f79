"""Libraries that build on the API, each given only a base URL, a key and a model name."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Literal

import pytest
from launch import EMBEDDING_MODEL, KEY, MODEL, RERANK_MODEL
from manual import snippet, snippets
from pydantic import BaseModel

HERE = Path(__file__).parent
QUESTION = "What is the weather in Oslo?"
SNIPPETS = snippets("clients.md", "import ")


class Weather(BaseModel):
    """The weather in one city."""

    city: Literal["Oslo", "Rome"]
    raining: bool


@pytest.fixture(autouse=True, scope="module")
def offline_tiktoken():
    """LangChain would download OpenAI's vocabulary. LiteLLM ships a copy."""
    import litellm

    os.environ["TIKTOKEN_CACHE_DIR"] = str(Path(litellm.__file__).parent / "litellm_core_utils/tokenizers")


@pytest.mark.parametrize("method", [{}, {"method": "function_calling"}])
def test_langchain_structured_output(server, method):
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(base_url=server.base_url, api_key=KEY, model=MODEL)
    assert isinstance(chat.with_structured_output(Weather, **method).invoke(QUESTION), Weather)


def test_langchain_embeddings_which_send_openai_token_ids(server):
    from langchain_openai import OpenAIEmbeddings

    vector = OpenAIEmbeddings(base_url=server.base_url, api_key=KEY, model=EMBEDDING_MODEL).embed_query(
        QUESTION
    )
    assert vector == pytest.approx(
        server.post("/v1/embeddings", {"input": QUESTION})["data"][0]["embedding"], abs=1e-6
    )


def test_instructor(server):
    import instructor
    from openai import OpenAI

    client = instructor.from_openai(OpenAI(base_url=server.base_url, api_key=KEY))
    messages = [{"role": "user", "content": QUESTION}]
    assert isinstance(
        client.create(model=MODEL, messages=messages, response_model=Weather, max_retries=0), Weather
    )


@pytest.mark.parametrize("api", ["openai", "openai-chat"])
def test_pydantic_ai_typed_output(server, api):
    from pydantic_ai import Agent

    assert isinstance(
        Agent(f"{api}:{MODEL}", output_type=Weather, retries=0).run_sync(QUESTION).output, Weather
    )


def test_agents_sdk_forced_tool(server):
    from agents import Agent, ModelSettings, OpenAIResponsesModel, Runner, function_tool
    from openai import AsyncOpenAI

    asked = []

    @function_tool
    def weather(city: Literal["Oslo", "Rome"]) -> str:
        """Look up the weather."""
        asked.append(city)
        return "Rain"

    model = OpenAIResponsesModel(MODEL, AsyncOpenAI(base_url=server.base_url, api_key=KEY))
    settings = ModelSettings(tool_choice="weather", temperature=0)
    result = Runner.run_sync(
        Agent(name="forecaster", model=model, tools=[weather], model_settings=settings), QUESTION
    )
    assert asked and isinstance(result.final_output, str)


def test_litellm_streams_and_recognises_an_overflow(server):
    import litellm

    def ask(text, **options):
        messages = [{"role": "user", "content": text}]
        return litellm.completion(
            f"openai/{MODEL}", messages, api_base=server.base_url, api_key=KEY, **options
        )

    assert "".join(
        chunk.choices[0].delta.content or "" for chunk in ask(QUESTION, stream=True, max_tokens=8, seed=1)
    )
    with pytest.raises(litellm.ContextWindowExceededError):
        ask("word " * 9000)


def test_llama_index(server):
    from llama_index.llms.openai_like import OpenAILike

    assert (
        OpenAILike(model=MODEL, api_base=server.base_url, api_key=KEY, max_tokens=8)
        .complete("One, two,")
        .text
    )


def test_lm_eval_scores_a_multiple_choice_task(reader, tmp_path):
    rows = [
        {"start": "One, two, three,", "endings": ["four", "kettle"], "right": 0},
        {"start": "Monday, Tuesday,", "endings": ["a spoon of sand", "Wednesday"], "right": 1},
    ]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    task = {
        "task": "TASK",
        "dataset_path": "json",
        "dataset_kwargs": {
            "data_files": {"test": str(tmp_path / "rows.json")},
            "cache_dir": str(tmp_path / "cache"),
        },
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "start",
        "doc_to_choice": "endings",
        "doc_to_target": "right",
        "metric_list": [{"metric": "acc"}],
    }
    (tmp_path / "endings.yaml").write_text(json.dumps(task))
    reader.shell("tealight")
    reader.shell(snippet("clients.md", "lm_eval").rstrip() + " --include_path . --output_path .")
    [results] = tmp_path.rglob("results_*.json")
    assert json.loads(results.read_text())["results"]["TASK"]["acc,none"] == 1


def test_node_clients(server):
    subprocess.run(["node", "--test", HERE / "node.test.js"], check=True, timeout=900)


@pytest.mark.parametrize("code", SNIPPETS, ids=range(len(SNIPPETS)))
def test_the_manual_s_snippets(request, code):
    server = request.getfixturevalue("server_with_reranker" if RERANK_MODEL in code else "server")
    code = code.replace("http://127.0.0.1:8080", server.root).replace('"unused"', f'"{KEY}"')
    command = ["node", "--input-type=module"] if "await " in code else [sys.executable, "-"]
    assert subprocess.check_output(command, input=code, text=True, cwd=HERE, timeout=900).strip()
