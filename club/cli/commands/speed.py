"""club speed."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from club.cli import completing, layout, output, reports
from club.cli.options import json_option, running_club, server_options, stack_argument
from club.errors import BadInput, shorten
from club.settings.values import context

if TYPE_CHECKING:
    from club.results import SpeedReport

_RISING = "auto"


@click.command("speed")
@stack_argument
@click.option(
    "--depths",
    is_flag=False,
    flag_value=_RISING,
    metavar="[A,B]",
    help="Also measure with prompts this long; by default, up to 90% of the context. This can crash an engine.",
)
@click.option("--streams", type=int, default=1, metavar="N", help="Also measure N requests at once.")
@click.option("--soak", type=int, default=0, metavar="TURNS", help="Also hold a long conversation, as an agent would.")
@click.option("--rounds", type=int, default=3, show_default=True, metavar="N", help="Requests for each figure.")
@click.option("--tokens", type=int, default=384, show_default=True, metavar="N", help="Length of each reply.")
@click.option(
    "--return",
    "pair",
    nargs=2,
    metavar="A B",
    shell_complete=completing.variants,
    help="Only switch between these two variants, and time each phase of a return.",
)
@click.option("--saved", is_flag=True, help="Only list the saved runs.")
@click.option("--compare", multiple=True, metavar="RUN", help="Only show this saved run, by id or variant. Repeat it.")
@reports.report_options
@server_options
@json_option
def command(
    depths: str | None,
    pair: tuple[str, str] | None,
    saved: bool,
    compare: tuple[str, ...],
    html: Path | None,
    markdown: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure prefill and decode speed of the running stack, or of STACK (a variant or a port)."""
    reports.check_files("club speed", html, markdown)
    if pair:
        _refuse_beside_return(click.get_current_context())
        with running_club() as club:
            returns = club.return_speed(*pair, rounds=options["rounds"])
        output.result(as_json, reports.deliver(returns, html, markdown, as_json))
        return
    with running_club() as club:
        report = club.saved_speeds(*compare) if saved or compare else club.speed(depths=_depths(depths), **options)
    if saved:
        rows = [[run.id, run.variant or run.model] for run in report.runs]
        listed = [{"id": name, "variant": variant} for name, variant in rows]
        output.result(as_json, {"runs": listed}, lambda: layout.table([["RUN", "VARIANT"], *rows]))
    else:
        _deliver(report, html, markdown, as_json, is_new=not compare)


def _refuse_beside_return(ctx: click.Context) -> None:
    for parameter in ctx.command.params:
        is_given = ctx.get_parameter_source(parameter.name or "") is ParameterSource.COMMANDLINE
        if is_given and parameter.name not in ("pair", "rounds", "html", "markdown", "as_json"):
            name = "A stack" if parameter.name == "stack" else parameter.opts[0]
            raise BadInput("usage", f"{name} does not go with --return.", "Leave it out.")


def _deliver(report: "SpeedReport", html: Path | None, markdown: Path | None, as_json: bool, is_new: bool) -> None:
    data = reports.deliver(report, html, markdown, as_json)
    if is_new:
        report.raise_if_failed()
    output.result(as_json, data)


def _depths(typed: str | None) -> list[int] | bool:
    if typed is None or typed == _RISING:
        return typed is not None
    try:
        return [context(depth) for depth in typed.split(",")]
    except ValueError:
        raise BadInput("usage", f"--depths cannot be {shorten(typed)}.", "Write it as 4096,32k.") from None
