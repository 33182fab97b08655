"""The flags of club-3090's switch.sh that do not switch."""

from dataclasses import asdict, astuple
from typing import TYPE_CHECKING, Any

import click

from club import Club
from club.cli import layout, output
from club.cli.commands import down, list as listing
from club.cli.commands.fit import print_fit
from club.cli.options import running_club

if TYPE_CHECKING:
    from club.results import Explanation


def run_action(ctx: click.Context, action: str, value: Any) -> None:
    given = ctx.params
    as_json = given["as_json"]
    if action == "list":
        ctx.invoke(listing.command, settings=given["settings"], env_file=given["env_file"], as_json=as_json)
        return
    if action == "down":
        ctx.invoke(down.command, now=given["now"], queue=given["queue"], kube=given["kube"], as_json=as_json)
        return
    with running_club(given["env_file"]) as club:
        if action == "explain":
            explanation = club.explain(value, settings=given["settings"])
            output.result(as_json, explanation, lambda: _print_explanation(explanation))
        elif action == "defaults":
            _list_defaults(club, as_json)
        elif action == "set_default":
            pin = club.set_default(value)
            said = f"{pin.model}/default is now {pin.variant}, as saved in {pin.path}."
            output.result(as_json, pin, lambda: output.stdout(said))
        else:
            pin = club.clear_default(value)
            said = f"is no longer pinned in {pin.path}" if pin.path else "was not pinned"
            output.result(as_json, pin, lambda: output.stdout(f"{pin.model}/default {said}."))


def _list_defaults(club: Club, as_json: bool) -> None:
    defaults = club.defaults()
    rows = [("NAME", "MEANS", "WHY"), *map(astuple, defaults)]
    output.result(as_json, {"defaults": [asdict(default) for default in defaults]}, lambda: layout.table(rows))


def _print_explanation(explanation: "Explanation") -> None:
    output.stdout(f"{explanation.slug}: {explanation.registry['summary']}\n")
    rows = [[key, str(value)] for key, value in explanation.registry.items() if key != "summary"]
    layout.table([["FACT", "VALUE"], *rows])
    if explanation.fit:
        output.stdout()
        print_fit(explanation.fit)
    output.stdout("\nclub ships no speed figures: `club bench run` measures your rig.")
