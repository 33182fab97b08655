"""Options that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from club.cli import output
from club.paths import Home

if TYPE_CHECKING:
    from club.blueprint import Blueprint, Resolver

F = TypeVar("F", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
queue_option = click.option("--queue", is_flag=True, help="Wait for another switch to finish instead of refusing.")
now_option = click.option("--now", is_flag=True, help="Do not wait for requests in flight.")
stack_argument = click.argument("stack", required=False)


def settings_options(command: F) -> F:
    env_file = click.option("--env-file", type=click.Path(path_type=Path), help="Read settings from this .env file.")
    assign = click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override a setting.")
    return assign(env_file(command))


def resolver(assignments: tuple[str, ...], env_file: Path | None) -> "Resolver":
    from club.blueprint import Resolver
    from club.settings.environment import Environment, find_env_file
    from club.settings.overrides import from_flags

    found = Resolver(Home.locate(), Environment(os.environ, env_file or find_env_file()), from_flags(assignments))
    for warning in found.warnings():
        output.warn(warning)
    return found


def resolved(among: "Resolver", variant: str) -> "Blueprint":
    blueprint = among.resolve(variant)
    for warning in blueprint.warnings:
        output.warn(warning)
    return blueprint
