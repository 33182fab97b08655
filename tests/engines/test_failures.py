"""The log lines that users have reported, as the engines and Docker print them."""

import pytest

from club.engines import ENGINES
from club.engines.failures import HOST_FAILURES, recognise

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
        ("Error 803: system has unsupported display driver / cuda driver combination", "Reboot"),
        ("RuntimeError: Failed to infer device type", "club doctor"),
        ("RuntimeError: NCCL error: unhandled system error", "NCCL_DEBUG=INFO"),
        ("CUDA error: the provided PTX was compiled with an unsupported toolchain.", "Update the NVIDIA driver"),
        ("CUDA error: no kernel image is available for execution on the device", "Set image"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "exclusive mode"),
        ("is greater than the derived max_model_len (max_position_embeddings=40960.0 or", "context=40960`"),
        ("max_num_seqs (64) exceeds available Mamba cache blocks (23). Each decode", "slots=23`"),
        ("max_num_batched_tokens (16) must be greater than or equal to max_num_seqs (32).", "batch=32`"),
        ("max_num_batched_tokens (2048) is smaller than max_model_len (8192). This", "batch=8192`"),
        ("block_size (4128) must be <= max_num_batched_tokens (2048).", "batch=4128`"),
        ("long_prefill_token_threshold (2048) cannot be greater than the max_model_len (1024).", "threshold=1024`"),
        ("World size (2) is larger than the number of available GPUs (1) in this node.", "cards=1`"),
        ("Total number of attention heads (24) must be divisible by tensor parallel size (5).", "divisor of 24"),
        ("AssertionError: Error in memory profiling. Initial free memory 20 GiB", "again"),
        ("Insufficient space in /dev/shm for ring buffer: 160 MiB required", "df -h"),
        ("Bfloat16 is only supported on GPUs with compute capability of at least 8.0.", "dtype=float16"),
        ("The quantization method fp8 is not supported for the current GPU. Minimum", "other weights"),
        ("No valid attention backend found for cuda with x.", "kv_cache=auto"),
        ("Model architectures ['New'] are not supported for now.", "newer release"),
        ("RuntimeError: Cannot find any model weights with `/models/a`", "club pull v"),
        ("torch._inductor.exc.InductorError: x", "eager=on"),
    ],
    "llamacpp": [
        ("ggml_cuda_init: failed to initialize CUDA: unknown error", "club doctor"),
        ("llama_model_load: using device CPU", "club doctor"),
        ("error while loading shared libraries: libllama-common.so.0: cannot open shared object file", "pinned"),
        ("gguf_init_from_file: failed to open GGUF file '/models/a.gguf'", "model_dir"),
        ("gguf_init_from_file_impl: invalid magic characters: 'vers'", "club pull v"),
        ("tensor 'blk.3' data is not within the file bounds, model is corrupted or incomplete", "resumes"),
        ("CUDA error: out of memory in function launch_fattn", "context=auto"),
        ("E llama_model_load: error loading model: missing tensor 'blk.64.ssm_conv1d.weight'", "newer build"),
        ("error loading model architecture: unknown model architecture: 'qwen9'", "newer build"),
        ("error: the supplied chat template is not supported: {% if %}", "chat_template=none"),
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
