import pytest
import requests

from support.memory_gateway import memory_gateway
from support.ports import reserve_port


@pytest.fixture
def add(memory):
    def add(name, task, context):
        variant = memory.add_model(name, 10, task=task, context=context, gpu="none")
        memory.club.switch(variant, settings={"port": reserve_port()}, keep=True)

    memory.switch("talker")
    return add


def test_without_an_embedder_its_own_stays_in_use(memory, add):
    assert not [name for name in memory.club.connect("open-webui").env if "RAG" in name or "CHUNK" in name]


def test_its_requests_for_documents_reach_the_embedder_and_the_reranker(memory, add):
    add("older", "embed", 512)
    add("vectors", "embed", 256)
    add("ranker", "rerank", 512)
    with memory_gateway(memory) as gateway:
        env = memory.club.connect("open-webui", url=gateway.url).env
        body = {"model": env["RAG_EMBEDDING_MODEL"], "input": ["a"]}
        assert requests.post(f"{env['RAG_OPENAI_API_BASE_URL']}/embeddings", json=body).json()["model"] == "vectors"
        body = {"model": env["RAG_RERANKING_MODEL"], "query": "a", "documents": ["b"], "top_n": 1}
        assert requests.post(env["RAG_EXTERNAL_RERANKER_URL"], json=body).json()["model"] == "ranker"
    assert (env["DEFAULT_MODELS"], env["CHUNK_SIZE"], env["ENABLE_RAG_HYBRID_SEARCH"]) == ("talker", "512", "true")
    local = memory.club.connect("open-webui")
    assert {name: value.replace(local.url, gateway.url) for name, value in local.env.items()} == env
    assert all(f"-e {name} " in local.notes[0] for name in env)
