"""`club bench run`."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from club.base.interrupts import Interrupts
from club.base.paths import absolute
from club.commands.bench import sources
from club.commands.bench.arms import Arm, read_arms
from club.commands.bench.problems import CodingProblem
from club.commands.bench.prompts import Prompt, read_prompts
from club.commands.bench.report import BenchReport
from club.commands.bench.results import read_results
from club.commands.bench.run import Runner
from club.commands.bench.sandbox import IMAGE, Sandbox, owner_of
from club.commands.bench.scoring import AnswerScorer, CodeScorer, Scorer
from club.commands.bench.setup import USUAL_MAX_TOKENS, Problem, Setup, identity
from club.commands.bench.store import Store
from club.commands.context import Context
from club.commands.grammar_choice import grammar_errors
from club.commands.target import Server
from club.errors import BadInput, ClubError, Interrupted
from club.fit.gpus import GpuSnapshot
from club.pull.hub import Hub
from club.stacks.stack import Stack
from club.thinking.request import ThinkingRequest

_USUAL_TIME_LIMIT_S = 30


@dataclass(frozen=True)
class Questions:
    problems: Sequence[str]
    prompts: Sequence[str]
    arms: Sequence[str]
    as_published: bool
    limit: int | None
    max_tokens: int | None
    temperature: float
    parallel: int


@dataclass(frozen=True)
class Scoring:
    time_limit: int | None = None
    sandbox_image: str | None = None
    unsafe_on_host: bool = False


def run(context: Context, folder: Path, server: Server, questions: Questions, scoring: Scoring) -> BenchReport:
    if questions.prompts and (questions.problems or scoring != Scoring()):
        message = "--prompts runs no code, so it does not go with --problems or the sandbox's options."
        raise BadInput("usage", message, "Make a run of each, with a folder of its own.")
    counts = {"--limit": questions.limit, "--max-tokens": questions.max_tokens, "--parallel": questions.parallel}
    for flag, count in counts.items():
        if count is not None and count < 1:
            raise BadInput("usage", f"{flag} cannot be {count}.", "Give 1 or more.")
    store = Store(folder)
    report_command = f"club bench report {shlex.quote(str(folder))}"
    with Interrupts(context.owns_process).handled():
        arms = _load_arms(context, questions)
        scorer: Scorer
        if questions.prompts:
            prompts = _load_prompts(context, questions)
            setup = _setup(context, server, questions, arms, list(prompts.values()))
            scorer = AnswerScorer(prompts)
        else:
            problems = _load_problems(context, questions)
            setup = _setup(context, server, questions, arms, list(problems.values()))
            scorer = CodeScorer(problems, _sandbox(context, folder, scoring))
        with store.claimed():
            described = store.merged(setup.describe(scorer.settings))
            answered = store.replies()
            setup.check({arm for _, arm in answered}, context.progress)
            scorer.prepare({problem for problem, _ in answered}, context.progress)
            store.save(described)
            try:
                failures = Runner(setup, store, scorer, context.progress).run()
            except KeyboardInterrupt:
                hint = f"The same command resumes. `{report_command}` shows what there is."
                raise Interrupted("interrupted", "Interrupted.", hint) from None
    if failures:
        message = f"{len(failures)} question(s) are unanswered. {failures[-1]}"
        rest = f" `{report_command}` shows the rest." if store.scores() else ""
        raise ClubError("incomplete", message, f"The same command asks them again.{rest}")
    return BenchReport(read_results([folder]))


def _setup(context: Context, server: Server, questions: Questions, arms: list[Arm], problems: list[Problem]) -> Setup:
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
        parallel=questions.parallel,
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


def _load_prompts(context: Context, questions: Questions) -> dict[str, Prompt]:
    found: dict[str, Prompt] = {}
    for file in dict.fromkeys(questions.prompts):
        for prompt in read_prompts(absolute(file), context.progress)[: questions.limit]:
            if found.setdefault(prompt.key, prompt) != prompt:
                raise BadInput("bad_prompts", f"Two files give the prompt {prompt.key}.", "Rename one of the files.")
    return found


def _load_problems(context: Context, questions: Questions) -> dict[str, CodingProblem]:
    hub = Hub(context.environment(), context.progress)
    names: list[str] = []
    for listed in questions.problems or [sources.BUILT_IN]:
        names += [listed] if Path(listed[:255]).is_file() else listed.split(",")
    found: dict[str, CodingProblem] = {}
    for name in dict.fromkeys(name.strip() for name in names):
        for problem in sources.load(name, context.home.cache, hub, context.progress)[: questions.limit]:
            if found.setdefault(problem.key, problem) != problem:
                raise BadInput("bad_problems", f"Two files give the problem {problem.key}.", "Rename one of the files.")
    return found


def _sandbox(context: Context, folder: Path, scoring: Scoring) -> Sandbox:
    seconds = scoring.time_limit or _USUAL_TIME_LIMIT_S
    if scoring.unsafe_on_host:
        context.progress.warn("The model's code will run as you, with your files and your network.")
        return Sandbox(None, context.home.cache, owner_of(folder), seconds)
    try:
        context.runtime.connect()
    except ClubError as error:
        hint = f"{error.problem.hint} Or, at your own risk, add --unsafe-on-host."
        raise ClubError(error.problem.code, f"The model's code needs a container to run in. {error}", hint) from None
    image = scoring.sandbox_image or IMAGE.image
    return Sandbox(context.runtime, context.home.cache, owner_of(folder), seconds, image)
