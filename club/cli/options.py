"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from club.base.paths import Home
from club.cli import completing, output

if TYPE_CHECKING:
    from club.variants.resolve import Resolver
    from club.variants.resolved import ResolvedVariant

F = TypeVar("F", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
queue_option = click.option("--queue", is_flag=True, help="Wait for another switch to finish instead of refusing.")
now_option = click.option("--now", is_flag=True, help="Do not wait for requests in flight.")
card_option = click.option("--card", metavar="CARDS", help='Judge by these, as in "2x RTX 3090" or "24GB".')
stack_argument = click.argument("stack", required=False, shell_complete=completing.variants)


def temperature(typed: str) -> float:
    """click's own range lets nan through."""
    from club.settings.values import number

    return float(number(0, 2)(str(typed)))


def variant_argument(**options: Any) -> Callable[[F], F]:
    return click.argument("variant", shell_complete=completing.variants, **options)


def settings_options(command: F) -> F:
    env_file = click.option("--env-file", type=click.Path(path_type=Path), help="Read settings from this .env file.")
    assign = click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="KEY=VALUE",
        shell_complete=completing.settings,
        help="Override a setting.",
    )
    return assign(env_file(command))


def resolver(assignments: tuple[str, ...], env_file: Path | None, cards: int | None = None) -> "Resolver":
    from club.settings.environment import Environment
    from club.variants.overrides import from_flags
    from club.variants.resolve import Resolver

    home = Home.locate()
    found = Resolver(home, Environment.here(home, env_file), from_flags(assignments), cards)
    for warning in found.warnings():
        output.warn(warning)
    return found


def resolve(among: "Resolver", variant: str) -> "ResolvedVariant":
    meaning = among.names.meaning(variant)
    resolved = among.resolve(variant)
    if meaning.why:
        output.stderr(f"{variant} is {resolved.variant.name} ({meaning.why}).")
    for warning in resolved.warnings:
        output.warn(warning)
    return resolved
