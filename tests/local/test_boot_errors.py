"""Start-up errors, worded as in vLLM 0.35, PyTorch 2.14, the CUDA 13 runtime and llama.cpp b12651."""

import re

import pytest

from club.backend.failures import explain
from club.base.paths import Home
from club.engines import ENGINES
from club.errors import Problem
from club.stacks.diagnosis import diagnose_log, log_patterns

# Each line is: the code, a part of the fix, and what the log says.
CUDA = """
driver_too_old | Update | API call is not supported in the installed CUDA driver
driver_too_old | Update | device kernel image is invalid
card_not_supported | Set image | invalid device function
card_fault | overclock | uncorrectable ECC error encountered
card_fault | Xid | uncorrectable NVLink error detected during the execution
watchdog | no screen | the launch timed out and was terminated
no_driver_library | LD_LIBRARY_PATH | CUDA driver is a stub library
no_driver_library | club doctor | PTX JIT compiler library not found
fabric_manager | fabricmanager | system not yet initialized
mps | mps-control | MPS client failed to connect to the MPS control daemon or the MPS server
no_vgpu_licence | nvidia-smi -q | device doesn't have valid Grid license
no_peer_access | peer_to_peer=off | peer access is not supported between these two devices
wrong_card_number | gpu and cards | invalid device ordinal
cuda_init_failed | nvidia_uvm | initialization error
cuda_init_failed | nvidia_uvm | unknown error
out_of_memory | context=auto | out of memory
kernel_crashed | overclock | an illegal instruction was encountered
kernel_crashed | overclock | misaligned address
"""
VLLM = """
cuda_init_failed | nvidia_uvm | RuntimeError: CUDA unknown error - this may be due to an incorrectly set up environment
cuda_init_failed | nvidia_uvm | RuntimeError: CUDA driver initialization failed, you might not have a CUDA gpu.
cuda_init_failed | nvidia_uvm | RuntimeError: {count} Error 304: OS call failed or operation not supported on this OS
fabric_manager | fabricmanager | RuntimeError: {count} Error 802: system not yet initialized
cuda_failed | nvidia-smi | RuntimeError: {count} Error 500: named symbol not found
no_cuda | club doctor | RuntimeError: No CUDA GPUs are available
wrong_card_number | gpu and cards | RuntimeError: device 1 is not visible (CUDA_VISIBLE_DEVICES=[0])
card_lost | cables | vllm.third_party.pynvml.NVMLError_GpuIsLost: GPU is lost
driver_not_loaded | modprobe | vllm.third_party.pynvml.NVMLError_DriverNotLoaded: Driver Not Loaded
driver_mismatch | Reboot | pynvml.NVMLError_LibRmVersionMismatch: RM has detected an NVML/RM version mismatch.
gpu_access_lost | --force | vllm.third_party.pynvml.NVMLError_Unknown: Unknown Error
nvml_refused | no-cgroups | RuntimeError: NVML_SUCCESS == DriverAPI::get()->nvmlInit_v2_() INTERNAL ASSERT FAILED at
no_driver_library | club doctor | ImportError: libcuda.so.1: cannot open shared object file: No such file or directory
no_driver_library | club doctor | AssertionError: libcuda.so cannot found!
card_not_supported | Set image | RuntimeError: FlashInfer requires GPUs with sm75 or higher.
out_of_memory | context=auto | RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`
out_of_memory | context=auto | RuntimeError: CUDA driver error: out of memory
out_of_memory | context=auto | RuntimeError: Triton Error [CUDA]: out of memory
kernel_crashed | eager=on | RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling
graph_capture_failed | cudagraph_mode=none | CUDA error: operation not permitted when stream is capturing
host_memory | swap | RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 2542796800 bytes.
host_memory | swap | RuntimeError: unable to mmap 4096 bytes from file <a.safetensors>: Cannot allocate memory (12)
too_many_files | nofile | OSError: [Errno 24] Too many open files
too_many_threads | pids_limit | RuntimeError: can't start new thread
no_permission | chmod | PermissionError: [Errno 13] Permission denied: '/models/a/config.json'
disk_error | dmesg | OSError: [Errno 5] Input/output error
port_taken | port= | OSError: [Errno 98] Address already in use
wrong_processor | CPU type | Fatal Python error: Illegal instruction
image_too_old | image=vllm/ | vllm: error: unrecognized arguments: --per-request-spec-decode-metrics summary
image_too_old | image=vllm/ | vllm serve: error: argument --kv-cache-dtype: invalid choice: 'turboquant_3bit_nc'
bad_argument | extra_args | vllm: error: unrecognized arguments: --mine
unknown_architecture | image=vllm/ | ValueError: The Transformers implementation of 'New' is not compatible with vLLM.
model_dropped | GGUF | ValueError: Model architecture Old was supported in vLLM until v0.10.2, and is not supported
unknown_quantisation | other weights | Value error, Unknown quantization method: exl3. Must be one of ['awq'].
wrong_quantisation | extra_args | config (awq) does not match the quantization method specified in the `quantization`
card_too_old | other weights | ValueError: Failed to find a kernel that can implement the NVFP4 linear layer. Reasons:
no_attention_backend | kv_cache=auto | ValueError: FP8 KV cache is not supported by the Triton attention backend on RTX
no_weights | club pull v | Value error, Invalid repository ID or local directory specified: '/models/a'.
broken_weights | --verify | SafetensorError: Error while deserializing header: header too large
broken_weights | --verify | FileNotFoundError: Weight files referenced in index but missing: ['a.safetensors']
no_mtp_head | draft=0 | ValueError: Following weights were not initialized from checkpoint: {'mtp.fc.weight'}
weights_mismatch | another export | ValueError: Following weights were not initialized from checkpoint: {'visual.a'}
weights_mismatch | another export | ValueError: There is no module or parameter named 'a' in Qwen3_5Model.
own_code | --trust-remote-code | The repository /models/a contains custom code which must be executed to correctly load
own_code | --trust-remote-code | RuntimeError: Failed to load the tokenizer. If the tokenizer is a custom tokenizer not
not_a_chat_model | language model | ValueError: This model does not support `--runner generate`.
dtype_unsuited | dtype=bfloat16 | ValueError: The model type 'gemma3' does not support float16. Reason: Numerical
dtype_unsuited | dtype=float16 | ValueError: torch.bfloat16 is not supported for quantization method gptq. Supported
unknown_parser | reasoning_parser | KeyError: "Reasoning parser 'qwen9' not found. Available parsers: qwen3"
unknown_parser | tool_parser | KeyError: 'invalid tool call parser: qwen9 (chose from { hermes })'
wrong_parser | club add | RuntimeError: DeepSeekR1ReasoningParser reasoning parser could not locate think start/end
bad_chat_template | chat_template=none | The supplied chat template string (/a) appears path-like, but doesn't exist!
wrong_draft_model | same family | ValueError: Target and draft model should have the same vocabulary size. Target model
cards_do_not_divide | Lower | ValueError: Weight input_size_per_partition = 4288 is not divisible by min_thread_k = 128.
bad_variable | setting env | ValueError: VLLM_USE_V2_MODEL_RUNNER=0 is no longer supported: Model Runner V1 has been
bad_variable | PYTORCH_CUDA_ALLOC_CONF | ValueError: Unrecognized key 'expandable' in Accelerator allocator config.
expandable_segments | PYTORCH_CUDA_ALLOC_CONF | The kernel on this machine does not support the pidfd_open syscall
broken_image | own CUDA builds | AssertionError: Torch not compiled with CUDA enabled
broken_image | own CUDA builds | RuntimeError: Could not find nvcc and default cuda_home='/usr/local/cuda' doesn't exist
kernel_too_large | kv_cache=auto | OutOfResources: out of resource: shared memory, Required: 131072, Hardware limit: 1
kernel_build_failed | MAX_JOBS | RuntimeError: Ninja build failed. Ninja output:
no_local_network | GLOO_SOCKET_IFNAME | RuntimeError: Unable to find address for: eth1
disk_full | Free | torch._inductor.exc.InductorError: OSError: [Errno 28] No space left on device
broken_image | own CUDA builds | InductorError: RuntimeError: Failed to find C compiler. Please specify via CC
""".replace(
    "{count}",
    "Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before calling NumCudaDevices()"
    " that might have already set an error?",
)
LLAMACPP = """
image_too_old | image=ghcr.io/ | error: invalid argument: --spec-draft-n-max
image_too_old | image=ghcr.io/ | error while handling argument "--spec-type": unknown speculative type: draft-mtp
bad_argument | extra_args | error: invalid argument: --reasoning-typo
bad_argument | setting env | error while handling environment variable "LLAMA_ARG_CTX_SIZE": stoi
unknown_architecture | image=ghcr.io/ | error loading model: unknown model architecture: 'qwen9'
image_too_old | image=ghcr.io/ | error loading model vocabulary: unknown pre-tokenizer type: 'qwen9'
image_too_old | image=ghcr.io/ | load_hparams: unknown projector type: qwen9vl
unknown_file_format | another quantisation | tensor 'a' has invalid ggml type 144. should be in [0, 42)
weights_mismatch | current GGUF | done_getting_tensors: wrong number of tensors; expected 866, got 851
weights_mismatch | current GGUF | check_tensor_dims: tensor 'a' has wrong shape; expected 4, got 3
weights_mismatch | current GGUF | error loading model hyperparameters: key not found in model: qwen35.block_count
broken_weights | current GGUF | GGUFv1 is no longer supported, please use a more up-to-date version
broken_weights | resumes | gguf_init_from_reader: failed to read key-value pairs
missing_part | all its parts | failed to load GGUF split from /models/a-00002-of-00002.gguf
not_first_part | 00001 | illegal split file idx: 1 (file: a.gguf), model must be loaded with the first split
projector_as_weights | projector | CLIP cannot be used as main model, use it with --mmproj instead
wrong_projector | vision=off | mismatch between text model (n_embd = 5120) and mmproj (n_embd = 4096)
bad_projector | vision=off | srv    load_model: failed to load multimodal model, '/models/a.gguf'
wrong_draft_model | same family | draft model vocab type must match target model to use speculation
drafter_failed | draft=0 | failed to create MTP context
kv_type_unsuited | kv_cache=f16 | K cache type q4_0 with block size 32 does not divide n_embd_head_k=80
too_many_slots | slots=256 | failed to initialize the context: n_seq_max must be <= 256
broken_image | CPU type | no backends are loaded. hint: use ggml_backend_load() or ggml_backend_load_all()
no_mmap | local disk | error loading model: mmap failed: No such device
host_memory | swap | error loading model: mmap failed: Cannot allocate memory
host_memory | swap | failed to allocate CPU buffer of size 17179869184
no_permission | chmod | gguf_init_from_file: failed to open GGUF file '/models/a.gguf' (Permission denied)
port_taken | port= | couldn't bind HTTP server socket, hostname: 0.0.0.0, port: 8080
out_of_memory | context=auto | error loading model: unable to allocate CUDA0 buffer
card_busy | exclusive | on device 0: cudaMalloc failed: CUDA-capable device(s) is/are busy or unavailable
card_not_supported | Set image | ERROR: CUDA kernel mul_mat_q has no device code compatible with CUDA arch 610.
wrong_card_number | gpu and cards | invalid value for main_gpu: 1 (available devices: 1)
no_driver_library | club doctor | error while loading shared libraries: libcuda.so.1: cannot open shared object file
engine_aborted | image=ghcr.io/ | /app/src/llama-graph.cpp:91: GGML_ASSERT(n_tokens > 0) failed
"""
NO_GPU = "warning: no usable GPU found, --gpu-layers option will be ignored"
NO_DRIVER = "0.00.1 E ggml_cuda_init: failed to initialize CUDA: CUDA driver version is insufficient for CUDA runtime"
CRASHED = Problem("boot_crashed", "The engine exited with code 1 while booting.", "Read its log for the cause.")


def cases(engine, table, prefix=""):
    rows = (row.split(" | ") for row in table.strip().splitlines())
    return [pytest.param(engine, code, fix, prefix + line, id=f"{engine}-{code}") for code, fix, line in rows]


@pytest.fixture(scope="module")
def cause(tmp_path_factory):
    home = Home.locate({"CLUB_HOME": str(tmp_path_factory.mktemp("home"))})

    def of(engine, *log, has_gpu=True):
        return explain(CRASHED, diagnose_log(log, log_patterns(ENGINES[engine], has_gpu), home, "key", "v", ()))

    return of


@pytest.mark.parametrize(
    ("engine", "code", "fix", "line"),
    [
        *cases("vllm", CUDA, "torch.AcceleratorError: CUDA error: "),
        *cases("vllm", VLLM),
        *cases("llamacpp", CUDA, "0.01.2 E CUDA error: "),
        *cases("llamacpp", LLAMACPP),
    ],
)
def test_each_error_gets_its_cause_and_fix(cause, engine, code, fix, line):
    problem = cause(engine, NO_GPU, line, "RuntimeError: Engine core initialization failed.")
    assert problem.code == code
    assert fix in problem.hint


def test_running_out_of_vram_in_the_drafter_is_not_blamed_on_the_context(cause):
    frame = '  File "vllm/v1/worker/gpu/spec_decode/mtp/speculator.py", line 20, in load_draft_model'
    out_of_memory = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.37 GiB."
    assert cause("vllm", frame, out_of_memory).hint.startswith("Run `club switch v --set draft=0`")
    assert "KeyError" in cause("vllm", frame, "KeyError: 'a'").message


def test_a_cause_outranks_what_follows_from_it(cause):
    assert cause("vllm", "NCCL WARN Cuda failure 'out of memory'", "RuntimeError: NCCL error").code == "out_of_memory"
    assert cause("vllm", "NVMLError_DriverNotLoaded", "['A'] failed to be inspected.").code == "driver_not_loaded"


@pytest.mark.parametrize(("warning", "has_gpu"), [(NO_GPU, True), (NO_GPU, False), (NO_DRIVER, False)])
def test_the_warning_about_a_missing_gpu_does_not_hide_a_later_crash(cause, warning, has_gpu):
    problem = cause("llamacpp", warning, "0.02.3 E llama_model_load: something new", has_gpu=has_gpu)
    assert problem.message.startswith(f"{CRASHED.message} Its first error was: llama_model_load: something new")
    assert ("GPU" in problem.message) is has_gpu
    assert cause("llamacpp", warning, has_gpu=has_gpu).message.startswith(CRASHED.message)


def test_vllm_without_a_card_is_told_that_it_needs_one(cause):
    assert "gpu=auto" in cause("vllm", "RuntimeError: Failed to infer device type", has_gpu=False).hint


@pytest.mark.parametrize(
    ("engine", "warning"),
    [
        ("vllm", "WARNING This can cause fd limit errors like `OSError: [Errno 24] Too many open files`. Consider"),
        ("vllm", "WARNING Failed to import with ImportError('libcuda.so.1: cannot open shared object file')"),
        ("llamacpp", "warning: failed to mlock 4096-byte buffer (after locking 0 bytes): Cannot allocate memory"),
    ],
)
def test_a_healthy_servers_warning_is_no_cause(cause, engine, warning):
    assert cause(engine, warning, has_gpu=False) == CRASHED


@pytest.mark.parametrize("engine", ENGINES.values(), ids=ENGINES)
def test_the_newer_image_that_a_fix_names_is_the_pinned_one(engine):
    named = {image for known in engine.failures for image in re.findall(r"--set image=([^`]+)", known.fix)}
    assert named == {next(iter(engine.image_cuda))}
