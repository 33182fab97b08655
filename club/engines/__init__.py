"""Every difference between the engines, with no I/O."""

from types import MappingProxyType

from club.engines.base import Engine
from club.engines.llamacpp.engine import LlamaCpp
from club.engines.vllm.engine import Vllm
from club.settings.club3090 import SHARED

ENGINES = MappingProxyType({engine.name: engine for engine in (Vllm(), LlamaCpp())})


def club3090_variables() -> set[str]:
    """All of club-3090's names for settings."""
    return set(SHARED).union(*(engine.club3090_variables for engine in ENGINES.values()))


__all__ = ["ENGINES", "Engine", "club3090_variables"]
