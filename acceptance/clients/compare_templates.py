#!/usr/bin/env python3
"""Checks that a model's chat prompts have the token ids that transformers gives them.

    compare_templates.py FOLDER [TEMPLATE.jinja ...]

FOLDER is a model in the Hugging Face layout. Each TEMPLATE is tried in place of its own.
Needs `pip install transformers jinja2`.
"""

import importlib
import json
import sys
import tempfile
import urllib.error
from pathlib import Path
from typing import Any

from launch import Server, launch

Json = dict[str, Any]


def say(role: str, content: str, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


CITY = {"type": "string", "description": "Such as <Zürich> & 'Oslo'", "default": None}
PARAMETERS = {
    "type": "object",
    "properties": {"city": CITY, "step": {"minimum": 1e-05}},
    "required": ["city"],
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "Look it up", "parameters": PARAMETERS},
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
    if "tools" in chat and (text or "").count("weather") < min(len(chat["messages"]), 2):
        return "not in the template"
    # On the wire, a call's arguments are JSON text.
    arguments = json.dumps({"city": "Zürich"})
    body = json.loads(json.dumps(chat | options).replace(arguments, json.dumps(arguments)))
    try:
        ours = server.post("/tokenize", body)["tokens"]
    except urllib.error.HTTPError:
        return "both refuse" if text is None else "DIFFERENT"
    return (
        "same"
        if text and ours == tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids
        else "DIFFERENT"
    )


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
