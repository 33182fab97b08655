"""Takes note of how a variant is asked for, and asks for it in the same way again."""

import shlex
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

import msgspec

from club.backend.options import SwitchOptions
from club.commands.context import Context
from club.commands.resolving import resolve
from club.errors import BadInput, Refused
from club.settings.club3090 import for_model
from club.settings.kubernetes import KubernetesSettings
from club.settings.schema import format_value
from club.stacks.last_run import LastRun, last_run_of
from club.stacks.launch import KeySource, Launch
from club.variants.from_environment import environment_overrides
from club.variants.overrides import Override, from_flags
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant

_CLUSTER_SETTINGS = frozenset(each.name for each in fields(KubernetesSettings))


def resolve_by_hand(
    context: Context, variant: str, flags: tuple[str, ...], options: SwitchOptions
) -> tuple[Resolver, ResolvedVariant, SwitchOptions]:
    """Notes the flags and the environment, since the gateway runs in another shell and another folder."""
    resolver = context.resolver(flags, quiet=True)
    resolved = resolve(context, resolver, variant)
    engines_own = {} if resolved.service else resolved.engine.club3090_variables  # a compose file reads them itself
    variables, _ = environment_overrides(resolver.environment, for_model(resolved.variant.model.name, engines_own))
    unflagged = (*resolver.names.meaning(variant).settings, *variables)
    given = [*(each for each in unflagged if _took_effect(each, resolved)), *from_flags(flags)]
    settings = [(each.key, _as_typed(each)) for each in given if each.key != "api_key"]
    if resolved.settings.api_key is None and resolved.sources["api_key"] == "--set":
        settings.append(("api_key", "none"))
    launch = msgspec.structs.replace(Launch.of(settings, context.secrets), key_source=_key_source(resolved))
    return resolver, resolved, replace(options, launch=launch)


def resolve_as_last_run(
    context: Context, variant: str, flags: tuple[str, ...], options: SwitchOptions, known_keys: Sequence[str]
) -> tuple[Resolver, ResolvedVariant, SwitchOptions]:
    """`flags` are the gateway's. The last run's outrank them, and they are not noted, so that they can change."""
    session = context.session()
    last_run = last_run_of(session, session.read_stacks(), canonical_name(context.resolver(quiet=True), variant))
    if last_run:
        flags = _flags_of_last_run(context, last_run, flags, known_keys)
    resolver = context.resolver(flags, quiet=True)
    resolved = resolve(context, resolver, variant)
    launch = last_run.launch if last_run else Launch()
    launch = msgspec.structs.replace(launch, key_source=launch.key_source or _key_source(resolved))
    return resolver, resolved, replace(options, launch=launch, required_key=last_run.api_key if last_run else None)


def canonical_name(resolver: Resolver, typed: str) -> str:
    """Of a variant, an alias or a recipe. It does not resolve the settings, which may need those of the last run."""
    name = resolver.names.meaning(typed).variant.strip().lower()
    return resolver.recipes.recipe(name).name if resolver.is_recipe(name) else name


def _flags_of_last_run(
    context: Context, last_run: LastRun, gateway_flags: tuple[str, ...], known_keys: Sequence[str]
) -> tuple[str, ...]:
    """Raises Refused."""
    launch = last_run.launch
    by_hand = f"Run `club switch {shlex.quote(last_run.variant)}` by hand."
    if launch.secret_settings:
        message = f"{last_run.variant} last ran with a secret in {' and '.join(launch.secret_settings)}"
        raise Refused("secret_needed", f"{message}, and club does not store secrets.", by_hand)
    flags = (*gateway_flags, *launch.settings)
    try:
        configured = context.resolver(flags, quiet=True).resolve(last_run.variant).settings.api_key
    except BadInput as error:
        raise Refused(error.problem.code, f"{last_run.variant} cannot run as it last did. {error}", by_hand) from None
    # A key that was changed in the configuration is revoked: a client that still has it must not bring it back.
    takes_known_key = launch.key_source == "--set" or (launch.key_source == "configuration" and configured is None)
    if last_run.api_key and takes_known_key and (key := next(filter(last_run.api_key.matches, known_keys), None)):
        return (*flags, f"api_key={key}")
    return flags


def _key_source(resolved: ResolvedVariant) -> KeySource | None:
    if resolved.settings.api_key is None:
        return None
    return "--set" if resolved.sources["api_key"] == "--set" else "configuration"


def _took_effect(variable: Override, resolved: ResolvedVariant) -> bool:
    """A variable is meant for every variant. As a flag, one that does not suit this variant would be an error."""
    if variable.key in _CLUSTER_SETTINGS or variable.key not in resolved.sources:
        return False
    if variable.key == "reasoning_budget" and variable.value() and not resolved.engine.has_server_budget:
        return False
    return variable.key == "env" or resolved.sources[variable.key] == variable.source  # the values of env add up


def _as_typed(override: Override) -> str:
    """So that it means the same from any folder."""
    return format_value(override.value() if isinstance(override.value(), Path) else override.raw)
