"""The snippets that name other models than the default."""

import json
import struct

from harness import MODEL, chat, post
from manual import snippet


def answer(reader, **options):
    status, body = post(f"{reader.url}/v1/chat/completions", chat(**options))
    assert status == 200, body
    return json.loads(body)


def test_the_readmes_models(reader):
    reader.shell(snippet("README.md", "granite"))
    assert "Paris" in answer(reader, model="gpt-4o-mini")["choices"][0]["message"]["content"]
    reader.shell(snippet("README.md", "SmolVLM"))
    assert "SmolVLM" in answer(reader)["model"]


def test_inspect_prints_what_is_shown(reader):
    command, shown = snippet("models.md", "$ tealight").removeprefix("$ ").split("\n", 1)
    assert reader.shell(command) == shown


def test_from_the_hub_to_a_bucket(reader, minio):
    reader.shell(snippet("store.md", "tealight verify"))
    assert "360M" in answer(reader)["model"]
    assert minio.client().head_object(Bucket="my-bucket", Key="smol/manifest.json")["ContentLength"] > 0


def save_adapter(folder):
    """One of rank 1, with zeros, for the default model's first queries."""
    module, size = "base_model.model.model.layers.0.self_attn.q_proj", 576 * 4
    halves = {"A": ([1, 576], [0, size]), "B": ([576, 1], [size, 2 * size])}
    header = json.dumps(
        {
            f"{module}.lora_{half}.weight": {"dtype": "F32", "shape": shape, "data_offsets": offsets}
            for half, (shape, offsets) in halves.items()
        }
    ).encode()
    config = {
        "peft_type": "LORA",
        "r": 1,
        "lora_alpha": 1,
        "target_modules": ["q_proj"],
        "layers_to_transform": 0,
    }
    folder.mkdir(parents=True)
    (folder / "adapter_model.safetensors").write_bytes(
        struct.pack("<Q", len(header)) + header + bytes(2 * size)
    )
    (folder / "adapter_config.json").write_text(json.dumps(config | {"base_model_name_or_path": MODEL}))


def test_an_adapter(reader):
    """A folder named `owner` makes the Hub's id a path."""
    save_adapter(reader.folder / "adapter")
    save_adapter(reader.folder / "owner/adapter")
    (reader.folder / "base").symlink_to("manifests/smollm2-135m-instruct.json")
    assert "Packed adapter" in reader.shell(snippet("fine-tunes.md", "--adapter"))
    assert answer(reader)["model"] == "adapter"
