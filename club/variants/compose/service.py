"""One service of a compose file, and what it says about the engine that it runs."""

import math
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from club.base import shell
from club.base.secrets import find_secrets
from club.engines import ENGINES, GENERIC, Engine
from club.engines.base import flag_values
from club.errors import BadInput
from club.variants.compose.cards import ServiceCards
from club.variants.compose.flatten import Document
from club.variants.compose.vllm_config import read_flags

_ENGINE_MARKS = {"vllm": re.compile(r"\bvllm\b"), "llamacpp": re.compile(r"llama[-._]?(cpp|server)|\bik[-_]llama")}
_OTHER_ENGINES = re.compile(r"sglang|tabbyapi|llama_cpp\.server|llama-swap")
_FILE_FLAGS = {
    "weights": ("-m", "--model", "--model-path", "serve"),
    "projector": ("-mm", "--mmproj"),
    "draft_model": ("-md", "--model-draft", "--spec-draft-model"),
}
_SPLIT_FLAGS = (  # vLLM's and SGLang's. Each multiplies the number of cards.
    ("--tensor-parallel-size", "-tp", "--tp", "--tp-size"),
    ("--pipeline-parallel-size", "-pp", "--pp", "--pp-size"),
    ("--prefill-context-parallel-size", "-pcp"),
)
_REPLICA_FLAGS = ("--data-parallel-size", "-dp", "--dp", "--dp-size")
_LOCAL_REPLICA_FLAGS = ("--data-parallel-size-local", "-dpl")
_OLLAMA_PORT = 11434
_OFFLOAD = re.compile(r"offload|cpu-moe|-n?cmoe\b|-ot\b|override-tensor|OVERRIDE_TENSOR|CPU_MOE")


@dataclass(frozen=True)
class ComposeService:
    paths: tuple[Path, ...]  # the files that Compose merged
    name: str
    document: Document = field(repr=False)
    secret_values: tuple[str, ...] = field(default=(), repr=False)  # of the variables that Compose was given
    declared_engine: Engine | None = None

    @property
    def path(self) -> Path:
        return self.paths[0]

    @property
    def definition(self) -> Document:
        return self.document["services"][self.name]  # type: ignore[no-any-return]

    @property
    def variables(self) -> dict[str, str]:
        given = self.definition.get("environment") or {}
        return {name: str(value) for name, value in given.items() if value is not None}

    @property
    def _given_words(self) -> list[str]:
        return [str(word) for key in ("entrypoint", "command") for word in self.definition.get(key) or ()]

    @cached_property
    def has_script(self) -> bool:
        """If so, the flags that the engine really gets are decided in the container."""
        return shell.has_script(self._given_words)

    @cached_property
    def _command_words(self) -> list[str]:
        return shell.split_scripts(self._given_words)

    @cached_property
    def _config_words(self) -> list[str] | None:
        """The flags in vLLM's --config file. None if club cannot see that file."""
        named = flag_values(self._command_words, "--config")
        if self.engine.name != "vllm" or not named:
            return []
        path = self.on_host(posixpath.normpath(posixpath.join(self.definition.get("working_dir") or "", named[0])))
        return read_flags(path) if path and "$" not in named[0] else None

    @property
    def words(self) -> list[str]:
        """All that the engine is told. `flag` knows which of two values counts."""
        return [*self._command_words, *(self._config_words or ())]

    def _values(self, *names: str) -> list[str]:
        return flag_values(self._command_words, *names) or flag_values(self._config_words or (), *names)

    def flag(self, *names: str) -> str | None:
        value = next(iter(self._values(*names)), None)
        return None if value is None or (self.has_script and "$" in value) else value

    def number(self, *names: str) -> int | None:
        value = self.flag(*names) or ""
        return int(value) if re.fullmatch("[0-9]{1,9}", value) else None

    @cached_property
    def engine(self) -> Engine:
        programs = " ".join(word for word in self._command_words if not word.endswith(".gguf") and word.count("/") < 3)
        for text in (self.definition["image"].lower(), programs):
            if self.declared_engine or self._is_ollama or _OTHER_ENGINES.search(f"{text} {programs}"):
                break
            for name, mark in _ENGINE_MARKS.items():
                if mark.search(text):
                    return ENGINES[name]
        is_demo_engine = self.definition["image"].startswith("club-demo-engine:")
        return self.declared_engine or (ENGINES["llamacpp"] if is_demo_engine else GENERIC)

    @property
    def _is_ollama(self) -> bool:
        return bool(re.search(r"\bollama\b", self.definition["image"].lower()))

    @property
    def _named_port(self) -> int | str | None:
        if self._is_ollama:
            found = re.search(r":([0-9]+)/?$", self.variables.get("OLLAMA_HOST", ""))
            return found[1] if found else _OLLAMA_PORT
        if named := self.number("--port") or self.variables.get("LLAMA_ARG_PORT"):
            return named
        exposed = list(self.definition.get("expose") or ())
        is_only_clue = len(exposed) == 1 and self.engine is GENERIC and not self.definition["ports"]
        return str(exposed[0]).removesuffix("/tcp") if is_only_clue else None

    @cached_property
    def port(self) -> Document:
        """The entry of `ports` that the engine listens behind."""
        ports = [port for port in self.definition["ports"] if port["protocol"] == "tcp"]
        named = self._named_port
        target = str(named or self.engine.container_port)
        if matching := [port for port in ports if str(port["target"]) == target] or (len(ports) == 1 and ports):
            return dict(matching[0])
        if not ports and target.isdigit() and (named or self.engine is not GENERIC):
            return {"host_ip": "127.0.0.1", "published": int(target), "target": int(target), "protocol": "tcp"}
        message = f"{self.path}: club cannot tell which port the engine listens on."
        raise BadInput("unsupported_compose_file", message, "Publish that one port under `ports`, or give --port.")

    @property
    def served_names(self) -> list[str]:
        given = (self.engine.served_names_in(words) for words in (self._command_words, self._config_words or ()))
        names = next(filter(None, given), None) or self.variables.get("LLAMA_ARG_ALIAS", "").split(",")
        return [] if self.has_script and any("$" in name for name in names) else [name for name in names if name]

    @property
    def mounts(self) -> list[Document]:
        return [volume for volume in self.definition["volumes"] if volume.get("type") == "bind"]

    def on_host(self, in_container: str | None) -> Path | None:
        """None if it is in no mounted folder, as a model that the engine downloads by itself."""
        path = PurePosixPath(in_container or "")
        holding = [mount for mount in self.mounts if path.is_relative_to(mount["target"])]
        mount = max(holding, key=lambda mount: len(mount["target"]), default=None)
        return Path(mount["source"], path.relative_to(mount["target"])) if mount else None

    @cached_property
    def files(self) -> dict[str, Path]:
        """The model's files, by the setting that would name them."""
        found = {key: self.on_host(self.flag(*flags)) for key, flags in _FILE_FLAGS.items()}
        if found["weights"] is None:
            first_argument = next(iter(self.definition.get("command") or ()), None)  # as vLLM's image takes it
            is_vllm = self.engine.name == "vllm" and not self.has_script
            found["weights"] = self.on_host(first_argument if is_vllm else self.variables.get("LLAMA_ARG_MODEL"))
        return {key: path for key, path in found.items() if path}

    @property
    def mentioned_paths(self) -> list[Path]:
        """Every path on the host that the command names, inside JSON and scripts too."""
        mentioned = re.findall(r"(?<![\w.}])/[\w./+-]+", " ".join(self.words))
        return list(dict.fromkeys(filter(None, map(self.on_host, mentioned))))

    @property
    def cards(self) -> ServiceCards:
        return ServiceCards(self.definition, self.variables)

    def card_count(self, in_the_rig: int) -> int:
        """One for each worker that the command starts. Where that is unknown, all that the file gives it."""
        if self._config_words is None or self._values("--device-ids"):  # the ids count from the first card
            return self.cards.count(in_the_rig)
        replicas = _LOCAL_REPLICA_FLAGS if self.number(*_LOCAL_REPLICA_FLAGS) else _REPLICA_FLAGS
        shares_cards = "--enable-dp-attention" in self.words  # SGLang's replicas then divide the tensor workers
        splits = _SPLIT_FLAGS if shares_cards else (*_SPLIT_FLAGS, replicas)
        sizes = [self.number(*flags) or 0 for flags in splits if self._values(*flags)]
        is_known = sizes or (self.engine.splits_heads and not self.has_script)
        return math.prod(sizes) if is_known and all(sizes) else self.cards.count(in_the_rig)

    @property
    def may_offload(self) -> bool:
        """Whether part of the weights may stay in RAM on purpose."""
        if self.engine is GENERIC or _OFFLOAD.search(" ".join([*self.words, *self.variables])):
            return True
        layers = self.flag("-ngl", "--gpu-layers", "--n-gpu-layers")
        return self.engine.name == "llamacpp" and layers not in ("99", "999", "9999", "all")

    @property
    def key_in_config(self) -> str | None:
        """The API key, if only vLLM's --config file gives it."""
        keys = [] if flag_values(self._command_words, "--api-key") else self._values("--api-key")
        return next(iter(keys), None)

    @cached_property
    def secrets(self) -> list[str]:
        return [*find_secrets([self.document, self._command_words, self._config_words]), *self.secret_values]

    def settings(self, cards_in_the_rig: int) -> Mapping[str, Any]:
        """What the file says, as settings. Its bind address counts only if it is a particular one."""
        found: dict[str, Any] = {"image": self.definition["image"], "port": str(self.port["published"])}
        if self.port["host_ip"] not in ("0.0.0.0", "::"):
            found["bind"] = self.port["host_ip"]
        if self.definition.get("restart", "no") == "no":
            found["restart"] = "no"
        if any(request.get("driver") == "cdi" for request in self.cards.requests):
            found["gpu_driver"] = "cdi"
        if not self.cards.requests:
            return found | {"gpu": "none"}
        return found | {"gpu": self.cards.named or "auto", "cards": str(self.card_count(cards_in_the_rig))}
