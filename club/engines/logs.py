"""Log lines that name the cause of a failed boot."""

from typing import NamedTuple


class Signature(NamedTuple):
    """`cause` and `fix` may use the pattern's groups as {0}, {1}, {variant}, and the failed command as {switch}."""

    code: str
    pattern: str
    cause: str
    fix: str


# In each list the first match wins, so a cause comes before what follows from it.
HOST_FAILURES = (
    Signature(
        "no_gpu_runtime",
        "could not select device driver|unknown (?:or invalid )?runtime",
        "Docker cannot hand a GPU to a container.",
        "Install the NVIDIA Container Toolkit, run `sudo nvidia-ctk runtime configure`, and restart Docker.",
    ),
    Signature(
        "no_cdi_spec",
        "unresolvable CDI devices",
        "Docker has no CDI description of the card.",
        "Run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`.",
    ),
    Signature(
        "unknown_card",
        "nvidia-container-cli: device error",
        "The NVIDIA runtime does not know the chosen card.",
        "Pick one from `nvidia-smi -L`, or run `{switch} --set gpu=auto`.",
    ),
    Signature(
        "driver_mismatch",
        "(?i:Driver/library version mismatch)",
        "The NVIDIA driver was upgraded without a reboot.",
        "Reboot.",
    ),
    Signature(
        "driver_too_old",
        "forward compatibility was attempted on non supported HW|unsatisfied condition: cuda>="
        "|driver version is insufficient",
        "The image's CUDA is newer than the driver.",
        "Update the NVIDIA driver, or set image to a CUDA 12 build; `club doctor` compares them.",
    ),
    Signature(
        "gpu_access_lost",
        "Failed to initialize NVML: Unknown Error",
        "The container lost its GPU, as happens after `systemctl daemon-reload`.",
        "Run `{switch} --force` for a new container.",
    ),
    Signature(
        "image_gone",
        "failed to resolve reference|manifest unknown|manifest for .{1,200} not found",
        "The registry does not have that image: nightly tags get purged.",
        "Set image to a release tag.",
    ),
    Signature(
        "port_taken",
        "port is already allocated|address already in use",
        "Another program took the port.",
        "Stop it, or run `{switch} --set port=8021`.",
    ),
    Signature(
        "name_taken",
        r'container name "?/?([\w.-]+)"? is already in use',
        "A container named {0} is left over.",
        "Take container_name out of your template, or run `docker rm {0}`.",
    ),
    Signature(
        "disk_full",
        "(?i:no space left on device)",
        "The disk is full.",
        "Free some space; `docker system df` shows what Docker holds.",
    ),
    Signature(
        "no_cuda",
        "failed to initialize CUDA|no usable GPU found|using device CPU|No CUDA GPUs are available",
        "The engine found no usable GPU in its container.",
        "Run `club doctor`, which checks the driver and the NVIDIA runtime.",
    ),
)

VLLM_FAILURES = (
    Signature(
        "bad_argument",
        "error: (unrecognized arguments: .{1,200}|argument --.{1,200})",
        "vLLM refused its command line: {0}",
        "Correct it in extra_args.",
    ),
    Signature(
        "vram_taken",
        "is less than desired GPU memory utilization",
        "Less VRAM is free than gpu_memory_utilization asks for.",
        "Free the card, or lower that setting: `club fit {variant}` shows what is free.",
    ),
    Signature(
        "context_too_long",
        r"estimated maximum model length is (\d+)",
        "The context does not fit: vLLM has room for {0} tokens.",
        "Run `{switch} --set context={0}`.",
    ),
    Signature(
        "no_room_for_cache",
        "No available memory for the cache blocks|KV cache is needed, which is larger than",
        "The weights leave too little VRAM for the context.",
        "Run `{switch} --set context=auto`, or free the card.",
    ),
    Signature(
        "out_of_memory",
        "torch.OutOfMemoryError|CUDA out of memory",
        "vLLM ran out of VRAM. Under WSL2, a small allocation that fails while loading means host RAM.",
        "Run `{switch} --set gpu_memory_utilization=0.9 --set context=auto`; under WSL2, raise memory in .wslconfig.",
    ),
    Signature(
        "device_not_ready",
        "CUDA driver error: device not ready",
        "Under WSL2 this is expandable segments while loading, or the Windows watchdog on a long prompt.",
        "Unset PYTORCH_CUDA_ALLOC_CONF, or raise TdrDelay in the Windows registry.",
    ),
    Signature(
        "uuid_mask",
        r"invalid literal for int\(\) with base 10: .(?:GPU|MIG)-",
        "This older vLLM cannot read a UUID in CUDA_VISIBLE_DEVICES.",
        "Take that variable out of the setting env; the setting gpu chooses cards.",
    ),
    Signature(
        "no_fp8_kernel",
        "type fp8e4nv not supported in this architecture",
        "An fp8 kernel cannot run on this card.",
        "Run `{switch} --set kv_cache=fp8_e5m2`, and use weights that are not fp8.",
    ),
    Signature(
        "kv_type_unsuited",
        "fp8_e5m2 kv-cache is not supported with fp8 checkpoints",
        "That KV cache type does not suit these weights.",
        "Run `{switch} --set kv_cache=fp8_e4m3`.",
    ),
    Signature(
        "vllm_too_old",
        "GPTQ_MARLIN_MIN_THREAD_N",
        "This vLLM is too old to split these weights across cards.",
        "Set image to vLLM 0.24 or later.",
    ),
    Signature(
        "mtp_fault",
        "CUDA error: unspecified launch failure",
        "A kernel crashed, as MTP is known to under agent traffic.",
        "Run `{switch} --set draft=0`.",
    ),
    Signature(
        "proxmox",
        "this event loop is already running",
        "vLLM's image fails like this on a Proxmox host.",
        "Use a llama.cpp variant, or run vLLM outside Docker.",
    ),
    Signature(
        "grammar_against_drafter",
        "Terminating request",
        "A draft broke the grammar, and vLLM ended the request.",
        "Upgrade the image, or run `{switch} --set draft=0`.",
    ),
    Signature(
        "model_not_inspected",
        "failed to be inspected",
        "vLLM could not import the model's code, often over a UUID in CUDA_VISIBLE_DEVICES.",
        "Take that variable out of the setting env, or set image to a newer release.",
    ),
)

LLAMACPP_FAILURES = (
    Signature(
        "no_mtp_head",
        "model doesn't contain MTP layers",
        "The weights have no MTP head, so they cannot draft.",
        "Use a GGUF with MTP layers, or run `{switch} --set draft=0`.",
    ),
    Signature(
        "bad_argument",
        r'error: invalid argument: (\S+)|error while handling argument "([^"]+)"',
        "llama-server does not accept the argument {0}, or its value.",
        "Correct it in extra_args. A flag and its value are two words: --flag=value is refused.",
    ),
    Signature(
        "broken_image",
        r"(\S+\.so[.\d]*): cannot open shared object file",
        "The image is broken: it lacks {0}.",
        "Leave the setting image at the pinned build.",
    ),
    Signature(
        "no_weights",
        "failed to open GGUF file",
        "The container cannot see a model file.",
        "Check model_dir, and that no link leads out of it.",
    ),
    Signature(
        "broken_weights",
        "invalid magic",
        "A model file is no GGUF: a web page or an LFS pointer was saved in its place.",
        "Run `club pull {variant}`.",
    ),
    Signature(
        "broken_weights",
        "data is not within the file bounds|model is corrupted or incomplete",
        "A model file is cut off.",
        "Run `club pull {variant}`, which resumes.",
    ),
    Signature(
        "out_of_memory",
        "cudaMalloc failed|launch_fattn|cuMemCreate|failed to allocate CUDA",
        "llama.cpp ran out of VRAM.",
        "Run `{switch} --set context=auto`.",
    ),
    Signature(
        "bad_grammar",
        "error parsing grammar|failed to parse grammar",
        "llama.cpp could not parse a grammar.",
        "Run `club grammar check FILE --engine llamacpp`.",
    ),
)
