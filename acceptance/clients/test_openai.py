"""The official Python client, which here validates every reply against its own types."""

import json
import math
from typing import Literal

import openai
import pytest
from launch import EMBEDDING_MODEL, MODEL
from pydantic import BaseModel

QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]
CHAT = {"model": MODEL, "messages": QUESTION, "temperature": 0}
RESPONSE = {"model": MODEL, "input": QUESTION, "temperature": 0}


class Weather(BaseModel):
    city: Literal["Oslo", "Rome"]
    raining: bool


def test_models(client):
    assert [model.id for model in client.models.list()] == [MODEL, EMBEDDING_MODEL]
    assert client.models.retrieve(MODEL).id == MODEL


def test_a_chat_is_the_same_whole_and_streamed(client):
    whole = client.chat.completions.create(**CHAT, max_completion_tokens=20)
    options = {"include_usage": True}
    *chunks, last = client.chat.completions.create(**CHAT, max_tokens=20, stream=True, stream_options=options)
    assert (
        "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.choices[0].message.content
    )
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason
    assert last.usage.completion_tokens == whole.usage.completion_tokens > 0


def test_a_completion_is_the_same_whole_and_streamed(client):
    request = {"model": MODEL, "prompt": "One, two, three,", "max_tokens": 8, "temperature": 0}
    # The client's type has no null for the `finish_reason` of a chunk, which OpenAI sends too.
    lenient = openai.OpenAI(base_url=client.base_url, api_key=client.api_key)
    streamed = "".join(chunk.choices[0].text for chunk in lenient.completions.create(**request, stream=True))
    assert streamed == client.completions.create(**request).choices[0].text != ""


def test_parse(client):
    parsed = client.chat.completions.parse(**CHAT, response_format=Weather).choices[0].message.parsed
    assert isinstance(parsed, Weather)
    with client.chat.completions.stream(**CHAT, response_format=Weather) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(**CHAT, response_format=Weather, max_tokens=3)


def test_a_streamed_tool_call_goes_back_with_its_result(client):
    tools = [openai.pydantic_function_tool(Weather)]
    with client.chat.completions.stream(
        **CHAT, tools=tools, tool_choice="required", parallel_tool_calls=False
    ) as stream:
        choice = stream.get_final_completion().choices[0]
    [call] = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls" and isinstance(call.function.parsed_arguments, Weather)

    history = [
        *QUESTION,
        choice.message,
        {"role": "tool", "tool_call_id": call.id, "content": "Rain, 4 degrees"},
    ]
    reply = client.chat.completions.create(**CHAT | {"messages": history}, tools=tools, tool_choice="none")
    assert reply.choices[0].message.content and not reply.choices[0].message.tool_calls


def test_a_response_is_the_same_whole_and_streamed(client):
    whole = client.responses.parse(**RESPONSE, text_format=Weather)
    assert whole.status == "completed" and isinstance(whole.output_parsed, Weather)
    with client.responses.stream(**RESPONSE, text_format=Weather) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(deltas) == stream.get_final_response().output_text == whole.output_text


def test_a_response_takes_back_its_own_function_call(client):
    tools = [
        {"type": "function", "name": "weather", "parameters": Weather.model_json_schema(), "strict": True}
    ]
    first = client.responses.create(
        **RESPONSE, tools=tools, tool_choice={"type": "function", "name": "weather"}
    )
    [call] = first.output
    Weather(**json.loads(call.arguments))
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Rain"}
    second = client.responses.create(
        **RESPONSE | {"input": [*QUESTION, call, result]}, tools=tools, max_output_tokens=16
    )
    assert second.usage.input_tokens > first.usage.input_tokens


def test_decisions(client):
    questions = [
        {"type": "predicate", "name": "late", "instructions": "Is something late?"},
        {
            "type": "choice",
            "instructions": "Which team?",
            "choices": [{"value": "billing"}, {"value": False}],
        },
        {"type": "score", "instructions": "How urgent?", "levels": [{"label": "low"}, {"label": "high"}]},
    ]
    predicate, choice, score = client.decisions.create(
        model=MODEL, input="My parcel is late.", questions=questions
    ).answers
    assert predicate.name == "late" and 0 < predicate.probability < 1
    assert [entry.value for entry in choice.probabilities] == ["billing", False]
    assert math.isclose(score.score, score.probabilities[1].probability)


def test_embeddings(client):
    request = {"model": EMBEDDING_MODEL, "input": ["a candle", "a small lamp"]}
    floats = client.embeddings.create(**request, encoding_format="float")
    # By default the client asks for base64, which its own type does not allow until it has been decoded.
    decoded = openai.OpenAI(base_url=client.base_url, api_key=client.api_key).embeddings.create(**request)
    for one, other in zip(floats.data, decoded.data, strict=True):
        assert len(one.embedding) == 384 and one.embedding == pytest.approx(other.embedding, abs=1e-7)
    start = floats.data[0].embedding[:64]
    cut = client.embeddings.create(**request, encoding_format="float", dimensions=64).data[0].embedding
    assert cut == pytest.approx([value / math.hypot(*start) for value in start], abs=1e-6)


def test_errors_have_their_classes(client):
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(**CHAT | {"model": "another"})
    with pytest.raises(openai.BadRequestError) as overflow:
        client.chat.completions.create(**CHAT, max_tokens=9000, stream=True)
    assert overflow.value.code == "context_length_exceeded"
