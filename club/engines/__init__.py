"""Every difference between the engines, with no I/O."""

from types import MappingProxyType

from club.engines.base import Engine
from club.engines.llamacpp import LlamaCpp
from club.engines.vllm import Vllm

ENGINES = MappingProxyType({engine.name: engine for engine in (Vllm(), LlamaCpp())})

__all__ = ["ENGINES", "Engine"]
