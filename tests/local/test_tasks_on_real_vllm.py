"""`club switch FOLDER` for an embedder, a reranker and a completion model, on real vLLM in Docker."""

import json
import subprocess

import pytest
import requests
import yaml

from club.engines import ENGINES

from support import minilm, vllm_real
from support.cli import sets
from support.tools import STANDINS

pytestmark = pytest.mark.vllm

BOOT_S = 900


@pytest.fixture(scope="module")
def switch(shared_rig, daemon):
    on_cpu = {"gpu": "none", "gpu_memory_utilization": 0.15, "dtype": "float32", "eager": "on"}

    def switch(folder, code=0):
        settings = sets(port=shared_rig.port, image=vllm_real.cpu_image(daemon), **on_cpu)
        return shared_rig.json("switch", folder, *settings, code=code, timeout=BOOT_S)

    return switch


def test_the_embedders_vectors_are_those_of_transformers(shared_rig, switch):
    assert switch(minilm.folder(minilm.EMBEDDER)).gates == {"serves": "pass", "gpu": "skip", "embeds": "pass"}
    body = {"model": "all-minilm-l6-v2", "input": list(minilm.reference()["vectors"])}
    data = requests.post(f"{shared_rig.url}/v1/embeddings", json=body).json()["data"]
    error = minilm.largest_error([item["embedding"] for item in data])
    print(f"largest error: {error:.6f}")
    assert error < 1e-4


def test_the_rerankers_scores_are_those_of_transformers(shared_rig, switch):
    assert switch(minilm.folder(minilm.RERANKER)).gates == {"serves": "pass", "gpu": "skip", "reranks": "pass"}
    reference = minilm.reference()
    body = {"model": "ms-marco-minilm-l6-v2", "query": reference["query"], "documents": reference["documents"]}
    results = requests.post(f"{shared_rig.url}/v1/rerank", json=body).json()["results"]
    scores = [result["relevance_score"] for result in sorted(results, key=lambda result: result["index"])]
    assert scores == pytest.approx(reference["scores"], abs=0.01)


def test_a_model_that_has_the_tokens_and_cannot_fill_a_gap_is_rolled_back(shared_rig, switch, tmp_path):
    source = vllm_real.smollm2_with_think_tokens()
    folder = tmp_path / "smol-base"
    folder.mkdir()
    for name in ("config.json", "model.safetensors"):
        (folder / name).symlink_to(source / name)
    tokenizer = (source / "tokenizer.json").read_text()
    for tag, part in (("<think>", "prefix"), ("</think>", "suffix"), ("<tool_call>", "middle")):
        tokenizer = tokenizer.replace(f'"{tag}"', f'"<|fim_{part}|>"')
    (folder / "tokenizer.json").write_text(tokenizer)
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    shared_rig.switch("demo/mtp")
    ran = switch(folder, code=4)
    assert (ran.gates["serves"], ran.gates["infills"]) == ("pass", "fail")
    assert "gaps in code" in ran.gate("infills")


def test_the_reference_is_what_transformers_gives(tmp_path):
    folders = map(minilm.folder, (minilm.EMBEDDER, minilm.RERANKER))
    script = [STANDINS / "minilm_reference.py", *folders, tmp_path / "found.json"]
    subprocess.run([vllm_real.cpu_build() / "bin/python", *script], env=vllm_real.environment(), check=True)
    found = json.loads((tmp_path / "found.json").read_text())
    assert minilm.largest_error(list(found["vectors"].values())) < 1e-4
    for key in ("scores", "scores_without_token_types"):
        assert found[key] == pytest.approx(minilm.reference()[key], abs=1e-3)


def test_the_pinned_vllm_takes_the_arguments(club):
    cases = {"mean": (minilm.EMBEDDER, {}), "cls": (minilm.EMBEDDER, {"pooling": "cls"}), "rank": (minilm.RERANKER, {})}
    commands = {}
    for name, (repo, settings) in cases.items():
        rendered = yaml.safe_load(club("render", minilm.folder(repo), *sets(**settings)).out)
        commands[name] = [str(minilm.folder(repo)), *rendered["services"]["engine"]["command"][1:]]
    (club.folder / "in.json").write_text(json.dumps(commands))
    python = vllm_real.official(next(iter(ENGINES["vllm"].image_cuda))) / "bin/python"
    script = [STANDINS / "vllm_resolve.py", "in.json", vllm_real.smollm2_with_think_tokens(), "out.json"]
    subprocess.run([python, *script], cwd=club.folder, env=vllm_real.environment(), check=True)
    found = json.loads((club.folder / "out.json").read_text())
    assert {name: (each.get("pooling"), each.get("context")) for name, each in found.items()} == {
        "mean": ("MEAN", 256),
        "cls": ("CLS", 256),
        "rank": ("CLS", 512),
    }, found
