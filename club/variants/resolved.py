"""A variant with every setting resolved. Checks and rendering both work from it, so they cannot disagree."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from club.base.paths import absolute
from club.engines import Engine
from club.engines.settings import Settings
from club.errors import BadInput
from club.settings.kubernetes import KubernetesSettings
from club.settings.schema import format_value
from club.settings.values import AUTO_CONTEXT
from club.variants.catalog import Variant
from club.variants.compose.service import ComposeService
from club.variants.schema import Weights
from club.variants.tasks import gates_for


@dataclass(frozen=True)
class ModelFile:
    """Something that the engine reads from the host."""

    key: str  # the setting that names it
    path: Path
    mount: Path  # the host folder that is mounted for it
    target: PurePosixPath  # where that folder appears in the container
    known: Weights | None
    is_folder: bool = False

    @property
    def in_container(self) -> str:
        return str(self.target / self.path.relative_to(self.mount))


@dataclass(frozen=True)
class ResolvedVariant:
    variant: Variant
    engine: Engine
    settings: Settings
    sources: Mapping[str, str]  # for each setting that applies to the engine
    overridden: tuple[str, ...]  # the settings that the user changed
    warnings: tuple[str, ...]
    on_wsl: bool = False
    service: ComposeService | None = None  # of a compose file that takes the template's place
    service_files: Mapping[str, Path] = field(default_factory=dict)
    asked_as: str = ""  # the name that resolves to it again; an alias has settings of its own
    names_port: bool = True  # False: the port is only the default, or that of the whole rig

    @cached_property
    def files(self) -> dict[str, ModelFile]:
        if self.service:
            return {key: self._file(key, str(path)) for key, path in self.service_files.items()}
        settings = self.settings
        wanted = {
            "weights": settings.weights,
            "projector": settings.vision and settings.projector,
            "draft_model": settings.draft > 0 and settings.drafter == "model" and settings.draft_model,
        }
        files = {key: self._file(key, name) for key, name in wanted.items() if name}
        if template := self.settings.chat_template:
            files["chat_template"] = ModelFile("chat_template", template, template, PurePosixPath("/chat.jinja"), None)
        return files

    @property
    def weights(self) -> ModelFile | None:
        """None for a compose file whose weights are in no mounted folder."""
        return self.files.get("weights")

    @property
    def has_auto_context(self) -> bool:
        return self.settings.context == AUTO_CONTEXT and not self.service

    @property
    def auto_settings(self) -> list[str]:
        """Those that only the cards can settle."""
        is_auto = {"context": self.has_auto_context, "offload": self.settings.offload == "auto"}
        return [key for key in is_auto if is_auto[key]]

    @property
    def gates(self) -> tuple[str, ...]:
        listed = (*self.variant.gates, *self.engine.extra_gates(self.settings))
        return tuple(dict.fromkeys(gates_for(self.settings.task, listed)))

    def command(self, verb: str) -> str:
        """A command about the same image and files, for a hint."""
        import shlex

        typed = [
            key
            for key in ("model_dir", "image", "weights", "vision", "projector", "service")
            if self.sources.get(key) == "--set"
        ]
        flags = [word for key in typed for word in ("--set", f"{key}={format_value(getattr(self.settings, key))}")]
        return shlex.join(["club", verb, self.variant.typed or self.variant.name, *flags])

    def refuse_cluster_settings(self) -> None:
        """For a command about Docker. Those in a file may well be meant for a cluster."""
        for key in (each.name for each in fields(KubernetesSettings)):
            if self.sources.get(key) == "--set":
                hint = "Leave it out. For a cluster, use `switch --kube CONTEXT` or `render --target kubernetes`."
                raise BadInput("bad_setting", f"{key} applies only to Kubernetes.", hint)

    def with_settings(self, **changes: Any) -> "ResolvedVariant":
        return replace(self, settings=replace(self.settings, **changes))

    def _file(self, key: str, name: str) -> ModelFile:
        folder = self.settings.model_dir
        path = absolute(name, folder)
        known = next((weights for weights in self.variant.model.weights if folder / weights.path == path), None)
        is_folder = self.engine.weights_are_folder and not (self.service and path.suffix == ".gguf")
        if path.is_relative_to(folder):
            return ModelFile(key, path, folder, PurePosixPath("/models"), known, is_folder)
        return ModelFile(key, path, path.parent, PurePosixPath(f"/{key}"), known, is_folder)
