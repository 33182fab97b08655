"""`club switch`, `club rollback` and `club down`, on either backend, and their record in the history."""

from dataclasses import replace
from typing import Any

from club.backend.interface import Backend, DownResult
from club.backend.options import SwitchOptions, SwitchResult
from club.commands.context import Context, SettingsArgument, as_flags
from club.commands.history import PendingEvent, recorded
from club.commands.launch import resolve_as_last_run, resolve_by_hand
from club.errors import BadInput
from club.settings.schema import format_value
from club.stacks.overrides import overrides_of
from club.variants.overrides import from_flags
from club.variants.resolved import ResolvedVariant
from club.variants.saved import save_settings, storable


def switch(
    context: Context, backend: Backend, variant: str, settings: SettingsArgument, options: SwitchOptions, save: bool
) -> SwitchResult:
    flags = as_flags(settings)
    if terms := options.gateway_terms:
        resolver, resolved, options = resolve_as_last_run(context, variant, flags, options, terms.known_keys)
    else:
        resolver, resolved, options = resolve_by_hand(context, variant, flags, options, save)
    options = replace(options, force=resolver.environment.is_on("FORCE") or options.force)
    resolved = backend.adapt(resolver, resolved, options)
    to_save = _settings_to_save(resolved, settings) if save else {}
    _note_overrides(context, resolved)
    overrides = overrides_of(resolved) | backend.history_settings(())
    event = PendingEvent(resolved.variant.name, settings=overrides, is_wanted=not options.dry_run)
    with recorded(context, "switch", event):
        result = event.take(backend.switch(resolver, resolved, options))
    if to_save and not result.dry_run:
        path = save_settings(context.home, result.variant, to_save)
        return replace(result, notes=[*result.notes, f"Saved {', '.join(to_save)} in {path}."])
    return result


def _note_overrides(context: Context, resolved: ResolvedVariant) -> None:
    for key in resolved.overridden:
        value = context.secrets.hide_in_setting(format_value(getattr(resolved.settings, key), key))
        context.progress.note(f"{key} = {value} (from {resolved.sources[key]})")


def _settings_to_save(resolved: ResolvedVariant, settings: SettingsArgument) -> dict[str, Any]:
    if resolved.variant.typed:
        raise BadInput("usage", "--save needs a variant.", "Use `club add` with the same source and --set flags.")
    if not settings:
        raise BadInput("usage", "--save has nothing to save.", "Add --set KEY=VALUE.")
    return storable(from_flags(as_flags(settings)))


def rollback(context: Context, backend: Backend, stack: str | None, options: SwitchOptions) -> SwitchResult:
    with recorded(context, "rollback", PendingEvent(settings=backend.history_settings(()))) as event:
        result = event.take(backend.rollback(stack, options))
        event.settings = backend.history_settings([each.variant for each in result.stacks])
    return result


def down(context: Context, backend: Backend, stack: str | None, options: SwitchOptions) -> DownResult:
    with recorded(context, "down", PendingEvent(stack or "", settings=backend.history_settings(()))) as event:
        result = backend.down(stack, options)
        event.variant = " and ".join(result.removed)
        event.is_wanted = bool(result.removed)
    return result
