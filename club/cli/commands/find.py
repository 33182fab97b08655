"""club find."""

import shlex
import sys
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from club.base.progress import amount
from club.cli import output
from club.cli.options import card_option, json_option, running_club, settings_options
from club.weights.other_tools import TITLES

if TYPE_CHECKING:
    from club.results import FoundModel, FoundModels

_FITS = {"fits": "yes", "tight": "tight", "no": "no", "unknown": "?", None: "-"}
_FIGURES = "{:>9}  {:<8}  {:<5}  "


@click.command("find")
@card_option
@settings_options
@json_option
def command(card: str | None, settings: tuple[str, ...], env_file: Path | None, as_json: bool) -> None:
    """List the models in the folders of Ollama, LM Studio, Hugging Face and llama.cpp, and whether each fits.

    Those folders are only read.
    """
    with running_club(env_file) as club:
        found = club.find(card=card, settings=settings)
    output.result(as_json, found, lambda: _print(found))


def _print(found: "FoundModels") -> None:
    if not found.models:
        output.stdout("No model was found in:")
        for folder in found.folders:
            output.stdout(f"  {_as_typed(str(folder))}")
        output.stdout("`club switch PATH` runs a model from any other folder.")
        return
    output.stdout(_FIGURES.format("SIZE", "TASK", "FITS") + "SOURCE", bold=True)
    for tool, models in groupby(found.models, lambda model: model.tool):
        output.stdout(TITLES[tool], bold=True)
        for model in models:
            _print_model(model)
    if usable := [model for model in found.models if not model.problem]:
        output.stdout("\nTo run one where it is: club switch SOURCE")
        if all(model.fits is None for model in usable):
            output.stdout('No card was found. To see what would fit, add --card "RTX 3090".')


def _print_model(model: "FoundModel") -> None:
    size = amount(model.bytes) if model.bytes else "-"
    figures = _FIGURES.format(size, model.task or "-", _FITS[model.fits])
    source = _as_typed(model.source)
    has_room = len(figures + source) <= (output.width_of(sys.stdout) or sys.maxsize)
    output.verbatim(figures + source if has_room else f"{figures.rstrip()}\n{source}")  # whole, to be copied
    if model.problem:
        output.stdout(f"Cannot run. {model.problem.message}", " " * 11, dim=True)


def _as_typed(source: str) -> str:
    """For a shell."""
    path = Path(source)
    if path.is_relative_to(Path.home()):
        return f"~/{shlex.quote(str(path.relative_to(Path.home())))}"
    return shlex.quote(source)
