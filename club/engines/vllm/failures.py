"""Log lines that name the cause of a failed vLLM boot. The first match wins."""

from club.engines.failures import LogPattern

VLLM_FAILURES = (
    LogPattern(
        "bad_argument",
        "error: (unrecognized arguments: .{1,200}|argument --.{1,200})",
        "vLLM refused its command line: {0}",
        "Correct it in extra_args.",
    ),
    LogPattern(
        "vram_taken",
        "is less than desired GPU memory utilization|on startup is less than the engine's budget",
        "Less VRAM is free than gpu_memory_utilization asks for.",
        "Free the card, or lower that setting: `club fit {variant}` shows what is free.",
    ),
    LogPattern(
        "context_too_long",
        r"estimated maximum model length is (\d+)",
        "The context does not fit: vLLM has room for {0} tokens.",
        "Run `{switch} --set context={0}`.",
    ),
    LogPattern(
        "context_over_model",
        r"greater than the derived max_model_len \(\w+=(\d+)",
        "The model holds {0} tokens at most.",
        "Run `{switch} --set context={0}`.",
    ),
    LogPattern(
        "too_many_slots",
        r"exceeds available Mamba cache blocks \(([1-9]\d*)\)",
        "There is room for the recurrent state of only {0} request(s).",
        "Run `{switch} --set slots={0}`.",
    ),
    LogPattern(
        "batch_too_small",
        r"max_num_batched_tokens \(\d+\) (?:is smaller than max_model_len|must be greater than or equal to"
        r" max_num_seqs) \((\d+)\)|block_size \((\d+)\) must be <= max_num_batched_tokens",
        "With these settings, vLLM needs a batch of at least {0} tokens.",
        "Run `{switch} --set batch={0}`.",
    ),
    LogPattern(
        "prefill_threshold_too_large",
        r"long_prefill_token_threshold \(\d+\) cannot be greater than the max_model_len \((\d+)\)",
        "long_prefill_threshold is larger than the context of {0} tokens.",
        "Run `{switch} --set long_prefill_threshold={0}`.",
    ),
    LogPattern(
        "too_few_cards",
        r"is larger than the number of available GPUs \(([1-9]\d*)\)",
        "The container sees only {0} card(s).",
        "Run `club doctor {variant}`, or `{switch} --set cards={0}`.",
    ),
    LogPattern(
        "cards_do_not_divide",
        r"attention heads \((\d+)\) must be divisible by tensor parallel size",
        "The model's {0} attention heads cannot be split over this many cards.",
        "Set cards to a divisor of {0}.",
    ),
    LogPattern(
        "vram_changed",
        "Error in memory profiling",
        "Another program freed VRAM while vLLM was measuring it.",
        "Run `{switch}` again, once the card is quiet.",
    ),
    LogPattern(
        "shared_memory",
        "Insufficient space in /dev/shm",
        "/dev/shm is too small or full.",
        "Free some of it (`df -h /dev/shm`), and keep `ipc: host` in your template.",
    ),
    LogPattern(
        "cards_cannot_talk",
        "NCCL error",
        "The cards could not connect to each other (NCCL).",
        "Run `{switch} --set peer_to_peer=off --set env=NCCL_DEBUG=INFO`, which logs why. /dev/shm must have room.",
    ),
    LogPattern(
        "no_bfloat16",
        "Bfloat16 is only supported on GPUs with compute capability",
        "This card has no bfloat16.",
        "Run `{switch} --set dtype=float16`.",
    ),
    LogPattern(
        "card_too_old",
        "is not supported for the current GPU",
        "This card is too old for the weights' quantisation.",
        "Use other weights, or a llama.cpp variant.",
    ),
    LogPattern(
        "no_attention_backend",
        "No valid attention backend found|is not valid for this configuration",
        "vLLM has no attention kernel for this card with this KV cache type.",
        "Run `{switch} --set kv_cache=auto --set context=auto`.",
    ),
    LogPattern(
        "unknown_architecture",
        "are not supported for now|Transformers does not recognize this architecture",
        "This vLLM does not know the model's architecture.",
        "Set image to a newer release.",
    ),
    LogPattern(
        "no_weights",
        "Cannot find any model weights",
        "The model's folder holds no weights that vLLM can read.",
        "Run `club pull {variant}`, or check the setting weights.",
    ),
    LogPattern(
        "compile_failed",
        "InductorError|BackendCompilerFailed|PTXASError|ptxas fatal",
        "vLLM could not compile its kernels for this card.",
        "Run `{switch} --set eager=on`, which is slower.",
    ),
    LogPattern(
        "no_room_for_cache",
        "No available memory for the cache blocks|KV cache is needed, which is larger than",
        "The weights leave too little VRAM for the context.",
        "Run `{switch} --set context=auto`, or free the card.",
    ),
    LogPattern(
        "out_of_memory",
        "torch.OutOfMemoryError|CUDA out of memory|CUDA error: out of memory",
        "vLLM ran out of VRAM. Under WSL2, a small allocation that fails while loading means host RAM.",
        "Run `{switch} --set gpu_memory_utilization=0.9 --set context=auto`; under WSL2, raise memory in .wslconfig.",
    ),
    LogPattern(
        "device_not_ready",
        "CUDA driver error: device not ready",
        "Under WSL2 this is expandable segments while loading, or the Windows watchdog on a long prompt.",
        "Unset PYTORCH_CUDA_ALLOC_CONF, or raise TdrDelay in the Windows registry.",
    ),
    LogPattern(
        "uuid_mask",
        r"invalid literal for int\(\) with base 10: .(?:GPU|MIG)-",
        "This older vLLM cannot read a UUID in CUDA_VISIBLE_DEVICES.",
        "Take that variable out of the setting env; the setting gpu chooses cards.",
    ),
    LogPattern(
        "no_fp8_kernel",
        "type fp8e4nv not supported in this architecture",
        "An fp8 kernel cannot run on this card.",
        "Run `{switch} --set kv_cache=fp8_e5m2`, and use weights that are not fp8.",
    ),
    LogPattern(
        "kv_type_unsuited",
        "fp8_e5m2 kv-cache is not supported with fp8 checkpoints",
        "That KV cache type does not suit these weights.",
        "Run `{switch} --set kv_cache=fp8_e4m3`.",
    ),
    LogPattern(
        "vllm_too_old",
        "GPTQ_MARLIN_MIN_THREAD_N",
        "This vLLM is too old to split these weights across cards.",
        "Set image to vLLM 0.24 or later.",
    ),
    LogPattern(
        "mtp_fault",
        "CUDA error: (?:unspecified launch failure|an illegal memory access)",
        "A kernel crashed, as MTP is known to under agent traffic.",
        "Run `{switch} --set draft=0`.",
    ),
    LogPattern(
        "proxmox",
        "this event loop is already running",
        "vLLM's image fails like this on a Proxmox host.",
        "Use a llama.cpp variant, or run vLLM outside Docker.",
    ),
    LogPattern(
        "grammar_against_drafter",
        "Terminating request",
        "A draft broke the grammar, and vLLM ended the request.",
        "Upgrade the image, or run `{switch} --set draft=0`.",
    ),
    LogPattern(
        "model_not_inspected",
        "failed to be inspected",
        "vLLM could not import the model's code, often over a UUID in CUDA_VISIBLE_DEVICES.",
        "Take that variable out of the setting env, or set image to a newer release.",
    ),
)
