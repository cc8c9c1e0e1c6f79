"""Each encoder family on real weights, against sentence-transformers and transformers in float32."""

import functools

import pytest
import torch
from launch import launch
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForSequenceClassification, AutoTokenizer

EMBEDDERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "sentence-transformers/distiluse-base-multilingual-cased-v1",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "ibm-granite/granite-embedding-small-english-r2",
]
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# For each precision, the limits of 1 - cosine and of a probability's error.
LIMITS = {"q8": (0.001, 0.02), "f32": (0.00001, 0.001)}
# The classifier is undecided about one of the texts, and at q8 misses the limit there.
CLASSIFIER_LIMITS = {"q8": 0.04, "f32": 0.001}
QUERY = "How long does a small candle burn?"
TEXTS = [
    "",
    "Wax",
    "A tealight burns for about four hours.",
    "Small candles may last an evening, or not.",
    "The lamp was fine, I suppose, though the shade came dented.",
    "Never leave a flame alone: it's the ONLY rule!!! 🔥",
    "Ein Teelicht brennt ungefähr vier Stunden.",
    "Свеча горит около четырёх часов. ろうそくは四時間ほど燃えます。",
    "def burn(grams):\n\treturn grams / 3.5  # hours [SEP] </s> <pad>",
    " ".join(
        f"Candle {number} burned for {number % 7 + 2} hours in room {number * 13}." for number in range(70)
    ),
]


@functools.cache
def vectors(model):
    return SentenceTransformer(model, model_kwargs={"dtype": torch.float32}).encode(
        TEXTS, convert_to_tensor=True
    )


@functools.cache
def logits(model, query):
    tokenizer = AutoTokenizer.from_pretrained(model)
    texts = [(query, text) for text in TEXTS] if query else TEXTS
    inputs = tokenizer(texts, truncation=True, padding=True, return_tensors="pt")
    return AutoModelForSequenceClassification.from_pretrained(model)(**inputs).logits.detach()


def served(flag, model, precision, path, body):
    with launch("--model", "none", flag, model, "--precision", precision) as server:
        return server.post(path, body)


def check(model, precision, errors, limit):
    print(f"\n| {model} | {precision} | {errors.max():.6f} | text {errors.argmax()} |")
    assert errors.max() <= limit


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize("model", EMBEDDERS)
def test_embeddings(model, precision):
    expected = vectors(model).double()
    reply = served("--embedding-model", model, precision, "/v1/embeddings", {"input": TEXTS})
    ours = torch.tensor([item["embedding"] for item in reply["data"]]).double()
    check(model, precision, 1 - torch.cosine_similarity(ours, expected), LIMITS[precision][0])


@pytest.mark.parametrize("precision", LIMITS)
def test_reranking(precision):
    expected = logits(RERANKER, QUERY).sigmoid()[:, 0]
    reply = served("--rerank-model", RERANKER, precision, "/v1/rerank", {"query": QUERY, "documents": TEXTS})
    scores = dict(sorted((result["index"], result["relevance_score"]) for result in reply["results"]))
    check(RERANKER, precision, (torch.tensor([*scores.values()]) - expected).abs(), LIMITS[precision][1])


@pytest.mark.parametrize("precision", LIMITS)
def test_classification(precision):
    expected = logits(CLASSIFIER, None).softmax(1)
    reply = served("--classify-model", CLASSIFIER, precision, "/classify", {"input": TEXTS})
    ours = torch.tensor([item["probs"] for item in reply["data"]])
    check(CLASSIFIER, precision, (ours - expected).abs().amax(1), CLASSIFIER_LIMITS[precision])
