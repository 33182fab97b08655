"""Which files on the host a container needs, and which a variant would need."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath

from club.base import shell
from club.base.files import read_text
from club.errors import BadInput
from club.rig.containers import Container
from club.stacks.spec import StackSpec
from club.variants.compose.recipes import Recipe
from club.variants.mounts import extra_mounts
from club.variants.resolved import ResolvedVariant
from club.weights.files import gguf_parts

Mounts = Mapping[PurePosixPath, Path]  # the host's path for each path in a container
Use = frozenset[Path]  # files, whole folders and the links on the way to them, spelt as by `entry_of`

_ROOT = PurePosixPath("/")
_THE_HOST: Mounts = {_ROOT: Path("/")}
_MODEL_DIR = PurePosixPath("/models")
_END_OF_PATH = re.compile(r"""[\s=,:;"'\]})]|$""")
_MOST_PATH_CHARS = 1024
_MOST_LINKS = 40
_MOST_ENTRIES = 10_000  # of a folder that is searched for links
_CONFIGURATION = re.compile(r"\.(ya?ml|ini)$")


def use_of_paths(paths: Iterable[Path]) -> Use:
    return _reached(map(PurePosixPath, paths), _THE_HOST)


def use_of_container(container: Container, volume_folders: Mapping[str, str]) -> Use:
    """All that it mounts. Of the two mounts that hold every model, only the files that it names count.

    One is the model folder in a stack from a template. The other is the host's root, which monitoring tools mount.
    """
    sources = {
        PurePosixPath(mount.target): Path(volume_folders.get(mount.volume or "", mount.source))
        for mount in container.mounts
        if mount.source
    }
    words = [*container.entrypoint, *container.command, *container.variables.values()]
    shared = {target for target, source in sources.items() if source == Path("/")}
    if _names_all_its_models(container, words):
        shared.add(_MODEL_DIR)
    entries = set()
    for target, source in sources.items():
        links, end = _follow(PurePosixPath(source), _THE_HOST)
        entries |= links if target in shared else {*links, Path(end)}
    named = _named_paths(words, sources, container.working_dir) if shared else ()
    return frozenset(entries) | _reached(named, sources)


def _names_all_its_models(container: Container, words: Sequence[str]) -> bool:
    """A shell, a script or a configuration file may name files that the command line does not."""
    is_from_template = StackSpec.from_labels(container.labels).context is not None
    works_in_model_dir = PurePosixPath(container.working_dir).is_relative_to(_MODEL_DIR)
    has_script = shell.has_script((*container.entrypoint, *container.command))
    return is_from_template and not (works_in_model_dir or has_script or any(map(_CONFIGURATION.search, words)))


def use_of_arguments(resolved: ResolvedVariant) -> Use:
    """What a variant names besides `resolved.files`, as with `-md` or `--lora`."""
    settings = resolved.settings
    words = [*settings.extra_args, *dict(settings.env).values()]
    if service := resolved.service:
        sources = {PurePosixPath(mount["target"]): Path(mount["source"]) for mount in service.mounts}
        words += [*service.words, *service.variables.values()]
        return _reached(_named_paths(words, sources, service.definition.get("working_dir") or ""), sources)
    sources = {file.target: file.mount for file in resolved.files.values()} | extra_mounts(resolved)
    return _reached(_named_paths(words, sources, ""), sources)


def use_of_recipe(recipe: Recipe, model_dir: Path) -> Use:
    """Its weights, and any others that its compose file mentions. Running Compose on every recipe would be slow."""
    text = ""
    with suppress(BadInput):  # a recipe with no compose file cannot run
        text = re.sub(r"(?m)^\s*#.*", "", read_text(recipe.compose_file))
    folders = [str(source.folder) for source in recipe.sources]
    mentioned = [path for folder in set(folders) - {"/"} for path in re.findall(rf"{re.escape(folder)}[\w./+-]*", text)]
    return use_of_paths(model_dir / path for path in (*folders[:1], *mentioned))


def _named_paths(words: Sequence[str], targets: Iterable[PurePosixPath], working_dir: str) -> Iterator[PurePosixPath]:
    """Every reading of the words as a path in a mount. A wrong reading names nothing, or keeps a file too many."""
    texts = {text for word in words for text in (word, _unescaped(word))}
    for target in targets:
        for text in texts:
            for found in re.finditer(rf"""(?<![^\s/=,:;"'\[]){re.escape(target.name)}(?![\w.-])""", text):
                yield from (PurePosixPath(f"{target}/{rest}") for rest in _beginnings(text[found.end() :]))
    for text in texts if working_dir else ():
        pieces = (text, text.partition("=")[2], *_END_OF_PATH.split(text))
        yield from (PurePosixPath(working_dir, piece) for piece in pieces if piece and not piece.startswith("/"))


def _unescaped(word: str) -> str:
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(word), ensure_ascii=False)
    return word


def _beginnings(text: str) -> list[str]:
    """A space or a comma may end a path, or be part of a name."""
    text = text[:_MOST_PATH_CHARS]
    return [text[: end.start()] for end in _END_OF_PATH.finditer(text)]


def _reached(paths: Iterable[PurePosixPath], sources: Mounts) -> Use:
    """What a program that sees these mounts touches when it opens these paths."""
    mounts = {target: Path(os.path.realpath(source)) for target, source in sources.items()}
    waiting = [part for path in set(paths) for part in gguf_parts(path)]
    entries: set[Path] = set()
    seen = set()
    while waiting:
        links, end = _follow(waiting.pop(), mounts)
        entries |= links
        on_host = _on_host(end, mounts)
        if on_host is None or on_host == Path("/") or end in seen:
            continue
        seen.add(end)
        entries.add(on_host)
        waiting += [end / link.relative_to(on_host) for link in _links_in(on_host)]
    return frozenset(entries)


def _follow(path: PurePosixPath, mounts: Mounts) -> tuple[set[Path], PurePosixPath]:
    """The links on the way, and where they end. In a container, `..` and an absolute link mean its own folders."""
    links: list[Path] = []
    reached = _ROOT
    left = list(path.parts[1:])
    while left and len(links) < _MOST_LINKS:
        name = left.pop(0)
        step = reached.parent if name == ".." else reached / name
        on_host = _on_host(step, mounts)
        if on_host and os.path.islink(on_host):  # noqa: PTH114 - pathlib raises for a word that is too long a name
            links.append(on_host)
            left[:0] = (reached / on_host.readlink()).parts[1:]
            step = _ROOT
        reached = step
    return set(links), reached


def _on_host(path: PurePosixPath, mounts: Mounts) -> Path | None:
    target = next((each for each in (path, *path.parents) if each in mounts), None)
    return mounts[target] / path.relative_to(target) if target else None


def _links_in(folder: Path) -> list[Path]:
    with suppress(ValueError):  # a word may hold what no path can
        walked = (Path(parent, name) for parent, folders, files in os.walk(folder) for name in (*folders, *files))
        return list(filter(os.path.islink, islice(walked, _MOST_ENTRIES)))
    return []
