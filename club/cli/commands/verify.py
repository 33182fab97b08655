"""club verify."""

from typing import Any

import click

from club import events
from club.cli import completing, output
from club.cli.live import GATE_COLOURS, Live, gate_label
from club.cli.options import (
    grammar_form_options,
    json_option,
    kube_option,
    running_club,
    server_options,
    stack_argument,
)
from club.variants.schema import GATE_NAMES


class _GatesOnStdout(Live):
    """The gate results are this command's output."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def print(self, event: events.Event) -> None:
        if not isinstance(event, events.GateFinished):
            super().print(event)
        elif not self._as_json:
            output.stdout(event.detail, gate_label(event), fg=GATE_COLOURS[event.status])


@click.command("verify")
@stack_argument
@server_options
@click.option(
    "--grammar", metavar="G", shell_complete=completing.grammars, help="Test this name or file instead of scratchpad."
)
@grammar_form_options
@click.option("--gates", metavar="A,B", help=f"Run only these, from: {', '.join(GATE_NAMES)}.")
@click.option("--timeout", type=click.IntRange(1, 3600), metavar="S", help="Seconds that one request may take.")
@kube_option
@json_option
def command(stack: str | None, as_json: bool, **options: Any) -> None:
    """Run the gates: test requests that show whether the server works.

    STACK is a variant or a port; with --kube, a variant, a node or a pod.
    """
    with running_club(live=_GatesOnStdout(as_json)) as club:
        result = club.verify(stack, **options)
    output.gate_warnings(result.gates)
    result.raise_if_failed()
    passed = sum(gate.status == "pass" for gate in result.gates)
    skipped = f", {len(result.gates) - passed} skipped" if passed < len(result.gates) else ""
    output.result(as_json, result, lambda: output.stdout(f"{result.variant or result.url}: {passed} passed{skipped}."))
