"""The settings that only llama.cpp has."""

from dataclasses import dataclass

from club.settings import values as read
from club.settings.schema import setting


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
    cpu_image: str | None = setting(
        None, read.optional(read.image), "The image for gpu=none, which is then also used without an NVIDIA driver."
    )
    keep_cache: bool = setting(
        False, read.on_off, "Save the conversations at a stop, and restore them at the next start."
    )
