"""`club fit`, for one variant or for several that are to run at once."""

from collections.abc import Sequence
from dataclasses import replace

from club.commands.context import Context, SettingsArgument, as_flags
from club.commands.resolving import resolve
from club.errors import BadInput
from club.fit.driver import cuda_problem
from club.fit.gpus import GpuSnapshot
from club.fit.named_cards import as_cards, named_cards
from club.fit.report import FitReport, fit_report
from club.fit.rig_facts import RigFacts, read_image, read_rig, switch_command
from club.fit.together import JointFit, fit_together
from club.settings.command import SwitchCommand
from club.stacks.session import Session
from club.variants.overrides import from_flags
from club.variants.resolved import ResolvedVariant

_MOST_VARIANTS = 32
_WHICH_MODEL = ("model_dir", "weights", "task", "image", "served_names")  # these decide which other settings apply


def fit(context: Context, variant: str, card: str | None, settings: SettingsArgument) -> FitReport:
    resolver = context.resolver(settings, _count(card), quiet=True)
    resolved = resolve(context, resolver, variant, card)
    session = context.session(settings=settings)
    rig = _read_rig(session, card, resolver.pinned_variants())
    command = _command(session, rig, resolved)
    return fit_report(resolved, rig, card or resolver.environment.get("CLUB3090_CARD"), command)


def fit_several(context: Context, variants: Sequence[str], card: str | None, settings: SettingsArgument) -> JointFit:
    if len(variants) > _MOST_VARIANTS:
        raise BadInput("usage", f"One plan takes up to {_MOST_VARIANTS} variants.", "Name fewer.")
    with_flags = _resolve_each(context, variants, card, as_flags(settings))
    names = [resolved.variant.name for resolved, _ in with_flags]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise BadInput("usage", f"{repeated} is named twice.", "Name each variant once.")
    rig = _read_rig(context.session(), card)
    commands = [(resolved, _command(context.session(settings=flags), rig, resolved)) for resolved, flags in with_flags]
    if named := card or context.environment().get("CLUB3090_CARD"):
        return fit_together(commands, GpuSnapshot(as_cards(named)), rig.history)
    pinned_ports = [stack.port for stack in rig.stacks if stack.spec.pin and stack.variant not in names]
    return fit_together(commands, rig.gpus_for(names), rig.history, rig.ram, pinned_ports)


def _resolve_each(
    context: Context, variants: Sequence[str], card: str | None, flags: tuple[str, ...]
) -> list[tuple[ResolvedVariant, list[str]]]:
    """Each with its flags. `context` is for the chat models, and any other setting for those that have it.

    A flag that would be for none of them is given to all, so that it takes effect or is refused.
    """
    keys = {flag: override.key for flag, override in zip(flags, from_flags(flags), strict=True)}
    resolver = context.resolver([flag for flag in flags if keys[flag] in _WHICH_MODEL], _count(card), quiet=True)
    found = [resolve(context, resolver, typed, card) for typed in variants]

    def is_for(resolved: ResolvedVariant, key: str) -> bool:
        return resolved.settings.task == "chat" if key == "context" else key in resolved.sources

    with_flags = []
    for resolved in found:
        own = [flag for flag in flags if is_for(resolved, keys[flag]) or not any(is_for(o, keys[flag]) for o in found)]
        with_flags.append((resolver.with_flags(from_flags(tuple(own))).resolve(resolved.asked_as), own))
    return with_flags


def _count(card: str | None) -> int | None:
    return None if card is None else len(named_cards(card))


def _read_rig(session: Session, card: str | None, pinned_variants: Sequence[ResolvedVariant] = ()) -> RigFacts:
    rig = read_rig(session, pinned_variants=pinned_variants)
    return replace(rig, gpus=GpuSnapshot()) if card else rig  # another rig, whose driver is not known


def _command(session: Session, rig: RigFacts, resolved: ResolvedVariant) -> SwitchCommand:
    """The switch to it. Warns if the driver is too old for its image."""
    image = read_image(session, rig, resolved.settings.image)
    if too_old := cuda_problem(resolved, image, rig.gpus.cards):
        session.progress.warn(f"{too_old.message} {too_old.hint}")
    return switch_command(session, rig, resolved, image)
