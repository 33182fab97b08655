"""show and render. Neither needs a GPU, Docker or weights."""

from pathlib import Path

import click

from club.cli import output
from club.cli.options import json_option, resolve, resolver, settings_options, variant_argument
from club.engines.settings import FIELDS
from club.errors import BadInput, ClubError
from club.settings.schema import format_value
from club.settings.values import AUTO_CONTEXT
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant


@click.command()
@variant_argument()
@settings_options
@json_option
def show(variant: str, assignments: tuple[str, ...], env_file: Path | None, as_json: bool) -> None:
    """Show every setting of VARIANT, and where its value came from."""
    resolved = resolve(resolver(assignments, env_file), variant)
    values = {key: getattr(resolved.settings, key) for key in resolved.sources}
    settings = {
        key: {
            "value": dict(value) if key == "env" else "auto" if (key, value) == ("context", AUTO_CONTEXT) else value,
            "source": resolved.sources[key],
            "meaning": _meaning(key),
        }
        for key, value in values.items()
    }
    about = resolved.variant

    def for_people() -> None:
        output.stdout(f"{about.name}: {about.summary}")
        output.stdout(f"{about.model.name} on {resolved.engine.title}. Gates: {', '.join(about.gates)}.\n")
        rows = [[key, format_value(value, key), resolved.sources[key]] for key, value in values.items()]
        output.columns([["SETTING", "VALUE", "FROM"], *rows])

    data = {"variant": about.name, "engine": resolved.engine.name, "gates": about.gates, "settings": settings}
    output.result(as_json, data, for_people)


def _meaning(key: str) -> str:
    return str(FIELDS[key].metadata["meaning"])


@click.command()
@variant_argument()
@click.option(
    "-o", "--output", "folder", type=click.Path(path_type=Path), metavar="DIR", help="Write DIR/compose.yaml."
)
@settings_options
@json_option
def render(
    variant: str, folder: Path | None, assignments: tuple[str, ...], env_file: Path | None, as_json: bool
) -> None:
    """Print a compose file for VARIANT that works by hand. club does not manage what you start from it."""
    from club.base.files import write_text
    from club.base.paths import COMPOSE_FILE
    from club.variants.card_variables import card_mask
    from club.variants.render import is_rendered
    from club.variants.render import render as rendered

    among = resolver(assignments, env_file)
    resolved = resolve(among, variant)
    if resolved.settings.context == AUTO_CONTEXT:
        resolved = _settled(resolved, among)
    cards = _cards_for(resolved)
    mask = card_mask(resolved, [index for index in cards.values() if index is not None])
    text = rendered(resolved, among.home, list(cards), variables=mask)
    path = folder and folder / COMPOSE_FILE
    if path and path.exists() and not is_rendered(path):
        raise BadInput("would_overwrite", f"{path} exists, and club did not write it.", "Move it, or use another DIR.")
    if path:
        write_text(path, text)
    data = {"variant": resolved.variant.name, "compose": text, "path": path}
    output.result(as_json, data, lambda: output.stdout(f"Wrote {path}") if path else output.document(text))


def _settled(resolved: ResolvedVariant, among: Resolver) -> ResolvedVariant:
    from club.fit.outlook import Outlook
    from club.fit.report import fit_report

    outlook, named = Outlook(among.home), among.environment.get("CLUB3090_CARD")
    if named and not resolved.settings.on_cpu and (context := fit_report(resolved, outlook, named).context):
        return resolved.with_context(context)
    placement = outlook.placement(resolved)
    for problem in placement.problems:
        hint = "Give a number: `club fit VARIANT --card CARDS` tells the largest."
        raise BadInput("bad_setting", f"context=auto needs the cards. {problem.message}", hint)
    return placement.settled(resolved)


def _cards_for(resolved: ResolvedVariant) -> dict[str, int | None]:
    """Each with its index. They are named by UUID where they can be read, since indices can change at a reboot."""
    from club.fit import choice
    from club.rig.cards import read_cards

    settings = resolved.settings
    if settings.on_cpu:
        return {}
    try:
        cards = read_cards()
    except ClubError:
        cards = None
    candidates = choice.allowed(cards, settings.gpu) if cards else []
    if len(candidates) >= settings.cards:
        return {
            room.card.uuid: room.card.index
            for room in choice.choose(choice.after_stop(candidates, {}), settings.cards, 0)
        }
    indices = [str(index) for index in range(settings.cards)]
    named = indices if settings.gpu == ("auto",) else settings.gpu[: settings.cards]
    return {name: int(name) if name.isdigit() else None for name in named}
