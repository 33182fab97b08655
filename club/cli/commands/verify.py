"""verify."""

from collections.abc import Mapping
from dataclasses import asdict

import click
import msgspec

from club.base.paths import Home
from club.base.progress import Progress
from club.cli import completing, output
from club.cli.grammars import chosen_grammar, form_options
from club.cli.live import GATE_COLOURS, Live
from club.cli.options import json_option, stack_argument
from club.cli.target import find_target, target_options
from club.errors import BadInput, ClubError, suggest
from club.gates.context import GateContext
from club.gates.of_stack import gate_context
from club.gates.run import GATES, run_gates
from club.gates.verdicts import GateResult
from club.rig.docker import DockerRuntime
from club.stacks.session import Session
from club.thinking.grammars import DEFAULT_GRAMMAR, load_built_in


class _Working(Live):
    """The verdicts are this command's result, so they go to stdout."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def gate(self, name: str, status: str, detail: str) -> None:
        self.pause()
        if not self._as_json:
            output.stdout(f"{status:<4}", end="", fg=GATE_COLOURS[status])
            output.stdout(f"  {name:<7}{detail}")


@click.command()
@stack_argument
@target_options
@click.option(
    "--grammar",
    metavar="G",
    shell_complete=completing.grammars,
    help=f"A name or a file, instead of {DEFAULT_GRAMMAR}.",
)
@form_options
@click.option("--gates", metavar="A,B", help=f"Which to run, of: {', '.join(GATES)}.")
@click.option("--timeout", type=click.IntRange(1, 3600), metavar="S", help="Seconds that one request may take.")
@json_option
def verify(
    stack: str | None,
    url: str | None,
    api_key: str | None,
    grammar: str | None,
    as_published: bool,
    line_limit: int | None,
    gates: str | None,
    timeout: int | None,
    as_json: bool,
) -> None:
    """Prove from the server's replies that it works. STACK is a variant or a port."""
    chosen = _gate_names(gates) if gates is not None else None
    is_chosen = grammar is not None or as_published or line_limit is not None
    name = DEFAULT_GRAMMAR if grammar is None else grammar
    file = chosen_grammar(name, as_published, line_limit) if is_chosen else load_built_in(name)
    target = find_target(stack, url, api_key)
    spec = msgspec.structs.replace(target.spec, gate_timeout=timeout or target.spec.gate_timeout)
    names = chosen or [*spec.gates.split(), *(("parse", "fire") if is_chosen else ())]
    container = (
        gate_context(Session(Home.locate(), DockerRuntime(), Progress()), target.stack).container
        if target.stack
        else None
    )
    with _Working(as_json) as live:
        results = run_gates(GateContext(target.client, spec, file, is_chosen, container), names, live)
    data = {"url": target.client.url, "variant": spec.variant or None, "gates": [asdict(r) for r in results]}
    output.gate_warnings(results)
    _judge(results, data)
    passed = sum(result.status == "pass" for result in results)
    skipped = f", {len(results) - passed} skipped" if passed < len(results) else ""
    output.result(
        as_json, data, lambda: output.stdout(f"{spec.variant or target.client.url}: {passed} passed{skipped}.")
    )


def _gate_names(given: str) -> list[str]:
    names = given.lower().replace(",", " ").split()
    for name in names or [given]:
        if name not in GATES:
            raise BadInput("usage", f"There is no gate {name!r}.", suggest(name, GATES))
    return names


def _judge(results: list[GateResult], data: Mapping[str, object]) -> None:
    for status, code, verb in (("fail", "gate_failed", "failed"), ("inconclusive", "inconclusive", "was inconclusive")):
        if found := [result for result in results if result.status == status]:
            message = " ".join(f"The gate {result.name} {verb}." for result in found)
            raise ClubError(code, message, " ".join(dict.fromkeys(result.hint for result in found)), **data)
