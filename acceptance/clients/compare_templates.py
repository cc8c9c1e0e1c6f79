#!/usr/bin/env python3
"""Checks that a model's chat prompts have the token ids that transformers gives them.

    compare_templates.py FOLDER [TEMPLATE.jinja ...]

A conversation that the template refuses, or shows only in part, must come through whole instead.
FOLDER is a model in the Hugging Face layout. Each TEMPLATE is tried in place of its own.
Needs `pip install transformers jinja2`.
"""

import importlib
import json
import re
import sys
import tempfile
import urllib.error
from pathlib import Path
from typing import Any

from launch import Server, launch

Json = dict[str, Any]


def say(role: str, content: str, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


def in_order(roles: str) -> Json:
    return {"messages": [say(role, f"Text{place}") for place, role in enumerate(roles.split())]}


CITY = {"type": "string", "description": "Such as <Zürich> & 'Oslo'", "default": None}
PARAMETERS = {
    "type": "object",
    "properties": {"city": CITY, "step": {"minimum": 1e-05}},
    "required": ["city"],
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "Look\u00a0it up\u200b", "parameters": PARAMETERS},
    }
]
CALL = {
    "id": "call00001",
    "type": "function",
    "function": {"name": "weather", "arguments": {"city": "Zürich"}},
}
QUESTION = say("user", "  Is 1 < 2 in [Zürich]? 🕯\n")
CHATS: dict[str, Json] = {
    "one turn": {"messages": [QUESTION]},
    "system": {"messages": [say("system", "Be brief. /no_think\n"), QUESTION]},
    "history": {
        "messages": [QUESTION, say("assistant", "<think>\nHm.\n</think>\n\nYes. "), say("user", "\n\nWhy?")]
    },
    "no thinking": {"messages": [QUESTION], "chat_template_kwargs": {"enable_thinking": False}},
    "continued": {"messages": [QUESTION, say("assistant", "It is")], "continue_final_message": True},
    "tools": {"messages": [QUESTION], "tools": TOOLS},
    "tool result": {
        "messages": [
            QUESTION,
            say("assistant", "", tool_calls=[CALL]),
            say("tool", "4 °C", tool_call_id="call00001"),
        ],
        "tools": TOOLS,
    },
    "two calls and text": {
        "messages": [
            QUESTION,
            say("assistant", "Text1", tool_calls=[CALL, CALL | {"id": "call00002"}]),
            say("tool", "Text2", tool_call_id="call00001"),
            say("tool", "Text3", tool_call_id="call00002"),
            say("user", "Text4"),
        ],
        "tools": TOOLS,
    },
    "two systems": in_order("system system user"),
    "late system": in_order("system user assistant system user"),
    "only a system": in_order("system"),
    "repeated roles": in_order("user user assistant assistant user"),
    "assistant first": in_order("system assistant user"),
}


def compare(server: Server, tokenizer: Any, chat: Json) -> str:
    options: Json = {key: chat[key] for key in ("tools", "continue_final_message") if key in chat}
    options["add_generation_prompt"] = "continue_final_message" not in chat
    try:
        text = tokenizer.apply_chat_template(
            chat["messages"], tokenize=False, **options, **chat.get("chat_template_kwargs", {})
        )
    except importlib.import_module("jinja2").TemplateError:
        text = None
    # On the wire, a call's arguments are JSON text.
    arguments = json.dumps({"city": "Zürich"})
    body = json.dumps(chat | options).replace(arguments, json.dumps(arguments))
    try:
        ours = server.post("/tokenize", json.loads(body))["tokens"]
    except urllib.error.HTTPError:
        return "DIFFERENT"
    texts = re.findall(r"Text\d|Be brief|Is 1 < 2|Why\?|It is", body)
    names = body.count("weather")

    def is_whole(prompt: str) -> bool:
        return all(text in prompt for text in texts) and prompt.count("weather") >= names

    if text is None or not is_whole(text):
        return "reshaped" if is_whole(server.post("/detokenize", {"tokens": ours})["prompt"]) else "DIFFERENT"
    theirs = tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids
    return "same" if ours == theirs else "DIFFERENT"


def check(folder: Path, template: Path | None) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        model.mkdir()
        files = {file.name: file for file in folder.iterdir()} | (
            {"chat_template.jinja": template} if template else {}
        )
        for name, file in files.items():
            (model / name).symlink_to(file.resolve())
        tokenizer = importlib.import_module("transformers").PreTrainedTokenizerFast.from_pretrained(model)
        with launch("--model", str(model), "--cache-dir", f"{scratch}/cache") as server:
            results = {name: compare(server, tokenizer, chat) for name, chat in CHATS.items()}
    print((template or folder).name, results, flush=True)
    return "DIFFERENT" not in results.values()


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    templates: list[Path | None] = [Path(name) for name in sys.argv[2:]]
    verdicts = [check(Path(sys.argv[1]), template) for template in templates or [None]]
    sys.exit(not all(verdicts))
