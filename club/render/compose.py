"""Renders a blueprint. Whatever a template prints comes out as one quoted YAML string."""

import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import yaml
from jinja2.bccache import Bucket

from club import __version__
from club.blueprint import Blueprint
from club.errors import BadInput
from club.expectation import CARDS_LABEL, HOME_LABEL, LABEL_PREFIX, Expectation
from club.files import read_text
from club.paths import Home, built_in
from club.rig.containers import ALL_CARDS, CDI_PREFIX
from club.weights.mounts import mounted_files

LABEL_FORMAT = 1


class _Verbatim(str):
    """Text that is YAML already."""


class _Compiled(jinja2.FileSystemBytecodeCache):
    """Compiling takes longer than all the rest of a render. A cache that fails is only a cache that is empty."""

    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder))

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(Exception):  # a damaged pickle can raise anything
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        folder = Path(self.directory)
        with suppress(OSError):
            if folder.parent.parent.is_dir():
                folder.mkdir(parents=True, exist_ok=True)
                super().dump_bytecode(bucket)


def device_ids(blueprint: Blueprint, cards: Sequence[str]) -> list[str]:
    """The cards as Docker names them. WSL2's CDI description has only one device, which is all of them."""
    if blueprint.settings.gpu_driver != "cdi" or not cards:
        return list(cards)
    return [CDI_PREFIX + card for card in ((ALL_CARDS,) if blueprint.on_wsl else cards)]


def render(
    blueprint: Blueprint, home: Home, cards: Sequence[str], managed: bool, variables: Mapping[str, str] | None = None
) -> str:
    """A `managed` file is one that a switch boots. Any other belongs to its user: club will not touch its container.

    The setting `env` outranks `variables`.
    """
    settings = replace(blueprint.settings, env=tuple({**(variables or {}), **dict(blueprint.settings.env)}.items()))
    labels = {LABEL_PREFIX + "format": str(LABEL_FORMAT), HOME_LABEL: home.label, **Expectation.of(blueprint).labels()}
    devices = device_ids(blueprint, cards)
    if devices == [CDI_PREFIX + ALL_CARDS]:
        labels[CARDS_LABEL] = " ".join(cards)
    files, mounts = mounted_files(blueprint)
    name = blueprint.variant.template or f"{blueprint.engine.name}.yaml.j2"
    try:
        return (
            _environment(home)
            .get_template(name)
            .render(
                variant=blueprint.variant,
                engine=blueprint.engine,
                s=settings,
                files=files,
                mounts=mounts,
                devices=devices,
                cards=cards,
                labels=labels if managed else {},
                home=home.label if managed else None,
                version=__version__,
            )
        )
    except jinja2.TemplateNotFound as error:
        hint = f"Put it in {home.config / 'templates'}, or correct `template` in {blueprint.variant.path}."
        raise BadInput("bad_template", f"There is no template {error.name}.", hint) from None
    except (jinja2.TemplateError, ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.endswith(".py")]
        where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else name
        raise BadInput("bad_template", f"{where}: {error}", "Correct the template.") from None


def is_rendered(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\n# Rendered by club " in file.read(4096)


def quoted(value: Any) -> str:
    """Double quotes keep `on` and `010` text for every YAML reader; `$$` keeps Compose from expanding `$`."""
    if isinstance(value, _Verbatim):
        return value
    text = str(value).lower() if isinstance(value, bool) else str(value)
    dumped: str = yaml.safe_dump(text.replace("$", "$$"), default_style='"', allow_unicode=True, width=float("inf"))
    return dumped.rstrip("\n")


def _json(value: Any) -> _Verbatim:
    import json

    text = json.dumps(value, separators=(",", ":"))
    return _Verbatim(quoted(text) if "'" in text or "$" in text else f"'{text}'")


def _comment(value: Any) -> _Verbatim:
    return _Verbatim("".join(char if char.isprintable() else " " for char in str(value)))


def _from_environment(name: str) -> _Verbatim:
    """For secrets. Compose stops if the variable is unset, where a bare name would start the server open."""
    return _Verbatim(f'"${{{name}:?set {name} to the API key}}"')


def _environment(home: Home) -> jinja2.Environment:
    def load(name: str) -> tuple[str, str, None] | None:
        folders = [built_in("templates")] if name.startswith("built-in/") else [home.config / "templates"]
        for folder in (*folders, built_in("templates")):
            path = folder / name.removeprefix("built-in/")
            if path.is_file():
                return read_text(path), str(path), None
        return None

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(load),
        bytecode_cache=_Compiled(home.cache / f"templates-{__version__}"),
        undefined=jinja2.StrictUndefined,
        finalize=quoted,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(json=_json, comment=_comment, verbatim=_Verbatim, from_environment=_from_environment)
    return environment
