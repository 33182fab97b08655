"""Chooses a new stack's port, and tells whether it will be free once the outgoing stacks have stopped."""

import errno
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

from club.backend.options import SwitchOptions
from club.errors import Problem
from club.fit.rig_facts import RigFacts
from club.rig.containers import Container, Port
from club.rig.host import Host
from club.stacks.session import Session
from club.stacks.stack import Stack
from club.variants.resolved import ResolvedVariant

_SPARE_PORTS = range(8200, 8400)  # no built-in variant names one, so none of those displaces a pinned stack


def holders_of(port: Port, stacks: Iterable[Stack]) -> list[Stack]:
    """A current stack keeps its port while it is stopped."""
    return [stack for stack in stacks if any(map(port.collides, stack.container.ports))]


def required_port(rig: RigFacts, resolved: ResolvedVariant, options: SwitchOptions) -> Port | None:
    """The port that the new stack takes, whoever has it. None if any free one will do."""
    settings = resolved.settings
    if resolved.names_port:
        return Port(settings.bind, settings.port)
    staying = [stack for stack in rig.stacks if options.keep or stack.spec.pin]
    earlier = [stack for stack in staying if stack.variant == resolved.variant.name]
    if not earlier and options.is_on_demand and settings.on_cpu and settings.task == "chat":
        # RAM is not planned, so chat models on the CPU take turns.
        earlier = [each for each in staying if each.spec.task == "chat" and not (each.container.cards or each.spec.pin)]
    return Port(settings.bind, earlier[-1].port) if earlier else None


def free_port(
    rig: RigFacts, resolved: ResolvedVariant, leaving: Collection[str], unused: Iterable[Port], keep: bool
) -> Port:
    """Without --keep, only a pinned stack makes it avoid the usual port: any other holder is stopped, or reported."""
    settings = resolved.settings
    usual = Port(settings.bind, settings.port)
    staying = [stack for stack in rig.stacks if stack.key not in leaving and (keep or stack.is_ours)]
    if settings.pin:  # it would not make way for a rollback
        current = rig.snapshot.state.current
        previous = (key for each in rig.snapshot.state.others(leaving) for key in current[each].replaced)
        staying += [stack for stack in rig.snapshot.existing(previous) if stack.variant != resolved.variant.name]
    leaves_usual_to_chat = settings.task != "chat" and (keep or settings.pin)
    for port in unused if keep else chain([usual], unused):
        if not (holders_of(port, staying) or (port == usual and leaves_usual_to_chat)):
            return port
    return usual


def unused_ports(session: Session, rig: RigFacts, resolved: ResolvedVariant) -> Iterator[Port]:
    """The usual port and the spare ones, without those that other programs hold. Each is tried when it is asked for."""
    ours = {stack.container.id for stack in rig.stacks}
    running = [] if rig.problem else session.runtime.containers(stopped_too=False)
    asleep_on = [stack.port for stack in rig.snapshot.sleeping if stack.variant == resolved.variant.name]
    for number in (*asleep_on, resolved.settings.port, *_SPARE_PORTS):  # a sleeper wakes only on the port that it had
        port = Port(resolved.settings.bind, number)
        if not port_problem(session.host, port, running, [each for each in running if each.id in ours]):
            yield port


def port_problem(host: Host, port: Port, running: Sequence[Container], outgoing: Sequence[Container]) -> Problem | None:
    hint = f"Stop it, or choose another port with --set port={port.number % 65535 + 1}."
    leaving = {container.id for container in outgoing}
    for container in (each for each in running if not each.is_asleep):
        if container.id not in leaving and any(port.collides(taken) for taken in container.ports):
            return Problem("port_taken", f"Port {port.number} is held by the container {container.name}.", hint)
    error = host.bind_error(port)
    if error is None:
        return None
    if error != errno.EADDRINUSE:
        message = f"{port.address} is not an address of this machine."
        return Problem("bad_bind", message, "Set bind to 127.0.0.1, 0.0.0.0 or an address from `ip addr`.")
    freed = [taken for container in outgoing for taken in container.ports if port.collides(taken)]
    if port in freed:
        return None
    others = [pid for taken, pid in host.listeners(port) if not any(taken.collides(ours) for ours in freed)]
    if freed and not others:
        return None
    holder = host.process_name(others[0]) if others else "another program"
    return Problem("port_taken", f"Port {port.number} is held by {holder}.", hint)
