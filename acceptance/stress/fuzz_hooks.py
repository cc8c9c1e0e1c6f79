"""A random model name is never the served one, and would stop each request at the door."""

import schemathesis  # type: ignore[import-not-found, unused-ignore]


def map_body(context: object, body: object) -> object:
    if isinstance(body, dict) and isinstance(body.get("model"), str):
        return {name: value for name, value in body.items() if name != "model"}
    return body


schemathesis.hook(map_body)
