"""Cohere's clients, and LlamaIndex's reranker, against the rerank routes."""

import cohere
import pytest
from launch import KEY, RERANK_MODEL

QUERY = "How many people live in Oslo?"
DOCUMENTS = ["Candles are made of wax.", "Oslo has many museums.", "About 700,000 people live in Oslo."]
REQUEST = {"model": RERANK_MODEL, "query": QUERY, "documents": DOCUMENTS}


@pytest.mark.parametrize("version", [cohere.Client, cohere.ClientV2])
def test_cohere_ranks_best_first(server_with_reranker, version):
    client = version(api_key=KEY, base_url=server_with_reranker.root)
    results = client.rerank(**REQUEST).results
    assert [result.index for result in results] == [2, 1, 0]
    assert 1 >= results[0].relevance_score > 0.9 > results[1].relevance_score >= 0
    assert client.rerank(**REQUEST, top_n=1).results == results[:1]
    with pytest.raises(cohere.NotFoundError):
        client.rerank(**REQUEST | {"model": "rerank-v3.5"})


def test_cohere_v1_sends_objects_and_gets_documents_back(server_with_reranker):
    client = cohere.Client(api_key=KEY, base_url=server_with_reranker.root)
    request = REQUEST | {"documents": [{"text": text} for text in DOCUMENTS]}
    results = client.rerank(**request, return_documents=True).results
    assert [result.document.text for result in results] == DOCUMENTS[::-1]


def test_cohere_v2_cuts_documents(server_with_reranker):
    client = cohere.ClientV2(api_key=KEY, base_url=server_with_reranker.root)
    results = client.rerank(**REQUEST, max_tokens_per_doc=2).results
    assert [result.truncated for result in results] == [True] * len(DOCUMENTS)


def test_llama_index(server_with_reranker):
    from llama_index.core.schema import NodeWithScore, TextNode
    from llama_index.postprocessor.cohere_rerank import CohereRerank

    reranker = CohereRerank(model=RERANK_MODEL, base_url=server_with_reranker.root, api_key=KEY, top_n=2)
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in DOCUMENTS]
    assert [node.text for node in reranker.postprocess_nodes(nodes, query_str=QUERY)] == DOCUMENTS[:0:-1]
