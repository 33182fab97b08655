"""`club rm --forget`: removes the user's own variant files, and what club has noted about those variants."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from club.base import yamlfile
from club.base.paths import is_built_in
from club.errors import BadInput, ClubError, Refused, shorten
from club.stacks.last_run import forget_last_run
from club.stacks.session import Session
from club.variants.catalog import Catalog
from club.variants.resolve import Resolver
from club.variants.saved import forget_settings
from club.variants.schema import VariantFile

_NOTHING_DELETED = "Nothing was deleted."


def own_variant_files(resolver: Resolver, targets: Sequence[str]) -> dict[str, Path]:
    """By variant. Raises unless each target is the user's own, and no variant that stays extends it."""
    paths = resolver.catalog.paths
    own = {name: path for name, path in paths.items() if not is_built_in(path)}
    files = {}
    for target in targets:
        name = target.strip().lower()
        if name not in own:
            if not resolver.is_known(target):
                resolver.catalog.variant(target)  # raises, with suggestions
            message = f"{shorten(target)} is not a variant file of yours, so there is nothing to forget."
            raise BadInput("usage", message, "Leave out --forget to delete its downloads.")
        files[name] = own[name]
    for name in own.keys() - files.keys():
        parent = _parent_of(own[name])
        if parent in files and not resolver.catalog.has_built_in(parent):
            hint = f"Forget {name} too, or change `extends` in {own[name]}."
            raise Refused("variant_in_use", f"{name} extends {parent}.", hint, outcome=_NOTHING_DELETED)
    return files


def _parent_of(path: Path) -> str | None:
    with suppress(ClubError):
        return (yamlfile.load(path).convert(VariantFile).extends or "").lower()
    return None


def refuse_current(session: Session, files: Mapping[str, Path]) -> None:
    """The gateway needs a current stack's variant to bring it back."""
    snapshot = session.read_stacks()
    for stack in snapshot.existing(snapshot.state.current):
        if stack.variant in files:
            hint = f"Switch to another, or run `club down {stack.variant}`."
            raise Refused("variant_in_use", f"{stack.variant} is a current stack.", hint, outcome=_NOTHING_DELETED)


def forget(session: Session, catalog: Catalog, files: Mapping[str, Path]) -> None:
    """A later variant of the same name must not inherit this one's saved settings or last run."""
    for name, path in files.items():
        if not catalog.has_built_in(name):
            forget_settings(session.home, name)
            forget_last_run(session.home, name)
        path.unlink(missing_ok=True)
