"""club list."""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from club.base.progress import amount
from club.cli import layout, output
from club.cli.options import card_option, json_option, running_club, settings_options

if TYPE_CHECKING:
    from club.results import RecipeSummary, VariantList, VariantSummary

_FITS = {"fits": "yes", "tight": "tight", "no": "no", "unknown": "?", None: "-"}
_ROW = "{:<40} {:>7}  {:>7}  {:<5}  {:<6} {}"


@click.command("list")
@card_option
@settings_options
@json_option
def command(card: str | None, settings: tuple[str, ...], env_file: Path | None, as_json: bool) -> None:
    """List the variants: what each is for, and whether it fits, is downloaded or is running."""
    with running_club(env_file) as club:
        found = club.list(card=card, settings=settings)
    output.result(as_json, found, lambda: _print(found))


def _print(found: "VariantList") -> None:
    output.stdout(_ROW.format("  VARIANT", "SIZE", "CONTEXT", "CARDS", "FITS", "ON DISK"), bold=True)
    for (model, on_gpu), variants in groupby(found.variants, lambda variant: (variant.model, variant.cards > 0)):
        output.stdout(f"\n{model}" if on_gpu else f"\n{model}, on the CPU", bold=True)
        for variant in variants:
            output.stdout(_row(variant))
            measured = f" (measured: {variant.decode_tps:,.0f} tokens/s)" if variant.decode_tps else ""
            task = "" if variant.task == "chat" else f"Task: {variant.task}. "
            if about := (task + variant.summary + measured).strip():
                layout.paragraph(about, "      ", style="dim")
    if found.recipes:
        _print_recipes(found.recipes)
    if any(each.running for each in found.variants) or any(each.running for each in found.recipes):
        output.stdout("\n* is running.")
    if any(each.needs_newer_driver for each in found.variants):
        output.stdout("\n! needs a newer NVIDIA driver, or an older image: `club doctor VARIANT` says which.")
    if found.recommended:
        output.stdout("\nRecommended for these cards:", bold=True)
        for recommendation in found.recommended:
            output.stdout(f"  For {recommendation.purpose}: club switch {recommendation.variant}")
    elif all(variant.fits is None for variant in found.variants):
        output.stdout('\nNo card was found. To see what would fit, add --card "RTX 3090".')
    else:
        output.stdout("\nNo recommended variant runs here as it is. `club fit VARIANT` shows what is missing.")


def _print_recipes(recipes: "list[RecipeSummary]") -> None:
    output.stdout("\nclub-3090's recipes, from its checkout", bold=True)
    rows = [
        [
            ("* " if recipe.running else "  ") + recipe.name,
            amount(recipe.size_bytes) if recipe.size_bytes else "-",
            f"{recipe.context:,}",
            str(recipe.cards),
            recipe.status + (f", {recipe.decode_tps:,.0f} tokens/s" if recipe.decode_tps else ""),
            "yes" if recipe.downloaded else "no",
        ]
        for recipe in recipes
    ]
    layout.table([["  RECIPE", "SIZE", "CONTEXT", "CARDS", "STATUS", "ON DISK"], *rows])


def _row(variant: "VariantSummary") -> str:
    return _ROW.format(
        ("* " if variant.running else "  ") + variant.name,
        amount(variant.size_bytes) if variant.size_bytes else "-",
        f"{variant.context:,}" if variant.context else "-",
        variant.cards or "CPU",
        _FITS[variant.fits] + ("!" if variant.needs_newer_driver else ""),
        "yes" if variant.downloaded else "no",
    )
