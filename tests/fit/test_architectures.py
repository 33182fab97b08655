"""The estimate for models of every kind, against what real llama-server allocates."""

import re
import subprocess
from dataclasses import replace

import msgspec
import pytest

from club.base.waiting import wait_until
from club.fit.facts import forecast_of
from club.variants.metadata.on_disk import describe

from support import minilm
from support.architectures import KINDS, grow, write_model
from support.ports import reserve_port
from support.rendering import command, resolver

CARD = ("--card", "RTX 3090")


def boot_log(engine_program, arguments, path):
    with path.open("w") as log:
        process = subprocess.Popen([engine_program, *arguments, "-lv", "4"], stdout=log, stderr=log)
    try:
        wait_until(lambda: "listening on" in path.read_text(errors="replace") or process.poll() is not None, 60)
        assert process.poll() is None, path.read_text(errors="replace")[-3000:]
    finally:
        process.kill()
        process.wait()
    return path.read_text(errors="replace")


@pytest.mark.parametrize("settings", [{"context": 8000}, {"context": 5000, "slots": 3, "kv_cache": "q8_0"}], ids=str)
@pytest.mark.parametrize("kind", [*KINDS, "hybrid"])
def test_the_caches_are_within_2_percent_of_what_llama_server_logs(engine_program, tmp_path, kind, settings):
    path = write_model(tmp_path / "model.gguf", kind)
    settings = {"weights": path, "draft": 0, **settings} | ({"slots": 30} if kind == "hybrid" else {})
    arguments = command("demo/mtp", on_cards=(), **settings)
    log = boot_log(
        engine_program, [*arguments, "-m", path, "--host", "127.0.0.1", "--port", str(reserve_port())], tmp_path / "log"
    )
    loaded = log[log.rindex("constructing llama_context") :]  # it first builds one only to measure it
    use = forecast_of(resolver(**settings).resolve("demo/mtp")).use
    for part, mark in ((use.kv, "llama_kv_cache"), (use.recurrent, "llama_memory_recurrent")):
        logged = sum(map(float, re.findall(rf"{mark}: size = +([\d.]+) MiB", loaded)))
        assert part == pytest.approx(logged, rel=0.02)
    assert use.kv > 0
    assert (use.recurrent > 0) == (kind == "hybrid")


@pytest.mark.parametrize("batch", [512, 2048])
@pytest.mark.parametrize(("head_size", "flash"), [(32, "off"), (64, "on")])
def test_an_encoders_buffers_are_close_to_what_llama_server_logs(engine_program, tmp_path, batch, head_size, flash):
    """A card has no flash attention for MiniLM's small heads. With it, the size of a head does not matter."""
    settings = {"weights": minilm.embedder_gguf(), "task": "embed", "context": 512, "micro_batch": batch, "slots": 8}
    arguments = [*command("demo/mtp", on_cards=(), **settings), "-fa", flash, "--no-warmup", "-m", settings["weights"]]
    log = boot_log(engine_program, [*arguments, "--host", "127.0.0.1", "--port", str(reserve_port())], tmp_path / "log")
    logged = float(re.findall(r"CPU compute buffer size = +([\d.]+) MiB", log)[-1])
    forecast = forecast_of(resolver(**settings).resolve("demo/mtp"))
    architecture = msgspec.structs.replace(forecast.load.architecture, head_size=head_size)
    use = forecast.rule.use(replace(forecast.load, architecture=architecture), forecast.settings)
    assert "llama_kv_cache" not in log
    assert use.kv == 0
    assert use.workspace - forecast.rule.base_mib == pytest.approx(logged, rel=0.2)


def test_a_70b_model_does_not_fit_one_card_and_fits_two(club):
    sizes = {"block_count": 80, "attention.head_count_kv": 8, "attention.key_length": 128}
    path = grow(write_model(club.folder / "70b.gguf", **sizes, **{"attention.value_length": 128}), 40 * 10**9)
    assert club.json("fit", path, *CARD, code=1).json["verdict"] == "no"
    assert club.json("fit", "llamacpp/mtp", "--set", f"weights={path}", *CARD, code=1).json["verdict"] == "no"
    fit = club.json("fit", path, "--card", "2x RTX 3090").json
    assert (fit["verdict"], fit["cards"]) == ("fits", 2)
    assert fit["mib"]["kv"] == round(80 * 8 * 256 * 2 * fit["context"] / 2**20 / 2)


def test_what_club_cannot_know_is_unknown_and_no_refusal(club):
    novel = write_model(club.folder / "novel.gguf", name="brand-new")
    club.write("variants/far.yaml", "extends: vllm/minimal\nmodel: {name: far}\nsettings: {weights: org/70b}")
    asked = [
        [novel],
        ["far"],
        ["llamacpp/mtp", "--set", "weights=nope.gguf"],
        ["llamacpp/mtp", "--set", "extra_args=-ngl 10"],
        ["llamacpp/dual", "--set", "tensor_split=3,1"],
    ]
    for arguments in asked:
        assert club.json("fit", *arguments, "--card", "2x RTX 3090").json["verdict"] == "unknown", arguments
    assert club("fit", novel, *CARD).out.startswith("Unknown. Only the weights are counted")
    assert {each["name"]: each["fits"] for each in club.json("list", *CARD).json["variants"]}["far"] == "unknown"
    assert club.json("fit", grow(novel, 40 * 10**9), *CARD, code=1).json["verdict"] == "no"


@pytest.mark.parametrize("keys", [{"block_count": 0}, {"block_count": 4_000_000_000}, {"nextn_predict_layers": 99}])
def test_a_header_that_makes_no_sense_is_unknown(tmp_path, keys):
    assert describe(write_model(tmp_path / "model.gguf", **keys)).architecture is None


def test_the_header_of_qwens_architecture_gives_what_the_catalog_would(tmp_path):
    found = describe(write_model(tmp_path / "model.gguf", "hybrid")).architecture
    assert (found.attention_layers, found.recurrent_layers, found.mtp_layers) == (1, 1, 1)
