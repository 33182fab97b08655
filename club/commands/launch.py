"""Takes note of how a variant is asked for, and asks for it in the same way again.

The user's files are read afresh each time. Only what was given for the one command is noted: its --set flags, unless
they were saved, and the process's own variables.
"""

import os
import shlex
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

import msgspec

from club.backend.options import SwitchOptions
from club.base.secrets import HIDDEN, Secrets, find_secrets
from club.commands.context import Context
from club.commands.resolving import resolve
from club.errors import BadInput, Refused
from club.rig.compose_project import variable_names
from club.settings.club3090 import for_model
from club.settings.environment import Environment
from club.settings.kubernetes import KubernetesSettings
from club.settings.schema import format_value
from club.stacks.last_run import LastRun, last_run_of
from club.stacks.launch import Given, KeyHash, KeySource, Launch
from club.variants.from_environment import environment_overrides
from club.variants.overrides import Override, from_flags
from club.variants.references import secrets_of
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant

_CLUSTER_SETTINGS = frozenset(each.name for each in fields(KubernetesSettings))


def resolve_by_hand(
    context: Context, variant: str, flags: tuple[str, ...], options: SwitchOptions, save: bool
) -> tuple[Resolver, ResolvedVariant, SwitchOptions]:
    """Notes the flags and the environment, since the gateway runs in another shell and another folder."""
    resolver = context.resolver(flags, quiet=True)
    resolved = resolve(context, resolver, variant)
    _refuse_public_key(resolved)
    environment = resolver.environment
    engines_own = {} if resolved.service else resolved.engine.club3090_variables  # a compose file reads them itself
    shell = Environment(environment.of_process, checkout=environment.checkout)
    variables, _ = environment_overrides(shell, for_model(resolved.variant.model.name, engines_own))
    unflagged = (*resolver.names.meaning(variant).settings, *variables)
    given = [*(each for each in unflagged if _took_effect(each, resolved)), *(() if save else from_flags(flags))]
    settings = [_noted_setting(each, context.secrets) for each in given if each.key != "api_key"]
    if resolved.settings.api_key is None and resolved.sources["api_key"] == "--set":
        settings.append(Given("api_key", "none"))
    launch = Launch(
        source=_noted_source(resolved, context.secrets),
        settings=tuple(settings),
        variables=_noted_variables(resolved, environment),
        env_files=tuple(map(str, environment.files)),
        checkout=str(environment.checkout) if environment.checkout else None,
        key_source=_key_source(resolved),
    )
    return resolver, resolved, replace(options, launch=launch)


def resolve_as_last_run(
    context: Context, variant: str, flags: tuple[str, ...], options: SwitchOptions, known_keys: Sequence[str]
) -> tuple[Resolver, ResolvedVariant, SwitchOptions]:
    """`flags` are the gateway's. The last run's outrank them, and they are not noted, so that they can change."""
    session = context.session()
    last_run = last_run_of(session, session.read_stacks(), canonical_name(context.resolver(quiet=True), variant))
    if last_run:
        resolver, launch = _replay(context, last_run, flags, known_keys)
    else:
        resolver, launch = context.resolver(flags, quiet=True), Launch()
    resolved = resolve(context, resolver, variant)
    launch = msgspec.structs.replace(launch, key_source=launch.key_source or _key_source(resolved))
    return resolver, resolved, replace(options, launch=launch, required_key=last_run.api_key if last_run else None)


def canonical_name(resolver: Resolver, typed: str) -> str:
    """Of a variant, an alias or a recipe. It does not resolve the settings, which may need those of the last run."""
    name = resolver.names.meaning(typed).variant.strip().lower()
    return resolver.recipes.recipe(name).name if resolver.is_recipe(name) else name


def environment_of(context: Context, launch: Launch, known_keys: Sequence[str] = ()) -> Environment:
    """This process's, with the variables and the .env files of `launch`. A secret that is not at hand is unset."""
    own = context.environment()
    variables: dict[str, str | None] = dict(os.environ)
    for each in launch.variables:
        at_hand = (os.environ.get(each.name), own.get(each.name), *known_keys)
        variables[each.name] = each.hash.find_in(at_hand) if each.hash else each.value
    noted = [Path(file) for file in launch.env_files]
    files = [file for file in own.files if file not in noted] + [file for file in noted if file.is_file()]
    checkout = Path(launch.checkout) if launch.checkout and Path(launch.checkout).is_dir() else own.checkout
    environment = Environment({name: value for name, value in variables.items() if value is not None}, files, checkout)
    context.secrets.add(environment.secrets)
    return environment


def _replay(
    context: Context, last_run: LastRun, gateway_flags: tuple[str, ...], known_keys: Sequence[str]
) -> tuple[Resolver, Launch]:
    """Raises Refused."""
    launch = last_run.launch
    try:
        environment = environment_of(context, launch, known_keys)
        if launch.is_inferred:
            launch = _without_configured(last_run, context.resolver(quiet=True, environment=environment))
        flags = (*gateway_flags, *_flags_with_secrets(last_run.variant, launch, gateway_flags, environment))
        resolver = context.resolver(flags, quiet=True, environment=environment)
        configured = resolver.resolve(last_run.variant).settings.api_key
    except BadInput as error:
        message = f"{last_run.variant} cannot run as it last did. {error}"
        raise Refused(error.problem.code, message, _by_hand(last_run.variant)) from None
    # A key that was changed in the configuration is revoked: a client that still has it must not bring it back.
    was_flag = launch.key_source == "--set" and not launch.is_inferred
    takes_known_key = was_flag or (launch.key_source is not None and configured is None)
    if last_run.api_key and takes_known_key and (key := last_run.api_key.find_in(known_keys)):
        resolver = context.resolver((*flags, f"api_key={key}"), quiet=True, environment=environment)
    return resolver, launch


def _flags_with_secrets(
    variant: str, launch: Launch, gateway_flags: tuple[str, ...], environment: Environment
) -> list[str]:
    """Raises Refused unless the gateway has each secret itself, those in a compose file's variables too."""
    at_hand = [*environment_overrides(environment, {})[0], *from_flags(gateway_flags)]
    missing = [each.name for each in launch.variables if each.hash and each.name not in environment.of_process]
    flags = []
    for each in launch.settings:
        candidates = (_as_typed(override) for override in at_hand if override.key == each.name)
        value = each.hash.find_in(candidates) if each.hash else each.value
        if value is None:
            missing.append(each.name)
        flags.append(f"{each.name}={value}")
    if missing:
        message = f"{variant} last ran with a secret in {' and '.join(missing)}, and club does not store secrets."
        raise Refused("secret_needed", message, f"{_by_hand(variant)} Or start the gateway with the same variable.")
    return flags


def _without_configured(last_run: LastRun, resolver: Resolver) -> Launch:
    """Leaves to the user's files what they set. Where they differ, either a flag outranked them or they were edited."""
    resolved = resolver.resolve(last_run.variant)
    for each in last_run.launch.settings:
        if each.name in resolved.overridden:
            typed = format_value(getattr(resolved.settings, each.name), each.name)
            value = Secrets(secrets_of(resolved)).hide_in_setting(typed)
            if each.value != (None if HIDDEN in value else value):
                message = f"{last_run.variant} last ran with another {each.name} than your settings give."
                raise Refused("last_run_unknown", message, _by_hand(last_run.variant))
    settings = tuple(each for each in last_run.launch.settings if each.name not in resolved.overridden)
    return msgspec.structs.replace(last_run.launch, settings=settings)


def _by_hand(variant: str) -> str:
    return f"Run `club switch {shlex.quote(variant)}` by hand."


def _refuse_public_key(resolved: ResolvedVariant) -> None:
    """Such a key protects nothing, and hiding it would hide the name too."""
    settings = resolved.settings
    own_key = resolved.service.flag("--api-key") if resolved.service else None
    keys = Secrets([settings.api_key.value if settings.api_key else None, own_key])
    public = {"served_names": " ".join(settings.served_names), "the variant's name": resolved.variant.name}
    public |= {"image": settings.image, "weights": settings.weights or ""}
    for where, text in public.items():
        if keys.hide(text) != Secrets().hide(text):
            message = f"The API key is also in {where}, which is no secret."
            raise BadInput("bad_setting", message, "Choose another key, such as one from `openssl rand -hex 16`.")


def _noted_source(resolved: ResolvedVariant, secrets: Secrets) -> str | None:
    """So that it means the same from any folder."""
    typed = resolved.variant.typed
    return typed and secrets.hide_in_setting(str(Path(typed).absolute()) if Path(typed).exists() else typed)


def _noted_setting(override: Override, secrets: Secrets) -> Given:
    value = _as_typed(override)
    is_secret = HIDDEN in secrets.hide_in_setting(value)
    return Given(override.key, hash=KeyHash.of(value)) if is_secret else Given(override.key, value)


def _noted_variables(resolved: ResolvedVariant, environment: Environment) -> tuple[Given, ...]:
    if not resolved.service:
        return ()
    shell = environment.of_process
    secrets = Secrets(secrets_of(resolved))
    in_container = resolved.service.variables
    passed_on = (
        name
        for name in resolved.service.definition.get("environment") or ()
        if in_container.get(name) == shell.get(name)
    )
    noted = []
    for name in sorted({*variable_names(resolved.service.paths), *passed_on}):
        value = shell.get(name)
        if value and (find_secrets({name: value}) or HIDDEN in secrets.hide_all(secrets.hide_in_setting(value))):
            noted.append(Given(name, hash=KeyHash.of(value)))
        else:
            noted.append(Given(name, value))
    return tuple(noted)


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
