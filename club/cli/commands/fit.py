"""fit."""

import sys
from dataclasses import asdict
from itertools import accumulate, pairwise
from pathlib import Path

import click

from club.cli import output
from club.cli.options import card_option, json_option, resolve, resolver, settings_options, variant_argument
from club.errors import ClubError
from club.fit.named_cards import named_cards
from club.fit.outlook import Outlook
from club.fit.report import FitReport, fit_report

_WIDTH = 72
_PARTS = {  # a title, a letter that shows without colour, and a colour
    "weights": ("weights", "W", "blue"),
    "kv": ("KV cache", "K", "green"),
    "recurrent": ("recurrent state", "R", "magenta"),
    "drafter": ("drafter", "D", "cyan"),
    "workspace": ("workspace", "S", "yellow"),
    "headroom": ("headroom", ".", "bright_black"),
}
_VERDICTS = {"fits": ("Fits.", "green"), "tight": ("Tight.", "yellow"), "no": ("Does not fit.", "red")}


@click.command()
@variant_argument()
@card_option
@settings_options
@json_option
def fit(variant: str, card: str | None, assignments: tuple[str, ...], env_file: Path | None, as_json: bool) -> None:
    """Estimate whether VARIANT fits in VRAM, and how long a context does."""
    among = resolver(assignments, env_file, len(named_cards(card)) if card else None)
    named = among.environment.get("CLUB3090_CARD") if card is None else card or " "
    found = fit_report(resolve(among, variant), Outlook(among.home), named)
    if not as_json:
        print_fit(found)
    if found.verdict == "no":
        hint = f"Add {found.remedy}" if found.remedy else "`club list` shows what does."
        raise ClubError("does_not_fit", f"{found.variant} does not fit on {found.card}.", hint, **asdict(found))
    output.result(as_json, asdict(found), lambda: output.stdout(f"Safer: {found.remedy}") if found.remedy else None)


def print_fit(found: FitReport) -> None:
    if found.mib:
        output.stdout(
            f"{found.variant} at {found.context:,} tokens, on {found.card} with {found.free_mib:,} MiB free\n"
        )
        _print_bar(found.mib, found.free_mib or 0)
    title, colour = _VERDICTS[found.verdict]
    output.stdout(title, end=" ", fg=colour, bold=True)
    output.stdout(found.reason)
    if found.mib:
        output.stdout(f"Largest context that boots:          {found.max_context:>7,}")
        output.stdout(f"Largest that can be filled:          {found.max_filled_context:>7,}")
        output.stdout(f"With a margin (--set context=auto):  {found.safe_context:>7,}")
        basis = "Corrected by a boot on this rig." if found.measured else "An estimate, until this has booted here."
        output.stdout(" ".join([basis, *found.notes]), dim=True)


def _print_bar(mib: dict[str, int], free_mib: int) -> None:
    """What does not fit sticks out past the bracket."""
    sizes = [max(0, size) for size in mib.values()]
    total = sum(sizes) or 1
    edges = [round(_WIDTH * edge / total) for edge in accumulate([0, *sizes])]
    cells = [_PARTS[part] for part, (start, end) in zip(mib, pairwise(edges), strict=True) for _ in range(end - start)]
    drawn = [output.styled(sys.stdout, letter, fg=colour) for _, letter, colour in cells]
    drawn.insert(_WIDTH if mib["headroom"] >= 0 else max(0, int(_WIDTH * (total + mib["headroom"]) / total)), "]")
    output.write(sys.stdout, f"[{''.join(drawn)}\n")
    for part, size in mib.items():
        title, letter, colour = _PARTS[part]
        output.stdout(f" {letter}", end="", fg=colour)
        output.stdout(f" {title:<16}{size:>7,} MiB")
    if (unused := free_mib - sum(mib.values())) > len(mib):
        output.stdout(f"   The engine leaves the other {unused:,} MiB to CUDA, and as a margin.")
    output.stdout()
