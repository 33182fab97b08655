"""vLLM's MTP drafter briefly needs far more while it loads than afterwards."""

import json
import os
import re
import shlex

import pytest

from club.engines.memory import GpuMemory
from club.fit.facts import forecast_of

from support.cli import sets
from support.hub import Hub
from support.nvml import IDLE_3090_MIB
from support.rendering import resolver
from support.vllm_standin import write_weights

MAIN = "vllm/bounded-thinking"
DESKTOP_MIB = 22859
DESKTOP = GpuMemory(24576, DESKTOP_MIB)


def forecast(variant, **settings):
    return forecast_of(resolver(**settings).resolve(variant))


def printed_command(hint):
    program, *arguments = shlex.split(re.search("`(.*?)`", hint)[1])
    assert program == "club"
    return arguments


@pytest.mark.parametrize("settings", [{}, {"context": 4096}, {"context": "auto"}], ids=str)
@pytest.mark.parametrize("variant", [MAIN, "vllm/bounded-thinking-fp8", "vllm/long-vision", f"qwen3.8-27b/{MAIN}"])
def test_no_context_fits_beside_a_desktop_and_only_the_drafter_has_to_go(variant, settings):
    found = forecast(variant, **settings).sized_for([DESKTOP])
    assert found.verdict(DESKTOP) == "no"
    assert found.largest_booting(DESKTOP) == 0
    changes = dict(word.split("=") for word in found.remedy(DESKTOP).split()[1::2])
    assert changes["draft"] == "0"
    assert changes.keys() <= {"draft", "context"}
    assert forecast(variant, **settings | changes).sized_for([DESKTOP]).verdict(DESKTOP) == "fits"


@pytest.mark.parametrize(("free_mib", "verdict"), [(IDLE_3090_MIB, "fits"), (23500, "tight"), (23400, "no")])
def test_the_peak_gets_no_error_margin(free_mib, verdict):
    assert forecast(MAIN, context=8192).verdict(GpuMemory(24576, free_mib)) == verdict


@pytest.mark.parametrize("settings", [{"draft": 0}, {"drafter": "ngram"}], ids=str)
def test_other_drafters_have_no_peak(settings):
    assert forecast(MAIN, context=8192, **settings).verdict(DESKTOP) == "fits"


def test_each_of_two_cards_holds_half_of_the_peak(club, nvml):
    club.env |= nvml.env
    nvml.cards(IDLE_3090_MIB, DESKTOP_MIB)
    assert club.json("fit", "vllm/dual").json["load_peak_mib"] == 11925
    nvml.cards(IDLE_3090_MIB, 11900)
    assert "11,925 MiB on each card" in club.json("fit", "vllm/dual", *sets(context=4096), code=1).json["reason"]


def write_checkpoint(folder, tensors):
    """19 GB of a model that the catalog does not know."""
    folder = write_weights(folder, size_mib=18120)
    config = {"model_type": "glm4_moe", "num_hidden_layers": 8, "num_attention_heads": 8, "hidden_size": 4096}
    config |= {"head_dim": 128, "vocab_size": 327680, "num_nextn_predict_layers": 1, "max_position_embeddings": 32768}
    (folder / "config.json").write_text(json.dumps(config))
    index = {"weight_map": dict.fromkeys(tensors, "model.safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


@pytest.mark.parametrize(
    ("tensors", "tables"),
    [
        (["model.embed_tokens.weight", "mtp.fc.weight"], 2),
        (["model.layers.8.eh_proj.weight", "model.layers.8.embed_tokens.weight"], 1),
    ],
)
def test_any_checkpoint_gets_the_tables_that_it_does_not_hold(tmp_path, tensors, tables):
    found = forecast(MAIN, weights=write_checkpoint(tmp_path / "other", tensors))
    assert found.load_peak_mib == 18120 + tables * 2560 + 440


def test_a_new_source_goes_without_a_drafter_that_cannot_load(club, nvml):
    source = write_checkpoint(club.folder / "other", ["mtp.fc.weight"])
    assert club.json("fit", source, "--card", "RTX 3090").json["load_peak_mib"] > DESKTOP_MIB
    club.env |= nvml.env
    nvml.cards(DESKTOP_MIB)
    fit = club.json("fit", source).json
    assert (fit["verdict"], fit["load_peak_mib"], fit["context"]) == ("fits", 0, 32768)


@pytest.mark.parametrize(
    ("settings", "driver"), [({}, "driver 13020 595.58"), ({"context": "auto"}, "driver 13000 580.95")], ids=str
)
def test_the_refusal_comes_before_the_download_with_a_command_that_is_accepted(rig, proxy, nvml, settings, driver):
    proxy.has_gpu_runtime = True
    nvml.cards(DESKTOP_MIB)
    nvml.add(driver)
    with Hub({}).running() as hub:
        rig.env |= nvml.env | {"HF_ENDPOINT": hub.url}
        refused = rig.switch(MAIN, "--pull", **settings, code=3)
        assert hub.requests == []
    assert "loading the MTP drafter briefly takes about 23,410 MiB" in refused.error["message"]
    command = printed_command(refused.error["hint"])
    assert printed_command(rig.json("fit", MAIN, *sets(port=rig.port, **settings), code=1).error["hint"]) == command
    assert "tight" not in rig(*command, "--dry-run").err


def test_the_printed_command_keeps_the_other_stacks_and_shows_no_key(rig, proxy, nvml):
    rig.env |= nvml.env
    nvml.cards(DESKTOP_MIB)
    hint = rig.switch(MAIN, "--keep", api_key="s3same", code=3).error["hint"]
    assert "--keep" in printed_command(hint)
    assert "s3same" not in hint


def test_the_printed_command_keeps_bounded_thinking_and_a_forced_boot_is_remembered(gpu_rig, nvml):
    nvml.hold(0, os.getpid(), IDLE_3090_MIB - DESKTOP_MIB)
    gpu_rig.takes_mib = 21000
    ran = gpu_rig.json(*printed_command(gpu_rig.switch(MAIN, context="auto", code=3).error["hint"]))
    assert (ran.gates["fire"], ran.gates["mtp"]) == ("pass", "skip")
    gpu_rig.switch(MAIN, "--force", context=8192)
    assert gpu_rig.json("fit", MAIN, *sets(context=8192)).json["verdict"] == "fits"
    nvml.hold(0, os.getpid(), 100)
    assert gpu_rig.json("fit", MAIN, *sets(context=8192), code=1).json["load_peak_mib"] == DESKTOP_MIB
