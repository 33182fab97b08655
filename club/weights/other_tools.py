"""The folders in which other tools keep their models. club only ever reads them."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from club.base.files import read_text
from club.base.paths import absolute
from club.errors import BadInput, Problem
from club.settings.environment import Environment
from club.weights.files import entry_of

OLLAMA = "ollama"
LM_STUDIO = "lmstudio"
HUGGING_FACE = "huggingface"
LLAMA_CPP = "llamacpp"
TITLES = {OLLAMA: "Ollama", LM_STUDIO: "LM Studio", HUGGING_FACE: "Hugging Face", LLAMA_CPP: "llama.cpp"}

SYSTEM_ROOT = Path("/")
_OLLAMA_UNITS = (
    "etc/systemd/system/ollama.service.d/*.conf",
    "etc/systemd/system/ollama.service",
    "usr/lib/systemd/system/ollama.service",
)
_MODELS_IN_UNIT = re.compile(
    r"""(?m)^\s*Environment\s*=.*?(?:(?:"OLLAMA_MODELS=|OLLAMA_MODELS=")([^"\n]+)|OLLAMA_MODELS=(\S+))"""
)
_MOST_LEVELS = 4  # ORG/REPO/QUANT/FILE
_HUB_PREFIXES = ("models--", "datasets--", "spaces--")


@dataclass(frozen=True)
class ToolFolder:
    tool: str
    path: Path

    @property
    def access_problem(self) -> Problem | None:
        """A folder that does not exist has none."""
        try:
            next(self.path.iterdir(), None)
        except PermissionError:
            hint = "Give yourself read access to it."
            if self.tool == OLLAMA:
                hint = "Run `sudo usermod -aG ollama $USER`, and log in again."
            return Problem("unreadable_file", f"You may not read {self.path}.", hint)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:  # as on a network disk that is gone
            return Problem("unreadable_file", f"Cannot read {self.path}: {error.strerror}.", "Check the path.")
        return None

    def holds(self, file: Path) -> bool:
        return file.is_relative_to(self.path) or entry_of(file).is_relative_to(os.path.realpath(self.path))

    def snapshots(self) -> list[Path]:
        """Where it is laid out as Hugging Face's cache. The latest revision of a repository comes first."""
        return sorted(self.path.glob("models--*/snapshots/*/"), key=lambda path: -path.stat().st_mtime)

    def gguf_files(self) -> Iterator[Path]:
        """Only so deep, since linked folders are followed."""
        own = [path for level in range(_MOST_LEVELS) for path in sorted(self.path.glob("*/" * level + "*.gguf"))]
        yield from (path for path in own if not path.relative_to(self.path).parts[0].startswith(_HUB_PREFIXES))
        for snapshot in self.snapshots():
            yield from sorted(snapshot.rglob("*.gguf"))


def tool_folders(environment: Environment) -> list[ToolFolder]:
    """Whether they exist or not. A variable adds a folder, since the usual one may still hold earlier downloads."""
    cache = environment.get("XDG_CACHE_HOME") or "~/.cache"
    hub_home = environment.get("HF_HOME")
    places: dict[str, Sequence[str | None]] = {
        OLLAMA: [environment.get("OLLAMA_MODELS"), "~/.ollama/models", *_of_ollamas_service()],
        LM_STUDIO: list(_of_lm_studio(environment)),
        HUGGING_FACE: [
            environment.get("HF_HUB_CACHE"),
            environment.get("HUGGINGFACE_HUB_CACHE"),
            hub_home and f"{hub_home}/hub",
            f"{cache}/huggingface/hub",
        ],
        LLAMA_CPP: [environment.get("LLAMA_CACHE"), f"{cache}/llama.cpp"],
    }
    found: dict[str, ToolFolder] = {}
    for tool, paths in places.items():
        for path in (absolute(name) for name in paths if name and "\0" not in name):
            found.setdefault(os.path.realpath(path), ToolFolder(tool, path))
    return list(found.values())


def owning_tool(file: Path, folders: Sequence[ToolFolder]) -> str | None:
    """Also by the layout, since the variable that names the folder may not be set in this shell."""
    if tool := next((folder.tool for folder in folders if folder.holds(file)), None):
        return tool
    entry = entry_of(file)
    if entry.parent.name == "blobs" and entry.name.startswith("sha256-"):
        return OLLAMA
    return HUGGING_FACE if re.search("/models--[^/]+/(blobs|snapshots)/", str(entry)) else None


def _of_ollamas_service() -> Iterator[str]:
    """The service runs as a user of its own, and gets its variables from its unit."""
    for pattern in _OLLAMA_UNITS:
        for unit in sorted(SYSTEM_ROOT.glob(pattern)):
            yield from (quoted or plain for quoted, plain in _MODELS_IN_UNIT.findall(_text_of(unit)))
    yield str(SYSTEM_ROOT / "usr/share/ollama/.ollama/models")


def _of_lm_studio(environment: Environment) -> Iterator[str]:
    named = environment.get("LMSTUDIO_HOME") or _text_of(absolute("~/.lmstudio-home-pointer")).strip()
    homes = list(filter(None, [named, "~/.lmstudio", "~/.cache/lm-studio"]))
    for folder in (*homes, f"{environment.get('XDG_CONFIG_HOME') or '~/.config'}/LM Studio"):
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            if isinstance(chosen := json.loads(_text_of(absolute(folder) / "settings.json"))["downloadsFolder"], str):
                yield chosen
    yield from (f"{home}/models" for home in homes)


def _text_of(path: Path) -> str:
    """Empty if it cannot be read."""
    with suppress(BadInput):
        return read_text(path)
    return ""
