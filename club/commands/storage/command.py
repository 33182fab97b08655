"""`club disk` and `club rm`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from club.base.paths import absolute
from club.base.progress import Progress, amount
from club.commands.context import Context
from club.commands.storage import forgetting
from club.commands.storage.files import File, open_for_writing
from club.commands.storage.in_use import use_of_recipe
from club.commands.storage.inventory import Item, Stored, inventory, total_bytes
from club.commands.storage.removal import Kept, RemovalPlan, Wanted, plan_removal, remove, with_freed_bytes
from club.errors import BadInput, ClubError, Problem, Refused, shorten
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant
from club.weights.files import entry_of, gguf_parts
from club.weights.ollama import SOURCE_PREFIX
from club.weights.other_tools import tool_folders


@dataclass(frozen=True)
class DiskUse:
    items: list[Item]  # the largest first
    total_bytes: int  # a file that several items lead to counts once


@dataclass(frozen=True)
class Removal:
    items: list[Item]  # what was deleted, or would be
    kept: list[Kept]
    dry_run: bool
    forgotten: list[Path] = field(default_factory=list)  # the variant files that were deleted, or would be


def disk(context: Context) -> DiskUse:
    found, problems = _inventory(context, context.resolver().for_files_only(), ())
    for problem in problems:
        context.progress.warn(f"What this uses is not known: {problem.message}")
    return DiskUse([stored.item for stored in found], total_bytes(found))


def _inventory(
    context: Context, resolver: Resolver, more: Sequence[ResolvedVariant]
) -> tuple[list[Stored], list[Problem]]:
    """Also returns the problems of the variants whose files cannot be known."""
    variants, problems = resolver.resolve_all()
    recipes = resolver.recipes.read_all(problems)
    uses = {recipe.name: use_of_recipe(recipe, resolver.model_dir_of(recipe)) for recipe in recipes}
    by_name = {resolved.variant.name: resolved for resolved in (*variants, *more)}
    return inventory(context.session(), list(by_name.values()), uses, tool_folders(resolver.environment)), problems


def rm(context: Context, targets: Sequence[str], yes: bool, dry_run: bool, forget: bool = False) -> Removal:
    resolver = context.resolver().for_files_only()
    for target in targets:
        if target.lower().startswith(SOURCE_PREFIX):
            message = f"{shorten(target)} is Ollama's, and club only reads Ollama's folder."
            raise BadInput("usage", message, "`ollama rm` deletes a model there.")
    variant_files = forgetting.own_variant_files(resolver, targets) if forget else {}
    if forget:
        forgetting.refuse_current(context.session(), variant_files)
        targets = [name for name in variant_files if _keep_if_readable(resolver, name)]
    forgotten = list(variant_files.values())
    variants = [resolver.resolve(target) for target in targets if resolver.is_known(target)]

    def complete_inventory() -> list[Stored]:
        found, problems = _inventory(context, resolver, variants)
        if problems:
            message = f"club cannot tell which files every variant uses. {problems[0].message}"
            raise Refused("unreadable_variant", message, problems[0].hint, outcome="Nothing was deleted.")
        return found

    found = complete_inventory()
    wanted = _wanted(found, variants, [target for target in targets if not resolver.is_known(target)])
    proposed = plan_removal(found, wanted, open_for_writing())
    accepted = [] if yes or dry_run else _ask(context.progress, proposed, forgotten)
    if dry_run or not (proposed.doomed or accepted or forgotten):
        return Removal(with_freed_bytes(proposed.doomed), proposed.kept, dry_run, forgotten)
    session = context.session()
    with session.lock("rm", queue=False):
        # A switch or a download may have come while the user was thinking.
        forgetting.refuse_current(session, variant_files)
        wanted = replace(wanted, files=wanted.files | {file.entry for file in accepted})
        plan = plan_removal(complete_inventory(), wanted, open_for_writing())
        doomed, changed = _as_agreed(plan.doomed, proposed.doomed, accepted)
        removed, failed = remove(session, doomed)
        if not failed:  # or the command could not be run again
            forgetting.forget(session, resolver.catalog, variant_files)
    removal = Removal(with_freed_bytes(removed), [*plan.kept, *changed, *failed], dry_run, [] if failed else forgotten)
    if failed:
        more = f" Nor could {len(failed) - 1} more." if len(failed) > 1 else ""
        message = f"{failed[0].name} could not be deleted: {failed[0].why}.{more}"
        outcome = f"The rest was deleted, which freed {amount(sum(item.bytes for item in removal.items))}."
        details = asdict(removal) | ({"outcome": outcome} if removed else {})
        raise ClubError("not_deleted", message, "Fix that, and run the command again.", **details)
    return removal


def _keep_if_readable(resolver: Resolver, name: str) -> bool:
    """A variant with a mistake in it can be forgotten too. It is taken out of the catalog, so it hinders nothing."""
    try:
        resolver.resolve(name)
    except ClubError:
        del resolver.catalog.paths[name]
        return False
    return True


def _wanted(found: Sequence[Stored], variants: Sequence[ResolvedVariant], names: Sequence[str]) -> Wanted:
    typed_entries = {entry_of(absolute(name)) for name in names}
    file_entries = {file.entry for stored in found for file in stored.files}
    items = set()
    files = set()
    for name in names:
        entry = entry_of(absolute(name))
        matching = {stored.item.name for stored in found if _is_called(stored.item, name)}
        if not matching and entry not in file_entries:
            message = f"{shorten(name, 200)} is neither a variant nor anything that `club disk` lists."
            raise BadInput("unknown_variant", message, "Give a name from `club list` or `club disk`.")
        items |= matching
        # The first part of a split GGUF is the name of them all. By itself it is no consent to lose any.
        if not (matching and file_entries.intersection(gguf_parts(entry)) - typed_entries):
            files.add(entry)
    return Wanted(frozenset(each.variant.name for each in variants), frozenset(items), frozenset(files))


def _is_called(item: Item, typed: str) -> bool:
    return entry_of(absolute(item.name)) == entry_of(absolute(typed)) if item.kind == "weights" else item.name == typed


def _ask(progress: Progress, plan: RemovalPlan, variant_files: Sequence[Path]) -> list[File]:
    """Returns the offered files, if the user agrees to those too."""
    lines = [f"  {'variant':>8}  {path}\n" for path in variant_files]
    for stored in plan.doomed:
        lines += [_line(file.own_bytes, file.path) for file in stored.files] or [
            _line(stored.item.bytes, stored.item.name)
        ]
    if lines and not progress.confirm(f"{''.join(lines)}Delete these?", default=False, if_unattended=False):
        names = [*map(str, variant_files), *(stored.item.name for stored in plan.doomed)]
        message = f"Nothing was deleted. It would delete: {', '.join(names)}."
        raise Refused("not_confirmed", message, "Add --yes to delete without being asked.", outcome="")
    offered = "".join(_line(file.own_bytes, file.path) for file in plan.offered)
    question = f"{offered}club did not download these, and may not be able to get them back. Delete them?"
    return plan.offered if offered and progress.confirm(question, default=False, if_unattended=False) else []


def _line(size: int, name: object) -> str:
    return f"  {amount(size):>8}  {name}\n"


def _as_agreed(
    doomed: Sequence[Stored], proposed: Sequence[Stored], accepted: Sequence[File]
) -> tuple[list[Stored], list[Kept]]:
    agreed_names = {stored.item.name for stored in proposed}
    agreed_files = {*accepted, *(file for stored in proposed for file in stored.files)}
    going = []
    changed = []
    for stored in doomed:
        files = tuple(file for file in stored.files if file in agreed_files)
        changed += [Kept(str(file.path), "it changed meanwhile") for file in stored.files if file not in agreed_files]
        if files or (stored.item.kind != "weights" and stored.item.name in agreed_names):
            going.append(replace(stored, files=files))
    return going, changed
