"""Every rendered command line, through vLLM's own config checks: of the pinned image, and of that for driver 580."""

import json
import subprocess

import pytest

from club.engines import ENGINES
from club.engines.vllm.sleep import CHECKPOINT_EXECUTOR

from support import vllm_real
from support.rendering import built_in_variants, command, resolver
from support.tools import STANDINS

pytestmark = pytest.mark.vllm

MAIN = "vllm/bounded-thinking"
CASES = {name: (name, {}) for name in built_in_variants("vllm/")} | {
    "no drafter": (MAIN, {"draft": 0}),
    "n-gram": (MAIN, {"drafter": "ngram"}),
    "GLM": (MAIN, {"tool_parser": "glm47", "reasoning_parser": "glm45"}),
    "sleep": (MAIN, {"sleep": "on"}),
    "sleep on two cards": (MAIN, {"sleep": "on", "cards": 2}),
    "shared card": (MAIN, {"gpu_memory_utilization": 0.9, "min_p": 0.05, "repeat_penalty": 1.1}),
    **{
        f"cache {kind}": (MAIN, {"kv_cache": kind, "dtype": "bfloat16" if kind == "bfloat16" else "float16"})
        for kind in ENGINES["vllm"].kv_cache_types
    },
}
MISTAKES = {
    "checkpoints on two cards": f"--distributed-executor-backend {CHECKPOINT_EXECUTOR} --enable-sleep-mode -tp 2",
    "unknown flag": "--no-such-flag",
    "unknown cache": "--kv-cache-dtype turboquant_1bit",
    "unknown tool parser": "--tool-call-parser qwen9",
}


@pytest.fixture(scope="module", params=ENGINES["vllm"].image_cuda)
def resolved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("resolve")
    commands = {name: command(variant, **settings) for name, (variant, settings) in CASES.items()}
    commands |= {name: command(MAIN, extra_args=arguments) for name, arguments in MISTAKES.items()}
    (folder / "in.json").write_text(json.dumps(commands))
    script = [STANDINS / "vllm_resolve.py", "in.json", vllm_real.smollm2_with_think_tokens(), "out.json"]
    subprocess.run(
        [vllm_real.official(request.param) / "bin/python", *script], cwd=folder, env=vllm_real.environment(), check=True
    )
    return json.loads((folder / "out.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_vllm_resolves_it_to_the_settings(resolved, name):
    variant, overrides = CASES[name]
    settings, found = resolver(**overrides).resolve(variant).settings, resolved[name]
    assert "refused" not in found, found
    assert found["context"] == settings.context
    assert found["kv_cache"] == settings.kv_cache
    assert found["cards"] == settings.cards
    assert found["drafting"] == ([settings.drafter, settings.draft] if settings.draft else None)
    assert found["enable_in_reasoning"] is settings.enable_in_reasoning
    assert found["prefix_caching"] is settings.prefix_caching
    assert found["backend"] == "xgrammar"
    executor = "CUDACheckpointExecutor" if settings.cards == 1 else "MultiprocExecutor"
    assert found["sleep"] == ([executor, "club_sleep.SleepRoutes"] if settings.sleep else None)
    if settings.draft and settings.kv_cache.startswith("turboquant"):
        assert (found["cudagraph_mode"], found["async_scheduling"]) == ("PIECEWISE", False)


@pytest.mark.parametrize("name", MISTAKES)
def test_the_check_can_refuse(resolved, name):
    assert "refused" in resolved[name]


def test_the_checkpoint_executor_makes_checks_of_its_own(resolved):
    assert "CUDA checkpoint currently requires" in resolved["checkpoints on two cards"]["refused"]
