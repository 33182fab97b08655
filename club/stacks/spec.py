"""What a stack is meant to be. It travels in the container's labels, so it holds however the catalog changes."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec

from club.engines.think_format import ThinkFormat, format_with_tags
from club.settings import values as read

LABEL_FORMAT = 1
LABEL_PREFIX = "club."
HOME_LABEL = LABEL_PREFIX + "home"
CARDS_LABEL = LABEL_PREFIX + "cards"  # only where Docker's own record says "all"


class StackSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    """None means unknown, as on a server that club did not start."""

    variant: str = ""
    engine: str = ""
    gates: str = "serves parse fire mtp"
    model: str | None = None
    weights: str | None = None  # on the host
    task: str = "chat"
    context: int | None = None
    reasoning: bool | None = None
    think_tags: str = ""  # the setting, quoted as for a shell
    draft: int | None = None
    drafter: str | None = None
    budget: int | None = None
    budget_message: str | None = None
    batch: int | None = None
    vision: bool | None = None
    skip_gates: str = ""
    vram_mib: int = 0  # the least that must be free on each card
    need_mib: int = 0  # the estimate for each card, with the context full
    cache_mib: int = 0  # the part of that which grows with the context
    load_peak_mib: int = 0
    ram_mib: int = 0  # what `offload` keeps off the cards
    is_encoder: bool = False
    vram_share: float | None = None  # of each card, for an engine that would otherwise take all that is free
    card_weights_mib: int | None = None  # on all cards, where that is less than the files suggest
    restart: str = "unless-stopped"
    pin: bool = False
    idle: int | None = None
    sleep: bool = False
    sleep_timeout: int = 60
    keep_cache: bool = False
    read_ahead: bool = True
    boot_timeout: int = 600
    gate_timeout: int = 180
    drain_timeout: int = 60
    release_timeout: int = 30
    port: int | None = None  # the engine's, where the container may publish several

    @property
    def think_format(self) -> ThinkFormat | None:
        """The one that the user has named."""
        with suppress(ValueError):
            return format_with_tags(read.think_tags(self.think_tags))
        return None

    @classmethod
    def from_labels(cls, labels: Mapping[str, str]) -> "StackSpec":
        """A label that was edited into nonsense counts as absent: the stack must stay manageable."""
        values = {}
        for field in msgspec.structs.fields(cls):
            try:
                values[field.name] = msgspec.convert(labels[LABEL_PREFIX + field.name], field.type, strict=False)
            except (KeyError, msgspec.ValidationError):
                continue
        return cls(**values)

    def labels(self) -> dict[str, str]:
        return {
            LABEL_PREFIX + key: str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in msgspec.to_builtins(self).items()
        }
