"""Every difference between the engines, with no I/O."""

from types import MappingProxyType

from club.engines.base import Engine
from club.engines.generic import Generic
from club.engines.llamacpp.engine import LlamaCpp
from club.engines.vllm.engine import Vllm
from club.settings.club3090 import SHARED

ENGINES = MappingProxyType({engine.name: engine for engine in (Vllm(), LlamaCpp())})
GENERIC: Engine = Generic()
ENGINE_NAMES = (*ENGINES, GENERIC.name)


def engine_named(name: str) -> Engine:
    return ENGINES.get(name, GENERIC)


def club3090_variables() -> set[str]:
    """All of club-3090's names for settings."""
    return set(SHARED).union(*(engine.club3090_variables for engine in ENGINES.values()))


__all__ = ["ENGINES", "ENGINE_NAMES", "GENERIC", "Engine", "club3090_variables", "engine_named"]
