"""From the name that a user typed to a variant with all its settings."""

from club.commands.context import Context
from club.variants.references import secrets_of
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant


def resolve(context: Context, resolver: Resolver, typed: str, card: str | None = None) -> ResolvedVariant:
    """`typed` names a variant, a recipe or a source. `card` stands in for this rig's cards."""
    name = typed
    if not resolver.is_known(typed):
        from club.commands.sources.command import adopt_source

        name = adopt_source(context, resolver, typed, card)
    why = resolver.names.meaning(name).why
    resolved = resolver.resolve(name)
    context.secrets.add(secrets_of(resolved))
    if why:
        context.progress.note(f"{typed} is {resolved.variant.name} ({why}).")
    for warning in (*(() if resolved.service else resolver.file_warnings()), *resolved.warnings):
        context.progress.warn(warning)
    return resolved


def resolve_for_this_machine(context: Context, resolver: Resolver, typed: str) -> ResolvedVariant:
    from club.local.backend import on_cpu_without_driver

    return on_cpu_without_driver(context.session(), resolver, resolve(context, resolver, typed))
