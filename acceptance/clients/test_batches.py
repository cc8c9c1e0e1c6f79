"""The official client's Files and Batches calls."""

import json
import time

import openai
import pytest
from launch import KEY, launch

CHAT = "/v1/chat/completions"


@pytest.fixture
def client(tmp_path):
    with launch("--batch-store", str(tmp_path)) as server:
        yield openai.OpenAI(
            base_url=server.base_url, api_key=KEY, max_retries=0, _strict_response_validation=True
        )


def upload(client, questions, **options):
    bodies = [
        {"messages": [{"role": "user", "content": text}], "temperature": 0, **options} for text in questions
    ]
    lines = [
        {"custom_id": str(n), "method": "POST", "url": CHAT, "body": body} for n, body in enumerate(bodies)
    ]
    return client.files.create(file=("in.jsonl", "\n".join(map(json.dumps, lines)).encode()), purpose="batch")


def start(client, file, **options):
    return client.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="24h", **options)


def reach(client, batch, status):
    for _ in range(6000):
        batch = client.batches.retrieve(batch.id)
        if batch.status == status:
            return batch
        assert batch.status not in ("failed", "completed", "cancelled"), batch
        time.sleep(0.05)
    pytest.fail(f"the batch is still {batch.status}")


def lines_of(client, file_id):
    return [json.loads(line) for line in client.files.content(file_id).iter_lines()]


def test_from_an_upload_to_the_answers(client):
    file = upload(client, ["What is the capital of France?", "word " * 9000, "Hi"], max_tokens=12)
    assert client.files.wait_for_processing(file.id) == file
    assert (file.filename, file.bytes) == ("in.jsonl", len(client.files.content(file.id).content))
    batch = reach(client, start(client, file, metadata={"run": "nightly"}), "completed")
    assert batch.request_counts.model_dump() == {"total": 3, "completed": 2, "failed": 1}
    assert batch.metadata == {"run": "nightly"}
    assert batch.created_at <= batch.in_progress_at <= batch.completed_at

    output, [error] = lines_of(client, batch.output_file_id), lines_of(client, batch.error_file_id)
    answers = [openai.types.chat.ChatCompletion.model_validate(line["response"]["body"]) for line in output]
    assert [line["custom_id"] for line in output] == ["0", "2"]
    assert "Paris" in answers[0].choices[0].message.content
    assert batch.usage.total_tokens == sum(answer.usage.total_tokens for answer in answers)
    assert (error["custom_id"], error["error"]["code"]) == ("1", "context_length_exceeded")

    results = {file.id for file in client.files.list(purpose="batch_output")}
    assert results == {batch.output_file_id, batch.error_file_id}
    for file_id in [file.id, *results]:
        assert client.files.delete(file_id).deleted
        with pytest.raises(openai.NotFoundError):
            client.files.content(file_id)
    assert list(client.files.list()) == []


def test_lists_come_in_pages_and_batches_can_be_cancelled(client):
    files = [upload(client, ["Tell a story."], max_tokens=8000, ignore_eos=True) for _ in range(3)]
    batches = [start(client, file) for file in files]
    assert list(client.files.list(limit=2)) == files[::-1]
    assert list(client.files.list(limit=1, order="asc")) == files
    assert [batch.id for batch in client.batches.list(limit=2)] == [batch.id for batch in batches[::-1]]
    reach(client, batches[0], "in_progress")
    for batch in batches[::-1]:
        assert client.batches.cancel(batch.id).status in ("cancelling", "cancelled")
        assert reach(client, batch, "cancelled").cancelled_at
