"""Anthropic's official Python client, which here validates every reply against its own types."""

from typing import Literal

import anthropic
import pytest
from launch import KEY, MODEL
from pydantic import BaseModel

QUESTION = {"model": MODEL, "messages": [{"role": "user", "content": "What is the weather in Oslo?"}]}
GREEDY = QUESTION | {"max_tokens": 48, "extra_body": {"temperature": 0}}


class Weather(BaseModel):
    city: Literal["Oslo", "Rome"]
    raining: bool


TOOLS = [{"name": "weather", "description": "Reports it.", "input_schema": Weather.model_json_schema()}]


@pytest.fixture(scope="module")
def claude(server):
    return anthropic.Anthropic(
        base_url=server.root, api_key=KEY, max_retries=0, _strict_response_validation=True
    )


def test_a_stream_adds_up_to_the_whole_message(claude):
    whole = claude.messages.create(**GREEDY, system="Be brief.")
    with claude.messages.stream(**GREEDY, system="Be brief.") as stream:
        assert "".join(stream.text_stream) == whole.content[0].text
        streamed = stream.get_final_message()
    assert (streamed.stop_reason, streamed.usage.output_tokens) == (
        whole.stop_reason,
        whole.usage.output_tokens,
    )
    count = claude.messages.count_tokens(**QUESTION, system="Be brief.").input_tokens
    assert streamed.usage.input_tokens + streamed.usage.cache_read_input_tokens == count
    assert streamed.usage.cache_read_input_tokens > 0


def test_a_call_and_its_result(claude):
    with claude.messages.stream(**GREEDY, tools=TOOLS, tool_choice={"type": "any"}) as stream:
        message = stream.get_final_message()
    [call] = message.content
    assert message.stop_reason == "tool_use" and call.name == "weather" and Weather(**call.input)
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Rain"}
    turns = [
        *QUESTION["messages"],
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [result]},
    ]
    answer = claude.messages.create(**GREEDY | {"messages": turns}, tools=TOOLS, tool_choice={"type": "none"})
    assert answer.content[0].text


def test_structured_output(claude):
    assert isinstance(claude.messages.parse(**GREEDY, output_format=Weather).parsed_output, Weather)


def test_errors_have_their_classes(claude):
    with pytest.raises(anthropic.NotFoundError, match="--model-alias"):
        claude.messages.create(**GREEDY | {"model": "another"})
    with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
        claude.with_options(api_key="wrong").messages.create(**GREEDY)
