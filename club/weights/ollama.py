"""Reads Ollama's folder: a manifest for each model, which names its parts by their SHA-256."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from club.base.files import read_text
from club.errors import BadInput, shorten, suggest
from club.weights import gguf
from club.weights.other_tools import OLLAMA, ToolFolder

T = TypeVar("T")

SOURCE_PREFIX = "ollama:"
_USUAL_HOST = "registry.ollama.ai/"
_USUAL_NAMESPACE = "library/"
_USUAL_TAG = ":latest"
_MAX_MANIFEST_BYTES = 4 << 20  # one in safetensors has a layer for each tensor
# What Ollama's own conversions have, and llama.cpp's have not.
_OWN_ARCHITECTURES = frozenset(
    {"gptoss", "qwen25vl", "glm4moelite", "deepseekocr", "glmocr", "mllama", "olmo3", "nemotron_h_omni"}
)
_OWN_TENSORS = {"v.": "vision", "mm.": "vision", "a.": "audio", "mtp.": "MTP"}
USE_ANOTHER_GGUF = "Use a GGUF of the same model from the hub: club switch ORG/REPO --pull"


class _Layer(msgspec.Struct, rename="camel"):
    media_type: str
    digest: Annotated[str, msgspec.Meta(pattern="^sha256[:-][0-9a-fA-F]{64}$")]


class _Manifest(msgspec.Struct):
    layers: list[_Layer] | None = None


class Message(msgspec.Struct):
    role: str
    content: str = ""


@dataclass(frozen=True)
class OllamaModel:
    """Its parts are read when they are asked for. That raises BadInput if they are damaged."""

    folder: Path
    manifest: Path

    @property
    def name(self) -> str:
        """As `ollama list` shows it."""
        *repository, tag = self.manifest.relative_to(self.folder / "manifests").parts
        return _shortest(f"{'/'.join(repository)}:{tag}")

    @property
    def names(self) -> list[str]:
        """All that Ollama's clients may call it."""
        return list(dict.fromkeys([self.name.removesuffix(_USUAL_TAG), self.name]))

    @property
    def source(self) -> str:
        return SOURCE_PREFIX + self.names[0]

    @cached_property
    def _layers(self) -> list[_Layer]:
        return self._decode(self.manifest, _Manifest).layers or []

    def blobs(self, kind: str) -> list[Path]:
        """`kind` is model, projector, adapter, template, system, params or the like."""
        layers = (layer for layer in self._layers if layer.media_type == f"application/vnd.ollama.image.{kind}")
        return [self.folder / "blobs" / layer.digest.replace(":", "-") for layer in layers]

    @property
    def weights(self) -> Path:
        if found := self.blobs("model"):
            return found[-1]
        why = "is in Ollama's own tensor format" if self.blobs("tensor") else "runs in Ollama's cloud"
        raise BadInput("unsupported_model", f"{self.name} {why}, so there is no GGUF file to run.", USE_ANOTHER_GGUF)

    def text(self, kind: str) -> str:
        return "".join(read_text(blob) for blob in self.blobs(kind)[-1:])

    @property
    def parameters(self) -> dict[str, Any]:
        return next((self._decode(blob, dict[str, Any]) for blob in self.blobs("params")), {})

    @property
    def messages(self) -> list[Message]:
        return next((self._decode(blob, list[Message]) for blob in self.blobs("messages")), [])

    def _decode(self, path: Path, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(read_text(path, _MAX_MANIFEST_BYTES), type=kind)
        except (msgspec.MsgspecError, RecursionError):
            hint = f"Get it again with `ollama pull {self.name}`, or `ollama create`."
            raise BadInput("broken_weights", f"{path}, a part of {self.name}, is damaged.", hint) from None


def models_in(folder: Path) -> Iterator[OllamaModel]:
    for manifest in sorted((folder / "manifests").glob("*/*/*/*")):
        if manifest.is_file() and not manifest.name.startswith("."):
            yield OllamaModel(folder, manifest)


def all_models(folders: Sequence[ToolFolder]) -> list[OllamaModel]:
    """Of two with one name, that in the earlier folder. Raises BadInput if there is none."""
    own = [folder for folder in folders if folder.tool == OLLAMA]
    found: dict[str, OllamaModel] = {}
    for model in (model for folder in own if not folder.access_problem for model in models_in(folder.path)):
        found.setdefault(model.name.lower(), model)
    if found:
        return list(found.values())
    if problem := next(filter(None, (folder.access_problem for folder in own)), None):
        raise BadInput(problem.code, problem.message, problem.hint)
    message = f"Ollama has no models in {' or '.join(str(folder.path) for folder in own)}."
    raise BadInput("no_such_source", message, "If it keeps them elsewhere, set OLLAMA_MODELS to that folder.")


def model_named(typed: str, folders: Sequence[ToolFolder]) -> OllamaModel:
    """Raises BadInput. As in Ollama, case does not matter."""
    wanted = _shortest(typed if ":" in typed.rpartition("/")[2] else typed + _USUAL_TAG).lower()
    models = all_models(folders)
    if found := next((model for model in models if model.name.lower() == wanted), None):
        return found
    other_tags = [model.source for model in models if model.name.lower().startswith(f"{wanted.rpartition(':')[0]}:")]
    near = suggest(SOURCE_PREFIX + typed, other_tags[:3] or [model.source for model in models])
    raise BadInput("no_such_source", f"Ollama has no model {shorten(typed)}.", f"{near} `club find` lists them all.")


def _shortest(name: str) -> str:
    short = name.removeprefix(_USUAL_HOST)
    return short.removeprefix(_USUAL_NAMESPACE) if short.count("/") == 1 else short


def why_only_ollama_loads(header: gguf.Header) -> str | None:
    """The end of a sentence. None if nothing shows that llama.cpp would refuse the file."""
    architecture = header.metadata.get("general.architecture")
    if isinstance(architecture, str) and architecture in _OWN_ARCHITECTURES:
        return f"it names its architecture {architecture}, which llama.cpp does not know"
    for prefix, part in _OWN_TENSORS.items():
        if "token_embd.weight" in header.tensor_bytes and any(name.startswith(prefix) for name in header.tensor_bytes):
            return f"it has its {part} part in the model's own file, where llama.cpp does not accept it"
    return None
