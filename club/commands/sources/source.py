"""Tells what kind of source the user has typed."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from urllib.parse import unquote

from club.base.files import read_text
from club.base.paths import absolute
from club.errors import BadInput, shorten
from club.rig.compose_project import is_project
from club.weights.ollama import SOURCE_PREFIX
from club.weights.other_tools import OLLAMA

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,95}"
_HUB = re.compile(
    rf"(?P<site>hf://|(?:https?://)?(?:www\.)?(?:hf|huggingface)\.co/)?(?P<repo>{_NAME}/{_NAME})"
    rf"(?::(?P<quant>[\w./+-]{{1,200}})|/(?:blob|resolve|tree)/(?P<revision>[\w.-]+)(?:/(?P<file>[^?]*))?(?:\?.*)?|/)?"
)
_COMPOSE_SUFFIXES = (".yml", ".yaml")
_TYPO = 0.85  # how like a variant's name a repository's may be


@dataclass(frozen=True)
class HubSource:
    repo: str
    quant: str | None = None  # or the name of a file
    revision: str = "main"
    may_be_typo: bool = False  # it has the form of a variant's name


@dataclass(frozen=True)
class LocalWeights:
    path: Path


@dataclass(frozen=True)
class ComposeFile:
    path: Path  # or a folder, for what Compose reads there


@dataclass(frozen=True)
class OllamaSource:
    name: str


@dataclass(frozen=True)
class AllOfOllama:
    pass


@dataclass(frozen=True)
class LlamaSwapConfig:
    path: Path


OneModel = HubSource | LocalWeights | ComposeFile | OllamaSource
SeveralModels = AllOfOllama | LlamaSwapConfig
Source = OneModel | SeveralModels


def parse_source(typed: str, variants: Collection[str] = ()) -> Source | None:
    """None if it is more likely a misspelt variant. Only a source is looked for on the network."""
    text = typed.strip()
    if not text or "\0" in text or len(text) > 4096:
        return None
    path = absolute(text)
    if text.lower() == SOURCE_PREFIX or (text.lower() == OLLAMA and not _is_model_or_compose(path)):
        return AllOfOllama()
    if text.lower().startswith(SOURCE_PREFIX):
        return OllamaSource(text[len(SOURCE_PREFIX) :])
    groups = {name.partition("/")[0] for name in variants if "/" in name}
    if _is_model_or_compose(path) or (text.startswith(("/", "./", "../", "~")) and path.exists()):
        return _local(path)
    hub = _HUB.fullmatch(text)
    if hub and (hub["site"] or hub["quant"] or hub["revision"]):
        return HubSource(hub["repo"], hub["quant"] or unquote(hub["file"] or "") or None, hub["revision"] or "main")
    if text.startswith(("/", "./", "../", "~")) or text.lower().endswith((".gguf", *_COMPOSE_SUFFIXES)):
        message = f"There is no file or folder {shorten(str(path), 200)}."
        if variants:
            raise BadInput("unknown_variant", message, "Check the path. `club list` shows the variants.")
        raise BadInput("no_such_source", message, "Check the path.")
    if hub is None or text.lower().partition("/")[0] in groups or get_close_matches(text.lower(), variants, 1, _TYPO):
        return None
    return HubSource(hub["repo"], may_be_typo=bool(variants))


def _is_model_or_compose(path: Path) -> bool:
    try:
        if not path.is_dir():
            return path.is_file()
        return (path / "config.json").exists() or any(path.glob("*.gguf")) or is_project(path)
    except OSError:  # as for a name that is too long
        return False


def _local(path: Path) -> Source:
    if path.is_dir() and not (path / "config.json").exists() and is_project(path):
        return ComposeFile(path)
    if path.is_file() and path.suffix.lower() in _COMPOSE_SUFFIXES:
        return LlamaSwapConfig(path) if _is_llama_swaps(path) else ComposeFile(path)
    return LocalWeights(path)


def _is_llama_swaps(path: Path) -> bool:
    """A compose file may have `models` too."""
    with suppress(BadInput):
        indented_keys = re.findall(r"""(?m)^( *)["']?(\w+)["']?\s*:""", read_text(path))
        top = min((indent for indent, _ in indented_keys), default="")  # a pasted file may be indented as a whole
        keys = {key for indent, key in indented_keys if indent == top}
        return "models" in keys and not keys & {"services", "include"}
    return False
