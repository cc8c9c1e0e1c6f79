#!/usr/bin/env python3
"""Write tiny random models of the families that are more than attention and an MLP, as make.py does for the others.

pip install torch gguf transformers==5.27.1 && ./make_mixed.py
"""

import copy
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import torch
from make import HERE, SHAPE, write_defaults, write_reference
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

Tensors = dict[str, torch.Tensor]
Keys = dict[str, Any]
SLIDING, FULL = "sliding_attention", "full_attention"
# Wide enough for keys and values in 8 bits.
HEAD = 48


@dataclass
class Case:
    name: str
    family: str
    settings: dict[str, Any]
    # Gives the GGUF file's own keys, and changes the tensors as llama.cpp's converter does.
    convert: Callable[[Any, Tensors], Keys] | None = None
    # The type and class of a model around it, and a tensor of its tower.
    wrapper: tuple[str, str, str] | None = None


def lfm2_gguf(config: Any, tensors: Tensors) -> Keys:
    tensors |= {name: value.squeeze(1) for name, value in tensors.items() if value.ndim == 3}
    return {
        "attention.head_count_kv": [
            config.num_key_value_heads * (kind == FULL) for kind in config.layer_types
        ],
        "feed_forward_length": len(tensors["model.layers.0.feed_forward.w1.weight"]),
        "attention.layer_norm_rms_epsilon": config.norm_eps,
        "shortconv.l_cache": config.conv_L_cache,
        "vocab_size": config.vocab_size,
    }


def qwen3_5_gguf(config: Any, tensors: Tensors) -> Keys:
    key_heads, value_heads, dim = (
        config.linear_num_key_heads,
        config.linear_num_value_heads,
        config.linear_value_head_dim,
    )
    heads = torch.arange(value_heads).view(key_heads, -1).T.flatten()
    values = (heads[:, None] * dim + torch.arange(dim)).flatten()
    first_value = 2 * key_heads * config.linear_key_head_dim
    qkv = torch.cat([torch.arange(first_value), first_value + values])
    orders = {"in_proj_qkv": qkv, "conv1d": qkv, "in_proj_z": values}
    orders |= dict.fromkeys(["in_proj_a", "in_proj_b", "A_log", "dt_bias"], heads)
    for name, tensor in list(tensors.items()):
        module = name.partition("linear_attn.")[2].split(".")[0]
        tensor = tensor[:, values] if module == "out_proj" else tensor[orders.get(module, ...)]
        if module == "conv1d":
            tensor = tensor.squeeze(1)
        if name.endswith("norm.weight") and not module:
            tensor = tensor + 1
        del tensors[name]
        tensors[name.replace("dt_bias", "dt_proj.bias")] = -tensor.exp() if module == "A_log" else tensor
    tensors[f"blk.{config.num_hidden_layers}.nextn.enorm.weight"] = torch.ones(1)
    return {
        "block_count": config.num_hidden_layers + 1,
        "nextn_predict_layers": 1,
        "attention.key_length": config.head_dim,
        "attention.value_length": config.head_dim,
        "rope.dimension_count": config.head_dim // 4,
        "rope.dimension_sections": [2, 2, 2, 0],
        "full_attention_interval": 3,
        "ssm.conv_kernel": config.linear_conv_kernel_dim,
        "ssm.state_size": config.linear_key_head_dim,
        "ssm.group_count": key_heads,
        "ssm.time_step_rank": value_heads,
        "ssm.inner_size": value_heads * dim,
    }


def gemma4_gguf(config: Any, tensors: Tensors) -> Keys:
    local, wide = (config.per_layer_config[index].head_dim for index in (0, -1))
    tensors |= {
        f"{name}.weight": tensors.pop(name) for name in list(tensors) if name.endswith("layer_scalar")
    }
    tensors["rope_freqs.weight"] = torch.tensor([1.0] * (wide // 8) + [1e30] * (wide // 2 - wide // 8))
    widths = [
        len(tensors[f"model.layers.{index}.mlp.up_proj.weight"]) for index in range(config.num_hidden_layers)
    ]
    keys = {
        "feed_forward_length": widths,
        "attention.sliding_window": config.sliding_window,
        "attention.sliding_window_pattern": [kind == SLIDING for kind in config.layer_types],
        "attention.shared_kv_layers": config.num_kv_shared_layers,
        "embedding_length_per_layer_input": config.hidden_size_per_layer_input,
        "final_logit_softcapping": config.final_logit_softcapping,
        "rope.freq_base": config.rope_parameters[FULL]["rope_theta"],
        "rope.freq_base_swa": config.rope_parameters[SLIDING]["rope_theta"],
    }
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        keys |= {key: wide, f"{key}_swa": local}
    return keys


def phi3_gguf(config: Any, tensors: Tensors) -> Keys:
    rope, original = config.rope_parameters, config.original_max_position_embeddings
    for kind in ("short", "long"):
        tensors[f"rope_factors_{kind}.weight"] = torch.tensor(rope[f"{kind}_factor"])
    stretch = torch.tensor(config.max_position_embeddings / original).log() / torch.tensor(original).log()
    return {
        "rope.dimension_count": 2 * len(rope["short_factor"]),
        "rope.scaling.original_context_length": original,
        "rope.scaling.attn_factor": (1 + stretch).sqrt().item(),
        "attention.sliding_window": config.sliding_window or 0,
    }


def phi(original: int) -> dict[str, Any]:
    factors = {
        "short_factor": [1 + pair / 9 for pair in range(18)],
        "long_factor": [2.0 + pair for pair in range(18)],
    }
    return {
        "hidden_size": 2 * HEAD,
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": original,
        "max_position_embeddings": 4096,
        "rope_scaling": {"type": "longrope"} | factors,
        "tie_word_embeddings": True,
    }


LFM2 = {"norm_eps": 0.01, "block_multiple_of": 8, "block_ffn_dim_multiplier": 1.3, "rope_theta": 700.0}
QWEN3_5 = {
    "head_dim": HEAD,
    "linear_key_head_dim": 12,
    "linear_value_head_dim": 36,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "full_attention_interval": 3,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 400.0,
        "mrope_section": [2, 2, 2],
        "mrope_interleaved": True,
    },
}
GEMMA4 = {
    "head_dim": 12,
    "global_head_dim": HEAD,
    "sliding_window": 19,
    "vocab_size_per_layer_input": SHAPE["vocab_size"],
}
CASES = [
    Case(
        "lfm2",
        "lfm2",
        LFM2 | {"num_hidden_layers": 4, "full_attn_idxs": [2], "hidden_size": 40, "num_attention_heads": 1},
        lfm2_gguf,
    ),
    Case(
        "lfm2-biases",
        "lfm2",
        LFM2
        | {
            "layer_types": ["conv", FULL],
            "conv_bias": True,
            "conv_L_cache": 5,
            "block_auto_adjust_ff_dim": False,
        },
        wrapper=("lfm2_vl", "Lfm2VlForConditionalGeneration", "model.vision_tower.head.weight"),
    ),
    Case(
        "qwen3.5",
        "qwen3_5_text",
        QWEN3_5 | {"num_hidden_layers": 4, "tie_word_embeddings": True},
        qwen3_5_gguf,
        ("qwen3_5", "Qwen3_5ForConditionalGeneration", "mtp.fc.weight"),
    ),
    Case(
        "qwen3.5-biases",
        "qwen3_5_text",
        QWEN3_5 | {"num_hidden_layers": 3, "attention_bias": True, "linear_num_value_heads": 2},
    ),
    Case(
        "gemma4",
        "gemma4_text",
        GEMMA4
        | {
            # Its head can be split.
            "hidden_size": 64,
            "intermediate_size": 9,
            "num_hidden_layers": 5,
            "layer_types": [SLIDING, FULL, SLIDING, SLIDING, FULL],
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 6,
            "final_logit_softcapping": 2.0,
        },
        gemma4_gguf,
        ("gemma4", "Gemma4ForConditionalGeneration", "model.audio_tower.output_proj.weight"),
    ),
    Case("gemma4-plain", "gemma4_text", GEMMA4 | {"hidden_size_per_layer_input": 0}),
    Case("phi4-short", "phi3", phi(320) | {"num_hidden_layers": 1, "sliding_window": 23}, phi3_gguf),
    Case("phi4-long", "phi3", phi(40) | {"num_hidden_layers": 1}, phi3_gguf),
]


def randomise(model: Any) -> None:
    """Puts every gain, gate and decay far from 0 and 1, so that a wrong formula shows."""
    for name, tensor in model.state_dict().items():
        has_offset = model.config.model_type == "qwen3_5_text" and "linear_attn" not in name
        if tensor.ndim > 1:
            tensor.normal_(std=(0.6 if "embed" in name else 1.2) / tensor.shape[-1] ** 0.5)
        elif name.endswith("A_log"):
            tensor.uniform_(-4, 0)
        elif name.endswith("layer_scalar"):
            tensor.uniform_(0.4, 0.8)
        elif model.config.model_type == "gemma4_text" and ("q_norm" in name or "k_norm" in name):
            # Its scores are not scaled down.
            tensor.normal_(mean=0.5, std=0.15)
        else:
            tensor.normal_(mean=float("norm" in name and not has_offset), std=0.3)
        tensor.copy_(tensor.bfloat16())


def write_gguf(path: Path, config: Any, tensors: Tensors, convert: Callable[[Any, Tensors], Keys]) -> None:
    architecture = gguf.MODEL_ARCH[config.model_type.removesuffix("_text").replace("_", "").upper()]
    keys = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": config.rope_parameters.get("rope_theta"),
    } | convert(config, tensors)
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    for key, value in keys.items():
        writer.add_key_value(f"{writer.arch}.{key}", value, gguf.GGUFValueType.get_type(value))
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, tensor in tensors.items():
        target = name if name.startswith(("blk.", "rope_")) else names.get_name(name, (".weight", ".bias"))
        kind = gguf.GGMLQuantizationType.BF16 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(target, gguf.quantize(tensor.contiguous().numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def wrap(folder: Path, tensors: Tensors, model_type: str, model_class: str, foreign: str) -> None:
    """Lays the files out as a model with towers is published."""
    text = json.loads((folder / "config.json").read_text())
    del text["architectures"]
    config = {"model_type": model_type, "architectures": [model_class], "text_config": text}
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    tensors = {name.replace("model.", "model.language_model.", 1): value for name, value in tensors.items()}
    tensors[foreign] = torch.ones(1)
    for layer in range(
        text["num_hidden_layers"] - text.get("num_kv_shared_layers", 0), text["num_hidden_layers"]
    ):
        tensors[f"model.language_model.layers.{layer}.self_attn.k_proj.weight"] = torch.ones(1)
    save_file(tensors, folder / "model.safetensors")


def write_case(case: Case, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(case.family, **copy.deepcopy(SHAPE | case.settings))
    )
    randomise(model)
    model.bfloat16().save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    loaded = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    write_reference(loaded, folder)
    saved = load_file(folder / "model.safetensors")
    tensors = {name.replace("language_model.", ""): value for name, value in saved.items()}
    if case.convert:
        floats = {name: value.float() for name, value in tensors.items()}
        write_gguf(folder / "model.gguf", loaded.config, floats, case.convert)
    if case.wrapper:
        wrap(folder, tensors, *case.wrapper)


def main() -> None:
    torch.set_grad_enabled(False)
    for case in CASES:
        write_case(case, HERE / case.name)
        write_defaults(case.family)


if __name__ == "__main__":
    main()
