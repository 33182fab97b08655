"""The stacks on the cards, and how much memory each may take."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from club.fit.history import History
from club.rig.cards import Card
from club.settings.command import SwitchCommand
from club.stacks.launch import Launch
from club.stacks.overrides import load_shape
from club.stacks.session import Session
from club.stacks.stack import Stack


@dataclass(frozen=True, eq=False)
class Tenant:
    """A stack, or a variant that is only planned. Its claim holds whether it runs or not, so it can always start."""

    variant: str
    claim_mib: Mapping[str, int]  # by card UUID: the most that it takes, in whatever order the tenants boot
    is_pinned: bool = False
    stack: Stack | None = None
    command: SwitchCommand | None = None  # that makes the same stack again
    need_mib: int = 0  # on each card; less than the claim for an engine that turns spare memory into cache
    pids: frozenset[int] | None = None  # None unless it runs
    held_mib: Mapping[str, int] = field(default_factory=dict)  # by card UUID; a guess where the driver does not say

    @property
    def is_running(self) -> bool:
        return self.pids is not None

    def unused_mib(self, uuid: str) -> int:
        """The part of its claim that the driver shows as free."""
        return self.claim_mib[uuid] - self.held_mib.get(uuid, 0)


def read_tenants(
    session: Session, stacks: Iterable[Stack], cards: Sequence[Card], history: History
) -> dict[str, Tenant]:
    """By stack key. A stack that has none of these cards is left out."""
    tenants = {}
    for stack in stacks:
        if its_cards := [card for card in cards if card.uuid in stack.container.cards]:
            tenants[stack.key] = _read_tenant(session, stack, its_cards, history)
    return tenants


def read_leftovers(session: Session, sleepers: Iterable[Stack], cards: Sequence[Card]) -> list[Tenant]:
    """What sleeping stacks still hold. It counts as free, since a switch that needs it stops them."""
    leftovers = []
    for stack in sleepers if cards else ():
        pids = frozenset(session.runtime.pids(stack.container))
        held = {card.uuid: mib for card in cards if (mib := card.held_by(pids))}
        leftovers.append(Tenant(stack.variant, held, pids=pids, held_mib=held))
    return leftovers


def _read_tenant(session: Session, stack: Stack, cards: Sequence[Card], history: History) -> Tenant:
    spec = stack.spec
    rule = stack.engine.memory.for_encoder() if spec.is_encoder else stack.engine.memory
    folder = session.folder(stack.key)
    shape = load_shape(folder)
    need_mib = spec.need_mib + history.extra_mib.get(shape, 0) if spec.need_mib else spec.vram_mib
    load_peak_mib = min(spec.load_peak_mib, history.loaded_with_mib.get(shape, spec.load_peak_mib))
    is_running = stack.container.is_up and not stack.container.is_asleep
    pids = frozenset(session.runtime.pids(stack.container)) if is_running else None
    claims = {}
    held = {}
    for card in cards:
        claim_mib = rule.claim(need_mib, spec.vram_share, card.total_mib)
        if pids is not None:
            likely_mib = spec.vram_mib if claim_mib >= card.total_mib else max(0, claim_mib - rule.reserve_mib)
            held[card.uuid] = card.held_by(pids) or min(likely_mib, card.total_mib - card.free_mib)
        claims[card.uuid] = max(claim_mib, load_peak_mib, held.get(card.uuid, 0))
    command = Launch.load(folder).command(stack.variant, ["--keep"])
    return Tenant(stack.variant, claims, spec.pin, stack, command, need_mib, pids, held)
