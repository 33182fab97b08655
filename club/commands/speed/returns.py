"""`club speed --return`: switches back and forth between two variants, and times each phase of a return."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import msgspec

from club import __version__, events
from club.backend.options import SwitchOptions, SwitchResult
from club.base.progress import Progress
from club.commands.context import Context
from club.commands.history import PendingEvent, recorded
from club.commands.launch import resolve_as_last_run
from club.commands.reports import sections
from club.commands.reports.redaction import redacted
from club.commands.reports.sections import Section, cell
from club.commands.speed.command import check_limit, described
from club.commands.speed.report import TITLE, set_up
from club.commands.speed.runs import Run
from club.commands.speed.timing import Timing, timed
from club.commands.speed.workloads import Workload
from club.commands.target import Server, Target
from club.engines.base import Json
from club.engines.replies import cached_tokens
from club.errors import BadInput, ClubError, Interrupted, Refused, shorten
from club.stacks import club3090
from club.stacks.launch import Launch
from club.stacks.session import Session
from club.stacks.stack import Stack

_CONVERSATION_TOKENS = 4000
_REPLY_TOKENS = 4
_PHASES = {
    "check": "Checks",
    "create": "Creating the container",
    "read_ahead": "Reading the weights ahead",
    "drain": "Draining the other stack",
    "save": "Saving its conversations",
    "stop": "Its stop or sleep",
    "wake": "Wake",
    "wait_for_vram": "Waiting for VRAM",
    "start": "Starting the container",
    "boot": "Boot",
    "gates": "Gates",
    "restore": "Restoring conversations",
    "commit": "Commit",
}
_METHOD = (
    "Each variant ran once, with the settings of its last run, before the returns were timed. Times are medians, in"
    " seconds. The first token is that of the next turn of a conversation that began before the switch away."
    f" Measured by club {__version__}."
)


@dataclass(frozen=True)
class Return:
    variant: str
    woke: bool
    phases: dict[str, float]  # seconds, by step
    total_s: float
    first_token_s: float | None  # None for a model that does not chat, as are the next two
    prompt_tokens: int | None
    cached_tokens: int | None


@dataclass(frozen=True)
class ReturnReport:
    returns: list[Return]
    setups: list[Run]  # of the two variants

    def data(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    def sections(self) -> Iterator[Section]:
        columns = [_column([each for each in self.returns if each.variant == run.variant]) for run in self.setups]
        titles = [title for title in columns[0] if any(column[title] != "-" for column in columns)]
        rows = [[title, *(column[title] for column in columns)] for title in titles]
        yield Section("Returns", [[["Return to", *(str(run.variant) for run in self.setups)], *rows]], [])
        for run in self.setups:
            yield Section(str(run.variant), [], [*set_up(run), *dict.fromkeys(run.notes)])
        yield Section("Method", [], [_METHOD])

    def markdown(self) -> str:
        return sections.markdown(TITLE, self.sections())

    def html(self) -> str:
        return sections.html(Path(__file__).with_name("returns.html.j2"), TITLE, self.sections())


def _column(returns: Sequence[Return]) -> dict[str, str]:
    def middle(values: Sequence[float | None], form: str = "{:.2f}") -> str:
        known = [value for value in values if value is not None]
        return cell(median(known) if known else None, form)

    return {
        **{title: middle([each.phases.get(step) for each in returns]) for step, title in _PHASES.items()},
        "Whole switch": middle([each.total_s for each in returns]),
        "First token": middle([each.first_token_s for each in returns]),
        "Tokens of prompt": middle([each.prompt_tokens for each in returns], "{:,.0f}"),
        "From the cache": middle([each.cached_tokens for each in returns], "{:,.0f}"),
        "Woke": f"{sum(each.woke for each in returns)} of {len(returns)}",
    }


class _Stopwatch(Progress):
    """Times the steps of one switch, and passes every event on."""

    def __init__(self, inner: Progress) -> None:
        super().__init__()
        self.secrets = inner.secrets
        self.phases: dict[str, float] = defaultdict(float)
        self.warnings: list[str] = []
        self._inner = inner
        self._step = "check"
        self._since = time.monotonic()

    def emit(self, event: events.Event) -> None:
        if isinstance(event, events.StepStarted):
            self.end_step()
            self._step = event.step
        if isinstance(event, events.Warned):
            self.warnings.append(event.text)
        if isinstance(event, events.Working | events.Warned):  # so many switches would bury the report
            self._inner.emit(event)

    def end_step(self) -> None:
        now = time.monotonic()
        self.phases[self._step] += now - self._since
        self._since = now


@dataclass
class _Conversation:
    request: Json = field(default_factory=dict)

    def next_turn(self, target: Target) -> Timing | None:
        if target.spec.task != "chat":
            return None
        if not self.request:
            depth = min(_CONVERSATION_TOKENS, (target.client.context or _CONVERSATION_TOKENS) // 2)
            workload = Workload("prose", fields=target.client.thinking_fields(False))
            self.request = workload.request(target.client, depth, _REPLY_TOKENS, "amber heron")
        timing = timed(target.client, self.request)
        answer = {"role": "assistant", "content": timing.reply.content}
        self.request["messages"] += [answer, {"role": "user", "content": "Go on."}]
        return timing


def speed_of_return(context: Context, variants: Sequence[str], rounds: int) -> ReturnReport:
    """What served before is brought back at the end."""
    check_limit("rounds", rounds)
    before = _in_service(context.session())
    keys = [stack.api_key for stack in before if stack.api_key]
    pair = [_name(context, variant, keys) for variant in variants]
    if len(set(pair)) != 2:
        raise BadInput("usage", "--return needs two different variants.", "`club list` shows them.")
    _require_way_back(context, before, keys)
    try:
        report = _measure(context, pair, rounds, keys)
    except Interrupted:
        raise
    except ClubError:
        _bring_back(context, before, keys)
        raise
    _bring_back(context, before, keys)
    return report


def _in_service(session: Session) -> list[Stack]:
    """The stacks that run, or that a request would wake. The main one comes first, and pinned ones last."""
    snapshot = session.read_stacks()
    idle = [stack for stack in snapshot.existing(snapshot.state.current) if snapshot.state_of(stack.key).is_idle]
    return sorted(
        [*snapshot.running, *idle],
        key=lambda stack: (stack.spec.pin, Launch.load(session.folder(stack.key)).added_by_keep),
    )


def _require_way_back(context: Context, stacks: Sequence[Stack], keys: Sequence[str]) -> None:
    """Only a variant can be switched to, and after so many switches no rollback leads back."""
    resolver = context.resolver(quiet=True)
    unknown = [stack.variant for stack in stacks if not resolver.is_known(stack.variant)]
    if lost := [*unknown, *club3090.names(context.runtime)]:
        message = f"{lost[0]} could not be brought back afterwards, because it is not one of your variants."
        raise Refused("no_way_back", message, "Stop it first.")
    for stack in stacks:
        resolve_as_last_run(context, stack.variant, (), SwitchOptions(), keys)


def _name(context: Context, variant: str, keys: Sequence[str]) -> str:
    if not context.resolver(quiet=True).is_known(variant):
        raise BadInput("unknown_variant", f"There is no variant {shorten(variant)}.", "See `club list` and `club add`.")
    _, resolved, _ = resolve_as_last_run(context, variant, (), SwitchOptions(), keys)
    name = resolved.variant.name
    if resolved.settings.pin:
        message = f"{name} is pinned, so it never leaves, and there is no return to measure."
        raise BadInput("usage", message, f"Run `club switch {name} --set pin=off` first.")
    return name


def _measure(context: Context, pair: Sequence[str], rounds: int, keys: Sequence[str]) -> ReturnReport:
    conversations = {variant: _Conversation() for variant in pair}
    setups: dict[str, Run] = {}
    returns = []
    for variant in [*pair] * (1 + rounds):
        result, stopwatch = _switch(context, variant, keys)
        target = Server(url=result.url).find(context, must_chat=False)
        context.progress.working(f"Timing the first token of {variant}")
        timing = conversations[variant].next_turn(target)
        if variant not in setups:
            setups[variant] = described(context, target)
            continue
        total_s = round(sum(stopwatch.phases.values()), 3)
        returns.append(
            Return(
                variant=variant,
                woke=result.woke,
                phases={step: round(seconds, 3) for step, seconds in stopwatch.phases.items()},
                total_s=total_s,
                first_token_s=round(timing.ttft_s, 3) if timing else None,
                prompt_tokens=timing.prompt_tokens if timing else None,
                cached_tokens=cached_tokens(timing.reply.usage) if timing else None,
            )
        )
        setups[variant].notes += [redacted(warning, context.secrets) for warning in stopwatch.warnings]
        context.progress.done(f"Returned to {variant} in {total_s:.1f} s")
    return ReturnReport(returns, list(setups.values()))


def _switch(context: Context, variant: str, keys: Sequence[str], keep: bool = False) -> tuple[SwitchResult, _Stopwatch]:
    watched = copy(context)
    watched.progress = stopwatch = _Stopwatch(context.progress)
    resolver, resolved, options = resolve_as_last_run(watched, variant, (), SwitchOptions(keep=keep), keys)
    backend = watched.backend()
    with recorded(context, "switch", PendingEvent(variant, cause="speed --return")) as event:
        result = event.take(backend.switch(resolver, backend.adapt(resolver, resolved, options), options))
        stopwatch.end_step()
    return result, stopwatch


def _bring_back(context: Context, stacks: Sequence[Stack], keys: Sequence[str]) -> None:
    for index, stack in enumerate(stacks):
        variant = stack.variant
        try:
            result, _ = _switch(context, variant, keys, keep=index > 0 or stack.spec.pin)
        except Interrupted:
            raise
        except ClubError as error:
            context.progress.warn(f"{variant} was not brought back. {error} {error.problem.hint}")
        else:
            if result.changed:
                context.progress.done(f"{variant} serves again")
