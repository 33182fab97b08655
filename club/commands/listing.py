"""`club list`."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from club.backend.options import Address, addresses
from club.commands.context import Context, SettingsArgument
from club.commands.speed.runs import latest_speeds
from club.errors import Problem
from club.fit.driver import cuda_problem
from club.fit.facts import weights_bytes
from club.fit.forecast import Verdict
from club.fit.report import place, verdict
from club.fit.rig_facts import read_image, read_rig
from club.variants.compose.recipes import Recipe
from club.variants.file_checks import looks_downloaded
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant


@dataclass(frozen=True)
class VariantSummary:
    name: str
    engine: str
    context: int
    model: str
    summary: str
    cards: int  # 0 for the CPU
    fits: Verdict | None  # None for the CPU, or without cards to go by
    downloaded: bool
    running: bool
    size_bytes: int | None  # of the weights
    decode_tps: float | None = None  # on prose, in the latest run of `club speed`
    needs_newer_driver: bool = False  # for its image
    task: str = "chat"


@dataclass(frozen=True)
class RecipeSummary:
    """As club-3090's catalog gives it."""

    name: str
    engine: str
    context: int
    model: str
    status: str
    note: str
    cards: int
    downloaded: bool
    running: bool
    size_bytes: int | None
    decode_tps: float | None = None


@dataclass(frozen=True)
class Recommendation:
    purpose: str
    variant: str


@dataclass(frozen=True)
class VariantList:
    variants: list[VariantSummary]  # GPU variants first, by model
    problems: list[Problem]  # of variant files that cannot be read
    recommended: list[Recommendation]
    recipes: list[RecipeSummary]  # from club-3090's checkout, without the deprecated ones
    stacks: list[Address]  # those that run, also from a source that is no variant


def list_variants(context: Context, card: str | None, settings: SettingsArgument) -> VariantList:
    resolver = context.resolver(settings)
    found, problems = resolver.resolve_all()
    recipes = resolver.recipes.read_all(problems)
    for problem in problems:
        context.progress.warn(f"{problem.message} {problem.hint}")
    session = context.session()
    rig = read_rig(session)
    image_of = cache(partial(read_image, session, rig))
    named_cards = card or resolver.environment.get("CLUB3090_CARD")
    running = {stack.variant for stack in rig.snapshot.running}
    speeds = latest_speeds(context.home)
    on_disk: dict[Path, bool] = {}  # most variants share their files

    def needs_newer_driver(resolved: ResolvedVariant) -> bool:
        if card or resolved.settings.on_cpu or not rig.gpus.cards:  # `card` asks about another rig
            return False
        return cuda_problem(resolved, image_of(resolved.settings.image), rig.gpus.cards) is not None

    def summarise(resolved: ResolvedVariant) -> VariantSummary:
        for file in resolved.files.values():
            if file.path not in on_disk:
                on_disk[file.path] = looks_downloaded(file)
        return VariantSummary(
            name=resolved.variant.name,
            engine=resolved.engine.name,
            context=resolved.settings.context or place(resolved, rig).settle(resolved).settings.context,
            model=resolved.variant.model.name,
            summary=resolved.variant.summary,
            cards=0 if resolved.settings.on_cpu else resolved.settings.cards,
            fits=verdict(resolved, rig, named_cards),
            downloaded=all(on_disk[file.path] for file in resolved.files.values()),
            running=resolved.variant.name in running,
            size_bytes=weights_bytes(resolved.weights) or None,
            decode_tps=speeds.get(resolved.variant.name),
            needs_newer_driver=needs_newer_driver(resolved),
            task=resolved.settings.task,
        )

    variants = sorted(map(summarise, found), key=lambda each: (not each.cards, each.model.lower(), each.cards))
    return VariantList(
        variants,
        problems,
        _recommend(resolver, variants),
        [_summarise(resolver, each, running, speeds) for each in recipes],
        addresses(rig.snapshot.running),
    )


def _summarise(resolver: Resolver, recipe: Recipe, running: set[str], speeds: dict[str, float]) -> RecipeSummary:
    return RecipeSummary(
        name=recipe.name,
        engine=recipe.engine,
        context=recipe.context,
        model=recipe.model,
        status=recipe.status,
        note=recipe.note,
        cards=recipe.cards,
        downloaded=recipe.is_downloaded(resolver.model_dir_of(recipe)),
        running=recipe.name in running,
        size_bytes=recipe.size_bytes,
        decode_tps=speeds.get(recipe.name),
    )


def _recommend(resolver: Resolver, variants: list[VariantSummary]) -> list[Recommendation]:
    verdicts = {variant.name: variant.fits for variant in variants if not variant.needs_newer_driver}
    recommended = []
    for purpose, candidates in resolver.names.recommended.items():
        usable = [name for wanted in ("fits", "tight") for name in candidates if verdicts.get(name) == wanted]
        if usable:
            recommended.append(Recommendation(purpose, usable[0]))
    return recommended
