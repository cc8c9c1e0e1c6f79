"""Asks one question about an image, of transformers and of the server."""

from typing import Any

import receipt
import torch
from launch import Server
from transformers import AutoModelForImageTextToText, AutoProcessor

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What does this say?"


class Reference:
    def __init__(self, name: str) -> None:
        self.processor = AutoProcessor.from_pretrained(name)
        self.model = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)

    def answer(self, image: Any, splits: bool, tokens: int) -> tuple[int, list[float]]:
        """The prompt's length, and the log-probability of each greedy token."""
        chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}]
        text = self.processor.apply_chat_template(chat, add_generation_prompt=True)
        inputs = self.processor(text=text, images=[image], do_image_splitting=splits, return_tensors="pt")
        output = self.model.generate(
            **inputs, max_new_tokens=tokens, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
        return inputs["input_ids"].shape[1], [row[0].log_softmax(-1).max().item() for row in output.logits]


def answer(server: Server, image: Any, detail: str, tokens: int) -> Any:
    body = {"messages": receipt.ask(image, detail, QUESTION), "max_tokens": tokens}
    return server.post("/v1/chat/completions", body | {"temperature": 0, "logprobs": True})
