"""The gateway in front of real llama-server, with the MiniLM embedder and reranker."""

import pytest
import requests

from club.base.paths import Home
from club.stacks.records import Records

from support import minilm
from support.gateway import gateway_for, refusal

TEXTS = ["The cat sat on the mat.", "Stocks fell sharply on Monday."]


def counted(folder):
    [totals] = Records(Home.locate({"CLUB_HOME": str(folder)})).usage("2000-01-01")
    return totals.model, totals.requests, totals.prompt_tokens


def test_the_official_client_gets_the_engines_vectors_and_their_tokens_are_counted(llama, tmp_path):
    url = llama("--embeddings", "-c", "512", model=minilm.embedder_gguf())
    direct = requests.post(f"{url}/v1/embeddings", json={"input": TEXTS}).json()
    with gateway_for(url, "llamacpp", tmp_path, task="embed") as gate:
        for options in ({}, {"encoding_format": "float"}, {"dimensions": minilm.DIMENSIONS}):  # base64 by default
            reply = gate.client.embeddings.create(model="tiny", input=TEXTS, **options)
            for ours, theirs in zip(reply.data, direct["data"], strict=True):
                assert ours.embedding == pytest.approx(theirs["embedding"], abs=1e-6)
        for encoding in ("float", "base64"):
            assert refusal(gate.embed("tiny", dimensions=256, encoding_format=encoding)) == (400, "unsupported")
        native = requests.post(f"{gate.url}/embedding", json={"content": TEXTS[0], "dimensions": minilm.DIMENSIONS})
        assert len(native.json()[0]["embedding"][0]) == minilm.DIMENSIONS
        assert gate.embed("tiny", input=None).status_code in (400, 500)
        refused_tokens = (
            2 * requests.post(f"{url}/v1/embeddings", json={"input": "Hello"}).json()["usage"]["prompt_tokens"]
        )
    assert counted(tmp_path) == ("tiny", 5, 3 * direct["usage"]["prompt_tokens"] + refused_tokens)


def test_a_ranking_comes_through_and_is_counted(llama, tmp_path):
    url = llama("--reranking", "-c", "512", model=minilm.reranker_gguf())
    with gateway_for(url, "llamacpp", tmp_path, task="rerank") as gate:
        reply = gate.rerank("any", query="How did the market do?", documents=TEXTS).json()
    assert [result["index"] for result in reply["results"]] == [1, 0]
    assert counted(tmp_path) == ("tiny", 1, reply["usage"]["prompt_tokens"])
