"""`club speed`."""

from collections.abc import Sequence
from dataclasses import dataclass

from club.base.optional import optional_step
from club.base.secrets import Secrets
from club.commands.context import Context
from club.commands.reports.redaction import redacted
from club.commands.speed import soak
from club.commands.speed.measure import SPARE_TOKENS, Meter, rising_depths
from club.commands.speed.report import SpeedReport
from club.commands.speed.runs import Run, find_run, new_id, save_run, saved_runs
from club.commands.speed.sensors import Sensors
from club.commands.speed.workloads import Workload, workloads_for
from club.commands.target import Server, Target
from club.engines.client import ServerError
from club.errors import BadInput, ClubError
from club.fit.gpus import GpuSnapshot
from club.fit.history import History
from club.local.stop_start import revive
from club.stacks.overrides import load_overrides, load_shape
from club.stacks.stack import Stack

_LEAST_DEPTH = 256
_LIMITS = {"streams": (1, 256), "soak": (0, 10_000), "rounds": (1, 100), "tokens": (8, 32768)}


@dataclass(frozen=True)
class SpeedOptions:
    depths: Sequence[int] | bool
    streams: int
    soak: int
    rounds: int
    tokens: int

    def __post_init__(self) -> None:
        for name in _LIMITS:
            check_limit(name, getattr(self, name))


def check_limit(name: str, value: int) -> None:
    low, high = _LIMITS[name]
    if not low <= value <= high:
        raise BadInput("usage", f"--{name} cannot be {value}.", f"Give a number from {low} to {high}.")


def saved_report(context: Context, names: Sequence[str]) -> SpeedReport:
    """Without names, of all saved runs."""
    runs = saved_runs(context.home)
    return SpeedReport([find_run(runs, name) for name in names] if names else runs)


def speed(context: Context, server: Server, options: SpeedOptions) -> SpeedReport:
    target = server.find(context)
    client = target.client
    stack = target.stack
    run = described(context, target)
    depths = _depths(options.depths, client.context)
    if depths:
        restart = "club then starts it again." if stack else "club cannot start this server again."
        context.progress.warn(f"A long prompt can crash an engine. {restart}")
    if (status := client.status()) and status.in_flight:
        run.notes.append("Other requests were running at the start, so these figures may be low.")
    sensors = Sensors(context.host, stack.container.cards if stack else ())
    meter = Meter(client, sensors, context.progress, options.rounds, options.tokens)
    workloads = workloads_for(client, target.spec)
    if not any(workload.grammar for workload in workloads):
        run.notes.append("No grammar was measured, since none fires on this server.")
    failure = _measure(run, meter, workloads, depths, options)
    with optional_step():
        save_run(context.home, run)
        if stack and run.filled_context:
            _teach_fit(context, stack, run)
    if failure and stack:
        revive(context.session(), stack)
    if failure and not run.rows:
        raise failure
    return SpeedReport([run])


def _measure(
    run: Run, meter: Meter, workloads: list[Workload], depths: list[int], options: SpeedOptions
) -> ClubError | None:
    """Fills in `run`. Returns the error if the engine has failed."""
    depth = meter.shallow
    turns: list[soak.Turn] = []
    try:
        meter.warm_up(workloads)
        run.rows += meter.usual(workloads)
        if options.streams > 1:
            run.rows += meter.usual(workloads[:1], options.streams)
        for depth in depths:
            for row in meter.at_depth(workloads, depth):
                run.rows.append(row)
                run.filled_context = max(row.depth, run.filled_context or 0)
        for turn in soak.converse(meter, options.soak):
            turns.append(turn)
            depth = turn.timing.prompt_tokens
    except ServerError as error:
        if error.status is not None and (error.status < 500 or meter.client.is_healthy()):  # it has only refused
            if not run.rows:
                raise
            run.notes.append(f"The run ended early, at about {depth:,} tokens. {error}")
            return None
        run.crashed_at = depth
        return error
    finally:
        run.soak = soak.judge(turns) if turns else None
    return None


def _depths(wanted: Sequence[int] | bool, context: int | None) -> list[int]:
    if wanted is True:
        if context is None:
            raise BadInput(
                "usage", "The server does not tell its context.", "Give the depths, as in --depths 4096,16384."
            )
        return rising_depths(context)
    most = (context or 1 << 24) - 2 * SPARE_TOKENS
    for depth in (depth for depth in wanted or () if not _LEAST_DEPTH <= depth <= most):
        raise BadInput("usage", f"A depth of {depth:,} cannot be measured.", f"Give {_LEAST_DEPTH} to {most:,}.")
    return sorted(set(wanted or ()))


def described(context: Context, target: Target) -> Run:
    """It is meant to be shared, so it holds no secret and no home path."""
    client = target.client
    stack = target.stack
    secrets = Secrets([*context.environment().secrets, client.api_key])
    model = redacted(target.spec.model or next(iter(client.model_names), ""), secrets)
    run = Run(id=new_id(context.home), variant=None, model=model, engine=client.engine.name, context=client.context)
    if stack:
        session = context.session()
        entry = session.read_stacks().state.current.get(stack.key)
        cards = GpuSnapshot.read(context.host).cards if stack.container.cards else None
        run.variant = stack.variant
        run.image = stack.container.image
        run.gates = (entry and entry.gates) or {}
        run.settings = {
            key: redacted(value, secrets) for key, value in load_overrides(session.folder(stack.key)).items()
        }
        if cards:
            run.cards = [card.name for card in cards.working if card.uuid in stack.container.cards]
            run.driver = cards.driver
    return run


def _teach_fit(context: Context, stack: Stack, run: Run) -> None:
    if shape := load_shape(context.session().folder(stack.key)):
        history = History.load(context.home)
        has_failed_deeper = (run.crashed_at or 0) > (run.filled_context or 0)
        history.add_fill(shape, run.filled_context or 0, has_failed_deeper)
        history.save(context.home)
