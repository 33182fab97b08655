"""Each engine's own settings, and all settings in one object."""

from dataclasses import dataclass, fields

from club.settings import values as read
from club.settings.kubernetes import KubernetesSettings
from club.settings.schema import CommonSettings, setting


@dataclass(frozen=True, repr=False, eq=False)
class LlamaCppSettings:
    micro_batch: int = setting(512, read.whole(16, 65536), "Physical batch size (-ub).")
    reasoning_format: str = setting(
        "deepseek", read.one_of("auto", "none", "deepseek", "deepseek-legacy"), "Where a reply holds the thinking."
    )
    threads: int | None = setting(None, read.optional(read.whole(1, 1024), "auto"), "CPU threads.")
    projector: str | None = setting(None, read.optional(read.file_name), "Vision projector, under model_dir.")
    image_min_tokens: int | None = setting(None, read.optional(read.whole(1, 65536)), "Fewest tokens for an image.")
    image_max_tokens: int | None = setting(None, read.optional(read.whole(1, 65536)), "Most tokens for an image.")
    tensor_split: tuple[str, ...] | None = setting(None, read.optional(read.shares), "Each card's share, as in 3,2.")
    offload: int | str | None = setting(
        None, read.offload, "How many layers stay in RAM, or only their experts; auto is the fewest that must."
    )
    cpu_image: str | None = setting(
        None, read.optional(read.image), "The image for gpu=none, which is then also used without an NVIDIA driver."
    )
    keep_cache: bool = setting(
        False, read.on_off, "Save the conversations at a stop, and restore them at the next start."
    )


@dataclass(frozen=True, repr=False, eq=False)
class VllmSettings:
    enable_in_reasoning: bool = setting(False, read.on_off, "Apply a request's grammar inside the think block.")
    gpu_memory_utilization: float | None = setting(
        None,
        read.optional(read.number(0.05, 1), "auto"),
        "Share of each card's VRAM to use; none takes all that is free.",
    )
    dtype: str = setting("auto", read.one_of("auto", "float16", "bfloat16", "float32"), "Activation type.")
    cudagraph_mode: str = setting(
        "auto",
        read.one_of("auto", "none", "piecewise", "full", "full_decode_only", "full_and_piecewise"),
        "CUDA graph mode.",
    )
    async_scheduling: bool | None = setting(
        None, read.optional(read.on_off, "auto"), "Asynchronous scheduling; none lets the engine choose."
    )
    prefix_caching: bool = setting(False, read.on_off, "Reuse the KV cache of a shared prefix.")
    eager: bool = setting(False, read.on_off, "Skip compilation and CUDA graphs: slower, but needs less VRAM.")
    peer_to_peer: bool = setting(False, read.on_off, "Let several cards talk directly; needs NVLink.")
    long_prefill_threshold: int | None = setting(
        None, read.optional(read.whole(1, 1_048_576), "0"), "Most prefill tokens that one request gets in a step."
    )
    reasoning_parser: str | None = setting(
        None, read.optional(read.word), "Parser that separates thinking from the answer."
    )
    tool_parser: str | None = setting(None, read.optional(read.word), "Parser for tool calls.")
    sleep: bool = setting(False, read.on_off, "Sleep instead of stopping when it is replaced or idle.")
    sleep_timeout: int = setting(60, read.whole(1, 600), "Seconds that a sleep, a wake or a gate after it may take.")


@dataclass(frozen=True, repr=False, eq=False)
class Settings(KubernetesSettings, LlamaCppSettings, VllmSettings, CommonSettings):
    """Templates see it as `s`, with the other engine's settings at their defaults."""


FIELDS = {field.name: field for field in fields(Settings)}
