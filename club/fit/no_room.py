"""Says why a stack has no room beside others on its card, and what would have to shrink or go."""

import shlex
from collections.abc import Iterator, Sequence

from club.engines.memory import GpuMemory
from club.errors import Problem
from club.fit import advice
from club.fit.choice import GpuAfterStop
from club.fit.forecast import LEAST_SHARED_CONTEXT, SAFE_HEADROOM_MIB
from club.fit.placement import VramRequest
from club.fit.tenants import Tenant
from club.settings.command import SwitchCommand
from club.stacks.stack import Stack

_CONTEXT_STEP = 1024


def no_room(request: VramRequest, gpu: GpuAfterStop, must_go: Sequence[Tenant]) -> Problem:
    memory = gpu.likely
    claim_mib = request.claim_mib(memory)
    wants = "would take the whole card" if claim_mib >= memory.total_mib else f"needs about {claim_mib:,} MiB"
    message = (
        f"{request.variant} {wants}, and {gpu.card} has {memory.free_mib:,} MiB left beside {list_neighbours(gpu)}."
    )
    ways = list(_shrink_newcomer(request, memory))
    for tenant in gpu.neighbours:
        ways += _shrink_neighbour(tenant, gpu.without([tenant]).likely.free_mib - claim_mib, memory.total_mib)
    if any(tenant.stack and tenant.stack.spec.context and not tenant.stack.spec.need_mib for tenant in must_go):
        # An earlier release started it, so its labels do not say how far it could shrink.
        variants = [(each.command or each).variant for each in gpu.neighbours]
        variants.append((request.command or request).variant)
        ways.append(f"To see whether they can share the card, run `{shlex.join(['club', 'fit', *variants])}`.")
    ways.append(_remove(must_go))
    return Problem("no_room", message, " ".join([*ways, "To try anyway, add --force."]))


def list_neighbours(gpu: GpuAfterStop) -> str:
    return " and ".join(_described(tenant, gpu) for tenant in gpu.neighbours)


def _described(tenant: Tenant, gpu: GpuAfterStop) -> str:
    claim_mib = tenant.claim_mib[gpu.card.uuid]
    facts = ["pinned"] if tenant.is_pinned else []
    if not tenant.is_running and (tenant.stack or tenant.is_pinned):
        facts.append("not running")
    facts.append("takes all free memory" if claim_mib >= gpu.card.total_mib else f"{claim_mib:,} MiB")
    return f"{tenant.variant} ({', '.join(facts)})"


def _shrink_newcomer(request: VramRequest, memory: GpuMemory) -> Iterator[str]:
    forecast = request.forecast
    command = request.command or SwitchCommand(request.variant)
    if forecast is None:
        return
    if forecast.fixed_share is not None:
        share = forecast.rule.share_of(memory.free_mib, memory.total_mib)
        if share and forecast.need_mib <= memory.free_mib:
            yield f"To shrink {request.variant}, give it --gpu-memory-utilization {share:g} or less."
    elif fitting := advice.fitting_command(forecast, memory, command):
        yield f"To shrink {request.variant}, run `{fitting}`."


def _shrink_neighbour(tenant: Tenant, budget_mib: int, total_mib: int) -> Iterator[str]:
    """Only its labels are at hand. They say how much of its need grows with the context."""
    stack = tenant.stack
    if not (stack and tenant.command and stack.spec.need_mib and stack.spec.context) or stack.spec.is_encoder:
        return
    settings = ["draft=0"] if stack.spec.load_peak_mib > budget_mib else []
    excess_mib = tenant.need_mib + 2 * SAFE_HEADROOM_MIB - budget_mib
    if excess_mib > 0:
        context = stack.spec.context * (1 - excess_mib / max(1, stack.spec.cache_mib))
        if context < LEAST_SHARED_CONTEXT:
            return
        settings.append(f"context={int(context // _CONTEXT_STEP) * _CONTEXT_STEP}")
    if share := stack.engine.memory.share_of(budget_mib - SAFE_HEADROOM_MIB, total_mib):
        settings.append(f"gpu_memory_utilization={share:g}")
    if settings:
        yield f"To shrink {tenant.variant}, first run `{tenant.command.with_settings(settings)}`."


def _remove(tenants: Sequence[Tenant]) -> str:
    names = " and ".join(tenant.variant for tenant in tenants)
    commands = [f"`{_removal(tenant.stack)}`" for tenant in tenants if tenant.stack]
    return f"To do without {names}, first run {' and '.join(commands)}." if commands else f"It fits without {names}."


def _removal(stack: Stack) -> str:
    return f"club down {stack.port}" if stack.is_ours else f"docker stop {stack.container.name}"
