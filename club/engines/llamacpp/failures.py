"""Log lines that name the cause of a failed llama-server boot. The first match wins."""

from club.engines.failures import LogPattern

LLAMACPP_FAILURES = (
    LogPattern(
        "no_mtp_head",
        "model doesn't contain MTP layers",
        "The weights have no MTP head, so they cannot draft.",
        "Use a GGUF with MTP layers, or run `{switch} --set draft=0`.",
    ),
    LogPattern(
        "bad_argument",
        r'error: invalid argument: (\S+)|error while handling argument "([^"]+)"',
        "llama-server does not accept the argument {0}, or its value.",
        "Correct it in extra_args. A flag and its value are two words: --flag=value is refused.",
    ),
    LogPattern(
        "broken_image",
        r"(\S+\.so[.\d]*): cannot open shared object file",
        "The image is broken: it lacks {0}.",
        "Leave the setting image at the pinned build.",
    ),
    LogPattern(
        "no_weights",
        "failed to open GGUF file",
        "The container cannot see a model file.",
        "Check the settings model_dir and weights.",
    ),
    LogPattern(
        "missing_tensor",
        "missing tensor '([^']{1,100})'",
        "This llama.cpp looks for the tensor {0}, which the file lacks: the build is too old for it, or it is broken.",
        "Set image to a newer build, or run `club pull {variant} --verify`.",
    ),
    LogPattern(
        "unknown_architecture",
        "unknown model architecture: '([^']{1,100})'",
        "This llama.cpp does not know the architecture {0}.",
        "Set image to a newer build.",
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
        "data is not within the file bounds|model is corrupted or incomplete",
        "A model file is cut off.",
        "Run `club pull {variant}`, which resumes.",
    ),
    LogPattern(
        "out_of_memory",
        "cudaMalloc failed|launch_fattn|cuMemCreate|failed to allocate CUDA",
        "llama.cpp ran out of VRAM.",
        "Run `{switch} --set context=auto`.",
    ),
    LogPattern(
        "bad_grammar",
        "error parsing grammar|failed to parse grammar",
        "llama.cpp could not parse a grammar.",
        "Run `club grammar check FILE --engine llamacpp`.",
    ),
)
