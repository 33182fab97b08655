"""Log lines that name the cause of a failed vLLM boot. The first match wins."""

from club.engines.failures import LogPattern

_NEWER_RELEASE = (
    "Set image to a newer release. If it is older than club's own, run"
    " `{switch} --pull --set image=vllm/vllm-openai:v0.35.0`."
)
_OUT_OF_VRAM = (
    "torch.OutOfMemoryError|CUDA out of memory|(?i:CUDA(?: driver)? (?:error|failure):? (?:2 )?.?out of memory)"
    r"|CUBLAS_STATUS_ALLOC_FAILED|CUBLAS_STATUS_NOT_INITIALIZED|Triton Error \[CUDA\]: out of memory"
)

VLLM_FAILURES = (
    LogPattern(
        "image_too_old",
        "error: unrecognized arguments:.{0,300}? (--(?:per-request-spec-decode-metrics|shutdown-timeout"
        "|language-model-only|reasoning-config|default-chat-template-kwargs|structured-outputs-config"
        "|no-async-scheduling|tool-strict-level))"
        r"|--kv-cache-dtype: invalid choice: .(turboquant\w+|int8_per_token_head)",
        "This vLLM is too old for {0}, which club passes.",
        _NEWER_RELEASE,
    ),
    LogPattern(
        "bad_argument",
        "error: (unrecognized arguments: .{1,200}|argument --.{1,200})",
        "vLLM refused its command line: {0}",
        "Correct it in extra_args. If the flag is a recent one, set image to a newer release.",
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
        "Insufficient space in /dev/shm|Error while (?:creating|attaching to) shared memory segment",
        "/dev/shm is too small or full.",
        "Free some of it (`df -h /dev/shm`), and keep `ipc: host` in your template.",
    ),
    LogPattern(
        "cards_cannot_talk",
        "NCCL error",
        "The cards could not connect to each other (NCCL).",
        "Run `{switch} --set peer_to_peer=off --set env=NCCL_DEBUG=INFO`, which logs why. /dev/shm must have room.",
        is_symptom=True,
    ),
    LogPattern(
        "no_bfloat16",
        "Bfloat16 is only supported on GPUs with compute capability",
        "This card has no bfloat16.",
        "Run `{switch} --set dtype=float16`.",
    ),
    LogPattern(
        "card_too_old",
        "is not supported for the current GPU|Failed to find a kernel that can implement"
        "|requires GPU compute capability >=|weights require b12x",
        "vLLM has no kernel for the weights' quantisation on this card.",
        "Use other weights, or a llama.cpp variant.",
    ),
    LogPattern(
        "no_attention_backend",
        "No valid attention backend found|is not valid for this configuration"
        "|No valid MLA prefill backend found|KV cache is not supported (?:by the Triton|on )|requires the SM100",
        "vLLM has no attention kernel for this card with this KV cache type.",
        "Run `{switch} --set kv_cache=auto --set context=auto`.",
    ),
    LogPattern(
        "unknown_architecture",
        "are not supported for now|Transformers does not recognize this architecture"
        "|Transformers implementation of .{1,100} is not compatible with vLLM|Cannot find model module",
        "This vLLM does not know the model's architecture.",
        _NEWER_RELEASE,
    ),
    LogPattern(
        "no_weights",
        "Cannot find any model weights|Invalid repository ID or local directory|Could not detect config format"
        "|Repo id must be in the form",
        "The model's folder holds no weights that vLLM can read.",
        "Run `club pull {variant}`, or check the setting weights.",
    ),
    LogPattern(
        "broken_weights",
        "Error while deserializing header|Weight files referenced in index but missing",
        "A file of the model is missing, cut off, or not a safetensors file.",
        "Run `club pull {variant} --verify`.",
    ),
    LogPattern(
        "no_mtp_head",
        r"Following weights were not initialized from checkpoint.{0,40}mtp\.|checkpoint does not contain MTP weights"
        "|Unsupported speculative method",
        "The weights have no MTP head that this vLLM can draft with.",
        "Run `{switch} --set draft=0`.",
    ),
    LogPattern(
        "weights_mismatch",
        "Following weights were not initialized from checkpoint|There is no module or parameter named"
        r"|Attempted to load weight \(|Tried to load weights of size",
        "The checkpoint's tensors are not those that this vLLM expects for the model.",
        "Check the files with `club pull {variant} --verify`, or use another export. " + _NEWER_RELEASE,
    ),
    LogPattern(
        "unknown_quantisation",
        r"Unknown quantization method: ([\w-]{1,60})",
        "This vLLM does not know the quantisation {0}.",
        "Use other weights. " + _NEWER_RELEASE,
    ),
    LogPattern(
        "wrong_quantisation",
        "does not match the quantization method specified in the",
        "--quantization contradicts the model's own config.",
        "Take it out of extra_args.",
    ),
    LogPattern(
        "model_dropped",
        r"was supported in vLLM until v([\d.]+\d)",
        "vLLM dropped this architecture after v{0}.",
        "Use a GGUF of the model with llama.cpp, or set image to that release.",
    ),
    LogPattern(
        "own_code",
        r"contains custom code which must be executed|Failed to load the (?:model config|tokenizer)\. If the",
        "The model needs code of its own, or a newer vLLM.",
        "If you trust its makers, add --trust-remote-code to extra_args. " + _NEWER_RELEASE,
    ),
    LogPattern(
        "not_a_chat_model",
        "This model does not support `--runner generate`",
        "This model writes no text: it is made for embeddings or ranking.",
        "Set task to embed or rerank, or weights to a language model.",
    ),
    LogPattern(
        "dtype_unsuited",
        r"does not support float16\. Reason|torch\.float16 is not supported for quantization",
        "This model cannot run in float16.",
        "Run `{switch} --set dtype=bfloat16`.",
    ),
    LogPattern(
        "dtype_unsuited",
        r"torch\.(?:bfloat16|float32) is not supported for quantization",
        "The weights' quantisation needs float16.",
        "Run `{switch} --set dtype=float16`.",
    ),
    LogPattern(
        "unknown_parser",
        r"Reasoning parser '([^']{1,60})' not found|invalid tool call parser: (\S{1,60})"
        "|requires tool_parser:'([^']{1,60})'",
        "This vLLM has no parser named {0}.",
        "Correct the setting reasoning_parser or tool_parser. " + _NEWER_RELEASE,
    ),
    LogPattern(
        "wrong_parser",
        "parser could not locate (?:think|the tool)|ReasoningConfig: failed to tokenize",
        "The model's tokenizer lacks the tags that the parser looks for.",
        "Set reasoning_parser and tool_parser to those for this model; `club add` chooses them.",
    ),
    LogPattern(
        "bad_chat_template",
        r"appears path-like, but doesn't exist|jinja2\.exceptions\.TemplateSyntaxError",
        "vLLM could not read the chat template.",
        "Correct the file in the setting chat_template, or run `{switch} --set chat_template=none`.",
    ),
    LogPattern(
        "wrong_draft_model",
        "Target and draft model should have the same vocabulary size",
        "The draft model has another vocabulary than the main one.",
        "Set draft_model to one of the same family, or run `{switch} --set draft=0`.",
    ),
    LogPattern(
        "cards_do_not_divide",
        "is not divisible by min_thread_[nk]",
        "The weights' quantised blocks cannot be split over this many cards.",
        "Lower the setting cards, or use other weights.",
    ),
    LogPattern(
        "bad_variable",
        r"(VLLM_USE_V2_MODEL_RUNNER)=\S+ is no longer supported",
        "vLLM refuses the variable {0}.",
        "Take it out of the setting env.",
    ),
    LogPattern(
        "bad_variable",
        "Unrecognized key '([^']{1,60})' in .{1,20} allocator config",
        "PyTorch does not know the allocator option {0}.",
        "Correct PYTORCH_CUDA_ALLOC_CONF in the setting env.",
    ),
    LogPattern(
        "expandable_segments",
        r"Tensors allocated with expandable_segments:True cannot be shared|does not support the pidfd_\w+ syscall",
        "Expandable segments cannot be shared between the cards here.",
        "Take PYTORCH_CUDA_ALLOC_CONF out of the setting env.",
    ),
    LogPattern(
        "broken_image",
        "Torch not compiled with CUDA enabled|libcudart functions unavailable|Failed to find C compiler"
        r"|RuntimeError: Could not find nvcc|flashinfer[\w-]* version \(.{1,40}\) does not match",
        "The image lacks a part that vLLM needs on a card: CUDA, a compiler or matching kernels.",
        "Set image to one of vLLM's own CUDA builds.",
    ),
    LogPattern(
        "kernel_too_large",
        "out of resource: shared memory, Required",
        "A kernel needs more on-chip memory than this card has.",
        "Run `{switch} --set kv_cache=auto --set context=auto`, or use other weights.",
    ),
    LogPattern(
        "no_local_network",
        "Unable to find address for|client socket has (?:timed out|failed to connect to any)",
        "vLLM's processes could not reach each other inside the container.",
        "Add VLLM_HOST_IP=127.0.0.1 and GLOO_SOCKET_IFNAME=lo to the setting env.",
    ),
    LogPattern(
        "kernel_build_failed",
        "Ninja build failed",
        "FlashInfer could not compile its kernels, often for lack of RAM.",
        "Add MAX_JOBS=2 to the setting env, or run `{switch} --set kv_cache=auto --set context=auto`.",
        is_symptom=True,
    ),
    LogPattern(
        "graph_capture_failed",
        "operation not permitted when stream is capturing|due to a previous error during capture",
        "vLLM could not capture its CUDA graphs.",
        "Run `{switch} --set cudagraph_mode=none`, which is slower.",
        is_symptom=True,
    ),
    LogPattern(
        "compile_failed",
        "InductorError|BackendCompilerFailed|PTXASError|ptxas fatal",
        "vLLM could not compile its kernels for this card.",
        "Run `{switch} --set eager=on`, which is slower.",
        is_symptom=True,
    ),
    LogPattern(
        "no_room_for_cache",
        "No available memory for the cache blocks|KV cache is needed, which is larger than",
        "The weights leave too little VRAM for the context.",
        "Run `{switch} --set context=auto`, or free the card.",
    ),
    LogPattern(
        "no_room_for_drafter",
        "in load_draft_model",
        "vLLM ran out of VRAM while it loaded the drafter, which no shorter context avoids.",
        "Run `{switch} --set draft=0`, or free the card.",
        beside=_OUT_OF_VRAM,
    ),
    LogPattern(
        "out_of_memory",
        _OUT_OF_VRAM,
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
        is_symptom=True,
    ),
    LogPattern(
        "kernel_crashed",
        r"CUDA error: (an illegal instruction|misaligned address|device-side assert triggered)|(CUBLAS_STATUS_\w+)",
        "A kernel crashed: {0}.",
        "Undo any overclock, and run `{switch} --set eager=on --set draft=0`, which is slower.",
        is_symptom=True,
    ),
)
