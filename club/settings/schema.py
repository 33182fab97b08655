"""The settings that every engine has, each with its default, its parser and its description."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from club.settings import values as read
from club.settings.values import Reader, Secret

POOLING_TASKS = ("embed", "rerank")


def setting(default: Any, reader: Reader, meaning: str, private: bool = False) -> Any:
    """A `private` setting's refused value may hold a secret, so no message repeats it."""
    return field(default=default, metadata={"reader": reader, "meaning": meaning, "private": private})


@dataclass(frozen=True, repr=False, eq=False)
class CommonSettings:
    port: int = setting(8020, read.whole(1, 65535), "Port on the host.")
    bind: str = setting("127.0.0.1", read.address, "Address that the port is published on.")
    api_key: Secret | None = setting(None, read.optional(read.secret), "Key that clients must send.", private=True)
    gpu: tuple[str, ...] = setting(("auto",), read.cards, "Cards to choose from: auto, none, indices or UUIDs.")
    cards: int = setting(1, read.whole(1, 16), "How many cards the model is spread over.")
    gpu_driver: str = setting("nvidia", read.one_of("nvidia", "cdi"), "How Docker hands over a card: nvidia or cdi.")
    image: str = setting("", read.image, "The engine's image.")
    model_dir: Path = setting(Path(), read.path, "Folder that holds the weights.")
    weights: str = setting("", read.file_name, "File or folder under model_dir, or an absolute path.")
    served_names: tuple[str, ...] = setting((), read.names, "Model names that clients use.")
    task: str = setting(
        "chat",
        read.one_of("chat", "embed", "rerank", "complete"),
        "What the model does: chat, embed, rerank or complete (fill in the middle).",
    )
    pooling: str | None = setting(
        None,
        read.optional(read.one_of("mean", "cls", "last"), "auto"),
        "How an embedder makes one vector of its tokens: mean, cls or last; none follows the model's files.",
    )
    context: int = setting(
        32768, read.context, "Context length in tokens, as in 32768 or 32k; auto is the longest that fits."
    )
    kv_cache: str = setting("auto", read.word, "KV cache type, as the engine names it.")
    slots: int = setting(1, read.whole(1, 256), "Requests served at once.")
    batch: int = setting(2048, read.whole(16, 1_048_576), "Prefill batch size (-b, --max-num-batched-tokens).")
    draft: int = setting(0, read.whole(0, 16), "Speculative decoding: tokens to draft in each step; 0 is off.")
    drafter: str = setting(
        "mtp", read.one_of("mtp", "ngram", "model"), "Speculative decoding method: mtp, ngram or model."
    )
    draft_model: str | None = setting(
        None, read.optional(read.file_name), "A small model that drafts, under model_dir."
    )
    vision: bool = setting(False, read.on_off, "Enable image input.")
    reasoning: bool = setting(True, read.on_off, "Think by default.")
    think_tags: tuple[str, ...] | None = setting(
        None, read.optional(read.think_tags, "auto"), "The tags that open and close the thinking; none finds them out."
    )
    reasoning_budget: int | None = setting(
        None, read.optional(read.whole(0, 1_000_000), "-1"), "Tokens after which thinking is cut; 0 turns it off."
    )
    reasoning_budget_message: str = setting(
        read.BUDGET_MESSAGE, read.budget_message, "What the model reads when a budget cuts it off."
    )
    temperature: float = setting(0.6, read.number(0, 2), "Default temperature.")
    top_p: float = setting(0.95, read.number(0.01, 1), "Default top-p.")
    top_k: int = setting(20, read.whole(0, 1_000_000), "Default top-k.")
    min_p: float = setting(0.0, read.number(0, 1), "Default min-p.")
    repeat_penalty: float = setting(1.0, read.number(0.1, 2), "Default repetition penalty.")
    chat_template: Path | None = setting(
        None, read.optional(read.path), "A Jinja chat template to use instead of the model's own."
    )
    restart: str = setting(
        "unless-stopped", read.one_of("unless-stopped", "no"), "Docker's restart policy: unless-stopped or no."
    )
    pin: bool = setting(False, read.on_off, "Keep running through later switches, unless one names this port.")
    idle: int | None = setting(
        None,
        read.optional(read.whole(0, 31_536_000)),
        "Seconds without a request after which the gateway unloads it; 0 is never, none follows --idle.",
    )
    extra_args: tuple[str, ...] = setting((), read.arguments, "Extra engine arguments, added at the end.", private=True)
    env: tuple[tuple[str, str], ...] = setting(
        (), read.variables, "Environment variables for the container.", private=True
    )
    mounts: tuple[str, ...] = setting((), read.mounts, "More files or folders to mount read-only, as HOST:CONTAINER.")
    service: str | None = setting(None, read.optional(read.text), "Which service of a compose file to run.")
    skip_gates: tuple[str, ...] | None = setting(None, read.optional(read.names), "Gates not to run.")
    read_ahead: bool = setting(True, read.on_off, "Read the weights into RAM before the old stack stops.")
    boot_timeout: int = setting(600, read.whole(1, 86400), "Seconds that a boot may take.")
    gate_timeout: int = setting(180, read.whole(1, 3600), "Seconds that one request of a gate may take.")
    drain_timeout: int = setting(60, read.whole(0, 3600), "Seconds to wait for requests in flight before a stop.")
    release_timeout: int = setting(30, read.whole(0, 600), "Seconds to wait for VRAM after a stop.")
    download_timeout: int = setting(90, read.whole(0, 86400), "Seconds to keep retrying a download that is stuck.")

    @property
    def on_cpu(self) -> bool:
        return self.gpu == ("none",)

    @property
    def is_pooling(self) -> bool:
        """Whether the model reads each input once and writes no text."""
        return self.task in POOLING_TASKS

    @property
    def extra_flags(self) -> list[str]:
        """The words of extra_args as an engine knows its flags: without `=value`, and with hyphens."""
        return [argument.partition("=")[0].replace("_", "-") for argument in self.extra_args]


def format_value(value: Any, key: str = "") -> str:
    """A value as it would be typed after `--set key=`."""
    import shlex

    if (key, value) == ("context", read.AUTO_CONTEXT):
        return "auto"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, dict):
        value = tuple(value.items())
    if isinstance(value, tuple | list):
        return shlex.join(f"{item[0]}={item[1]}" if isinstance(item, tuple) else str(item) for item in value)
    return "none" if value is None else str(value)
