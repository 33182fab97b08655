"""The log lines that users have reported, as the engines and Docker print them."""

import pytest

from club.engines import ENGINES
from club.engines.logs import HOST_FAILURES
from club.switching.diagnosis import recognise

REPORTED = {
    "vllm": [
        ("Free memory on device (3/23.5 GiB) on startup is less than desired GPU memory utilization", "club fit v"),
        ("KV cache is needed, which is larger than x. the estimated maximum model length is 111456.", "context=111456"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 44.00 MiB", ".wslconfig"),
        ("RuntimeError: CUDA driver error: device not ready", "TdrDelay"),
        ("Error 804: forward compatibility was attempted on non supported HW", "Update the NVIDIA driver"),
        ("ValueError: invalid literal for int() with base 10: 'GPU-8d2f'", "setting gpu"),
        ("Model architectures ['Qwen3_5'] failed to be inspected.", "newer release"),
        ("type fp8e4nv not supported in this architecture. The supported fp8 dtypes are", "kv_cache=fp8_e5m2"),
        ("ValueError: fp8_e5m2 kv-cache is not supported with fp8 checkpoints.", "kv_cache=fp8_e4m3"),
        ("size_n = 32 is not divisible by GPTQ_MARLIN_MIN_THREAD_N", "0.24"),
        ("CUDA error: unspecified launch failure", "draft=0"),
        ("RuntimeError: this event loop is already running", "outside Docker"),
        ("Failed to advance FSM for request 1\nUnexpected: grammar rejected tokens. Terminating request.", "draft=0"),
        ('could not select device driver "nvidia" with capabilities: [[gpu]]', "Container Toolkit"),
        ("unknown or invalid runtime name: nvidia", "Container Toolkit"),
        ("unresolvable CDI devices nvidia.com/gpu=0", "cdi generate"),
        ("Failed to initialize NVML: Unknown Error", "--force"),
        ("nvidia-container-cli: device error: 7: unknown device", "gpu=auto"),
        ('failed to resolve reference "docker.io/vllm/vllm-openai:nightly-01d4"', "release tag"),
        ('Conflict. The container name "/mine" is already in use by container', "docker rm mine"),
        ("Bind for 127.0.0.1:8020 failed: port is already allocated", "--set port="),
        ("Failed to initialize NVML: Driver/library version mismatch", "Reboot"),
    ],
    "llamacpp": [
        ("ggml_cuda_init: failed to initialize CUDA: unknown error", "club doctor"),
        ("llama_model_load: using device CPU", "club doctor"),
        ("error while loading shared libraries: libllama-common.so.0: cannot open shared object file", "pinned"),
        ("gguf_init_from_file: failed to open GGUF file '/models/a.gguf'", "model_dir"),
        ("gguf_init_from_file_impl: invalid magic characters: 'vers'", "club pull v"),
        ("tensor 'blk.3' data is not within the file bounds, model is corrupted or incomplete", "resumes"),
        ("CUDA error: out of memory in function launch_fattn", "context=auto"),
        ("cuMemCreate(&handle, reserve_size, &prop, 0)", "context=auto"),
        ("parse: error parsing grammar: expecting newline or end at _b", "grammar check"),
    ],
}
HARMLESS = [
    *("Add 3 padding layers", "Padding mamba page size by 0.1%", "setting cudagraph_mode=PIECEWISE"),
    *("Using KV cache scaling factor 1.0", "Failed to advance FSM for request 1"),
]


def diagnosed(engine, log):
    return recognise(log, (*ENGINES[engine].failures, *HOST_FAILURES), "v")


@pytest.mark.parametrize(("engine", "line", "fix"), [(e, *case) for e, cases in REPORTED.items() for case in cases])
def test_each_reported_line_gets_its_fix(engine, line, fix):
    problem = diagnosed(engine, "\n".join([*HARMLESS, line, "RuntimeError: Engine core initialization failed."]))
    assert fix in problem.hint
    assert "\n" not in problem.message + problem.hint


@pytest.mark.parametrize("engine", ENGINES)
def test_harmless_lines_get_none(engine):
    assert diagnosed(engine, "\n".join(HARMLESS)) is None
