"""club fit."""

import sys
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from club.cli import completing, layout, output
from club.cli.options import card_option, json_option, running_club, settings_options

if TYPE_CHECKING:
    from club.results import FitReport, JointFit


class _Part(NamedTuple):
    title: str
    letter: str  # tells the parts apart without colour
    colour: str


_WIDTH = 72
_PARTS = {
    "weights": _Part("weights", "W", "blue"),
    "kv": _Part("KV cache", "K", "green"),
    "recurrent": _Part("recurrent state", "R", "magenta"),
    "drafter": _Part("drafter", "D", "cyan"),
    "workspace": _Part("workspace", "S", "yellow"),
    "spare_cache": _Part("spare KV cache", "k", "bright_green"),
    "growth": _Part("growth as the context fills", "+", "red"),
    "headroom": _Part("headroom", ".", "bright_black"),
}
_VERDICTS = {"fits": "Fits.", "tight": "Tight.", "no": "Does not fit.", "unknown": "Unknown."}


@click.command("fit")
@click.argument("variants", metavar="VARIANT...", nargs=-1, required=True, shell_complete=completing.variants)
@card_option
@settings_options
@json_option
def command(
    variants: tuple[str, ...], card: str | None, settings: tuple[str, ...], env_file: Path | None, as_json: bool
) -> None:
    """Estimate whether VARIANT fits in VRAM, and with how much context. Any source of `club add` works too.

    With several, show one plan in which they all run. --set context then applies to the chat models.
    """
    if len(variants) > 1:
        with running_club(env_file) as club:
            joint = club.fit(variants[0], variants[1], *variants[2:], card=card, settings=settings)
        if not as_json:
            _print_joint(joint)
        joint.raise_if_failed()
        output.result(as_json, joint)
        return
    with running_club(env_file) as club:
        fit = club.fit(variants[0], card=card, settings=settings)
    if not as_json:
        print_fit(fit)
    fit.raise_if_failed()
    output.result(as_json, fit, lambda: output.stdout(f"Safer: {fit.remedy}") if fit.remedy else None)


def _print_joint(joint: "JointFit") -> None:
    contexts = {report.variant: f"{report.context:,}" for report in joint.variants if report.context}
    for card in (card for card in joint.cards if card.tenants):
        output.stdout(f"Card {card.index} ({card.name}), with {card.free_mib:,} MiB free", bold=True)
        rows = [["VARIANT", "CONTEXT", "VRAM"]]
        for tenant in card.tenants:
            name = f"{tenant.variant} (pinned)" if tenant.pinned else tenant.variant
            rows.append([name, contexts.get(tenant.variant, "-"), f"{tenant.mib:>6,} MiB"])
        layout.table([*rows, ["left" if card.left_mib >= 0 else "missing", "", f"{abs(card.left_mib):>6,} MiB"]])
        output.stdout()
    output.stdout(f"{_VERDICTS[joint.verdict]} {joint.reason}", bold=True)
    on_cpu = [f"{report.variant} runs on the CPU." for report in joint.variants if not report.cards]
    in_ram = [f"{each.variant} also keeps {each.ram_mib:,} MiB in RAM." for each in joint.variants if each.ram_mib]
    for note in (*on_cpu, *in_ram, *joint.notes):
        output.stdout(note)
    if joint.commands:
        output.stdout("To start them:")
        for switch in joint.commands:
            output.stdout(f"  {switch}")


def print_fit(fit: "FitReport") -> None:
    is_estimated = fit.mib is not None and fit.mib["workspace"] != 0
    if fit.mib and is_estimated:
        per_card = " per card" if fit.cards > 1 else ""
        output.stdout(
            f"{fit.variant} at {fit.context:,} tokens, on {fit.card} with {fit.free_mib:,} MiB free{per_card}"
        )
        mib = {part: size for part, size in fit.mib.items() if part != "headroom"}
        if fit.spare_cache_mib:
            mib["spare_cache"] = fit.spare_cache_mib
        if fit.growth_mib:
            mib["growth"] = fit.growth_mib
        mib["headroom"] = fit.left_mib
        _print_bar(mib)
        _print_legend(mib, fit.free_mib or 0, per_card)
    output.stdout(f"{_VERDICTS[fit.verdict]} {fit.reason}", bold=True)
    if is_estimated:
        if fit.load_peak_mib:
            output.stdout(f"Peak while the drafter loads:        {fit.load_peak_mib:>7,} MiB")
        output.stdout(f"Largest context that boots:          {fit.max_context:>7,}")
        output.stdout(f"Largest that can be filled:          {fit.max_filled_context:>7,}")
        output.stdout(f"With a margin (--set context=auto):  {fit.safe_context:>7,}")
        basis = "Corrected by a boot on this rig." if fit.measured else "An estimate, until this has booted here."
        output.stdout(" ".join([basis, *fit.notes]), dim=True)


def _print_bar(mib: dict[str, int]) -> None:
    """What does not fit sticks out past the bracket."""
    sizes = [max(0, size) for size in mib.values()]
    total = sum(sizes) or 1
    edges = [round(_WIDTH * edge / total) for edge in accumulate([0, *sizes])]
    cells = []
    for name, (start, end) in zip(mib, pairwise(edges), strict=True):
        cells += [output.styled(sys.stdout, _PARTS[name].letter, fg=_PARTS[name].colour)] * (end - start)
    bracket = _WIDTH if mib["headroom"] >= 0 else max(0, int(_WIDTH * (total + mib["headroom"]) / total))
    cells.insert(bracket, "]")
    output.write(sys.stdout, f"\n[{''.join(cells)}\n")


def _print_legend(mib: dict[str, int], free_mib: int, per_card: str) -> None:
    for name, size in mib.items():
        output.verbatim(f" {_PARTS[name].letter}", end="", fg=_PARTS[name].colour)
        output.stdout(f" {_PARTS[name].title:<28}{size:>7,} MiB{per_card}")
    if (unused := free_mib - sum(mib.values())) > len(mib):  # more than rounding
        output.stdout(f"   The engine leaves the other {unused:,} MiB to CUDA, and as a margin.")
    output.stdout()
