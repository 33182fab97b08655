"""list, show and render. None of them needs a GPU, Docker or weights."""

import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from club.blueprint import Blueprint, Resolver
from club.cli import output
from club.cli.options import json_option, resolved, resolver, settings_options
from club.errors import BadInput, ClubError
from club.settings.schema import FIELDS, spelled


@click.command("list")
@settings_options
@json_option
def list_variants(assignments: tuple[str, ...], env_file: Path | None, as_json: bool) -> None:
    """List the variants: what each is for, and whether it is downloaded or running."""
    from club.weights.check import weights_problems

    among = resolver(assignments, env_file)
    blueprints, problems = _all_blueprints(among)
    running = _running_variants(among)
    variants = [
        {
            "name": blueprint.variant.name,
            "engine": blueprint.engine.name,
            "context": blueprint.settings.context,
            "model": blueprint.variant.model.name,
            "summary": blueprint.variant.summary,
            "cards": 0 if blueprint.settings.on_cpu else blueprint.settings.cards,
            "downloaded": not weights_problems(blueprint),
            "running": blueprint.variant.name in running,
        }
        for blueprint in blueprints
    ]
    data = {"variants": variants, "problems": [asdict(error.problem) for error in problems]}
    output.result(as_json, data, lambda: _print_variants(variants))


def _all_blueprints(among: Resolver) -> tuple[list[Blueprint], list[ClubError]]:
    blueprints, errors = [], {}
    for name in among.catalog.paths:
        try:
            blueprints.append(among.resolve(name))
        except BadInput as error:
            errors[str(error)] = error
    if not blueprints:
        raise next(iter(errors.values()))
    for bad in errors.values():
        output.warn(f"{bad} {bad.problem.hint}")
    return blueprints, list(errors.values())


def _running_variants(among: Resolver) -> set[str]:
    from club.rig.daemon import Daemon
    from club.switching.stack import find_stacks

    with suppress(ClubError):
        return {stack.variant for stack in find_stacks(Daemon(), among.home).values() if stack.container.is_up}
    return set()


def _print_variants(variants: list[dict[str, Any]]) -> None:
    rows = [
        [
            ("* " if variant["running"] else "  ") + variant["name"],
            f"{variant['context']:>7,}",
            str(variant["cards"] or "CPU"),
            "yes" if variant["downloaded"] else "no",
            variant["summary"],
        ]
        for variant in variants
    ]
    output.columns([["  VARIANT", "CONTEXT", "CARDS", "ON DISK", "FOR"], *rows])
    if any(variant["running"] for variant in variants):
        output.say("\n* is running.")


@click.command()
@click.argument("variant")
@settings_options
@json_option
def show(variant: str, assignments: tuple[str, ...], env_file: Path | None, as_json: bool) -> None:
    """Show every setting of VARIANT, and where its value came from."""
    blueprint = resolved(resolver(assignments, env_file), variant)
    values = {key: getattr(blueprint.settings, key) for key in blueprint.sources}
    settings = {
        key: {
            "value": dict(value) if key == "env" else value,
            "source": blueprint.sources[key],
            "meaning": _meaning(key),
        }
        for key, value in values.items()
    }
    about = blueprint.variant

    def for_people() -> None:
        output.say(f"{about.name}: {about.summary}")
        output.say(f"{about.model.name} on {blueprint.engine.title}. Gates: {', '.join(about.gates)}.\n")
        rows = [[key, spelled(value), blueprint.sources[key]] for key, value in values.items()]
        output.columns([["SETTING", "VALUE", "FROM"], *rows])

    data = {"variant": about.name, "engine": blueprint.engine.name, "gates": about.gates, "settings": settings}
    output.result(as_json, data, for_people)


def _meaning(key: str) -> str:
    return str(FIELDS[key].metadata["meaning"])


@click.command()
@click.argument("variant")
@click.option(
    "-o", "--output", "folder", type=click.Path(path_type=Path), metavar="DIR", help="Write DIR/compose.yaml."
)
@settings_options
@json_option
def render(
    variant: str, folder: Path | None, assignments: tuple[str, ...], env_file: Path | None, as_json: bool
) -> None:
    """Print a compose file for VARIANT that works by hand. club does not manage what you start from it."""
    from club.files import write_text
    from club.render.compose import FILE_NAME, is_rendered
    from club.render.compose import render as rendered

    among = resolver(assignments, env_file)
    blueprint = resolved(among, variant)
    text = rendered(blueprint, among.home, _cards_for(blueprint), managed=False)
    path = folder and folder / FILE_NAME
    if path and path.exists() and not is_rendered(path):
        raise BadInput("would_overwrite", f"{path} exists, and club did not write it.", "Move it, or use another DIR.")
    if path:
        write_text(path, text)
    data = {"variant": blueprint.variant.name, "compose": text, "path": path}
    output.result(as_json, data, lambda: output.say(f"Wrote {path}") if path else output.write(sys.stdout, text))


def _cards_for(blueprint: Blueprint) -> list[str]:
    """UUIDs where the cards can be read, since indices can change at a reboot."""
    from club.rig.cards import read_cards
    from club.switching import plan

    settings = blueprint.settings
    if settings.on_cpu:
        return []
    try:
        cards = read_cards()
    except ClubError:
        cards = None
    candidates = plan.allowed(cards, settings.gpu) if cards else []
    if len(candidates) >= settings.cards:
        return [room.card.uuid for room in plan.choose(plan.rooms(candidates, {}), settings.cards, 0)]
    indices = [str(index) for index in range(settings.cards)]
    return indices if settings.gpu == ("auto",) else list(settings.gpu[: settings.cards])
