"""Every setting, with its default, its reader and its meaning."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from club.settings import values as read
from club.settings.values import Reader, Secret


def _setting(default: Any, reader: Reader, meaning: str, private: bool = False) -> Any:
    """A `private` setting's refused value may hold a secret, so no message repeats it."""
    return field(default=default, metadata={"reader": reader, "meaning": meaning, "private": private})


@dataclass(frozen=True, repr=False, eq=False)
class Settings:
    port: int = _setting(8020, read.whole(1, 65535), "Port on the host.")
    bind: str = _setting("127.0.0.1", read.address, "Address that the port is published on.")
    api_key: Secret | None = _setting(None, read.optional(read.secret), "Key that clients must send.", private=True)
    gpu: tuple[str, ...] = _setting(("auto",), read.cards, "Cards to choose from: auto, none, indices or UUIDs.")
    cards: int = _setting(1, read.whole(1, 16), "How many cards the model is spread over.")
    gpu_driver: str = _setting("nvidia", read.one_of("nvidia", "cdi"), "How Docker hands over a card: nvidia or cdi.")
    image: str = _setting("", read.image, "The engine's image.")
    model_dir: Path = _setting(Path(), read.path, "Folder that holds the weights.")
    weights: str = _setting("", read.file_name, "File or folder under model_dir, or an absolute path.")
    served_names: tuple[str, ...] = _setting((), read.names, "Model names that clients use.")
    context: int = _setting(32768, read.context, "Context length in tokens; auto is the largest that is safe.")
    kv_cache: str = _setting("auto", read.word, "KV cache type, in the engine's spelling.")
    slots: int = _setting(1, read.whole(1, 256), "Requests served at once.")
    batch: int = _setting(2048, read.whole(16, 1_048_576), "Prompt tokens taken in one step.")
    draft: int = _setting(0, read.whole(0, 16), "Tokens drafted a step; 0 is off.")
    drafter: str = _setting("mtp", read.one_of("mtp", "ngram"), "What drafts them: mtp or ngram.")
    vision: bool = _setting(False, read.on_off, "Accept pictures.")
    reasoning: bool = _setting(True, read.on_off, "Think by default.")
    reasoning_budget: int | None = _setting(
        None, read.optional(read.whole(0, 1_000_000), "-1"), "Tokens after which thinking is cut; 0 turns it off."
    )
    reasoning_budget_message: str = _setting(
        read.BUDGET_MESSAGE, read.budget_message, "What the model reads when a budget cuts it off."
    )
    temperature: float = _setting(0.6, read.number(0, 2), "Default temperature.")
    top_p: float = _setting(0.95, read.number(0.01, 1), "Default top-p.")
    top_k: int = _setting(20, read.whole(0, 1_000_000), "Default top-k.")
    min_p: float = _setting(0.0, read.number(0, 1), "Default min-p.")
    repeat_penalty: float = _setting(1.0, read.number(0.1, 2), "Default repetition penalty.")
    chat_template: Path | None = _setting(None, read.optional(read.path), "A Jinja file in place of the model's own.")
    restart: str = _setting(
        "unless-stopped", read.one_of("unless-stopped", "no"), "Whether Docker starts it again: unless-stopped or no."
    )
    extra_args: tuple[str, ...] = _setting((), read.arguments, "Further engine arguments, put last.", private=True)
    env: tuple[tuple[str, str], ...] = _setting((), read.variables, "Container variables, added by name.", private=True)
    skip_gates: tuple[str, ...] | None = _setting(None, read.optional(read.names), "Gates not to run.")
    read_ahead: bool = _setting(True, read.on_off, "Read the weights into RAM before the old stack stops.")
    boot_timeout: int = _setting(600, read.whole(1, 86400), "Seconds that a boot may take.")
    gate_timeout: int = _setting(180, read.whole(1, 3600), "Seconds that one request of a gate may take.")
    drain_timeout: int = _setting(60, read.whole(0, 3600), "Seconds to wait for requests in flight before a stop.")
    release_timeout: int = _setting(30, read.whole(0, 600), "Seconds to wait for VRAM after a stop.")
    download_timeout: int = _setting(90, read.whole(0, 86400), "Seconds to keep retrying a download that is stuck.")

    enable_in_reasoning: bool = _setting(False, read.on_off, "Apply a request's grammar inside the think block.")
    gpu_memory_utilization: float | None = _setting(
        None, read.optional(read.number(0.05, 1), "auto"), "Share of each card to use; none takes all that is spare."
    )
    dtype: str = _setting("auto", read.one_of("auto", "float16", "bfloat16", "float32"), "Activation type.")
    cudagraph_mode: str = _setting(
        "auto",
        read.one_of("auto", "none", "piecewise", "full", "full_decode_only", "full_and_piecewise"),
        "CUDA graph mode.",
    )
    async_scheduling: bool | None = _setting(None, read.optional(read.on_off, "auto"), "None lets the engine choose.")
    prefix_caching: bool = _setting(False, read.on_off, "Reuse the KV cache of a shared prefix.")
    eager: bool = _setting(False, read.on_off, "Neither compile nor capture graphs: slower, in less memory.")
    peer_to_peer: bool = _setting(False, read.on_off, "Let several cards talk directly; needs NVLink.")
    long_prefill_threshold: int | None = _setting(
        None, read.optional(read.whole(1, 1_048_576), "0"), "Most tokens that one prompt may take of a step."
    )
    reasoning_parser: str | None = _setting(None, read.optional(read.word), "Splits thinking from the answer.")
    tool_parser: str | None = _setting(None, read.optional(read.word), "Reads tool calls.")

    micro_batch: int = _setting(512, read.whole(16, 65536), "Prompt tokens computed at once (-ub).")
    reasoning_format: str = _setting(
        "deepseek", read.one_of("auto", "none", "deepseek", "deepseek-legacy"), "Where a reply holds the thinking."
    )
    threads: int | None = _setting(None, read.optional(read.whole(1, 1024), "auto"), "CPU threads.")
    projector: str | None = _setting(None, read.optional(read.file_name), "Vision projector, under model_dir.")
    image_min_tokens: int | None = _setting(None, read.optional(read.whole(1, 65536)), "Fewest tokens for a picture.")
    image_max_tokens: int | None = _setting(None, read.optional(read.whole(1, 65536)), "Most tokens for a picture.")

    @property
    def on_cpu(self) -> bool:
        return self.gpu == ("none",)

    @property
    def extra_flags(self) -> list[str]:
        """The words of extra_args as an engine knows its flags: without `=value`, and with hyphens."""
        return [argument.partition("=")[0].replace("_", "-") for argument in self.extra_args]


FIELDS = {known.name: known for known in fields(Settings)}


def spelled(value: Any, key: str = "") -> str:
    """A value as it would be typed after `--set key=`."""
    import shlex

    if (key, value) == ("context", read.AUTO_CONTEXT):
        return "auto"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return shlex.join("=".join(item) if isinstance(item, tuple) else item for item in value)
    return "none" if value is None else str(value)
