"""Reads the command that starts llama-server or vLLM, by itself or in `docker run`, as settings."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from club.base.paths import absolute
from club.base.secrets import find_secrets, is_secret_name
from club.commands.sources.candidates import is_valid_setting
from club.commands.sources.llama_swap.flags import LLAMA_SERVER, VLLM, Flags
from club.errors import BadInput, shorten

_DOCKER_SWITCHES = re.compile(r"-[ditP]+|--(rm|init|detach|interactive|tty|privileged|read-only)|-.*=.*")
_FILES = ("weights", "projector", "draft_model", "chat_template")
_LISTS = {"served_names": "[, ]", "ADAPTERS": ","}  # what separates the items. Their flags may also be repeated.
_WINDOWS = ("--repeat-last-n", "--dry-penalty-last-n")
_CHOSEN_BY_CLUB = {"context": ("0", "-1"), "threads": ("-1",), "slots": ("-1",), "reasoning": ("auto",)}
_DRAFTERS = {"draft-mtp": "mtp", "draft-simple": "model", "ngram-simple": "ngram"}
_ENGINE_VARIABLE = re.compile(r"(GGML|VLLM|NCCL|PYTORCH|CUDA)_\w+")
_ALL_LAYERS = 99
_USUAL_DRAFT = "3"
IS_SECRET = "club saves no key. Export CLUB_GATEWAY_KEY for the gateway, or HF_TOKEN for downloads."


@dataclass
class Command:
    folder: Path  # what a relative path is relative to
    engine: str = ""
    repository: str | None = None  # on the hub, as ORG/REPO[:QUANT], in place of the setting `weights`
    settings: dict[str, Any] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by flag or variable
    _volumes: dict[PurePosixPath, Path] = field(default_factory=dict)
    _variables: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, text: str, variables: Sequence[str], folder: Path) -> "Command":
        """Raises BadInput if it starts no model that club can run."""
        command = cls(folder, _variables=list(variables))
        try:
            words = shlex.split(text)
            while PurePosixPath(words[0]).name == "env" or re.match(r"\w+=", words[0]):
                if "=" in (word := words.pop(0)):
                    command._variables.append(word)
        except (ValueError, IndexError):
            raise BadInput("bad_file", "Its `cmd` is empty, or has a quote that is not closed.", "") from None
        program = PurePosixPath(words.pop(0)).name
        if program in ("docker", "podman") and words[:1] == ["run"]:
            program, *words = command._past_docker_options(words[1:])
        if "vllm" in program:
            command._read_vllm(words)
        elif re.search(r"llama-server|llama\.cpp", program):
            command._read_llama_server(words)
        else:
            message = f"It runs {shorten(program)}, which is neither llama-server nor vLLM."
            raise BadInput("unsupported_model", message, "Put it in a compose file, and `club add` that.")
        command._read_variables()
        command._keep_valid_settings()
        return command

    def _past_docker_options(self, words: list[str]) -> list[str]:
        """Returns the image and its arguments."""
        while words and words[0].startswith("-"):
            length = 1 if _DOCKER_SWITCHES.fullmatch(words[0]) else 2
            option, _, value = "=".join(words[:length]).partition("=")
            del words[:length]
            if option in ("-v", "--volume") and ":" in value:
                source, target, *_ = value.split(":")
                self._volumes[PurePosixPath(target)] = absolute(source, self.folder)
            elif option in ("-e", "--env"):
                self._variables.append(value)
            elif option == "--gpus" and "device=" in value:
                self._variables.append(f"CUDA_VISIBLE_DEVICES={value.partition('device=')[2]}".rstrip('"'))
            elif option not in ("--name", "--rm", "--init", "-p", "--publish", "--gpus", "--runtime", "--ipc"):
                self.left_out[f"docker run {option}"] = "club starts a container of its own."
        return words or ["docker"]

    def _read_vllm(self, words: list[str]) -> None:
        self.engine = "vllm"
        while words[:1] in (["vllm"], ["serve"]):
            del words[0]
        named = words if not words or words[0].startswith("-") else ["--model", *words]
        self._read_flags([re.sub(r"^--[\w-]+", lambda flag: flag[0].replace("_", "-"), word) for word in named], VLLM)
        model = self.settings.get("weights", "")
        if re.fullmatch(r"\w[\w.-]*/[\w.-]+", model) and not self._on_host(model).exists():
            self.repository = self.settings.pop("weights")
        self._find_files()

    def _read_llama_server(self, words: list[str]) -> None:
        self.engine = "llamacpp"
        self._read_flags(words, LLAMA_SERVER)
        settings = self.settings
        self.repository = settings.pop("REPOSITORY", None)
        if (file := settings.pop("REPOSITORY_FILE", None)) and self.repository:
            self.repository = f"{self.repository.partition(':')[0]}:{file}"
        self._find_files()
        self._read_placement()
        if (values := settings.pop("VALUE_CACHE", "f16")) != settings.get("kv_cache", "f16"):
            self._pass_on("--cache-type-v", values)
        if settings.pop("FLASH_ATTENTION", "on") in ("off", "0", "false"):
            self._pass_on("--flash-attn", "off")
        if adapters := {f"/adapters/{n}.gguf": name for n, name in enumerate(settings.pop("ADAPTERS", ()), 1)}:
            settings["mounts"] = [f"{self._on_host(name)}:{target}" for target, name in adapters.items()]
            self._pass_on("--lora", ",".join(adapters))
        if "projector" in settings:
            settings.setdefault("vision", "on")
        if "tensor_split" in settings:
            settings["tensor_split"] = re.split("[,/]", settings["tensor_split"])
            settings["cards"] = str(len(settings["tensor_split"]))
        if settings.get("pooling") == "rank":
            settings["task"] = "rerank"
            del settings["pooling"]
        self._read_drafting()

    def _read_placement(self) -> None:
        """club must place the layers itself, or it could not tell whether the model fits."""
        settings = self.settings
        layers = settings.pop("GPU_LAYERS", "all")
        places_tensors = settings.pop("TENSOR_PLACES", None)
        if places_tensors:
            self.left_out["--override-tensor"] = "The setting offload keeps in RAM what does not fit on the cards."
        if layers == "0":
            settings["gpu"] = "none"
        elif places_tensors or (layers.isdecimal() and len(layers) < 3 and int(layers) < _ALL_LAYERS):
            settings.setdefault("offload", "auto")

    def _read_drafting(self) -> None:
        settings = self.settings
        given = settings.pop("drafter", "draft-simple" if "draft_model" in settings else "none")
        depth = settings.pop("draft", _USUAL_DRAFT)
        if given in _DRAFTERS:
            settings |= {"drafter": _DRAFTERS[given], "draft": depth}
        elif given != "none":
            settings.pop("draft_model", None)
            self.left_out["--spec-type"] = f"club drafts by {', '.join(_DRAFTERS)}."

    def _read_flags(self, words: Sequence[str], flags: Flags) -> None:
        for flag, values in _by_flag(words):
            if is_secret_name(flag) or flag == "--api-key-file" or find_secrets(values):
                self.left_out[flag] = IS_SECRET
            elif flag in flags.set_by_club:
                continue
            elif macro := re.search(r"\$\{[\w.-]+\}", " ".join(values)):
                if flags.settings.get(flag) in ("weights", "REPOSITORY"):
                    raise BadInput("bad_file", f"{macro[0]} has no value.", "Define it, or export the variable.")
                self.left_out[flag] = f"{macro[0]} has no value."
            elif flag in flags.settings and values:
                self._set(flags.settings[flag], flag, values)
            elif flag in _WINDOWS and values == ["-1"]:
                self.left_out[flag] = "llama.cpp no longer takes -1. Add the flag to extra_args, with a length."
            elif flag in flags.switches:
                key, value = flags.switches[flag]
                if self.settings.get(key) != "rerank":  # which --embeddings often comes with
                    self.settings[key] = value
            elif flag in flags.passed_on:
                self._pass_on(flag, *values[:1])
            elif flags.settings.get(flag) != "FLASH_ATTENTION":  # it used to take no value
                self.left_out[flag] = "If the engine still knows this flag, add it to the variant's extra_args."

    def _set(self, key: str, flag: str, values: Sequence[str]) -> None:
        if key in _LISTS:
            self.settings.setdefault(key, []).extend(re.split(_LISTS[key], " ".join(values)))
            return
        self.settings[key] = values[0]
        if values[1:]:
            self.left_out[f"the words after {flag}"] = "They belong to no flag."

    def _pass_on(self, *words: str) -> None:
        self.settings.setdefault("extra_args", []).extend(words)

    def _find_files(self) -> None:
        if not (self.repository or self.settings.get("weights")):
            raise BadInput("bad_file", "Its `cmd` names no model file or repository.", "")
        self.settings |= {key: str(self._on_host(self.settings[key])) for key in _FILES if key in self.settings}

    def _on_host(self, name: str) -> Path:
        path = PurePosixPath(name)
        for target in (path, *path.parents):
            if target in self._volumes:
                return self._volumes[target] / path.relative_to(target)
        return absolute(name, self.folder)

    def _read_variables(self) -> None:
        for name, _, value in (pair.partition("=") for pair in self._variables):
            if is_secret_name(name) or find_secrets(value):
                self.left_out[name] = IS_SECRET
            elif name == "CUDA_VISIBLE_DEVICES" and value in ("", "-1"):
                self.settings["gpu"] = "none"
            elif name == "CUDA_VISIBLE_DEVICES":
                self.settings.setdefault("gpu", value)
                if self.engine == "llamacpp" and "," in self.settings["gpu"]:  # it spreads over all that it sees
                    self.settings.setdefault("cards", str(value.count(",") + 1))
            elif _ENGINE_VARIABLE.fullmatch(name) and "${" not in value:
                self.settings.setdefault("env", {})[name] = value
            else:
                self.left_out[name] = "If the container needs this variable, add it to the variant's env."

    def _keep_valid_settings(self) -> None:
        for key, value in list(self.settings.items()):
            if value in _CHOSEN_BY_CLUB.get(key, ()):
                del self.settings[key]
            elif not is_valid_setting(key, value):
                if key == "weights":
                    raise BadInput("bad_file", "The path of its model is not valid.", "")
                self.left_out[key] = f"club's setting cannot be {shorten(str(self.settings.pop(key)))}."


def _by_flag(words: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Each flag with the words that follow it."""
    found: list[tuple[str, list[str]]] = []
    for word in words:
        if re.match("--?[A-Za-z]", word):
            flag, equals, value = word.partition("=")
            found.append((flag, [value] if equals else []))
        elif found:
            found[-1][1].append(word)
    return found
