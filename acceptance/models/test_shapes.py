"""The published configurations of families whose weights have not run here, with fewer layers and random weights."""

import copy
import statistics
import sys
from pathlib import Path

import pytest
import torch
from launch import MODEL, launch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

sys.path.append(str(Path(__file__).parents[2] / "server/engine/tests/families"))
from make_mixed import FULL, SLIDING, randomise

# More than Gemma 4's window.
TOKENS = 560
# Gemma 4's unscaled scores are sharp on random weights, which magnifies any rounding.
Q8_LIMITS = {"gemma4_text": 0.25}


def shape(vocab, width, mlp, heads, kv_heads, **more):
    names = ["vocab_size", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads"]
    sizes = dict(zip(names, [vocab, width, mlp, heads, kv_heads], strict=True))
    return sizes | {"tie_word_embeddings": True, "max_position_embeddings": 131072} | more


SHAPES = {
    "lfm2": shape(65536, 1024, 6656, 16, 8, num_hidden_layers=6, full_attn_idxs=[2, 5]),
    "qwen3_5_text": shape(
        248320, 1024, 3584, 8, 2, num_hidden_layers=4, head_dim=256, linear_num_value_heads=16
    ),
    "gemma4_text": shape(262144, 1536, 6144, 8, 1, num_hidden_layers=4, num_kv_shared_layers=2)
    | {"layer_types": [SLIDING, FULL] * 2, "use_double_wide_mlp": True, "final_logit_softcapping": 30.0},
    "phi3": shape(200064, 3072, 8192, 24, 8, num_hidden_layers=2, partial_rotary_factor=0.75)
    | {"rope_scaling": {"type": "longrope", "short_factor": [1.0] * 48, "long_factor": [8.0] * 48}},
}


@pytest.fixture(autouse=True)
def keys_and_values_in_f16(monkeypatch):
    """As the engine keeps them. Gemma 4's scores are not scaled down, so there this alone costs 0.003."""
    attend = torch.nn.functional.scaled_dot_product_attention

    def rounded(queries, keys, values, **options):
        return attend(queries, keys.half().float(), values.half().float(), **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", rounded)


@pytest.mark.parametrize("family", SHAPES)
@torch.no_grad()
def test_a_real_shape_matches_transformers(family, tmp_path):
    torch.manual_seed(0)
    folder, config = tmp_path / family, AutoConfig.for_model(family, **copy.deepcopy(SHAPES[family]))
    model = AutoModelForCausalLM.from_config(config).eval()
    randomise(model)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    ids = torch.randint(len(tokenizer), (TOKENS,))
    scores = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None]).flatten().tolist()
    model.bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    body = {"prompt": ids.tolist(), "echo": True, "logprobs": 0, "max_tokens": 0}
    errors = {}
    for precision in ("f32", "q8"):
        with launch("--model", folder, "--precision", precision, "--cache-dir", tmp_path / "cache") as server:
            found = server.post("/v1/completions", body)["choices"][0]["logprobs"]["token_logprobs"][1:]
        errors[precision] = statistics.mean(abs(a - b) for a, b in zip(found, scores, strict=True))
    print(f"\n{family}: {errors} nats, on scores that spread by {statistics.stdev(scores):.2f}")
    assert errors["f32"] < 0.002 and errors["q8"] < Q8_LIMITS.get(family, 0.08)
