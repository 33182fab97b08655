"""Log lines that name the cause of a failed llama-server boot. The first match wins."""

from club.engines.failures import LogPattern

_NEWER_BUILD = (
    "Set image to a newer build. If it is older than club's own, run"
    " `{switch} --pull --set image=ghcr.io/ggml-org/llama.cpp:server-cuda-b12679`."
)

LLAMACPP_FAILURES = (
    LogPattern(
        "no_mtp_head",
        "model doesn't contain MTP layers",
        "The weights have no MTP head, so they cannot draft.",
        "Use a GGUF with MTP layers, or run `{switch} --set draft=0`.",
    ),
    LogPattern(
        "image_too_old",
        "error: invalid argument: (--(?:jinja|reasoning(?:-format|-budget|-budget-message)?|image-m(?:in|ax)-tokens"
        r'|spec-(?:type|draft-n-max|ngram-simple-size-[nm])))(?!\S)|error while handling argument "(--spec-type)"',
        "This llama.cpp is too old for the argument {0}, as club passes it.",
        _NEWER_BUILD,
    ),
    LogPattern(
        "bad_argument",
        r'error: invalid argument: (\S+)|error while handling argument "([^"]+)"',
        "llama-server does not accept the argument {0}, or its value.",
        "Correct it in extra_args. A flag and its value are two words: --flag=value is refused."
        " If the flag is a recent one, set image to a newer build.",
    ),
    LogPattern(
        "bad_argument",
        'error while handling environment variable "([^"]+)"',
        "llama-server does not accept the value of {0}.",
        "Correct it in the setting env.",
    ),
    LogPattern(
        "broken_image",
        r"(?<!\S)(?!\S*lib(?:cuda|nvidia-ml)\.so)(\S+\.so[.\d]*): cannot open shared object file",
        "The image is broken: it lacks {0}.",
        "Leave the setting image at the pinned build.",
    ),
    LogPattern(
        "missing_part",
        r"failed to load GGUF split from (.{1,300})|(incomplete model): \d+ split",
        "A part of the model is missing or unreadable: {0}",
        "Put all its parts in one folder, or run `club pull {variant}`.",
    ),
    LogPattern(
        "not_first_part",
        "model must be loaded with the first split",
        "The setting weights names a later part of the model.",
        "Name the file that ends in -00001-of-N.gguf.",
    ),
    LogPattern(
        "no_weights",
        "failed to open GGUF file(?!.*(?:Permission denied|Input/output error|Too many open files))",
        "The container cannot see a model file.",
        "Check the settings model_dir and weights.",
    ),
    LogPattern(
        "missing_tensor",
        "missing tensor '([^']{1,100})'",
        "This llama.cpp looks for the tensor {0}, which the file lacks: the build is too old for it, or it is broken.",
        _NEWER_BUILD + " `club pull {variant} --verify` checks the file.",
    ),
    LogPattern(
        "unknown_architecture",
        "(?:unknown|unsupported) model architecture: '([^']{1,100})'",
        "This llama.cpp does not know the architecture {0}.",
        _NEWER_BUILD,
    ),
    LogPattern(
        "image_too_old",
        r"unknown (?:pre-tokenizer type|tokenizer): '([^']{1,100})'|unknown projector type: (\S{1,100})",
        "This llama.cpp does not know {0}, which the model needs.",
        _NEWER_BUILD,
    ),
    LogPattern(
        "unknown_file_format",
        r"has invalid ggml type|this GGUF file is version \d+ but",
        "This llama.cpp does not know the file's quantisation or version. Some are made for forks.",
        "Use another quantisation. " + _NEWER_BUILD,
    ),
    LogPattern(
        "weights_mismatch",
        "wrong number of tensors; expected|has wrong shape; expected|key not found in model|has wrong array length",
        "The file's layout is not what this llama.cpp expects: one of them is too old, or the file is Ollama's.",
        "Download a current GGUF of the model. " + _NEWER_BUILD,
    ),
    LogPattern(
        "broken_weights",
        r"GGUFv1 is no longer supported|found tensors with invalid data|corrupted model: \d+ tensors",
        "A model file is damaged, or in a format that is long out of use.",
        "Run `club pull {variant} --verify`, or download a current GGUF.",
    ),
    LogPattern(
        "projector_as_weights",
        "CLIP cannot be used as main model",
        "The setting weights names a vision projector, not a language model.",
        "Give that file as the setting projector, and the model as weights.",
    ),
    LogPattern(
        "wrong_projector",
        r"mismatch between text model \(n_embd",
        "The projector belongs to another model.",
        "Set projector to this model's own, or run `{switch} --set vision=off`.",
    ),
    LogPattern(
        "wrong_draft_model",
        "draft model vocab type must match",
        "The draft model has another vocabulary than the main one.",
        "Set draft_model to one of the same family, or run `{switch} --set draft=0`.",
    ),
    LogPattern(
        "kv_type_unsuited",
        r"cache type \w+ with block size \d+ does not divide|quantized V cache was requested, but",
        "This model cannot use a quantised KV cache here.",
        "Run `{switch} --set kv_cache=f16 --set context=auto`.",
    ),
    LogPattern(
        "too_many_slots",
        r"n_seq_max must be <= (\d+)",
        "llama.cpp takes {0} slots at most.",
        "Run `{switch} --set slots={0}`.",
    ),
    LogPattern(
        "broken_image",
        "no backends are loaded|no CPU backend found",
        "llama.cpp found no backend that runs on this processor.",
        "Leave the setting image at the pinned build. In a virtual machine, set the CPU type to host.",
    ),
    LogPattern(
        "no_mmap",
        "mmap failed: (?:No such device|Invalid argument|Operation not supported)",
        "The model's file system cannot map files into memory, as with some network and FUSE mounts.",
        "Move model_dir to a local disk.",
    ),
    LogPattern(
        "bad_chat_template",
        # On a busy machine only the last of these is printed: the others wait for a logging thread.
        "chat template parsing error|failed to (?:parse|initialize) (?:the )?chat template"
        "|the supplied chat template is not supported",
        "llama.cpp could not read the chat template.",
        "Correct the file in the setting chat_template, or run `{switch} --set chat_template=none`.",
    ),
    LogPattern(
        "broken_weights",
        "invalid magic",
        "A model file is not a GGUF file: a web page or an LFS pointer was saved in its place.",
        "Run `club pull {variant}`.",
    ),
    LogPattern(
        "broken_weights",
        "data is not within the file bounds|model is corrupted or incomplete|unexpectedly reached end of file"
        "|failed to read (?:magic|header|key-value pairs|tensor info)",
        "A model file is cut off.",
        "Run `club pull {variant}`, which resumes.",
    ),
    LogPattern(
        "out_of_memory",
        r"cudaMalloc failed: out of memory|CUDA error: out of memory|(?:failed|unable) to allocate CUDA\d"
        "|CUBLAS_STATUS_ALLOC_FAILED|the resource allocation failed",
        "llama.cpp ran out of VRAM.",
        "Run `{switch} --set context=auto`.",
    ),
    LogPattern(
        "out_of_memory",
        "cudaMalloc failed|launch_fattn|cuMemCreate|failed to allocate CUDA",
        "llama.cpp could not get VRAM.",
        "Run `{switch} --set context=auto`.",
        is_symptom=True,
    ),
    LogPattern(
        "bad_grammar",
        "error parsing grammar|failed to parse grammar",
        "llama.cpp could not parse a grammar.",
        "Run `club grammar check FILE --engine llamacpp`.",
    ),
    LogPattern(
        "bad_projector",
        "failed to load multimodal model",
        "llama.cpp could not load the projector.",
        "Check the setting projector, or run `{switch} --set vision=off`.",
        is_symptom=True,
    ),
    LogPattern(
        "drafter_failed",
        "failed to load draft model|failed to create MTP context",
        "llama.cpp could not set up the drafter.",
        "Run `{switch} --set draft=0`.",
        is_symptom=True,
    ),
    LogPattern(
        "kernel_crashed",
        "CUDA error: (an illegal .{1,40}|unspecified launch failure|misaligned address)",
        "A kernel crashed: {0}.",
        "Undo any overclock. " + _NEWER_BUILD,
        is_symptom=True,
    ),
    LogPattern(
        "engine_aborted",
        r"(GGML_ASSERT\(.{1,200}\) failed)",
        "llama.cpp stopped on a check of its own: {0}.",
        "Take out any extra_args. " + _NEWER_BUILD,
        is_symptom=True,
    ),
)
