"""The host files that a stack was started from: its own copies of the small ones, and a record of them all."""

import hashlib
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import yaml

from club.base import stored
from club.base.files import make_private_folder, write_private
from club.base.paths import COPIES_FOLDER, OVERRIDE_FILE
from club.base.secrets import is_distinctive, replace_secrets
from club.variants.references import PREFIX, secrets_of
from club.variants.render import quoted, secret_variables
from club.variants.resolved import ResolvedVariant
from club.weights.files import weight_files

SMALL_BYTES = 1 << 20
_MOST_FILES = 200
_RECORD = "inputs.json"


class Inputs(msgspec.Struct):
    format: int = stored.FORMAT
    models: dict[str, str] = {}  # by path: size and time. The container reads these in place.
    copied: dict[str, str] = {}  # by path: checksum
    secrets: str = ""  # a fingerprint of those that the compose file only refers to

    @classmethod
    def of(cls, resolved: ResolvedVariant, compose_text: str) -> "Inputs":
        small = (file for _, source, _ in _small(resolved, compose_text) for file in _files_in(source))
        copied = {str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in small}
        models = {}
        for file in (file for file in resolved.files.values() if str(file.path) not in copied):
            with suppress(OSError):  # the engine runs as root, and may read what this user cannot
                for part in _parts(file.path):
                    models[str(part)] = f"{part.stat().st_size} {part.stat().st_mtime_ns}"
        return cls(models=models, copied=copied, secrets=_fingerprint(resolved, compose_text))

    @classmethod
    def load(cls, folder: Path) -> "Inputs | None":
        """None for a stack that was started without a record."""
        return stored.load_if_possible(folder / _RECORD, cls)

    def save(self, folder: Path) -> None:
        stored.save(folder / _RECORD, self)

    def newer_than(self, seconds: float) -> bool:
        return any(Path(path).stat().st_mtime > seconds for path in (*self.models, *self.copied))


def copy_small_files(folder: Path, resolved: ResolvedVariant, compose_text: str) -> None:
    """An edit to the original must not break the container that a rollback starts. Compose merges mounts by target."""
    mounts: dict[str, list[str]] = {}
    for number, (service, source, target) in enumerate(_small(resolved, compose_text)):
        copy = folder / COPIES_FOLDER / f"{number}-{source.name}"
        make_private_folder(copy.parent)  # the copy keeps its mode: the engine may run as any user
        (shutil.copytree if source.is_dir() else shutil.copy)(source, copy)
        mount = f"{{type: bind, source: {quoted(copy)}, target: {quoted(target)}, read_only: true}}"
        mounts.setdefault(service, []).append(mount)
    if mounts:
        lines = ["# This stack's own copies of small files.", "services:"]
        for service, volumes in mounts.items():
            lines += [f"  {quoted(service)}:", "    volumes:", *(f"      - {volume}" for volume in volumes)]
        write_private(folder / OVERRIDE_FILE, "\n".join(lines) + "\n")


def _fingerprint(resolved: ResolvedVariant, compose_text: str) -> str:
    """Salted and slow, so that it does not give a weak password away."""
    if PREFIX not in compose_text:
        return ""
    secrets = msgspec.json.encode(secret_variables(resolved))
    return hashlib.scrypt(secrets, salt=compose_text.encode(), n=2**14, r=8, p=1, dklen=16).hex()


def _parts(path: Path) -> list[Path]:
    if not path.is_dir():
        return weight_files(path)
    read_by_engines = (".json", ".jinja", ".model")
    return [*weight_files(path), *sorted(part for part in path.iterdir() if part.suffix in read_by_engines)]


def _files_in(source: Path) -> list[Path]:
    """Of a large folder, only the first ones."""
    return (
        [path for path in islice(source.rglob("*"), _MOST_FILES) if not path.is_dir()] if source.is_dir() else [source]
    )


def _is_small_folder(resolved: ResolvedVariant, folder: Path) -> bool:
    """Such as a recipe's patches, which a `git pull` would change."""
    if not (resolved.service and folder.is_dir()) or len(list(islice(folder.rglob("*"), _MOST_FILES))) == _MOST_FILES:
        return False
    holds_model = any(file.path.is_relative_to(folder) for file in resolved.files.values())
    return not holds_model and all(file.is_file() and not _may_be_secret(file) for file in _files_in(folder))


def _may_be_secret(file: Path) -> bool:
    return not file.stat().st_mode & stat.S_IROTH


def _holds_secret(resolved: ResolvedVariant, content: bytes) -> bool:
    """As an engine's config file may."""
    text = content.decode(errors="replace")
    given = (secret for secret in secrets_of(resolved) if resolved.service or is_distinctive(secret))
    return replace_secrets(text, given, lambda _: "") != text


def _small(resolved: ResolvedVariant, compose_text: str) -> Iterator[tuple[str, Path, str]]:
    """The service, source and target of each small file or folder that is mounted read-only."""
    for service, volume in _volumes(compose_text):
        if isinstance(volume, str):
            source, _, rest = volume.partition(":")
            target, _, mode = rest.partition(":")
            is_read_only = "ro" in mode.split(",")
        else:
            source = str(volume.get("source"))
            target = str(volume.get("target"))
            is_read_only = str(volume.get("read_only")).lower() == "true"
        path = Path(source.replace("$$", "$"))
        with suppress(OSError):
            is_file = path.is_file() and not (resolved.service and _may_be_secret(path))
            if not (is_read_only and path.is_absolute() and (is_file or _is_small_folder(resolved, path))):
                continue
            if sum(file.stat().st_size for file in _files_in(path)) <= SMALL_BYTES:
                contents = [file.read_bytes() for file in _files_in(path)]  # what only root may read stays where it is
                if not any(_holds_secret(resolved, content) for content in contents):
                    yield service, path, target.replace("$$", "$")


def _volumes(compose_text: str) -> list[tuple[str, str | dict[str, Any]]]:
    """Empty for a file that is not what Compose expects: Compose will say why."""
    with suppress(yaml.YAMLError, LookupError, TypeError, AttributeError):
        services = yaml.load(compose_text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["services"]
        found = [(name, volume) for name, service in services.items() for volume in service.get("volumes") or ()]
        return [(name, volume) for name, volume in found if isinstance(volume, str | dict)]
    return []
