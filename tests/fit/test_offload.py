"""Models that are larger than the card."""

import json
import os
import re
import subprocess

import pytest
import yaml

from club.base.waiting import wait_until
from club.errors import BadInput, ClubError, Refused, RolledBack
from club.fit.facts import forecast_of
from club.pull.demo.images import Recipe
from club.rig.host import Ram
from club.weights.gguf import read_header

from support.architectures import write_model
from support.cli import sets
from support.hub import Hub
from support.memory_sleep import add_sleepers, states
from support.ports import reserve_port
from support.rendering import after, command, resolver
from support.tools import installed

LAVAPIPE = Recipe("lavapipe:1", ["mesa-lavapipe"], "Mesa's software Vulkan device", (), ())


@pytest.fixture
def large(memory):
    """40,000 MiB of weights: 16 layers of 2,400, and an output layer. Its context takes 16 MiB in each layer."""
    name = memory.add_model("large", 40_000)
    path = memory.home.config / "variants" / f"{name}.yaml"
    variant = json.loads(path.read_text())
    variant["model"]["layers"] = {"kib": [2400 * 1024] * 16}
    path.write_text(json.dumps(variant | {"gates": ["serves", "gpu"]}))
    return name


def switch(memory, variant, takes_mib, **settings):
    return memory.club.switch(variant, settings={"env": f"BASE_MIB={takes_mib}", **settings})


def test_fit_suggests_it_only_when_nothing_else_fits(memory, large):
    too_large = memory.club.fit(large)
    assert (too_large.verdict, too_large.remedy) == ("no", "--set offload=auto")
    assert "offload" not in memory.club.fit("llamacpp/mtp", settings={"context": 262144, "kv_cache": "f16"}).remedy
    assert "offload=auto" in memory.club.fit("llamacpp/mtp", card="12GB").remedy


def test_auto_keeps_the_fewest_layers_in_ram(memory, large):
    fit = memory.club.fit(large, settings={"offload": "auto"})
    assert (fit.verdict, fit.offload, fit.ram_mib) == ("fits", 8, 8 * (2400 + 16))
    assert (fit.mib["weights"], fit.mib["kv"]) == (40_000 - 8 * 2400, 8 * 16)
    assert memory.club.fit(large, settings={"offload": 7}).verdict != "fits"
    assert memory.club.fit(large, card="48GB", settings={"offload": "auto"}).offload is None
    assert memory.club.fit(large, settings={"offload": "auto", "context": "auto"}).context == 16384


def test_a_switch_settles_auto_and_the_gpu_gate_expects_the_rest(memory, large):
    result = switch(memory, large, 21_000, offload="auto")
    assert "for 20,800 MiB of weights" in result.gates[1].detail
    assert after(memory.runtime.serving_on(memory.port).command, "-ngl") == "9"
    with pytest.raises(RolledBack, match='Gate "gpu" failed'):
        switch(memory, large, 500, offload=10, served_names="on-the-cpu")
    memory.assert_tidy("large")


def test_auto_leaves_a_pinned_neighbour_its_room(memory, large):
    memory.club.switch(memory.add_model("small", 5000, pin=True), settings={"port": reserve_port()})
    assert memory.club.fit(large, settings={"offload": "auto"}).offload == 11


def test_a_plan_for_several_adds_up_what_they_keep_in_ram(memory, large):
    (memory.home.config / "variants/my/twin.yaml").write_text(json.dumps({"extends": large}))
    settings = {"offload": 14}
    assert memory.club.fit(large, settings=settings).verdict != "no"
    joint = memory.club.fit(large, "my/twin", settings=settings)
    assert joint.verdict == "no"
    assert joint.reason == "Together they keep about 67,648 MiB in RAM, and this machine has 65,536 in all."


def test_a_switch_counts_the_ram_of_a_stack_that_stays_and_not_of_one_that_it_replaces(memory, large):
    (memory.home.config / "variants/my/twin.yaml").write_text(json.dumps({"extends": large}))
    settings = {"offload": 14, "env": "BASE_MIB=6500"}
    memory.club.switch(large, settings=settings)
    with pytest.raises(Refused, match="With the stacks beside it, it keeps about 67,648 MiB in RAM"):
        memory.club.switch("my/twin", keep=True, settings=settings)
    assert memory.club.switch("my/twin", settings=settings).variant == "my/twin"


def test_in_a_plan_for_several_it_gets_what_the_others_leave(memory, large):
    small = memory.add_model("small", 5000, task="embed")
    (memory.home.config / "config.yaml").write_text(json.dumps({"variants": {large: {"offload": "auto"}}}))
    plan = memory.club.fit(large, small)
    assert plan.verdict == "fits"
    assert plan.commands[0] == f"club switch {large} --set offload=11"


def test_sleepers_give_up_the_ram_that_it_needs(memory, large, monkeypatch):
    add_sleepers(memory, monkeypatch, "a", "b")
    memory.runtime.sleep.spare_ram_bytes = 32 << 30
    for name in ("my/a", "my/b"):
        memory.club.switch(name)
    switch(memory, large, 21_000, offload="auto")
    assert states(memory) == {"large": "serving", "b": "sleeping"}

    memory.runtime.sleep.spare_ram_bytes = 24 << 30
    memory.club.switch("my/b")
    memory.club.rollback()
    assert states(memory) == {"large": "serving"}


def test_too_little_ram_is_refused_and_not_suggested(memory, large):
    memory.switch("old")
    memory.host.ram = lambda: Ram(16 << 30, 15 << 30)
    assert memory.club.fit(large).remedy is None
    fit = memory.club.fit(large, settings={"offload": "auto"})
    assert (fit.verdict, "16,384 in all" in fit.reason) == ("no", True)
    with pytest.raises(Refused, match="MiB in RAM"):
        switch(memory, large, 21_000, offload="auto")
    memory.assert_tidy("old")
    memory.host.ram = lambda: Ram(32 << 30, 15 << 30)
    assert memory.club.fit(large, settings={"offload": "auto"}).verdict == "tight"


@pytest.mark.parametrize(
    ("variant", "settings", "cause"),
    [
        ("llamacpp/mtp", {"offload": "half"}, "cannot be 'half'"),
        ("llamacpp/mtp", {"offload": 66}, "has 65 layers"),
        ("llamacpp/mtp", {"offload": 4, "extra_args": "-ngl 20"}, "places the layers too"),
        ("llamacpp/mtp", {"offload": 4, "weights": "missing.gguf"}, "cannot tell the layers"),
        ("vllm/minimal", {"offload": 4}, "does not apply to vLLM"),
    ],
)
def test_what_cannot_work_is_refused(variant, settings, cause):
    with pytest.raises(BadInput, match=cause):
        resolver(**settings).resolve(variant)


def test_a_cluster_needs_a_number_and_the_cpu_needs_none(memory):
    with pytest.raises(ClubError, match="offload=auto needs to read the cards"):
        memory.club.render("llamacpp/mtp", target="kubernetes", settings={"offload": "auto"})
    assert "offload is unused" in str(resolver(offload=4, gpu="none").resolve("llamacpp/mtp").warnings)


def test_the_experts_of_a_model_on_the_hub_are_known_before_its_download(club):
    model = write_model(club.folder / "source.gguf", "mixture of experts")
    with Hub({"m-Q8_0.gguf": model.read_bytes()}).running() as hub:
        club("add", "org/m", "--name", "moe", env={"HF_ENDPOINT": hub.url})

    def arguments(**settings):
        return yaml.safe_load(club("render", "moe", *sets(**settings)).out)["services"]["engine"]["command"]

    one_card = arguments(offload=3)
    assert (after(one_card, "-ngl"), after(one_card, "--n-cpu-moe")) == ("8", "3")
    assert after(arguments(offload=2, cards=2), "--override-tensor").startswith("blk[.](0|3)[.]")


def buffers(engine_program, arguments, devices, log_path):
    """What llama-server logs, in MiB by device and kind. Mesa's software Vulkan device stands in for each card."""
    driver = next(installed(LAVAPIPE).glob("share/vulkan/icd.d/lvp_icd*.json"))
    variables = {"VK_DRIVER_FILES": str(driver), "GGML_VK_VISIBLE_DEVICES": ",".join("0" * devices)}
    flags = ["-lv", "4", "--fit", "off", "--no-warmup", "--host", "127.0.0.1", "--port", str(reserve_port())]
    with log_path.open("w") as log:
        process = subprocess.Popen([engine_program, *arguments, *flags], stderr=log, env=os.environ | variables)
    try:
        wait_until(lambda: "listening on" in log_path.read_text(errors="replace") or process.poll() is not None, 180)
    finally:
        process.kill()
        process.wait()
    found = re.findall(r"(Vulkan\d|CPU) +(model|KV) buffer size = +([\d.]+)", log_path.read_text(errors="replace"))
    return {(device, kind): float(mib) for device, kind, mib in found}


@pytest.mark.vulkan
@pytest.mark.parametrize(("kind", "cards"), [("dense", 1), ("mixture of experts", 1), ("mixture of experts", 2)])
def test_llama_server_puts_on_its_devices_what_the_estimate_says(engine_program, tmp_path, kind, cards):
    path = write_model(tmp_path / "model.gguf", kind)
    settings = {"weights": path, "draft": 0, "gpu": "auto", "cards": cards, "offload": 4, "context": 4096}
    arguments = [*command("demo/mtp", on_cards=("0", "1")[:cards], **settings), "-m", path]
    logged = buffers(engine_program, arguments, cards, tmp_path / "log")
    use = forecast_of(resolver(**settings).resolve("demo/mtp")).use
    weights = [logged[f"Vulkan{card}", "model"] for card in range(cards)]
    table_mib = read_header(path).tensor_bytes["token_embd.weight"] / 2**20  # the estimate rounds it down to 0
    assert sum(weights) + table_mib == pytest.approx(use.weights * cards, rel=0.01)
    assert max(weights) < 1.2 * use.weights
    assert sum(logged[f"Vulkan{card}", "KV"] for card in range(cards)) == pytest.approx(use.kv * cards, rel=0.01)
