"""Puts a stack to sleep in place of stopping it, and wakes it. Whatever goes wrong costs only a cold boot.

A sleeper is paused and off the network, so it holds no port. Its restart policy is off before it gives anything up, so
a reboot or a restart of Docker leaves it stopped.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from club.base.progress import amount
from club.engines.vllm.sleep_middleware import SLEEP_PATH, TOKEN_HEADER, TOKEN_VARIABLE, WAKE_PATH
from club.errors import ClubError
from club.fit import choice
from club.fit.gpus import GpuSnapshot
from club.gates.of_stack import gate_context, gate_failure, inconclusive_message
from club.gates.run import run_gates
from club.gates.verdicts import GateResult
from club.local import readiness, vram
from club.local.plan import Plan
from club.rig.runtime import DockerLost
from club.stacks.journal import Intent
from club.stacks.session import Session
from club.stacks.stack import Stack, names
from club.stacks.state import StackRecord, State
from club.weights.files import size_on_disk

SETTLE_S: float = 3  # VRAM that is coming back at all is back within this time
QUICK_GATES = ("serves", "fire", "mtp", "embeds", "reranks", "infills")
_SPARE_RAM_BYTES = 4 << 30  # for the next engine's own processes
_MOST_LEFT_MIB = 2048  # a CUDA context and its graphs; any more, and the weights or the cache have stayed


def try_to_sleep(session: Session, stack: Stack, entry: StackRecord | None, spared: Collection[str] = ()) -> bool:
    """After False, the caller must stop the stack. `spared` are the keys of sleepers that are about to wake."""
    if not stack.spec.sleep or entry is None or entry.failed:
        return False
    session.progress.working(f"Putting {stack.variant} to sleep")
    try:
        _require_ram(session, stack, spared)
        freed_mib, left_mib = _sleep(session, stack)
    except DockerLost:
        raise
    except ClubError as error:
        session.progress.warn(f"{stack.variant} cannot sleep, so it is stopped. {error}")
        return False
    record = msgspec.structs.replace(
        stack.sleep_record, slept_at=time.time(), gates=entry.gates or {}, freed_mib=freed_mib, left_mib=left_mib
    )
    record.save_if_possible(session.folder(stack.key))
    session.progress.done(f"{stack.variant} is asleep")
    return True


def sleep_while_idle(session: Session, stacks: Sequence[Stack], state: State) -> tuple[bool, int | None]:
    """Returns whether they all sleep, and the MiB that came back. One that cannot sleep is stopped.

    A sleep takes several steps, so it is journalled, as a switch to nothing that is never committed.
    """
    keys = tuple(stack.key for stack in stacks)
    free_before = vram.free_mib(session.host, stacks)
    intent = Intent(variant=names(stacks), incoming=(), leaving=keys, restore=keys, previous=(), is_trial=True)
    session.journal.write(intent, "stop")
    awake = [stack for stack in stacks if not try_to_sleep(session, stack, state.current[stack.key])]
    for stack in awake:
        readiness.stop(session, stack)
    session.journal.close()
    free = vram.free_mib(session.host, stacks)
    cards = free.keys() & free_before.keys()
    return not awake, sum(free[uuid] - free_before[uuid] for uuid in cards) if cards else None


def _sleep(session: Session, stack: Stack) -> tuple[dict[str, int], dict[str, int]]:
    """By card, the MiB that it gave up, and those that it kept. NVML says which, not the engine."""
    gpus = GpuSnapshot()
    if stack.container.cards:
        gpus = GpuSnapshot.read(session.host).after_stopping([stack], session.runtime)
    if gpus.problem:
        raise ClubError(gpus.problem.code, gpus.problem.message, gpus.problem.hint)
    session.set_restart_policy(stack, "no")
    _tell_engine(stack, SLEEP_PATH)
    session.runtime.suspend(stack.container)
    cards = [card for card in gpus.working if card.uuid in stack.container.cards]
    before = choice.after_stop(cards, gpus.outgoing_pids, gpus.outgoing_mib)
    if not vram.wait_for(session, {gpu.card.uuid: _least_free_mib(gpu) for gpu in before}, SETTLE_S):
        raise ClubError("vram_not_released", "It says that it sleeps, but its VRAM did not come back.", "")
    free = vram.free_mib(session.host, [stack])
    return (
        {gpu.card.uuid: free[gpu.card.uuid] - gpu.card.free_mib for gpu in before},
        {gpu.card.uuid: max(0, gpu.certain_mib - free[gpu.card.uuid]) for gpu in before if gpu.released_mib},
    )


def _least_free_mib(gpu: choice.GpuAfterStop) -> int:
    """After a sleep that has worked. Under WSL2, there is only the forecast to say how much the stack held."""
    if gpu.released_mib is None:
        return gpu.card.free_mib + gpu.guessed_mib // 2
    return gpu.certain_mib - _MOST_LEFT_MIB


def _require_ram(session: Session, stack: Stack, spared: Collection[str]) -> None:
    """Stops the oldest sleepers until the weights fit. Raises ClubError, and stops none, if they never would."""
    needed = _SPARE_RAM_BYTES
    has_slept = stack.sleep_record.slept_at > stack.container.started_at  # vLLM keeps that RAM while it is awake
    if stack.container.cards and stack.spec.weights and not has_slept:
        needed += size_on_disk(Path(stack.spec.weights))
    available = session.host.ram().available_bytes
    if available >= needed:
        return
    held = sum(session.runtime.ram_bytes(each.container) for each in _sleepers(session, spared))
    if available + held < needed or not free_ram(session, needed, spared):
        message = f"That takes {amount(needed)} of RAM, and {amount(session.host.ram().available_bytes)} are available."
        raise ClubError("host_memory", message, "")


def free_ram(session: Session, needed_bytes: int, spared: Collection[str] = ()) -> bool:
    """Stops the oldest sleepers until so much RAM is available. Returns whether it is."""
    sleepers = _sleepers(session, spared)
    while session.host.ram().available_bytes < needed_bytes:
        if not sleepers:
            return False
        _evict(session, sleepers.pop(0), "RAM")
    return True


def make_room(session: Session, goals: Mapping[str, int], spared: Collection[str] = ()) -> bool:
    """Stops the oldest sleepers until these cards have so many MiB free. Returns whether they do, beside a sleeper."""
    sleepers = [each for each in _sleepers(session, spared) if goals.keys() & set(each.container.cards)]
    while sleepers:
        if vram.wait_for(session, goals, SETTLE_S):
            return True
        holder = next((each for each in sleepers if _holds_vram(session, each, goals)), None)
        if holder is None:
            break
        _evict(session, holder, "VRAM")
        sleepers.remove(holder)
    return False


def _holds_vram(session: Session, sleeper: Stack, uuids: Collection[str]) -> bool:
    """Where the driver does not list its processes, as under WSL2, by what was measured when it fell asleep."""
    pids = session.runtime.pids(sleeper.container)
    left_mib = sleeper.sleep_record.left_mib
    return any(
        card.held_by(pids) or left_mib.get(card.uuid, _MOST_LEFT_MIB) > vram.NOISE_MIB
        for card in session.host.read_cards().working
        if card.uuid in uuids and card.uuid in sleeper.container.cards
    )


def _sleepers(session: Session, spared: Collection[str]) -> list[Stack]:
    return [stack for stack in session.read_stacks().sleeping if stack.key not in spared]


def _evict(session: Session, sleeper: Stack, memory: str) -> None:
    session.progress.working(f"Stopping {sleeper.variant}")
    readiness.stop(session, sleeper)
    session.progress.note(f"Stopped the sleeping {sleeper.variant}, because its {memory} is needed.")


def waking_if_asleep(plan: Plan, sleeper: Stack | None) -> Plan:
    """The plan of a switch, with a sleeper in place of the new container. An idle one keeps what it had replaced."""
    if sleeper is None:
        return plan
    entry = plan.snapshot.state.current.get(sleeper.key)
    previous = (*plan.previous, *(entry.replaced if entry else ()))
    return replace(plan, new=None, restarted=[sleeper], previous=tuple(key for key in previous if key != sleeper.key))


def gates_after_wake(stack: Stack) -> list[str]:
    """The quick ones, and any that it has not passed yet."""
    passed = [name for name, status in stack.sleep_record.gates.items() if status in ("pass", "skip")]
    return [name for name in stack.spec.gates.split() if name in QUICK_GATES or name not in passed]


def try_to_wake(
    session: Session, stack: Stack, gates: Sequence[str], spared: Collection[str] = ()
) -> list[GateResult] | None:
    """After None, the stack is stopped, and the caller must boot it."""
    session.progress.working(f"Waking {stack.variant}")
    try:
        _require_vram(session, stack, spared)
        with session.interrupts.deferred():
            session.runtime.resume(stack.container)
        _tell_engine(stack, WAKE_PATH)
        results = _run_gates(session, stack, gates)
    except DockerLost:
        raise
    except ClubError as error:
        session.progress.warn(f"{stack.variant} did not wake, so it boots again. {error}")
        with session.interrupts.deferred():
            readiness.stop(session, stack, at_once=True)
        return None
    msgspec.structs.replace(stack.sleep_record, woke_at=time.time()).save_if_possible(session.folder(stack.key))
    return results


def _require_vram(session: Session, stack: Stack, spared: Collection[str]) -> None:
    """A wake takes all of its VRAM back at once, and an engine that finds too little is broken for good."""
    freed_mib = stack.sleep_record.freed_mib
    goals = {uuid: freed_mib.get(uuid, stack.spec.vram_mib - _MOST_LEFT_MIB) for uuid in stack.container.cards}
    make_room(session, goals, [stack.key, *spared])
    if not vram.wait_for(session, goals, SETTLE_S):
        raise ClubError("not_enough_vram", f"The {max(goals.values()):,} MiB of VRAM that it gave up are not free.", "")


def _run_gates(session: Session, stack: Stack, gates: Sequence[str]) -> list[GateResult]:
    """Raises ClubError unless they all pass, and without a long wait: a boot would be the better use of it."""
    if not gates:
        return []
    session.progress.step("gates")
    spec = msgspec.structs.replace(stack.spec, gate_timeout=min(stack.spec.gate_timeout, stack.spec.sleep_timeout))
    context = replace(gate_context(session, stack), spec=spec, times_grammar=False, is_brief=True)
    results = run_gates(context, gates, session.progress)
    for gate in results:
        if gate.status == "fail":
            raise gate_failure(gate)
        if gate.status == "inconclusive":
            raise ClubError("inconclusive", inconclusive_message(gate), gate.hint)
    return results


def _tell_engine(stack: Stack, path: str) -> None:
    token = stack.container.variables.get(TOKEN_VARIABLE)
    if not token:
        message = "Its container has no token for that: it was created by hand, or from a template that lacks it."
        raise ClubError("no_sleep_token", message, "")
    client = stack.client()
    client.headers[TOKEN_HEADER] = token
    client.call(path, {}, dict, stack.spec.sleep_timeout)
