"""One service of a compose file, and what it says about the engine that it runs."""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from club.engines import ENGINES, GENERIC, Engine
from club.engines.base import flag_values
from club.errors import BadInput
from club.rig.containers import CDI_PREFIX
from club.settings.values import SECRET_NAME
from club.variants.compose.flatten import Document

CARD_VARIABLES = ("NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_ENGINE_MARKS = {"vllm": re.compile(r"\bvllm\b"), "llamacpp": re.compile(r"llama[-._]?(cpp|server)|\bik[-_]llama")}
_OTHER_ENGINES = re.compile(r"sglang|tabbyapi|llama_cpp\.server|llama-swap")
_FILE_FLAGS = {
    "weights": ("-m", "--model", "--model-path", "serve"),
    "projector": ("-mm", "--mmproj"),
    "draft_model": ("-md", "--model-draft", "--spec-draft-model"),
}
_SPLIT_FLAGS = (("--tensor-parallel-size", "-tp", "--tp", "--tp-size"), ("--pipeline-parallel-size", "-pp"))
_OFFLOAD = re.compile(r"offload|cpu-moe|-n?cmoe\b|-ot\b|override-tensor|OVERRIDE_TENSOR|CPU_MOE")
_SECRET_FLAGS = ("--api-key", "--hf-token", "-hft")
_LEAST_SECRET_CHARS = 6  # a shorter value turns up in other text by chance


@dataclass(frozen=True)
class ComposeService:
    path: Path
    name: str
    document: Document = field(repr=False)
    secret_values: tuple[str, ...] = field(default=(), repr=False)  # of the variables that Compose was given
    declared_engine: Engine | None = None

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
        return any(re.search(r"(^|/)(ba|da|z)?sh$|\.sh$", word) for word in self._given_words[:2])

    @cached_property
    def words(self) -> list[str]:
        """The command line, with any shell script in it split into words too."""
        words: list[str] = []
        for word in self._given_words:
            if self.has_script and words and re.fullmatch("-[a-z]*c", words[-1]):
                with suppress(ValueError):
                    words += shlex.split(word.replace("\\\n", " "), comments=True)
            else:
                words.append(word)
        return words

    def flag(self, *names: str) -> str | None:
        value = next(iter(flag_values(self.words, *names)), None)
        return None if value is None or (self.has_script and "$" in value) else value

    def number(self, *names: str) -> int | None:
        value = self.flag(*names) or ""
        return int(value) if re.fullmatch("[0-9]{1,9}", value) else None

    @cached_property
    def engine(self) -> Engine:
        programs = " ".join(word for word in self.words if not word.endswith(".gguf") and word.count("/") < 3)
        for text in (self.definition["image"].lower(), programs):
            if self.declared_engine or _OTHER_ENGINES.search(f"{text} {programs}"):
                break
            for name, mark in _ENGINE_MARKS.items():
                if mark.search(text):
                    return ENGINES[name]
        is_demo_engine = self.definition["image"].startswith("club-demo-engine:")
        return self.declared_engine or (ENGINES["llamacpp"] if is_demo_engine else GENERIC)

    @cached_property
    def port(self) -> Document:
        """The entry of `ports` that the engine listens behind."""
        ports = [port for port in self.definition["ports"] if port["protocol"] == "tcp"]
        named = self.number("--port") or self.variables.get("LLAMA_ARG_PORT")
        target = str(named or self.engine.container_port)
        if matching := [port for port in ports if str(port["target"]) == target] or (len(ports) == 1 and ports):
            return dict(matching[0])
        if not ports and target.isdigit() and (named or self.engine is not GENERIC):
            return {"host_ip": "127.0.0.1", "published": int(target), "target": int(target), "protocol": "tcp"}
        message = f"{self.path}: club cannot tell which port the engine listens on."
        raise BadInput("unsupported_compose_file", message, "Publish that one port under `ports`, or give --port.")

    @property
    def served_names(self) -> list[str]:
        names = self.engine.served_names_in(self.words) or self.variables.get("LLAMA_ARG_ALIAS", "").split(",")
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
    def gpu_requests(self) -> list[Document]:
        reserved = ((self.definition.get("deploy") or {}).get("resources") or {}).get("reservations") or {}
        requests = [device for device in reserved.get("devices") or () if "gpu" in (device.get("capabilities") or ())]
        by_cdi = [name for device in self.definition.get("devices") or () if (name := cdi_name(device))]
        requests += [{"driver": "cdi", "device_ids": by_cdi}] if by_cdi else []
        requests += [{}] if self.definition.get("runtime") == "nvidia" and not requests else []
        return [*requests, *(self.definition.get("gpus") or ())]

    @property
    def named_cards(self) -> list[str]:
        ids = [str(name).removeprefix(CDI_PREFIX) for each in self.gpu_requests for name in each.get("device_ids", ())]
        for named in (ids, *(self.variables.get(name, "").replace(" ", "").split(",") for name in CARD_VARIABLES)):
            if named and not {"", "all", "void", "none"} & set(named):
                return named
        return []

    def card_count(self, in_the_rig: int) -> int:
        tensor, pipeline = (self.number(*flags) for flags in _SPLIT_FLAGS)
        if tensor or pipeline or (self.engine.splits_heads and not self.has_script):
            return (tensor or 1) * (pipeline or 1)
        counts = [str(request.get("count")) for request in self.gpu_requests]
        return len(self.named_cards) or sum(int(count) for count in counts if count.isdigit()) or max(1, in_the_rig)

    @property
    def may_offload(self) -> bool:
        """Whether part of the weights may stay in RAM on purpose."""
        if self.engine is GENERIC or _OFFLOAD.search(" ".join([*self.words, *self.variables])):
            return True
        layers = self.flag("-ngl", "--gpu-layers", "--n-gpu-layers")
        return self.engine.name == "llamacpp" and layers not in ("99", "999", "9999", "all")

    @cached_property
    def secrets(self) -> list[str]:
        """The longest first, so that none is cut in two by another."""
        found = {value for name, value in self.variables.items() if SECRET_NAME.search(name)}
        found.update(value for flag in _SECRET_FLAGS for value in flag_values(self.words, flag)[:1] if "$" not in value)
        found.update(re.findall(r"://[^/\s:@]+:([^/\s@]+)@", " ".join([*self.words, *self.variables.values()])))
        found.update(value for value in self.secret_values if len(value) >= _LEAST_SECRET_CHARS)
        return sorted(filter(None, found), key=lambda secret: (-len(secret), secret))

    def settings(self, cards_in_the_rig: int) -> Mapping[str, Any]:
        """What the file says, as settings. Its bind address counts only if it is a particular one."""
        found: dict[str, Any] = {"image": self.definition["image"], "port": str(self.port["published"])}
        if self.port["host_ip"] not in ("0.0.0.0", "::"):
            found["bind"] = self.port["host_ip"]
        if self.definition.get("restart", "no") == "no":
            found["restart"] = "no"
        if any(request.get("driver") == "cdi" for request in self.gpu_requests):
            found["gpu_driver"] = "cdi"
        if not self.gpu_requests:
            return found | {"gpu": "none"}
        return found | {"gpu": self.named_cards or "auto", "cards": str(self.card_count(cards_in_the_rig))}


def cdi_name(device: Any) -> str | None:
    name = str(device.get("source") if isinstance(device, dict) else device).partition(":")[0]
    return name if name.startswith(CDI_PREFIX) else None
