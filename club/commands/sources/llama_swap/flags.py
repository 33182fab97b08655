"""What becomes of each engine's flags. One that is not listed here is left out, and reported."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Flags:
    settings: Mapping[str, str]  # the setting that takes the flag's value
    switches: Mapping[str, tuple[str, str]]  # the setting and its value, for a flag that has none
    passed_on: frozenset[str]  # they go into extra_args
    set_by_club: frozenset[str]


def _by_flag(**spellings: str) -> dict[str, str]:
    return {flag: key for key, flags in spellings.items() for flag in flags.split()}


def _words(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


# Names in capitals are not settings: `command_line` works those out.
LLAMA_SERVER = Flags(
    settings=_by_flag(
        weights="-m --model",
        REPOSITORY="-hf -hfr --hf-repo",
        REPOSITORY_FILE="-hff --hf-file",
        GPU_LAYERS="-ngl --gpu-layers --n-gpu-layers",
        VALUE_CACHE="-ctv --cache-type-v",
        FLASH_ATTENTION="-fa --flash-attn",
        TENSOR_PLACES="-ot --override-tensor",
        ADAPTERS="--lora",
        kv_cache="-ctk --cache-type-k",
        served_names="-a --alias",
        context="-c --ctx-size",
        slots="-np --parallel",
        batch="-b --batch-size",
        micro_batch="-ub --ubatch-size",
        threads="-t --threads",
        tensor_split="-ts --tensor-split",
        offload="-ncmoe --n-cpu-moe",
        projector="-mm --mmproj",
        image_min_tokens="--image-min-tokens",
        image_max_tokens="--image-max-tokens",
        chat_template="--chat-template-file",
        draft_model="-md --model-draft --spec-draft-model",
        draft="--draft --draft-n --draft-max --spec-draft-n-max",
        drafter="--spec-type",
        reasoning="-rea --reasoning",
        reasoning_format="--reasoning-format",
        reasoning_budget="--reasoning-budget",
        reasoning_budget_message="--reasoning-budget-message",
        pooling="--pooling",
        temperature="--temp --temperature",
        top_k="--top-k",
        top_p="--top-p",
        min_p="--min-p",
        repeat_penalty="--repeat-penalty",
    ),
    switches={
        **dict.fromkeys(("--embedding", "--embeddings"), ("task", "embed")),
        **dict.fromkeys(("--rerank", "--reranking"), ("task", "rerank")),
        **dict.fromkeys(("-cmoe", "--cpu-moe"), ("offload", "auto")),
        "--no-mmproj": ("vision", "off"),
    },
    passed_on=_words(
        "-n --predict --n-predict --keep -s --seed --samplers --top-nsigma --typical --repeat-last-n",
        "--presence-penalty --frequency-penalty --xtc-probability --xtc-threshold --dynatemp-range --dynatemp-exp",
        "--dry-multiplier --dry-base --dry-allowed-length --dry-penalty-last-n --mirostat --mirostat-lr --mirostat-ent",
        "--rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx --override-kv",
        "--swa-full -kvu --kv-unified -nkvo --no-kv-offload --cache-reuse -cram --cache-ram --ctx-checkpoints",
        "--context-shift --no-context-shift -tb --threads-batch -sm --split-mode",
        "--no-mmproj-offload --draft-p-min --spec-draft-p-min --spec-draft-n-min -ctkd -ctvd",
        "--chat-template-kwargs --no-warmup --no-webui -r --reverse-prompt",
    ),
    set_by_club=_words(
        "--host --port --jinja --metrics --slots -cb --cont-batching -ngld --gpu-layers-draft --n-gpu-layers-draft"
    ),
)
VLLM = Flags(
    settings=_by_flag(
        weights="--model",
        served_names="--served-model-name",
        context="--max-model-len",
        slots="--max-num-seqs",
        batch="--max-num-batched-tokens",
        cards="-tp --tensor-parallel-size",
        kv_cache="--kv-cache-dtype",
        dtype="--dtype",
        gpu_memory_utilization="--gpu-memory-utilization",
        reasoning_parser="--reasoning-parser",
        tool_parser="--tool-call-parser",
        chat_template="--chat-template",
    ),
    switches={
        "--enforce-eager": ("eager", "on"),
        "--enable-prefix-caching": ("prefix_caching", "on"),
        "--no-enable-prefix-caching": ("prefix_caching", "off"),
        "--language-model-only": ("vision", "off"),
    },
    passed_on=_words("-q --quantization --seed --cpu-offload-gb --limit-mm-per-prompt --hf-overrides"),
    set_by_club=_words("--host --port --enable-auto-tool-choice"),
)
