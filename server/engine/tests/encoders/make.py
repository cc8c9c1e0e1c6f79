#!/usr/bin/env python3
"""Write tiny random encoders of each family beside this file, with what the reference libraries compute for them.

pip install torch transformers==5.27.1 sentence-transformers && ./make.py
"""

import json
import random
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, PreTrainedTokenizerFast

HERE = Path(__file__).parent
SPECIALS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
WORDS = [f"w{number}" for number in range(41)]
MAX_TOKENS = 300
WIDTH = 20
# No width is a multiple of a tile.
SHAPE = {
    "vocab_size": len(SPECIALS) + len(WORDS),
    "hidden_size": WIDTH,
    "intermediate_size": 37,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": MAX_TOKENS + 2,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
MODERN = {"num_hidden_layers": 3, "local_attention": 22, "global_attn_every_n_layers": 2, "norm_eps": 0.01}
MODERN |= {"cls_token_id": 0, "sep_token_id": 2}
BIASES = {"attention_bias": True, "mlp_bias": True, "norm_bias": True, "classifier_bias": True}
LABELS = {"id2label": {0: "cold", 1: "mild", 2: "hot"}}
PROMPTS = {"query": "w7 w8 w9 ", "document": ""}


@dataclass
class Case:
    name: str
    family: str
    settings: dict[str, Any] = field(default_factory=dict)
    # With none, it is a classifier or a reranker.
    pooling: str | None = None


CASES = [
    Case("bert-dense", "bert", {"layer_norm_eps": 0.01}, "mean"),
    Case("bert-reranker", "bert", {"num_labels": 1, "hidden_act": "relu"}),
    Case("distilbert-classifier", "distilbert", LABELS | {"hidden_dim": 37}),
    Case("roberta-labels", "roberta", LABELS | {"problem_type": "multi_label_classification"}),
    Case("xlm-roberta", "xlm-roberta", {"type_vocab_size": 1, "hidden_act": "gelu_new"}, "max"),
    Case("mpnet", "mpnet", {}, "mean"),
    Case("modernbert", "modernbert", MODERN, "cls"),
    Case(
        "modernbert-reranker", "modernbert", MODERN | BIASES | {"num_labels": 1, "classifier_pooling": "mean"}
    ),
    Case("qwen3", "qwen3", {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 18}, "lasttoken"),
]


def tokenizer_of(family: str) -> Any:
    vocab = {token: index for index, token in enumerate(SPECIALS + WORDS)}
    tokenizer = Tokenizer(models.WordLevel(vocab, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    single = "$A [SEP]" if family == "qwen3" else "[CLS] $A [SEP]"
    tokenizer.post_processor = processors.TemplateProcessing(
        single, f"{single} $B:1 [SEP]:1", [("[CLS]", 0), ("[SEP]", 2)]
    )
    inputs = ["input_ids", "attention_mask", *(["token_type_ids"] if family == "bert" else [])]
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token="[PAD]",
        sep_token="[SEP]",
        model_max_length=MAX_TOKENS,
        model_input_names=inputs,
    )


def randomise(model: Any) -> None:
    """Gains and biases lie far from 1 and 0, so that a wrong formula shows."""
    for name, values in model.named_parameters():
        is_gain = values.dim() == 1 and name.endswith("weight")
        spread = 1.0 if "relative" in name else 0.3
        values.data = (torch.randn_like(values) * spread + is_gain).half().float()


def texts() -> list[str]:
    rng = random.Random(1)
    return ["", "w3 [PAD] other w5", *(" ".join(rng.choices(WORDS, k=count)) for count in (45, 400))]


def embeddings(case: Case, folder: Path) -> dict[str, Any]:
    modules = [
        Transformer(str(folder)),
        Pooling(WIDTH, case.pooling, include_prompt=case.name not in ("bert-dense", "modernbert")),
    ]
    if case.name == "bert-dense":
        modules += [Dense(WIDTH, 35), Dense(35, 11, bias=False, activation_function=torch.nn.Identity())]
    if case.pooling != "max":
        modules.append(Normalize())
    default = "query" if case.family == "qwen3" else None
    SentenceTransformer(modules=modules, prompts=PROMPTS, default_prompt_name=default).save(
        str(folder), create_model_card=False
    )
    model = SentenceTransformer(str(folder))
    inputs = [model.tokenizer(PROMPTS.get(default or "", "") + text, truncation=True) for text in texts()]
    return {
        "tokens": [one["input_ids"] for one in inputs],
        "outputs": [model.encode(text).tolist() for text in texts()],
        "as_queries": [model.encode(text, prompt_name="query").tolist() for text in texts()],
    }


def scores(model: Any, tokenizer: Any) -> dict[str, Any]:
    query = texts()[2] if model.config.num_labels == 1 else None
    inputs = [
        tokenizer([(query, text) if query else text], truncation=True, return_tensors="pt")
        for text in texts()
    ]
    logits = torch.cat([model(**one).logits for one in inputs])
    is_softmax = not query and model.config.problem_type is None
    return {
        "query": query,
        "tokens": [one["input_ids"][0].tolist() for one in inputs],
        "outputs": logits.tolist(),
        "probabilities": (logits.softmax(1) if is_softmax else logits.sigmoid()).tolist(),
    }


def write(case: Case) -> None:
    folder, tokenizer = HERE / case.name, tokenizer_of(case.family)
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(0)
    config = AutoConfig.for_model(case.family, **SHAPE | case.settings)
    model = (AutoModel if case.pooling else AutoModelForSequenceClassification).from_config(config).eval()
    randomise(model)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    reference = embeddings(case, folder) if case.pooling else scores(model, tokenizer)
    rounded = json.loads(
        json.dumps({"texts": texts(), **reference}), parse_float=lambda x: round(float(x), 6)
    )
    (folder / "reference.json").write_text(json.dumps(rounded, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    with torch.no_grad():
        for each in CASES:
            write(each)
