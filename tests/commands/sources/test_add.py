"""`club add`, and `switch`, `fit` and `pull` with a source."""

import json
from pathlib import Path

import pytest
import yaml

from benchmarks.qwen import chat_template

from support.architectures import WIDTH, grow, write_model, write_projector
from support.current_engine import TESTED_IMAGE
from support.hub import COMMIT, Hub
from support.servers import chat

CARD = ("--card", "RTX 3090")
GB = 10**9


def saved(ran):
    return yaml.safe_load(Path(ran.json["path"]).read_text())


@pytest.fixture
def hub(club, tmp_path):
    content = write_model(tmp_path / "source" / "model.gguf").read_bytes()
    sizes = {"m-Q2_K.gguf": 9 * GB, "m-UD-Q4_K_XL.gguf": 17 * GB, "mmproj-F16.gguf": GB // 2, "mmproj-F32.gguf": GB}
    sizes |= {f"Q8_0/m-Q8_0-0000{part}-of-00002.gguf": 15 * GB for part in (1, 2)}
    with Hub(dict.fromkeys(sizes, content)).running() as hub:
        hub.listed_sizes = sizes
        club.env["HF_ENDPOINT"] = hub.url
        yield hub


def test_the_best_quantisation_that_fits_is_chosen_from_headers_alone(club, hub):
    ran = club.json("add", "org/m-GGUF", *CARD)
    assert [(each["name"], each["fits"], each["chosen"]) for each in ran.json["quantisations"]] == [
        ("Q2_K", "fits", False),
        ("UD-Q4_K_XL", "fits", True),
        ("Q8_0", "no", False),
    ]
    assert ran.json["variant"] == "my/m-ud-q4_k_xl"
    variant = saved(ran)
    assert [(each["file"], each["revision"]) for each in variant["model"]["weights"]] == [
        ("m-UD-Q4_K_XL.gguf", COMMIT),
        ("mmproj-F16.gguf", COMMIT),
    ]
    assert variant["gates"] == ["serves", "gpu", "vision"]
    assert (variant["settings"]["context"], variant["settings"]["reasoning"]) == (32768, False)
    assert hub.sent_bytes <= 2 << 18
    assert club.json("fit", ran.json["variant"], *CARD).json["verdict"] == "fits"
    on_two = saved(club.json("add", "hf.co/org/m-GGUF", "--card", "2x RTX 3090"))
    assert on_two["model"]["weights"][0]["size_bytes"] == 30 * GB
    assert (on_two["settings"]["cards"], on_two["settings"]["weights"][-19:]) == (2, "00001-of-00002.gguf")


@pytest.mark.parametrize(
    "source",
    [
        "org/m-GGUF:q4_k_xl",
        "hf.co/org/m-GGUF:UD-Q4_K_XL",
        "https://huggingface.co/org/m-GGUF/blob/main/m-UD-Q4_K_XL.gguf",
    ],
)
def test_fit_answers_for_a_source_and_saves_nothing(club, hub, source):
    assert club.json("fit", source, *CARD).json["mib"]["weights"] == round(17.5 * GB / 2**20)
    assert not club.home.config.exists()


def test_a_source_that_cannot_be_used_gets_its_cause(club, hub):
    def refusal(source, command="add"):
        ran = club.json(command, source, code=2)
        return ran.error["code"], ran.said

    assert "Q2_K, UD-Q4_K_XL, Q8_0" in refusal("org/m-GGUF:Q5_K_M")[1]
    assert refusal("./nope.gguf")[0] == refusal("two words")[0] == "no_such_source"
    (club.folder / "page.gguf").write_text("<html>")
    assert "is a web page" in refusal("page.gguf")[1]
    assert refusal(write_projector(club.folder / "mmproj.gguf", 1))[0] == "not_a_chat_model"
    hub.is_gated = True
    assert refusal("org/m-GGUF")[0] == "gated"
    hub.token = "secret"
    assert "no repository org/m-GGUF" in refusal("org/m-GGUF")[1]
    assert refusal("org/m-GGUF", "fit")[0] == "unknown_variant"
    assert not club.home.config.exists()


def test_a_misspelt_variant_is_not_looked_for_on_the_hub(club, hub):
    for name in ("vllm/nope", "vlm/bounded-thinking"):
        assert club.json("switch", name, code=2).error["code"] == "unknown_variant"
    assert hub.requests == []


def test_a_repositorys_names_and_metadata_stay_text(club, hub):
    content = hub.files["m-Q2_K.gguf"]
    hub.files = {"../../up-Q8_0.gguf": content, "$(x)\n: {{ 1 }}-Q8_0.gguf": content, "ok-Q4_0.gguf": content}
    assert saved(club.json("add", "org/m"))["settings"]["weights"] == "hub/org/m/ok-Q4_0.gguf"
    hub.files = {"endless-Q4_0.gguf": content[:24] + (1 << 40).to_bytes(8, "little") + bytes(70 << 20)}
    assert "within 64 MiB" in club.json("add", "org/m", code=2).said


def test_a_checkpoint_gets_vllm_with_its_own_parsers_and_sampling(club, hub):
    config = {"model_type": "qwen3", "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8}
    config |= {"head_dim": 128, "vocab_size": 151936, "max_position_embeddings": 40960}
    hub.files = {
        "config.json": json.dumps(config).encode(),
        "generation_config.json": b'{"temperature": 0.7, "top_k": "x"}',
        "tokenizer_config.json": json.dumps({"chat_template": chat_template("qwen3")}).encode(),
        "model.safetensors": b"never read",
    }
    hub.listed_sizes = {"model.safetensors": 16 * GB}
    ran = club.json("add", "org/Qwen3-8B", *CARD, "--name", "Mine", "--set", "port=8030")
    assert ran.json["gates"] == ["serves", "gpu", "parse", "fire", "tools"]
    command = yaml.safe_load(club("render", "mine").out)["services"]["engine"]["command"]
    for words in ("--reasoning-parser qwen3", "--tool-call-parser hermes", '"temperature":0.7', "name qwen3-8b "):
        assert words in " ".join(command)
    assert "--trust-remote-code" not in command
    assert saved(ran)["settings"]["port"] == "8030"
    assert "model.safetensors" not in dict(hub.downloads)
    assert club.json("fit", "mine", *CARD).json["verdict"] == "fits"


def test_a_variant_is_replaced_only_with_force(club):
    path = write_model(club.folder / "m.gguf")
    first = Path(club.json("add", path).json["path"])
    first.write_text(first.read_text() + "# mine\n")
    assert club.json("add", path, code=2).error["code"] == "would_overwrite"
    assert club.json("add", path, "--name", "../out", code=2).error["code"] == "usage"
    assert "secret" not in club.json("add", path, "--force", "--set", "api_key=secret", code=2).out
    club.json("add", path, "--force", "--set", "kv_cache=nonsense", code=2)
    assert "# mine" in first.read_text()
    club.json("add", path, "--force")
    assert "# mine" not in first.read_text()


def test_a_folder_its_split_files_and_only_a_projector_that_suits(club):
    for part in (1, 2):
        grow(write_model(club.folder / "m" / f"m-Q4_0-0000{part}-of-00002.gguf"), 3 * GB)
    write_projector(club.folder / "m" / "mmproj-other-F16.gguf", WIDTH + 1)
    assert club.json("fit", "m", *CARD).json["mib"]["weights"] == round(6 * GB / 2**20)
    own = write_projector(club.folder / "m" / "mmproj-F32.gguf", WIDTH)
    settings = saved(club.json("add", "m/m-Q4_0-00002-of-00002.gguf"))["settings"]
    assert (Path(settings["weights"]).name, settings["projector"]) == ("m-Q4_0-00001-of-00002.gguf", str(own))


def test_a_gguf_that_does_not_think_serves_with_no_yaml_typed(rig, no_real_cards):
    path = write_model(rig.folder / "odd $name" / "Plain Q8.gguf")
    ran = rig.switch(path)
    assert (ran.json["variant"], ran.json["model"]) == ("local/plain-q8", "plain-q8")
    assert ran.gates == {"serves": "pass", "gpu": "skip"}
    assert "runs on the CPU" in ran.err
    assert chat(rig.url).json()["choices"][0]["message"]["content"]
    assert not rig.switch(path).json["changed"]


def test_the_same_from_a_hub_with_thinking_and_mtp(rig, tmp_path, no_real_cards):
    content = write_model(tmp_path / "source.gguf", "hybrid", chat_template("qwen3")).read_bytes()
    with Hub({"tiny-Q8_0.gguf": content}).running() as hub:
        rig.env["HF_ENDPOINT"] = hub.url
        assert "club pull org/tiny" in rig.switch("org/tiny", code=3).said
        ran = rig.switch("org/tiny", "--pull")
        assert ran.gates == {"serves": "pass", "gpu": "skip", "parse": "pass", "fire": "pass", "mtp": "pass"}
        assert [file["status"] for file in rig.json("pull", "org/tiny:Q8_0").json["files"]] == ["present"]
        name = rig.json("add", "org/tiny").json["variant"]
    assert rig.switch(name).json["changed"]  # with the hub gone


def test_a_variant_that_extends_qwens_takes_gates_and_defaults_from_its_own_model(rig):
    path = write_model(rig.folder / "plain.gguf", context_length=2048)
    settings = f"{{weights: '{path}', image: '{TESTED_IMAGE}', gpu: none}}"
    rig.write(
        "variants/other.yaml", f"extends: llamacpp/bounded-thinking\nmodel: {{name: Other}}\nsettings: {settings}"
    )
    ran = rig.switch("other")
    assert (ran.json["model"], ran.gates) == ("other", {"serves": "pass", "gpu": "skip", "mtp": "skip"})
    assert "does not think" in ran.err
    assert rig.json("show", "other").json["settings"]["context"]["value"] == 2048


def test_a_draft_model_and_another_mount(rig, tiny_model):
    path = write_model(rig.folder / "plain.gguf")
    rig.write("variants/drafted.yaml", "extends: demo/mtp\ngates: [mtp]")
    settings = {"weights": path, "draft_model": path, "mounts": f"{rig.folder}/extra:/extra"}
    assert rig.switch("drafted", code=3, **settings).error["code"] == "no_mount"
    (rig.folder / "extra").mkdir()
    assert "the draft model proposed" in rig.switch("drafted", **settings).gate("mtp")
    assert str(rig.folder / "extra") in rig.running()[0].bind_sources


def test_add_and_fit_on_the_real_hub(club, smol_model):
    ran = club.json("add", "HuggingFaceTB/SmolLM2-135M-Instruct")
    variant = saved(ran)
    assert variant["model"]["architecture"] == {
        "attention_layers": 30,
        "kv_heads": 3,
        "head_size": 64,
        "vocabulary": 49152,
    }
    assert (variant["engine"], variant["gates"], variant["settings"]["context"]) == ("vllm", ["serves", "gpu"], 8192)
    assert len(variant["model"]["weights"][0]["revision"]) == 40
    assert club.json("fit", ran.json["variant"], *CARD).json["verdict"] == "fits"
