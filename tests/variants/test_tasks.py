"""A model's task: how it is told from its files, and what it does to settings, flags and gates."""

import json
import struct

import pytest
import yaml

from club.cluster.workload import workload_of
from club.errors import BadInput
from club.variants.metadata.from_config import describe_checkpoint
from club.variants.metadata.from_gguf import describe_gguf
from club.weights.gguf import Header

from support import minilm
from support.architectures import write_model
from support.cli import sets
from support.hub import Hub
from support.rendering import EMPTY_HOME, after, resolver

CHATML = "{{ '<|im_start|>' + message + '<|im_end|>' }}"
TOKENS = ("a", "<|endoftext|>", "<|im_end|>", "<|fim_prefix|>")
BASE = {"tokenizer.chat_template": CHATML, "tokenizer.ggml.eos_token_id": 1}
TUNED = BASE | {"tokenizer.ggml.eos_token_id": 2}
MODULES = [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]
ONE_LABEL = {"id2label": {"0": "LABEL_0"}}
INFILL = {"tokenizer.json": {"added_tokens": [{"content": "<fim_prefix>"}]}}


@pytest.mark.parametrize(
    ("task", "kind", "name", "metadata", "tensors"),
    [
        ("embed", "bert", "bge m3", {"bert.pooling_type": 2}, ()),
        ("embed", "nomic-bert", "", {}, ()),
        ("embed", "qwen3", "", TUNED | {"qwen3.pooling_type": 3}, ()),
        ("embed", "qwen3", "Qwen3 Embedding 0.6B", TUNED, ()),
        ("rerank", "bert", "", {}, ("cls.weight",)),
        ("rerank", "qwen3", "", TUNED | {"qwen3.pooling_type": 4}, ("cls.output.weight",)),
        ("rerank", "qwen3", "Qwen3 Reranker 0.6B", TUNED, ()),
        ("complete", "qwen2", "Qwen2.5 Coder 1.5B", BASE, ()),
        ("complete", "starcoder2", "", {}, ()),
        ("chat", "qwen2", "Qwen2.5 Coder 7B Instruct", BASE, ()),
        ("chat", "qwen3next", "Qwen3 Coder Next", TUNED, ()),
        ("chat", "qwen2", "A fine-tune that kept its base's last token", BASE, ()),
        ("chat", "llama", "Embedded C Helper", TUNED | {"llama.pooling_type": 0}, ()),
        ("chat", "qwen2", "Coder", TUNED | {"qwen2.pooling_type": [1]}, ()),
        (None, "clip", "", {}, ()),
        (None, "dream", "", {"dream.attention.causal": False}, ()),
    ],
)
def test_the_task_of_a_gguf(task, kind, name, metadata, tensors):
    vocabulary = b"".join(struct.pack("<Q", len(token)) + token.encode() for token in TOKENS)
    metadata = {"general.architecture": kind, "general.name": name, **metadata}
    assert describe_gguf(Header(0, metadata, dict.fromkeys(tensors, 1), vocabulary)).task == task


@pytest.mark.parametrize(
    ("task", "name", "model_class", "config", "files"),
    [
        ("embed", "e5-small", "BertModel", {}, {}),
        ("embed", "gte-Qwen2", "Qwen2ForCausalLM", {}, {"modules.json": MODULES}),
        ("rerank", "ms-marco", "BertForSequenceClassification", ONE_LABEL, {}),
        ("rerank", "Qwen3-Reranker-4B", "Qwen3ForCausalLM", {}, {}),
        ("complete", "starcoder2-3b", "Starcoder2ForCausalLM", {}, INFILL),
        ("chat", "gpt2", "GPT2LMHeadModel", {}, {}),
        ("chat", "granite", "GraniteForCausalLM", {}, INFILL | {"tokenizer_config.json": {"chat_template": "Hi"}}),
        (None, "sentiment", "BertForSequenceClassification", {"id2label": {"0": "no", "1": "yes"}}, {}),
        (None, "bert-base", "BertForMaskedLM", {}, {}),
        (None, "t5", "T5ForConditionalGeneration", {"is_encoder_decoder": True}, {}),
    ],
)
def test_the_task_of_a_folder(task, name, model_class, config, files):
    files = {"config.json": {"architectures": [model_class], **config}, **files}
    found = describe_checkpoint(lambda file: json.dumps(files[file]).encode() if file in files else None, name)
    assert found.task == task


def arguments(club, source, **settings):
    return yaml.safe_load(club("render", source, *sets(**settings)).out)["services"]["engine"]["command"]


@pytest.mark.slow
def test_add_sets_up_the_real_models_on_both_engines(club):
    sources = {
        "embed": (minilm.embedder_gguf(), minilm.folder(minilm.EMBEDDER)),
        "rerank": (minilm.reranker_gguf(), minilm.folder(minilm.RERANKER)),
    }
    for task, (gguf, folder) in sources.items():
        on_llamacpp = club.json("add", gguf, "--name", f"{task}/llamacpp").json
        on_vllm = club.json("add", folder, "--name", f"{task}/vllm").json
        assert on_llamacpp["gates"] == on_vllm["gates"] == ["serves", "gpu", f"{task}s"]
        assert ("ranks worse" in str(on_llamacpp["notes"])) == (task == "rerank")
        assert "ranks worse" not in str(on_vllm["notes"])
    tasks = {each["name"]: each["task"] for each in club.json("list").json["variants"]}
    assert (tasks["embed/vllm"], tasks["rerank/llamacpp"], tasks["demo/mtp"]) == ("embed", "rerank", "chat")
    assert after(arguments(club, "embed/vllm"), "--max-model-len") == "256"  # vLLM refuses the config's 512
    assert after(arguments(club, "rerank/vllm"), "--convert") == "classify"
    assert after(arguments(club, "embed/llamacpp", micro_batch=64), "-ub") == "512"
    assert "encoder" in club.json("show", "embed/llamacpp", *sets(task="chat"), code=2).said
    assert "512 tokens at most" in club.json("show", "embed/llamacpp", *sets(context=1024), code=2).said


@pytest.mark.slow
def test_an_embedder_on_the_hub_is_sized_before_its_download(club):
    folder = minilm.folder(minilm.EMBEDDER)
    files = {name: (folder / name).read_bytes() for name in ("config.json", "modules.json", "1_Pooling/config.json")}
    with Hub(files | {"model.safetensors": b""}).running() as hub:
        hub.listed_sizes["model.safetensors"] = 800 << 20
        assert "pooling" not in str(club.json("add", "org/m", env={"HF_ENDPOINT": hub.url}).json["notes"])
    mib = club.json("fit", "my/m", "--card", "RTX 3090").json["mib"]
    assert (mib["weights"], mib["kv"]) == (400, 0)  # vLLM halves weights of 32 bits


@pytest.mark.slow
def test_the_pooling_of_a_model_in_hugging_faces_cache_is_mounted(club):
    folder = minilm.folder(minilm.EMBEDDER)
    volumes = yaml.safe_load(club("render", folder).out)["services"]["engine"]["volumes"]
    [source] = [each["source"] for each in volumes if each["target"].endswith("/1_Pooling/config.json")]
    assert source == str((folder / "1_Pooling" / "config.json").resolve())


@pytest.mark.slow
def test_settings_for_every_variant_do_not_spoil_an_embedder(club):
    club.write("config.yaml", "settings: {context: 131072, draft: 2, kv_cache: q8_0}")
    ran = club.json("show", minilm.embedder_gguf())
    assert ran.json["settings"]["context"]["value"] == 512
    assert "draft does not apply to task=embed" in ran.err
    assert "512 tokens at most" in ran.err
    assert {"--spec-type", "--cache-type-k"}.isdisjoint(arguments(club, minilm.embedder_gguf()))


@pytest.mark.parametrize(("pooling", "physical_batch"), [(3, "512"), (1, "4096")], ids=["last", "mean"])
def test_a_decoder_that_embeds_takes_a_whole_input_at_once_only_if_it_must(club, pooling, physical_batch):
    found = arguments(club, write_model(club.folder / "m.gguf", pooling_type=pooling))
    assert "--embeddings" in found
    assert (after(found, "-c"), after(found, "-ub")) == ("4096", physical_batch)


def test_the_users_task_outranks_the_files(club):
    model = write_model(club.folder / "m.gguf")
    added = club.json("add", model, *sets(task="embed")).json
    assert added["gates"][-1] == "embeds"
    assert "--set pooling=" in str(added["notes"])
    assert after(arguments(club, model, task="embed", pooling="last"), "--pooling") == "last"
    assert "--cache-reuse" in arguments(club, model, task="complete")


@pytest.mark.parametrize("settings", [{"task": "embed", "temperature": 1}, {"pooling": "cls"}], ids=str)
def test_a_setting_that_the_task_has_no_use_for_is_refused(settings):
    with pytest.raises(BadInput, match="does not apply to task="):
        resolver(**settings).resolve("demo/mtp")


def test_a_chat_variant_that_is_given_another_task_loses_its_drafter_and_its_gates():
    resolved = resolver(task="embed").resolve("vllm/bounded-thinking")
    assert resolved.gates == ("serves", "gpu", "embeds")
    assert (resolved.settings.draft, resolved.settings.reasoning_parser) == (0, None)


@pytest.mark.parametrize(("task", "code"), [("embed", "no_pooling"), ("rerank", "no_classifier")])
def test_weights_that_would_give_useless_numbers_are_refused_before_a_stop(memory, task, code):
    memory.switch("old")
    weights = write_model(memory.weights.with_name("other.gguf"))
    with pytest.raises(Exception, match=r"does not say how|no classifier") as refusal:
        memory.switch("new", {"weights": str(weights), "task": task})
    assert (refusal.value.problem.code, refusal.value.exit_code) == (code, 3)
    memory.assert_tidy("old")


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "gate"), [("--embeddings", "embeds"), ("--reranking", "reranks")])
def test_a_compose_file_gets_the_gate_of_its_flags(club, current_compose, flag, gate):
    service = {"image": "llama.cpp:server", "command": ["-m", "/m.gguf", flag], "ports": ["8080:8080"]}
    (club.folder / "compose.yaml").write_text(json.dumps({"services": {"engine": service}}))
    assert club.json("add", "./compose.yaml", env={"COMPOSE_BIN": current_compose}).json["gates"] == ["serves", gate]


def test_a_cluster_says_that_it_neither_pins_nor_unloads():
    _, warnings = workload_of(resolver(pin="on", idle="60").resolve("llamacpp/mtp"), EMPTY_HOME)
    assert warnings == [f"--set: {key} does not apply to Kubernetes, so it is unused." for key in ("pin", "idle")]
