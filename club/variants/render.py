"""Renders a compose file. Whatever a template prints comes out as one quoted YAML string."""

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
from club.base.files import read_text
from club.base.paths import Home, built_in, is_built_in
from club.engines.settings import Settings
from club.engines.vllm.sleep import SleepSetup
from club.errors import BadInput
from club.variants.card_variables import device_ids
from club.variants.mounts import mounted_files
from club.variants.references import References, secrets_of
from club.variants.resolved import ResolvedVariant
from club.variants.rewrite_compose import rewrite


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


def render(
    resolved: ResolvedVariant,
    home: Home,
    cards: Sequence[str],
    labels: Mapping[str, str] | None = None,
    variables: Mapping[str, str] | None = None,
) -> str:
    """club manages only containers with its `labels`. A file without them belongs to the user.

    The setting `env` outranks `variables`.
    """
    if resolved.service:
        return rewrite(resolved, cards, labels or {}, variables or {}).text
    settings, references = _without_secrets(resolved)
    settings = replace(settings, env=tuple({**(variables or {}), **dict(settings.env)}.items()))
    files, mounts = mounted_files(resolved)
    name = resolved.variant.template or f"{resolved.engine.name}.yaml.j2"
    try:
        return references.fill(
            _environment(home)
            .get_template(name)
            .render(
                variant=resolved.variant,
                engine=resolved.engine,
                s=settings,
                sleep=SleepSetup.of(settings, resolved.on_wsl) if settings.sleep else None,
                files=files,
                mounts=mounts,
                devices=device_ids(resolved, cards),
                cards=cards,
                labels=labels or {},
                home=home.label if labels else None,
                version=__version__,
            )
        )
    except jinja2.TemplateNotFound as error:
        hint = f"Put it in {home.config / 'templates'}, or correct `template` in {resolved.variant.path}."
        raise BadInput("bad_template", f"There is no template {error.name}.", hint) from None
    except (jinja2.TemplateError, ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.endswith(".py")]
        where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else name
        raise BadInput("bad_template", f"{where}: {error}", "Correct the template.") from None


def secret_variables(resolved: ResolvedVariant) -> Mapping[str, str]:
    """What Compose needs for a rendered file, which holds no secret itself."""
    if resolved.service:
        return rewrite(resolved, (), {}, {}).secrets
    api_key = resolved.settings.api_key
    _, references = _without_secrets(resolved)
    return references.variables | ({resolved.engine.key_variable: api_key.value} if api_key else {})


def _without_secrets(resolved: ResolvedVariant) -> tuple[Settings, References]:
    settings = resolved.settings
    references = References(secrets_of(resolved), "the setting env or extra_args")
    env = tuple(references.mark(dict(settings.env)).items())
    return replace(settings, env=env, extra_args=references.mark(settings.extra_args)), references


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


def _if_in_environment(name: str) -> _Verbatim:
    """For a secret that the server can do without."""
    return _Verbatim(f'"${{{name}:-}}"')


def _environment(home: Home) -> jinja2.Environment:
    def load(name: str) -> tuple[str, str, None] | None:
        folders = [built_in("templates")] if name.startswith("built-in/") else [home.config / "templates"]
        for folder in (*folders, built_in("templates")):
            path = folder / name.removeprefix("built-in/")
            if path.is_file():
                return path.read_text(encoding="utf-8") if is_built_in(path) else read_text(path), str(path), None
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
    environment.filters.update(
        json=_json,
        comment=_comment,
        verbatim=_Verbatim,
        from_environment=_from_environment,
        if_in_environment=_if_in_environment,
    )
    return environment
