"""The gates `embeds`, `reranks` and `infills`, and the commands that meet a stack that does not chat."""

from dataclasses import replace

import pytest
import requests
import yaml

from club.base.progress import Progress
from club.engines.client import Client
from club.errors import BadInput, RolledBack
from club.gates.context import GateContext
from club.gates.infill import GAPS
from club.gates.run import run_gates
from club.pull.demo.tiny_mtp import byte_vocabulary, write_tiny_model
from club.stacks.spec import StackSpec
from club.thinking.grammars import DEFAULT_GRAMMAR, load_built_in

from support import minilm
from support.cli import Cli
from support.ports import reserve_port
from support.servers import answering, serving
from support.task_answers import task_answer

GATES = {"embed": "embeds", "rerank": "reranks", "complete": "infills"}
INFILL = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")


def gate(url, task):
    context = GateContext(Client(url), StackSpec(task=task), load_built_in(DEFAULT_GRAMMAR))
    serves, result = run_gates(context, ["serves", GATES[task]], Progress())
    assert serves.status == "pass", serves
    return result


@pytest.fixture(scope="module")
def as_rendered(engine_program, tmp_path_factory):
    """Real llama-server, with the arguments that `club switch MODEL` would give it."""
    club = Cli(tmp_path_factory.mktemp("render"), in_process=True)
    club.env["DOCKER_HOST"] = f"unix://{club.folder}/none"

    def start(model, *flags):
        rendered = yaml.safe_load(club("render", model, "--set", "gpu=none", "--set", "threads=1").out)
        return serving([engine_program, *rendered["services"]["engine"]["command"], "-m", model, *flags])

    return start


def test_the_real_embedder_passes_and_gives_the_vectors_of_transformers(as_rendered, club):
    with as_rendered(minilm.embedder_gguf()) as url:
        assert gate(url, "embed").detail.startswith("6 of 6")
        data = requests.post(f"{url}/v1/embeddings", json={"input": list(minilm.reference()["vectors"])}).json()["data"]
        assert "--gates embeds" in club.json("verify", "--url", url, code=1).said
    error = minilm.largest_error([item["embedding"] for item in data])
    print(f"largest error: {error:.6f}")
    assert error < 1e-3


def test_the_real_reranker_passes_and_scores_as_transformers_does_without_token_types(as_rendered):
    reference = minilm.reference()
    with as_rendered(minilm.reranker_gguf()) as url:
        assert gate(url, "rerank").detail.startswith("6 of 6")
        body = {"query": reference["query"], "documents": reference["documents"]}
        results = requests.post(f"{url}/v1/rerank", json=body).json()["results"]
    scores = [result["relevance_score"] for result in sorted(results, key=lambda result: result["index"])]
    assert scores == pytest.approx(reference["scores_without_token_types"], abs=0.05)


def test_an_embedder_with_a_small_physical_batch_fails(as_rendered):
    with as_rendered(minilm.embedder_gguf(), "-b", "128", "-ub", "128") as url:
        result = gate(url, "embed")
    assert result.status == "fail"
    assert "micro_batch" in result.hint


def test_a_model_that_is_no_embedder_fails_though_its_vectors_look_healthy(llama, headless_model):
    result = gate(llama("--embeddings", "--pooling", "mean", model=headless_model), "embed")
    assert result.status == "fail"
    assert "nearest to their paraphrase" in result.detail


def test_a_reranker_without_its_classifier_fails(as_rendered):
    with as_rendered(minilm.headless_reranker_gguf()) as url:
        result = gate(url, "rerank")
    assert result.status == "fail"
    assert "classifier" in result.hint


def test_a_model_with_the_tokens_and_random_weights_fails_to_infill(llama, tmp_path):
    usual = byte_vocabulary()
    renamed = dict(zip(usual.tags, INFILL, strict=False))
    vocabulary = replace(usual, pieces=[renamed.get(piece, piece) for piece in usual.pieces], tags=INFILL)
    write_tiny_model(tmp_path / "m.gguf", mtp_head=False, vocabulary=vocabulary)
    result = gate(llama(model=tmp_path / "m.gguf"), "complete")
    assert result.status == "fail"
    assert "Only 0 of 4 gaps" in result.detail


def stand_in(owner, answer):
    pages = {"/v1/models": {"data": [{"id": "m", "owned_by": owner}]}}

    def respond(handler, body):
        found = pages.get(handler.path) or answer(handler.path, body)
        return (200, found) if found else (404, {})

    return answering(respond)


@pytest.mark.parametrize("value", [0, None])
def test_vectors_of_zeros_or_of_no_numbers_fail(value):
    def answer(path, body):
        found = task_answer("embed", path, body)
        return found and {"data": [item | {"embedding": [value] * 8} for item in found["data"]]}

    with stand_in("llamacpp", answer) as url:
        assert "all zeros, not numbers" in gate(url, "embed").detail


@pytest.mark.parametrize(("prefix", "status"), [("<fim_prefix>", "pass"), ("<none>", "fail")])
def test_vllm_is_asked_to_infill_with_the_models_own_tokens(prefix, status):
    middles = {f"<fim_prefix>{before}<fim_suffix>{after}<fim_middle>": wanted for before, wanted, after in GAPS}

    def answer(path, body):
        if path == "/tokenize":
            return {"tokens": [1] if body["prompt"] == prefix else [1, 2]}
        return body and {"choices": [{"text": middles.get(body["prompt"], "x")}], "usage": {"completion_tokens": 1}}

    with stand_in("vllm", answer) as url:
        assert gate(url, "complete").status == status


@pytest.mark.parametrize("task", GATES)
def test_a_server_that_answers_with_useless_output_is_rolled_back(memory, task):
    variant = memory.add_model("m", 100, task=task)
    assert {each.name: each.status for each in memory.club.switch(variant).gates} == {
        "serves": "pass",
        GATES[task]: "pass",
    }
    with pytest.raises(RolledBack, match=f'Gate "{GATES[task]}" failed'):
        memory.club.switch(variant, settings={"served_names": "useless", "extra_args": "--useless"})
    memory.assert_tidy("m")


def test_commands_that_chat_refuse_an_embedder_and_pass_it_over(memory):
    embedder = memory.add_model("e", 100, task="embed", gpu="none")
    url = memory.club.switch(embedder, settings={"port": reserve_port()}).url
    for command in (
        lambda: memory.club.ask("Hello"),
        lambda: memory.club.ask("Hello", url=url),
        lambda: memory.club.speed(),
        lambda: memory.club.tune(embedder),
        lambda: memory.club.connect("openai"),
        lambda: memory.club.verify(gates=["fire"]),
    ):
        with pytest.raises(BadInput, match="my/e is set up to embed text"):
            command()
    assert [each.name for each in memory.club.verify().gates] == ["serves", "embeds"]
    memory.switch("talker", keep=True)
    assert memory.running().keys() == {"e", "talker"}
    assert "Hi" in str(memory.club.ask("Hello"))
