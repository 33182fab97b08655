"""`club status`: the current stacks, and whether each one answers."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace

from club.base.paths import COMPOSE_FILE
from club.errors import ClubError
from club.rig.cards import Card
from club.rig.containers import Port
from club.rig.host import working_cards
from club.stacks import club3090, lock
from club.stacks.gateways import running_gateways
from club.stacks.logs import log_lines
from club.stacks.overrides import load_overrides
from club.stacks.restart import rollback_targets
from club.stacks.session import Session
from club.stacks.snapshot import Snapshot
from club.stacks.stack import Stack
from club.stacks.state import StackRecord

_RECENT_LOG_LINES = 500


@dataclass(frozen=True)
class PodStatus:
    name: str
    node: str | None
    state: str
    restarts: int


@dataclass(frozen=True)
class StackStatus:
    variant: str
    url: str | None
    state: str  # serving, starting, unhealthy, restarting, paused, sleeping, failed, stopped, missing or degraded
    previous: list[str]
    engine: str | None = None
    container: str | None = None
    cards: tuple[str, ...] = ()
    started_at: float | None = None
    compose_file: str | None = None
    gates: dict[str, str] | None = None
    rollback_to: tuple[str, ...] = ()  # the variants that `club rollback` would start for it
    stopped_by: str | None = None  # user or idle
    overrides: dict[str, str] = field(default_factory=dict)  # the settings that differ from the variant's
    model: str | None = None
    context: int | None = None
    task: str | None = None
    pinned: bool = False
    requests_running: int | None = None
    requests_waiting: int | None = None
    tokens_per_s: float | None = None  # while generating, since the boot
    generated_tokens: int | None = None
    decode_s: float | None = None
    draft_acceptance: float | None = None
    cache_share: float | None = None
    ram_bytes: int | None = None  # of a sleeping stack
    replicas: int | None = None  # on a cluster, as are pods
    pods: list[PodStatus] = field(default_factory=list)

    @property
    def port(self) -> str | None:
        return self.url.rpartition(":")[2] if self.url else None

    @property
    def is_replaced(self) -> bool:
        """It sleeps, and a current stack may have its port and its variant."""
        return self.state == "sleeping" and self.stopped_by is None


@dataclass(frozen=True)
class TenantStatus:
    variant: str
    port: int
    task: str
    pinned: bool
    used_mib: int | None  # 0 while it is stopped; None where the driver does not say


@dataclass(frozen=True)
class CardStatus:
    index: int
    uuid: str
    name: str
    used_mib: int
    total_mib: int
    power_w: float | None
    temperature_c: int | None
    tenants: list[TenantStatus] = field(default_factory=list)  # the current stacks that have this card


@dataclass(frozen=True)
class RigStatus:
    stacks: list[StackStatus]
    switching: str | None  # who holds the lock
    interrupted: str | None  # the variant of a switch that was killed
    originals: list[str]  # club-3090's containers that are running
    cards: list[CardStatus] = field(default_factory=list)
    gateways: list[str] = field(default_factory=list)  # their addresses
    lost_nodes: list[str] = field(default_factory=list)  # of a cluster


def read_status(session: Session, name: str | None = None) -> RigStatus:
    snapshot = session.read_stacks()
    holder = lock.holder(session.home)
    intent = snapshot.unfinished
    was_killed = intent is not None and holder is None and intent.may_have_stopped
    return RigStatus(
        stacks=[_describe(session, snapshot, key) for key in snapshot.select_with_sleepers(name)],
        switching=holder,
        interrupted=intent.variant if intent and was_killed else None,
        originals=club3090.names(session.runtime),
        cards=read_cards(session, snapshot.existing(snapshot.state.current)),
        gateways=[Port(gateway.address, gateway.port).url for gateway in running_gateways(session.home)],
    )


def read_cards(session: Session, stacks: Sequence[Stack] = ()) -> list[CardStatus]:
    return [
        CardStatus(
            card.index,
            card.uuid,
            card.name,
            card.total_mib - card.free_mib,
            card.total_mib,
            card.power_w,
            card.temperature_c,
            [_tenant(session, stack, card) for stack in stacks if card.uuid in stack.container.cards],
        )
        for card in working_cards(session.host)
    ]


def _tenant(session: Session, stack: Stack, card: Card) -> TenantStatus:
    used_mib = card.held_by(session.runtime.pids(stack.container)) if stack.container.is_up else 0
    return TenantStatus(stack.variant, stack.port, stack.spec.task, stack.spec.pin, used_mib)


def _describe(session: Session, snapshot: Snapshot, key: str) -> StackStatus:
    is_current = key in snapshot.state.current  # if not, it was replaced and sleeps
    entry = snapshot.state.current[key] if is_current else StackRecord(snapshot.stacks[key].variant)
    previous = [stack.variant for stack in snapshot.existing(entry.replaced)]
    rollback_to = tuple(target.variant for target in rollback_targets(session, snapshot, key)) if is_current else ()
    state = snapshot.checked_state_of(key)
    stack = snapshot.stacks.get(key)
    if stack is None:
        return StackStatus(entry.variant, None, state.name, previous, rollback_to=rollback_to)
    status = StackStatus(
        variant=stack.variant,
        url=stack.url,
        state=state.name,
        previous=previous,
        engine=stack.engine.name,
        container=stack.container.name,
        cards=stack.container.cards,
        started_at=stack.container.started_at,
        compose_file=str(session.folder(key) / COMPOSE_FILE),
        gates=entry.gates,
        rollback_to=rollback_to,
        stopped_by=state.stopped_by,
        overrides=load_overrides(session.folder(key)),
        model=stack.spec.model,
        context=stack.spec.context,
        ram_bytes=session.runtime.ram_bytes(stack.container) if state.name == "sleeping" else None,
        task=stack.spec.task,
        pinned=stack.spec.pin,
    )
    return _with_live_figures(session, stack, status) if state.can_answer else status


def _with_live_figures(session: Session, stack: Stack, status: StackStatus) -> StackStatus:
    def log() -> str:
        with suppress(ClubError):  # some log drivers cannot be read back
            return "\n".join(log_lines(session.runtime.log(stack.container, tail=_RECENT_LOG_LINES), None))
        return ""

    client = stack.client()
    with suppress(ClubError):
        status = replace(
            status, model=status.model or next(iter(client.model_names), None), context=client.context or status.context
        )
    activity = client.activity(log)
    return replace(status, tokens_per_s=activity.tokens_per_s, **asdict(activity))
