"""list."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from club.cli import output
from club.cli.options import card_option, json_option, resolver, settings_options
from club.errors import BadInput, ClubError
from club.fit.outlook import Outlook
from club.fit.report import verdict
from club.variants.file_checks import looks_downloaded
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant

_FITS = {"fits": "yes", "tight": "tight", "no": "no", None: "-"}


@click.command("list")
@card_option
@settings_options
@json_option
def list_variants(card: str | None, assignments: tuple[str, ...], env_file: Path | None, as_json: bool) -> None:
    """List the variants: what each is for, and whether it fits, is downloaded or is running."""
    among = resolver(assignments, env_file)
    variants_found, problems = _all_blueprints(among)
    outlook, named = Outlook(among.home), card or among.environment.get("CLUB3090_CARD")
    running = {stack.variant for stack in outlook.running}
    on_disk: dict[Path, bool] = {}  # most variants share their files

    def is_downloaded(resolved: ResolvedVariant) -> bool:
        for file in resolved.files.values():
            if file.path not in on_disk:
                on_disk[file.path] = looks_downloaded(resolved, file)
        return all(on_disk[file.path] for file in resolved.files.values())

    variants = [
        {
            "name": resolved.variant.name,
            "engine": resolved.engine.name,
            "context": resolved.settings.context or outlook.placement(resolved).settled(resolved).settings.context,
            "model": resolved.variant.model.name,
            "summary": resolved.variant.summary,
            "cards": 0 if resolved.settings.on_cpu else resolved.settings.cards,
            "fits": verdict(resolved, outlook, named),
            "downloaded": is_downloaded(resolved),
            "running": resolved.variant.name in running,
        }
        for resolved in variants_found
    ]
    data = {"variants": variants, "problems": [asdict(error.problem) for error in problems]}
    output.result(as_json, data, lambda: _print_variants(variants))


def _all_blueprints(among: Resolver) -> tuple[list[ResolvedVariant], list[ClubError]]:
    variants_found, errors = [], {}
    for name in among.catalog.paths:
        try:
            variants_found.append(among.resolve(name))
        except BadInput as error:
            errors[str(error)] = error
    if not variants_found:
        raise next(iter(errors.values()))
    for bad in errors.values():
        output.warn(f"{bad} {bad.problem.hint}")
    return variants_found, list(errors.values())


def _print_variants(variants: list[dict[str, Any]]) -> None:
    rows = [
        [
            ("* " if variant["running"] else "  ") + variant["name"],
            f"{variant['context']:>7,}",
            str(variant["cards"] or "CPU"),
            _FITS[variant["fits"]],
            "yes" if variant["downloaded"] else "no",
            variant["summary"],
        ]
        for variant in variants
    ]
    output.columns([["  VARIANT", "CONTEXT", "CARDS", "FITS", "ON DISK", "FOR"], *rows])
    if any(variant["running"] for variant in variants):
        output.stdout("\n* is running.")
    if all(variant["fits"] is None for variant in variants):
        output.stdout('\nNo card was found. To see what would fit, add --card "RTX 3090".')
