"""Describes a model in Ollama's terms, from its files. It blocks. What the files do not tell is empty."""

import hashlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from club.engines.base import Json
from club.gateway.apis.catalog import Model
from club.gateway.apis.ollama.base import timestamp
from club.variants.metadata.description import Description
from club.variants.metadata.on_disk import describe
from club.weights import gguf
from club.weights.files import weight_files

# By a GGUF's `general.file_type`, as llama.h numbers them.
_QUANTISATIONS = {
    0: "F32",
    1: "F16",
    2: "Q4_0",
    3: "Q4_1",
    7: "Q8_0",
    8: "Q5_0",
    9: "Q5_1",
    10: "Q2_K",
    11: "Q3_K_S",
    12: "Q3_K_M",
    13: "Q3_K_L",
    14: "Q4_K_S",
    15: "Q4_K_M",
    16: "Q5_K_S",
    17: "Q5_K_M",
    18: "Q6_K",
    19: "IQ2_XXS",
    20: "IQ2_XS",
    21: "Q2_K_S",
    22: "IQ3_XS",
    23: "IQ3_XXS",
    24: "IQ1_S",
    25: "IQ4_NL",
    26: "IQ3_S",
    27: "IQ3_M",
    28: "IQ2_S",
    29: "IQ2_M",
    30: "IQ4_XS",
    31: "IQ1_M",
    32: "BF16",
    38: "MXFP4_MOE",
}
_NO_TIME = "0001-01-01T00:00:00Z"  # as Go writes a time that is not set
_CAPABILITIES = {"chat": ["completion"], "complete": ["completion", "insert"], "embed": ["embedding"]}


class Details:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._description = (describe(model.weights) if model.weights else None) or Description(kind="")
        self._format = ""
        self._metadata: Json = {}
        self._changed_at = 0.0
        self.size = 0
        if model.weights:
            with suppress(OSError, ValueError, gguf.CutOff):
                self._read_files(model.weights)

    def _read_files(self, weights: Path) -> None:
        files = weight_files(weights)
        self.size = sum(file.stat().st_size for file in files)
        self._changed_at = files[0].stat().st_mtime
        self._format = "safetensors" if weights.is_dir() else "gguf"
        self._metadata = {} if weights.is_dir() else _plain_metadata(files[0], self._changed_at)

    def listed(self) -> Json:
        """The digest stands for the files' place, size and time. Hashing their content would take a minute."""
        name = self._model.name if ":" in self._model.name else f"{self._model.name}:latest"
        identity = f"{self._model.weights or name} {self.size} {self._changed_at}"
        return {
            "name": name,
            "model": name,
            "size": self.size,
            "digest": hashlib.sha256(identity.encode(errors="replace")).hexdigest(),
            "details": self._summary(),
        }

    def shown(self) -> Json:
        """The context length is the stack's, since clients size their prompts by it."""
        family = self._description.kind or "unknown"
        context = {f"{family}.context_length": self._model.context} if self._model.context else {}
        return {
            "details": self._summary(),
            "model_info": self._metadata | {"general.architecture": family} | context,
            "capabilities": self.capabilities,
            "modified_at": self.modified_at,
        }

    @property
    def modified_at(self) -> str:
        return timestamp(self._changed_at) if self._changed_at else _NO_TIME

    @property
    def capabilities(self) -> list[str]:
        model = self._model
        template = self._description.template
        of_chats = {
            "vision": model.has_vision,
            "tools": model.has_passed_tools_gate or (template and template.tool_parser),
            "thinking": model.thinks or (template and template.think_tags),
        }
        return _CAPABILITIES.get(model.task, []) + [
            name for name, has in of_chats.items() if has and model.task == "chat"
        ]

    def _summary(self) -> Json:
        family = self._description.kind
        return {
            "parent_model": "",
            "format": self._format,
            "family": family,
            "families": [family] if family else [],
            "parameter_size": str(self._metadata.get("general.size_label", "")),
            "quantization_level": _QUANTISATIONS.get(self._metadata.get("general.file_type", -1), ""),
        }


@lru_cache(64)
def _plain_metadata(path: Path, _changed_at: float) -> Json:
    """Without the tokenizer's, and without lists."""
    metadata = gguf.read_header(path).metadata
    own = ("general.", f"{metadata.get('general.architecture')}.")
    return {
        key: value for key, value in metadata.items() if key.startswith(own) and isinstance(value, str | int | float)
    }
