import itertools
import os
import re

import pytest
from hypothesis import given, strategies

from benchmarks import fit_accuracy
from club.engines import ENGINES
from club.engines.memory import GpuMemory
from club.errors import BadInput
from club.fit.facts import forecast_of
from club.fit.history import KEPT_ENTRIES, History
from club.fit.named_cards import named_cards

from support.cli import sets
from support.rendering import built_in_variants, resolver

[RTX_3090] = named_cards("RTX 3090")
EARLY_BUILD = "ghcr.io/ggml-org/llama.cpp:server-cuda-b9246"
ON_CARDS = built_in_variants("vllm/") + built_in_variants("llamacpp/")


def forecast(variant, **settings):
    return forecast_of(resolver(**settings).resolve(variant))


@pytest.mark.parametrize("variant", ON_CARDS)
def test_every_built_in_variant_is_forecast_to_fit_an_idle_3090(variant):
    assert forecast(variant).verdict(RTX_3090) == "fits"


def test_the_constants_are_those_that_the_data_gives_and_the_published_error_holds():
    points, _ = fit_accuracy.read_points()
    for name, engine in ENGINES.items():
        assert engine.memory == fit_accuracy.fitted([point for point in points if point.row["engine"] == name])
    judged = fit_accuracy.left_out(points)
    assert sum((found.headroom(point.space) >= 0) == point.booted for point, found in judged) >= 42
    assert not [point for point, found in judged if point.booted and found.verdict(point.space) == "no"]


@pytest.mark.parametrize(("kv_cache", "bytes_a_token"), [("f16", 65536), ("q4_0", 18432), ("q8_0", 34816)])
def test_the_cache_is_computed_from_the_models_facts(kv_cache, bytes_a_token):
    assert forecast("llamacpp/mtp", kv_cache=kv_cache, context=1024 * 32).use.kv == bytes_a_token / 32


def test_booting_and_filling_are_told_apart():
    longest = forecast("llamacpp/mtp", context=262144, image=EARLY_BUILD)
    assert (longest.verdict(RTX_3090), longest.largest_booting(RTX_3090)) == ("tight", 262144)
    assert longest.largest_filled(RTX_3090) < 262144


def test_the_originals_180k_is_refused_with_a_context_that_fits():
    assert forecast("vllm/long-text", context=180000).verdict(RTX_3090) == "no"
    assert forecast("vllm/long-text", context=180000).remedy(RTX_3090) == "--set context=102400"


@given(strategies.sampled_from(ON_CARDS), strategies.integers(8000, 24576))
def test_the_largest_contexts_are_in_order_and_a_remedy_really_fits(variant, free_mib):
    space, found = GpuMemory(24576, free_mib), forecast(variant)
    assert found.largest_safe(space) <= found.largest_filled(space) <= found.largest_booting(space)
    if largest := found.largest_booting(space):
        assert found.but(context=largest).headroom(space) >= 0
        assert largest == 262144 or found.but(context=largest + 256).headroom(space) < 0
    if remedy := found.remedy(space):
        assert forecast(variant, **dict(word.split("=") for word in remedy.split()[1::2])).verdict(space) == "fits"


def test_arguments_that_move_memory_are_never_refused():
    assert forecast("llamacpp/mtp", extra_args="-ngl 20").verdict(GpuMemory(12288, 12000)) == "unknown"


@pytest.mark.parametrize(
    ("typed", "count", "mib"), [("2x RTX 3090", 2, 24576), ("rtx-5090", 1, 32768), (" 4 × 16 GB", 4, 16384)]
)
def test_cards_can_be_named(typed, count, mib):
    assert [space.total_mib for space in named_cards(typed)] == [mib] * count


@pytest.mark.parametrize("typed", ["", "0x 3090", "GTX 480", "99x 3090", "0GB"])
def test_an_unknown_card_is_refused(typed):
    with pytest.raises(BadInput, match="does not know the card"):
        named_cards(typed)


def test_the_command_draws_a_bar_and_exits_1_on_a_miss(club):
    ran = club("fit", "vllm/default", "--card", "2x RTX 3090")
    assert ran.out.startswith("vllm/dual at 262,144 tokens")
    for part in ("[WWW", "weights", "KV cache", "recurrent state", "drafter", "workspace", "headroom", "Fits."):
        assert part in ran.out
    assert "needs 2 cards" in club.json("fit", "vllm/dual", "--card", "3090", code=1).json["reason"]
    ran = club.json("fit", "vllm/long-text", *sets(context=200000), env={"CLUB3090_CARD": "rtx-3090"}, code=1)
    assert (ran.json["verdict"], ran.json["max_context"]) == ("no", 119552)
    assert "--set context=102400" in ran.error["hint"]
    assert (
        "allows 12,062 MiB"
        in club("fit", "vllm/minimal", "--card", "3090", *sets(gpu_memory_utilization=0.5), code=1).out
    )


def test_without_a_card_it_points_to_the_flag(club, no_real_cards):
    assert "--card" in club.json("fit", "vllm/minimal", code=1).error["hint"]
    assert "needs the cards" in club.json("render", "vllm/minimal", *sets(context="auto"), code=2).said
    assert '"-c", "8192"' in club("render", "demo/mtp", *sets(context="auto")).out


def test_it_goes_by_free_memory_not_by_the_cards_name(club, nvml):
    club.env |= nvml.env
    idle = club.json("fit", "llamacpp/mtp").json
    nvml.hold(0, os.getpid(), 2400)  # a desktop, or WSL2's display layer
    busy = club.json("fit", "llamacpp/mtp", code=None, env={"LC_ALL": "de_DE.UTF-8"}).json
    assert (idle["verdict"], busy["verdict"], busy["free_mib"]) == ("fits", "tight", 21859)
    assert f'"-c", "{busy["safe_context"]}"' in club("render", "llamacpp/mtp", *sets(context="auto")).out
    fits = {variant["name"]: variant["fits"] for variant in club.json("list").json["variants"]}
    assert [fits[name] for name in ("llamacpp/mtp", "vllm/dual", "demo/mtp")] == ["tight", "no", None]


def test_the_history_is_bounded():
    history = History()
    for number, seconds in itertools.product(range(KEPT_ENTRIES + 5), (300, 90, 80, 85, 95, 70)):
        history.add_boot(f"v{number}", seconds)
    assert (len(history.boot_s), history.usual_boot_s("v50"), history.usual_boot_s("v0")) == (KEPT_ENTRIES, 85, None)


@pytest.mark.parametrize("free_mib", [24259, 22000])
def test_club_3090s_recipe_for_a_card_with_a_desktop_is_not_refused(free_mib):
    assert forecast("vllm/minimal", gpu_memory_utilization=0.85).verdict(GpuMemory(24576, free_mib)) == "tight"


@pytest.mark.parametrize(("draft", "context", "held_mib"), [(0, 8192, 16342), (3, 32768, 20334)])
def test_qwen38_on_a_current_llamacpp_is_within_100_mib_of_a_real_3090(draft, context, held_mib):
    found = forecast("qwen3.8-27b/llamacpp/agent", kv_cache="f16", slots=4, draft=draft, context=context)
    smaller_weights_mib = (16_564_259_744 - 14_252_845_984) / 2**20 - (682 - 521)  # than those that were measured
    assert found.use.boot == pytest.approx(held_mib - smaller_weights_mib, abs=100)


@pytest.mark.parametrize(
    ("image", "grows"), [(EARLY_BUILD, True), ("llama.cpp:server-cuda", False), ("my-b1000/llama.cpp:b9489", False)]
)
def test_only_early_llamacpp_builds_unpack_the_cache_after_the_boot(image, grows):
    assert (forecast("llamacpp/mtp", image=image).use.fill > 0) is grows


def test_vllms_spare_cache_is_not_called_growth(club):
    dual = club("fit", "vllm/dual", "--card", "2x RTX 3090").out
    assert "growth" not in dual
    assert re.search(r"spare KV cache +[5-7],\d{3} MiB", dual)
    assert club.json("fit", "vllm/long-text", "--card", "3090").json["growth_mib"] == 98304 * 6 // 1024


def test_list_recommends_only_what_can_start(club, nvml):
    def for_short_thinking(*flags):
        return club.json("list", *flags).json["recommended"][0]["variant"]

    club.env |= nvml.env
    assert for_short_thinking() == "vllm/bounded-thinking"
    nvml.add("driver 13000 580.95.05")
    assert for_short_thinking() == "llamacpp/bounded-thinking"
    assert "yes!" in club("list").out
    assert "--set image=vllm/vllm-openai:v0.34.0" in club("fit", "vllm/bounded-thinking").err
    assert for_short_thinking(*sets(image="vllm/vllm-openai:v0.34.0")) == "vllm/bounded-thinking"
    nvml.cards(22859)
    assert for_short_thinking() == "llamacpp/bounded-thinking"


@pytest.mark.parametrize("variant", [name for name in resolver().catalog.paths if "demo/" not in name])
def test_built_in_weights_are_pinned_to_a_commit(variant):
    for file in resolver().resolve(variant).files.values():
        assert re.fullmatch("[0-9a-f]{40}", file.known.revision or ""), file.path
