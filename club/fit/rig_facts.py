"""Reads the stacks, the cards and the boot history once, so that planning itself needs no I/O."""

from dataclasses import dataclass, field

from club.errors import ClubError, Problem
from club.fit.gpus import GpuSnapshot
from club.fit.history import History
from club.stacks import club3090
from club.stacks.session import Session
from club.stacks.snapshot import Snapshot
from club.stacks.stack import Stack


@dataclass(frozen=True)
class RigFacts:
    snapshot: Snapshot = field(default_factory=Snapshot)
    club3090_stacks: list[Stack] = field(default_factory=list)  # those that are running
    gpus: GpuSnapshot = field(default_factory=GpuSnapshot)  # with the memory of every running stack counted as free
    history: History = field(default_factory=History)
    problem: Problem | None = None  # why the stacks could not be read


def read_rig(session: Session, needs_cards: bool = True) -> RigFacts:
    """Works without Docker, too."""
    gpus = GpuSnapshot.read(session.host) if needs_cards else GpuSnapshot()
    history = History.load(session.home)
    try:
        snapshot = session.read_stacks()
        theirs = club3090.running(session.runtime, gpus.working)
        return RigFacts(snapshot, theirs, gpus.after_stopping([*snapshot.running, *theirs], session.runtime), history)
    except ClubError as error:
        return RigFacts(gpus=gpus, history=history, problem=error.problem)
