"""`club fit A B C`: one plan for several variants that are to run at once. Pure."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from club.errors import ClubError
from club.fit.eviction import fewest
from club.fit.forecast import LEAST_SHARED_CONTEXT, Verdict
from club.fit.gpus import GpuSnapshot
from club.fit.history import History
from club.fit.placement import Placement, VramRequest
from club.fit.ram import ram_shortage
from club.fit.report import FitReport, placement_report
from club.fit.tenants import Tenant
from club.rig.host import Ram
from club.settings.command import SwitchCommand
from club.settings.values import AUTO_CONTEXT
from club.variants.resolved import ResolvedVariant

_WORST_FIRST: tuple[Verdict, ...] = ("no", "unknown", "tight", "fits")
_OTHER_PORTS = range(8400, 8500)  # a switch never chooses one of these by itself


@dataclass(frozen=True)
class PlannedTenant:
    variant: str
    mib: int  # the most that it takes of the card
    pinned: bool


@dataclass(frozen=True)
class PlannedCard:
    index: int
    name: str
    free_mib: int  # with none of club's stacks on it
    left_mib: int  # negative if that much is missing
    tenants: list[PlannedTenant]


@dataclass(frozen=True)
class JointFit:
    verdict: Verdict
    reason: str
    variants: list[FitReport]  # each beside the others
    cards: list[PlannedCard] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)  # that carry the plan out, in order
    notes: list[str] = field(default_factory=list)

    def raise_if_failed(self) -> None:
        if self.verdict != "no":
            return
        misfits = [report for report in self.variants if report.verdict == "no"]
        ways = [f"To shrink {report.variant}, give it {report.remedy}." for report in misfits if report.remedy]
        ways += [way for card in self.cards if (way := _leaving_out(card))]
        hint = " ".join(ways) or "Leave some of them out. `club fit VARIANT` shows each one alone."
        raise ClubError("does_not_fit", "They do not fit together.", hint, **asdict(self))


def _leaving_out(card: PlannedCard) -> str | None:
    """The fewest tenants that the largest one must do without."""
    others = sorted(card.tenants, key=lambda tenant: tenant.mib)[:-1]
    if card.left_mib >= 0 or not (must_go := fewest(others, _mib, lambda gone: sum(map(_mib, gone)) >= -card.left_mib)):
        return None
    return f"There is room without {' and '.join(tenant.variant for tenant in must_go)}."


def _mib(tenant: PlannedTenant) -> int:
    return tenant.mib


@dataclass(eq=False)
class _Member:
    resolved: ResolvedVariant
    request: VramRequest
    placement: Placement
    tenant: Tenant

    @property
    def takes_the_rest(self) -> bool:
        return bool(self.resolved.auto_settings)


def fit_together(
    variants: Sequence[tuple[ResolvedVariant, SwitchCommand]],
    gpus: GpuSnapshot,
    history: History,
    ram: Ram | None = None,
    pinned_ports: Collection[int] = (),
) -> JointFit:
    """`gpus` has the stacks that stay as its neighbours. Raises ClubError if the cards cannot be read."""
    requests = [(resolved, VramRequest.of(resolved, history, command, keep=True)) for resolved, command in variants]
    members = _choose_cards([each for each in requests if not each[0].settings.on_cpu], gpus)
    _share_out(members, gpus)
    by_name = {member.request.variant: member for member in members}
    reports = []
    for resolved, command in variants:
        if member := by_name.get(resolved.variant.name):
            reports.append(placement_report(resolved, member.placement, command, ram))
        else:
            reports.append(FitReport(resolved.variant.name, "the CPU", "fits", "It needs no VRAM.", cards=0))
    cards = _planned_cards(gpus, members)
    verdict = min((report.verdict for report in reports), key=_WORST_FIRST.index)
    reason = _reason(verdict, reports, cards)
    if verdict != "no" and (shortage := ram_shortage(sum(each.ram_mib for each in reports), ram, "Together they keep")):
        verdict = "no"
        reason = shortage.message
    # The first replaces what runs and becomes the main stack, so it is a chat model if there is one.
    in_order = sorted(variants, key=lambda each: each[0].settings.task != "chat")
    ports = _other_ports([resolved for resolved, _ in in_order], pinned_ports)
    return JointFit(
        verdict=verdict,
        reason=reason,
        variants=reports,
        cards=cards,
        commands=[] if verdict == "no" else _commands(in_order, by_name, gpus, ports),
        notes=[f"{name} gets port {port}, since the one that it names is taken." for name, port in ports.items()],
    )


def _choose_cards(requests: Sequence[tuple[ResolvedVariant, VramRequest]], gpus: GpuSnapshot) -> list[_Member]:
    """The largest chooses first. Each claims only the least that it needs."""
    members = []
    for resolved, request in sorted(requests, key=lambda each: -_least(each[1]).need_mib):
        placement = gpus.choose(_least(request))
        forecast = placement.request.forecast
        assert forecast is not None
        claims = {gpu.card.uuid: forecast.claim_mib(gpu.likely) for gpu in placement.gpus}
        members.append(_Member(resolved, request, placement, Tenant(request.variant, claims, resolved.settings.pin)))
        gpus = gpus.beside(members[-1].tenant)
    return members


def _least(request: VramRequest) -> VramRequest:
    forecast = request.forecast
    if forecast is None:
        return request
    if forecast.settings.context == AUTO_CONTEXT:
        forecast = forecast.but(context=min(LEAST_SHARED_CONTEXT, forecast.max_context))
    if forecast.settings.offload == "auto" and forecast.load.layers:
        forecast = forecast.but(offload=forecast.load.layers.count)
    return replace(request, forecast=forecast, need_mib=forecast.required_free_mib)


def _share_out(members: Sequence[_Member], gpus: GpuSnapshot) -> None:
    """Settles each beside the others. Chat models with an auto setting come last, and divide what is left evenly."""
    placed = [member for member in members if member.placement.gpus]
    queue = sorted(placed, key=lambda member: (member.takes_the_rest, member.resolved.settings.task == "chat"))
    for position, member in enumerate(queue):
        cards = member.placement.uuids
        request = replace(member.request, wanted=cards)
        others = gpus.beside(*(other.tenant for other in placed if other is not member))
        rivals = [later for later in queue[position + 1 :] if later.tenant.claim_mib.keys() & set(cards)]
        if member.takes_the_rest and member.resolved.settings.task == "chat" and rivals:
            spare_mib = others.choose(request).least_memory.free_mib - max(member.tenant.claim_mib.values())
            theirs_mib = max(0, spare_mib) * len(rivals) // (len(rivals) + 1)
            others = others.beside(Tenant("the other chat models' contexts", dict.fromkeys(cards, theirs_mib)))
        member.placement = others.choose(request)
        member.tenant = member.placement.as_tenant(member.tenant.is_pinned)


def _commands(
    variants: Sequence[tuple[ResolvedVariant, SwitchCommand]],
    members: Mapping[str, _Member],
    gpus: GpuSnapshot,
    ports: Mapping[str, int],
) -> list[str]:
    commands: list[str] = []
    for resolved, command in variants:
        name = resolved.variant.name
        settings = _chosen_settings(members[name], gpus) if name in members else []
        settled = command.with_settings([*settings, f"port={ports[name]}"] if name in ports else settings)
        commands.append(str(replace(settled, flags=["--keep", *settled.flags]) if commands else settled))
    return commands


def _chosen_settings(member: _Member, gpus: GpuSnapshot) -> list[str]:
    """What a switch, which knows only the stacks that run already, could choose otherwise."""
    asked = member.resolved.settings
    settled = member.placement.settle(member.resolved).settings
    settings = [f"context={settled.context}"] if settled.context != asked.context else []
    if settled.offload != asked.offload:
        settings.append(f"offload={settled.offload or 'none'}")
    if settled.gpu_memory_utilization != asked.gpu_memory_utilization:
        settings.append(f"gpu_memory_utilization={settled.gpu_memory_utilization:g}")
    if len(gpus.working) > asked.cards:
        settings.append("gpu=" + ",".join(str(gpu.card.index) for gpu in member.placement.gpus))
    return settings


def _planned_cards(gpus: GpuSnapshot, members: Sequence[_Member]) -> list[PlannedCard]:
    tenants = [*(member.tenant for member in members), *gpus.neighbours]
    cards = []
    for card, empty in zip(gpus.working, gpus.without(gpus.neighbours).memories, strict=True):
        here = [
            PlannedTenant(tenant.variant, tenant.claim_mib[card.uuid], tenant.is_pinned)
            for tenant in tenants
            if card.uuid in tenant.claim_mib
        ]
        left_mib = empty.free_mib - sum(tenant.mib for tenant in here)
        cards.append(PlannedCard(card.index, card.name, empty.free_mib, left_mib, here))
    return cards


def _reason(verdict: Verdict, reports: Sequence[FitReport], cards: Sequence[PlannedCard]) -> str:
    if verdict == "fits":
        return "Each has room to boot and to fill its context, in whatever order they start."
    overfull = [card for card in cards if card.left_mib < 0 and len(card.tenants) > 1]
    if overfull:
        return " ".join(f"Card {card.index} is about {-card.left_mib:,} MiB short." for card in overfull)
    worst = [report for report in reports if report.verdict == verdict]
    return " ".join(each.reason if each.variant in each.reason else f"{each.variant}: {each.reason}" for each in worst)


def _other_ports(variants: Sequence[ResolvedVariant], pinned_ports: Collection[int]) -> dict[str, int]:
    """For those that name the port of an earlier one or of a pinned stack, which their switch would replace."""
    taken = set(pinned_ports)
    named = {resolved.settings.port for resolved in variants}
    unused = (port for port in _OTHER_PORTS if port not in taken | named)
    ports = {}
    for resolved in variants:
        if resolved.names_port and resolved.settings.port in taken:
            ports[resolved.variant.name] = next(unused)
        taken.add(resolved.settings.port)
    return ports
