"""`club bench run`."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from club.base.interrupts import Interrupts
from club.commands.bench import sources
from club.commands.bench.arms import Arm, read_arms
from club.commands.bench.problems import CodingProblem
from club.commands.bench.report import BenchReport
from club.commands.bench.results import read_results
from club.commands.bench.run import Runner
from club.commands.bench.sandbox import IMAGE, Sandbox, owner_of
from club.commands.bench.setup import USUAL_MAX_TOKENS, Setup, identity
from club.commands.bench.store import Store
from club.commands.context import Context
from club.commands.grammar_choice import grammar_errors
from club.commands.target import Server
from club.errors import BadInput, ClubError, Interrupted
from club.fit.gpus import GpuSnapshot
from club.pull.hub import Hub
from club.stacks.stack import Stack
from club.thinking.request import ThinkingRequest


@dataclass(frozen=True)
class Questions:
    problems: Sequence[str]
    arms: Sequence[str]
    as_published: bool
    limit: int | None
    max_tokens: int | None
    temperature: float


@dataclass(frozen=True)
class Scoring:
    time_limit: int
    sandbox_image: str | None
    unsafe_on_host: bool


def run(context: Context, folder: Path, server: Server, questions: Questions, scoring: Scoring) -> BenchReport:
    store = Store(folder)
    report_command = f"club bench report {shlex.quote(str(folder))}"
    with Interrupts(context.owns_process).handled():
        setup = _setup(context, server, questions)
        sandbox = _sandbox(context, folder, scoring)
        with store.claimed():
            described = store.merged(setup.describe(sandbox))
            setup.check(sandbox, {problem for problem, _ in store.replies()}, context.progress)
            store.save(described)
            try:
                failures = Runner(setup, store, sandbox, context.progress).run()
            except KeyboardInterrupt:
                hint = f"The same command resumes. `{report_command}` shows what there is."
                raise Interrupted("interrupted", "Interrupted.", hint) from None
    if failures:
        message = f"{len(failures)} question(s) are unanswered. {failures[-1]}"
        rest = f" `{report_command}` shows the rest." if store.scores() else ""
        raise ClubError("incomplete", message, f"The same command asks them again.{rest}")
    return BenchReport(read_results([folder]))


def _setup(context: Context, server: Server, questions: Questions) -> Setup:
    arms = _load_arms(context, questions)
    problems = _load_problems(context, questions)
    target = server.find(context)
    client = target.client
    requests = []
    for arm in arms:
        with grammar_errors(arm.mode.grammar):
            requests.append(ThinkingRequest(arm.mode, client, target.spec.budget_message))
            _ = requests[-1].fields  # converts the grammar now, so that an error comes before the run
    for caveat in {request.caveat for request in requests if request.caveat}:
        context.progress.warn(f"{caveat.message} {caveat.hint}")

    def server_now() -> dict[str, Any]:
        now = Server(url=client.url, api_key=server.api_key).find(context)
        return identity(context.session(), now.client, now.stack)

    return Setup(
        client=client,
        spec=target.spec,
        server=identity(context.session(), client, target.stack),
        server_now=server_now,
        problems=problems,
        arms=list(zip(arms, requests, strict=True)),
        max_tokens=questions.max_tokens or min(USUAL_MAX_TOKENS, (client.context or 2 * USUAL_MAX_TOKENS) // 2),
        temperature=questions.temperature,
        hardware=_hardware(context, target.stack) if target.stack else None,
    )


def _hardware(context: Context, stack: Stack) -> str:
    if not stack.container.cards:
        return "the CPU"
    cards = [card.name for card in GpuSnapshot.read(context.host).working if card.uuid in stack.container.cards]
    return " and ".join(cards)


def _load_arms(context: Context, questions: Questions) -> list[Arm]:
    with grammar_errors(None):
        arms = read_arms(questions.arms, context.home, questions.as_published)
    for grammar in filter(None, (arm.mode.grammar for arm in arms)):
        with grammar_errors(grammar):
            _ = grammar.source  # parses it before any server is asked
    return arms


def _load_problems(context: Context, questions: Questions) -> list[CodingProblem]:
    hub = Hub(context.environment(), context.progress)
    names: list[str] = []
    for listed in questions.problems:
        names += [listed] if Path(listed[:255]).is_file() else listed.split(",")
    found: dict[str, CodingProblem] = {}
    for name in dict.fromkeys(name.strip() for name in names):
        for problem in sources.load(name, context.home.cache, hub, context.progress)[: questions.limit]:
            if found.setdefault(problem.key, problem) != problem:
                raise BadInput("bad_problems", f"Two files give the problem {problem.key}.", "Rename one of the files.")
    return list(found.values())


def _sandbox(context: Context, folder: Path, scoring: Scoring) -> Sandbox:
    if scoring.unsafe_on_host:
        context.progress.warn("The model's code will run as you, with your files and your network.")
        return Sandbox(None, context.home.cache, owner_of(folder), scoring.time_limit)
    try:
        context.runtime.connect()
    except ClubError as error:
        hint = f"{error.problem.hint} Or, at your own risk, add --unsafe-on-host."
        raise ClubError(error.problem.code, f"The model's code needs a container to run in. {error}", hint) from None
    image = scoring.sandbox_image or IMAGE.image
    return Sandbox(context.runtime, context.home.cache, owner_of(folder), scoring.time_limit, image)
