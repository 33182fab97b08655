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
@click.option("--all", "show_all", is_flag=True, help="Give every variant and recipe in full, and not only by name.")
@card_option
@settings_options
@json_option
def command(show_all: bool, card: str | None, settings: tuple[str, ...], env_file: Path | None, as_json: bool) -> None:
    """List the variants: first what runs, then what fits, and the rest by name."""
    with running_club(env_file) as club:
        found = club.list(card=card, settings=settings)
    output.result(as_json, found, lambda: _print(found, show_all))


def _print(found: "VariantList", show_all: bool) -> None:
    if found.stacks:
        output.stdout("Running", bold=True)
        for stack in found.stacks:
            output.stdout(f"* {stack.variant} at {stack.url}/v1")
        output.stdout()
    variants = [each for each in found.variants if show_all or _may_run(each)]
    recipes = [each for each in found.recipes if show_all or each.running or each.downloaded]
    if variants:
        _print_variants(variants)
    if recipes:
        _print_recipes(recipes)
    if not show_all:
        _print_folded(found)
    _print_advice(found, variants)


def _may_run(variant: "VariantSummary") -> bool:
    return variant.running or variant.cards == 0 or variant.fits not in ("no", None)


def _print_variants(variants: "list[VariantSummary]") -> None:
    output.stdout(_ROW.format("  VARIANT", "SIZE", "CONTEXT", "CARDS", "FITS", "ON DISK"), bold=True)
    for (model, on_gpu), of_model in groupby(variants, lambda variant: (variant.model, variant.cards > 0)):
        output.stdout(f"\n{model}" if on_gpu else f"\n{model}, on the CPU", bold=True)
        for variant in of_model:
            output.stdout(_row(variant))
            measured = f" (measured: {variant.decode_tps:,.0f} tokens/s)" if variant.decode_tps else ""
            task = "" if variant.task == "chat" else f"Task: {variant.task}. "
            if about := (task + variant.summary + measured).strip():
                output.stdout(about, "      ", dim=True)


def _print_folded(found: "VariantList") -> None:
    others = [each for each in found.variants if not _may_run(each)]
    groups = {
        "These do not fit": [each.name for each in others if each.fits == "no"],
        "These are set up for a card": [each.name for each in others if each.fits is None],
        "club-3090's other recipes": [each.name for each in found.recipes if not (each.running or each.downloaded)],
    }
    for title, names in groups.items():
        if names:
            output.stdout(f"\n{title} (`club list --all` gives the details):", bold=True)
            output.stdout(", ".join(names), "  ", dim=True)


def _print_advice(found: "VariantList", shown: "list[VariantSummary]") -> None:
    if any(each.needs_newer_driver for each in shown):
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
