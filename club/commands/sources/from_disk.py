"""The candidates in a file or folder on this machine."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from club.commands.sources.candidates import Candidate, GgufFile, gguf_files, projector_among, with_quant
from club.commands.sources.source import HubSource
from club.errors import BadInput
from club.variants.metadata.description import Description
from club.variants.metadata.on_disk import describe, folder_name
from club.variants.schema import Weights
from club.weights import gguf
from club.weights.defects import first_problem
from club.weights.files import size_on_disk, weight_files
from club.weights.ollama import USE_ANOTHER_GGUF, why_only_ollama_loads
from club.weights.other_tools import ToolFolder

_WHAT_WORKS = "Give a GGUF file, a folder with config.json and safetensors, a compose file, or ORG/REPO."


def local_candidates(path: Path) -> list[Candidate]:
    if path.suffix == ".safetensors" or path.name == "config.json":
        path = path.parent
    if (path / "config.json").is_file() and not _only_holds_gguf(path):
        weights = Weights(str(path), size_bytes=size_on_disk(path))
        return [Candidate(folder_name(path), None, "vllm", weights, None, partial(described, path))]
    folder = path if path.is_dir() else path.parent
    sizes = {file.name: file.stat().st_size for file in folder.glob("*.gguf") if file.is_file()}
    files = gguf_files(sizes)
    if not path.is_dir():
        first = weight_files(path)[0].name
        files = [file for file in files if file.path == first] or [GgufFile(first, path.stem, size_on_disk(path))]
    if not files:
        raise BadInput("no_such_source", f"{path} holds no model.", _WHAT_WORKS)
    return [_candidate(folder, file, sizes) for file in files]


def models_in_folder(folder: ToolFolder) -> list[Path]:
    """Another tool's checkpoints and GGUF files. Of a split GGUF, the first part."""
    sizes = dict.fromkeys((str(path) for path in folder.gguf_files() if path.is_file()), 0)
    in_order = {path: position for position, path in enumerate(sizes)}
    ggufs = [Path(path) for path in sorted((file.path for file in gguf_files(sizes)), key=in_order.__getitem__)]
    return ggufs + [snapshot for snapshot in folder.snapshots() if _is_checkpoint(snapshot)]


def cached_candidates(source: HubSource, folders: Sequence[ToolFolder]) -> list[Candidate]:
    """From the latest copy of the repository in Hugging Face's cache. Empty if that lacks what is asked for."""
    wanted = f"models--{source.repo.replace('/', '--')}".lower()
    readable = (folder for folder in folders if not folder.access_problem)
    for snapshot in (path for folder in readable for path in folder.snapshots()):
        if snapshot.parents[1].name.lower() != wanted:
            continue
        if _is_checkpoint(snapshot) and not source.quant:
            return local_candidates(snapshot)
        paths = (path for path in snapshot.rglob("*.gguf") if path.is_file())
        files = gguf_files({str(path.relative_to(snapshot)): path.stat().st_size for path in paths})
        with suppress(BadInput):
            files = [with_quant(files, source.quant, source.repo)] if source.quant else files
            if files:
                return [local_candidates(snapshot / file.path)[0] for file in files]
    return []


def _is_checkpoint(folder: Path) -> bool:
    """Programs often fetch only a repository's config or tokenizer."""
    return (folder / "config.json").is_file() and any(folder.glob("*.safetensors"))


def _only_holds_gguf(folder: Path) -> bool:
    return any(folder.glob("*.gguf")) and not any(folder.glob("*.safetensors"))


def _candidate(folder: Path, file: GgufFile, sizes: dict[str, int]) -> Candidate:
    path = folder / file.path
    projector = _projector(path, sizes)
    weights = Weights(str(path), size_bytes=file.size_bytes)
    return Candidate(file.stem, file.quant, "llamacpp", weights, projector, partial(described, path))


def _projector(model: Path, sizes: dict[str, int]) -> Weights | None:
    """A folder may hold several models, and a projector works only with one of its own width."""
    left = {name: size for name, size in sizes.items() if model.name.startswith(_repository_prefix(name))}
    while name := projector_among(left):
        if first_problem([model, model.with_name(name)], "weights", is_gguf=True) is None:
            own = gguf.read_header(model).metadata
            width = own.get(f"{own.get('general.architecture')}.embedding_length")
            if gguf.read_header(model.with_name(name)).metadata.get("clip.vision.projection_dim") == width:
                return Weights(str(model.with_name(name)), size_bytes=left[name])
        del left[name]
    return None


def _repository_prefix(projector: str) -> str:
    """llama.cpp used to keep all its downloads in one folder, each as ORG_REPO_FILE."""
    found = re.match(r"[^_]+_.+_(?=mmproj)", projector)
    return found[0] if found else ""


def described(path: Path, hint: str = f"Download it again. {_WHAT_WORKS}", name: str | None = None) -> Description:
    """Raises BadInput for weights that the engine could not load. `hint` is for those that are damaged."""
    parts = [path / "config.json", *weight_files(path)] if path.is_dir() else weight_files(path)
    if problem := first_problem(parts, "weights", is_gguf=not path.is_dir()):
        raise BadInput(problem.code, problem.message, hint)
    found = describe(path)
    if found is None:
        raise BadInput("broken_weights", f"{path} does not describe a model.", _WHAT_WORKS)
    if not path.is_dir() and (why := why_only_ollama_loads(gguf.read_header(parts[0]))):
        raise BadInput("unsupported_model", f"Only Ollama can load {name or path}: {why}.", USE_ANOTHER_GGUF)
    return found
