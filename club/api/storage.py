"""`club disk` and `club rm`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from club.api.context import Context
from club.api.listing import read_recipes, resolve_all
from club.base.paths import absolute
from club.base.progress import amount
from club.errors import BadInput, Refused, shorten
from club.storage.inventory import Item, inventory
from club.storage.removal import Kept, plan_removal, remove
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant


@dataclass(frozen=True)
class DiskUse:
    items: list[Item]  # the largest first


@dataclass(frozen=True)
class Removal:
    items: list[Item]  # what was deleted, or would be
    kept: list[Kept]
    dry_run: bool


def disk(context: Context) -> DiskUse:
    return DiskUse(_items(context, context.resolver(), ()))


def _items(context: Context, resolver: Resolver, more: Sequence[ResolvedVariant]) -> list[Item]:
    variants, problems = resolve_all(resolver)
    recipes = read_recipes(resolver, problems)
    for problem in problems:
        context.progress.warn(f"What this uses is not known: {problem.message}")
    names = {resolved.variant.name for resolved in variants}
    items = inventory(context.session(), [*variants, *(each for each in more if each.variant.name not in names)])
    folders = {each.name: resolver.model_dir_of(each) / each.sources[0].folder for each in recipes if each.size_bytes}

    def with_recipes(item: Item) -> Item:
        sharing = [name for name, folder in folders.items() if Path(item.name).is_relative_to(folder)]
        return replace(item, used_by=sorted({*item.used_by, *sharing}))

    return list(map(with_recipes, items))


def rm(context: Context, targets: Sequence[str], yes: bool, dry_run: bool) -> Removal:
    resolver = context.resolver()
    variants = [resolver.resolve(target) for target in targets if resolver.is_known(target)]
    others = [target for target in targets if not resolver.is_known(target)]

    def plan() -> tuple[list[Item], list[Kept]]:
        items = _items(context, resolver, variants)
        return plan_removal(
            items, [each.variant.name for each in variants], [_item_name(items, each) for each in others]
        )

    doomed, kept = plan()
    if dry_run or not doomed:
        return Removal(doomed, kept, dry_run)
    listed = "".join(f"  {amount(item.bytes):>8}  {item.name}\n" for item in doomed)
    if not (yes or context.progress.confirm(f"{listed}Delete these?", default=False, if_unattended=False)):
        message = f"Nothing was deleted. It would delete: {', '.join(item.name for item in doomed)}."
        raise Refused("not_confirmed", message, "Add --yes to delete without being asked.", outcome="")
    session = context.session()
    with session.lock("rm", queue=False):
        agreed = {item.name for item in doomed}
        doomed, kept = plan()  # a switch may have come while the user was thinking
        doomed = [item for item in doomed if item.name in agreed]
        for item in doomed:
            remove(session, item)
    return Removal(doomed, kept, dry_run)


def _item_name(items: Sequence[Item], typed: str) -> str:
    for item in items:
        if item.name in (typed, str(absolute(typed))):
            return item.name
    message = f"{shorten(typed, 200)} is neither a variant nor anything that `club disk` lists."
    raise BadInput("unknown_variant", message, "Give a name from `club list` or `club disk`.")
