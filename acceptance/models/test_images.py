"""SmolVLM's real weights against transformers in float32."""

import statistics

import pytest
import receipt
from launch import launch
from manual import Reader, snippet
from vision import SMOLVLM, Reference, answer

SMOLVLM2 = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
TOKENS = 16


@pytest.mark.parametrize("name", [SMOLVLM, SMOLVLM2])
def test_an_answer_about_an_image_matches_transformers(name):
    image = receipt.draw(700)
    prompt_tokens, scores = Reference(name).answer(image, False, TOKENS)
    with launch("--model", name, "--precision", "f32") as server:
        reply = answer(server, image, "low", TOKENS)
    found = [token["logprob"] for token in reply["choices"][0]["logprobs"]["content"]]
    error = statistics.mean(abs(ours - theirs) for ours, theirs in zip(found, scores, strict=False))
    print(f"\n{name}: {error:.4f} nats over {len(found)} tokens")
    assert reply["usage"]["prompt_tokens"] == prompt_tokens and len(found) >= len(scores) - 1 and error < 0.02


def test_the_guides_receipt_is_read(tmp_path):
    receipt.draw().save(tmp_path / "receipt.png")
    with Reader(tmp_path) as reader:
        reader.shell(snippet("images.md", "tealight --model"))
        printed = reader.python(snippet("images.md", "class Receipt"))
    print(printed)
    assert "7.7" in printed and "corner bakery" in printed.lower()
