#!/usr/bin/env python3
"""Measures /v1/decisions beside plain prompting, on the model-labelled cases in decisions.json.

Plain prompting asks for the answer in a chat, greedily, and takes the first option that the reply names.
Arguments go to tealight.
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from launch import Server, launch

Task = dict[str, Any]


def decide(server: Server, task: Task, text: str) -> str:
    options = list(task["cases"])
    question = {"type": task["type"], "instructions": task["instructions"]}
    if task["type"] == "choice":
        question["choices"] = [{"value": option} for option in options]
    elif task["type"] == "score":
        question["levels"] = [{"label": option} for option in options]
    [answer] = server.post("/v1/decisions", {"input": text, "questions": [question]})["answers"]
    if task["type"] == "predicate":
        return "yes" if answer["probability"] > 0.5 else "no"
    odds = [entry["probability"] for entry in answer["probabilities"]]
    return str(options[odds.index(max(odds))])


def prompt(server: Server, task: Task, text: str) -> str | None:
    options = list(task["cases"])
    content = f"{text}\n\n{task['instructions']}\nAnswer with only one of these: {', '.join(options)}."
    body = {"messages": [{"role": "user", "content": content}], "temperature": 0, "max_tokens": 32}
    reply = server.post("/v1/chat/completions", body)["choices"][0]["message"]["content"]
    longest_first = "|".join(map(re.escape, sorted(options, key=len, reverse=True)))
    named = re.search(rf"\b({longest_first})\b", reply.lower())
    return named[1] if named else None


def main() -> None:
    tasks = json.loads(Path(__file__).with_name("decisions.json").read_text(encoding="utf-8"))["tasks"]
    total = Counter[str]()
    with launch(*sys.argv[1:]) as server:
        for task in tasks:
            tally = Counter[str]()
            for label, texts in task["cases"].items():
                for text in texts:
                    said = prompt(server, task, text)
                    right = decide(server, task, text) == label
                    tally.update(
                        cases=1, decisions=right, prompting=said == label, named_no_option=said is None
                    )
            print(f"{task['type']}, {task['instructions']} {dict(tally)}", flush=True)
            total.update(tally)
    print(f"all: {dict(total)}")


if __name__ == "__main__":
    main()
