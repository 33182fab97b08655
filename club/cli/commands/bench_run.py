"""club bench run."""

import shlex
from pathlib import Path
from typing import Any

import click

from club.base.interrupts import Interrupts
from club.base.paths import Home
from club.bench import sources
from club.bench.arms import read_arms
from club.bench.problems import CodingProblem
from club.bench.report import BenchReport
from club.bench.results import read_results
from club.bench.run import Runner
from club.bench.sandbox import IMAGE, Sandbox, owner_of
from club.bench.setup import USUAL_MAX_TOKENS, Setup, identity
from club.bench.store import Store
from club.cli import output
from club.cli.commands.bench_report import print_report
from club.cli.grammars import explaining
from club.cli.live import Live
from club.cli.options import json_option, temperature
from club.cli.target import find_target, target_options
from club.errors import BadInput, ClubError, Interrupted
from club.pull.hub import Hub
from club.rig.docker import DockerRuntime
from club.settings.environment import Environment
from club.thinking.request import ThinkingRequest


@click.command()
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where results go. The same DIR again resumes.",
)
@click.option(
    "--problems",
    multiple=True,
    default=[sources.BUILT_IN],
    metavar="A,B",
    help="builtin (the default), humaneval+, lcb, or files.",
)
@click.option(
    "--arms",
    multiple=True,
    default=["free,no-think,scratchpad"],
    show_default=True,
    metavar="A,B",
    help="Of free, no-think, prompt-terse, budget-N, a grammar's name or file, NAME:published; or all.",
)
@click.option("--as-published", is_flag=True, help="Use every built-in grammar in its published form.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the first N problems of each set.")
@click.option("--max-tokens", type=click.IntRange(2, 10**7), metavar="N", help="Default: 4096, or half the context.")
@click.option("--temperature", type=temperature, default=0, metavar="T", help="Default: 0.")
@click.option(
    "--time-limit", type=click.IntRange(1, 3600), default=30, metavar="S", help="For each answer's code. Default: 30."
)
@click.option(
    "--sandbox-image", default=IMAGE.image, metavar="IMAGE", help="Any image with python3, instead of club's."
)
@click.option("--unsafe-on-host", is_flag=True, help="Run the model's code as you, with no container.")
@click.option("--stack", metavar="NAME", help="Which stack, by variant or port, if several run.")
@target_options
@json_option
def run(folder: Path, as_json: bool, **options: Any) -> None:
    """Ask each problem in each arm, run the code in a sandbox, and report."""
    home, store, where = Home.locate(), Store(folder), shlex.quote(str(folder))
    with Live() as live, Interrupts().handled():
        setup = _setup(home, live, options)
        sandbox = _sandbox(home, folder, live, options)
        with store.claimed():
            described = store.merged(setup.described(sandbox))
            setup.prove(sandbox, {problem for problem, _ in store.replies()}, live)
            store.save(described)
            try:
                failures = Runner(setup, store, sandbox, live).run()
            except KeyboardInterrupt:
                hint = f"The same command resumes. `club bench report {where}` shows what there is."
                raise Interrupted("interrupted", "Interrupted.", hint) from None
    if failures:
        message = f"{len(failures)} question(s) are unanswered. {failures[-1]}"
        rest = f" `club bench report {where}` shows the rest." if store.scores() else ""
        raise ClubError("incomplete", message, f"The same command asks them again.{rest}")
    made = BenchReport(read_results([folder]))

    def for_people() -> None:
        print_report(made)
        output.stdout(f"\nFor a plot and every reply: club bench report {where} --html report.html")

    output.result(as_json, made.data(), for_people)


def _setup(home: Home, live: Live, options: dict[str, Any]) -> Setup:
    with explaining(None):
        arms = read_arms(options["arms"], home, options["as_published"])
    for grammar in filter(None, (arm.mode.grammar for arm in arms)):
        with explaining(grammar):
            _ = grammar.source  # a fault in a file is told before any server is asked
    problems = _problems(home, live, options["problems"], options["limit"])
    target = find_target(options["stack"], options["url"], options["api_key"])
    client, thinking = target.client, []
    for arm in arms:
        with explaining(arm.mode.grammar):
            thinking.append(ThinkingRequest(arm.mode, client, target.spec.budget_message))
            _ = thinking[-1].fields
    for caveat in {each.caveat for each in thinking if each.caveat}:
        live.warn(f"{caveat.message} {caveat.hint}")

    def server_now() -> dict[str, Any]:
        now = find_target(None, client.url, options["api_key"])
        return identity(now.client, now.stack)

    max_tokens = options["max_tokens"] or min(USUAL_MAX_TOKENS, (client.context or 2 * USUAL_MAX_TOKENS) // 2)
    paired = list(zip(arms, thinking, strict=True))
    return Setup(
        client,
        target.spec,
        identity(client, target.stack),
        server_now,
        problems,
        paired,
        max_tokens,
        options["temperature"],
    )


def _problems(home: Home, live: Live, typed: tuple[str, ...], limit: int | None) -> list[CodingProblem]:
    hub = Hub(Environment.here(home), live)
    names = [
        name.strip() for listed in typed for name in ([listed] if Path(listed[:255]).is_file() else listed.split(","))
    ]
    found: dict[str, CodingProblem] = {}
    for problem in (p for name in dict.fromkeys(names) for p in sources.load(name, home.cache, hub, live)[:limit]):
        if found.setdefault(problem.key, problem) != problem:
            raise BadInput("bad_problems", f"Two files give the problem {problem.key}.", "Rename one of the files.")
    return list(found.values())


def _sandbox(home: Home, folder: Path, live: Live, options: dict[str, Any]) -> Sandbox:
    owner = owner_of(folder)
    if options["unsafe_on_host"]:
        live.warn("The model's code will run as you, with your files and your network.")
        return Sandbox(None, home.cache, owner, options["time_limit"])
    try:
        return Sandbox(DockerRuntime(), home.cache, owner, options["time_limit"], options["sandbox_image"])
    except ClubError as error:
        hint = f"{error.problem.hint} Or, at your own risk, add --unsafe-on-host."
        raise ClubError(error.problem.code, f"The model's code needs a container to run in. {error}", hint) from None
