"""The keys of a model file and of a variant file."""

from typing import Any, Literal, get_args

import msgspec

from club.base.yamlfile import FORMAT
from club.engines.memory import Architecture
from club.engines.offload import Layers
from club.engines.think_format import USUAL_OPTION, switch_named
from club.gbnf.nodes import CLOSE_TAG, OPEN_TAG

ChatGateName = Literal["parse", "fire", "mtp", "budget", "recall", "tools", "vision", "cache"]
GateName = Literal["serves", "gpu", ChatGateName, "embeds", "reranks", "infills"]
GATE_NAMES: tuple[str, ...] = get_args(GateName)


class Weights(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str  # under model_dir
    repo: str | None = None
    file: str | None = None  # in the repository; without it, the whole repository is a folder
    revision: str | None = None
    sha256: str | None = None
    size_bytes: int | None = None
    host_mib: int = 0  # the part that stays in host RAM, as a GGUF's input embeddings do
    recipe: str | None = None  # made on this machine instead of downloaded


class Model(msgspec.Struct, frozen=True):
    name: str
    format: int = FORMAT
    max_context: int | None = None
    architecture: Architecture | None = None
    weights: tuple[Weights, ...] = ()
    think_tags: tuple[str, ...] = (OPEN_TAG, CLOSE_TAG)
    think_switch: str = USUAL_OPTION  # the chat template's option
    host_mib: int = 0  # as in Weights, for a file that is not listed there
    layers: Layers | None = None  # of a GGUF

    def template_options(self, reasoning: bool) -> dict[str, object]:
        return dict(switch_named(self.think_switch).options(reasoning))


class VariantFile(msgspec.Struct, frozen=True):
    format: int = FORMAT
    extends: str | None = None
    summary: str | None = None
    notice: str | None = None
    model: str | Model | None = None
    engine: str | None = None
    template: str | None = None
    compose: str | None = None
    gates: tuple[GateName, ...] | None = None
    settings: dict[str, Any] = {}
