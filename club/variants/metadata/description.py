"""The facts about a model that a variant is written from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from club.engines.memory import Architecture
from club.engines.offload import Layers
from club.settings.values import LEAST_CONTEXT
from club.variants.metadata.chat_template import TemplateTraits

MAX_LAYERS = 4096
_MAX_COUNT = 1 << 32
_SAMPLING_RANGES = {"temperature": (0, 2), "top_p": (0.01, 1), "top_k": (0, 1_000_000), "min_p": (0, 1)}


@dataclass(frozen=True)
class Description:
    kind: str  # as llama.cpp or transformers names the architecture
    max_context: int | None = None
    architecture: Architecture | None = None  # None if club cannot compute its memory
    template: TemplateTraits | None = None  # None if it has no chat template
    has_mtp_head: bool = False
    has_vision: bool = False
    task: str | None = "chat"  # None if club cannot serve it
    pooling: str | None = None  # how its files say to make one vector of an input
    has_classifier: bool = True  # False only where it is known to lack the head that a reranker needs
    has_token_types: bool = False  # a GGUF of a model that was trained to have its two texts marked
    has_own_code: bool = False  # which only --trust-remote-code would run
    host_mib: int = 0
    layers: Layers | None = None
    sampling: Mapping[str, float] = field(default_factory=dict)  # by setting


class Unknown(Exception):
    """A value that the estimate needs is missing or makes no sense."""


def count(value: Any, least: int = 1, most: int = _MAX_COUNT) -> int:
    if type(value) is not int or not least <= value <= most:
        raise Unknown
    return value


def context_length(value: Any) -> int | None:
    return value if type(value) is int and LEAST_CONTEXT <= value <= _MAX_COUNT else None


def activations(width: Any, feed_forward: Any, *, is_gated: bool) -> int:
    """The most values that a layer holds for one token."""
    return 3 * count(width) + count(feed_forward) * (3 if is_gated else 1)


def encoder(heads: Any, width: Any, vocabulary: Any, values: int) -> Architecture:
    head_size = count(count(width) // count(heads))
    return Architecture(0, heads, head_size, count(vocabulary), is_encoder=True, activations=values)


def only(values: list[int]) -> int:
    """Layers of one kind must be alike. Without any such layer, the value does not matter."""
    if len(set(values)) > 1:
        raise Unknown
    return values[0] if values else 1


def sampling(given: Mapping[str, Any]) -> dict[str, float]:
    found = {}
    for key, (low, high) in _SAMPLING_RANGES.items():
        value = given.get(key)
        if isinstance(value, int | float) and low <= value <= high:
            found[key] = int(value) if key == "top_k" else round(float(value), 3)
    return found
