"""Reads the stacks, the cards and the boot history once, so that planning itself needs no I/O."""

from dataclasses import dataclass, field, replace

from club.errors import ClubError, Problem
from club.fit.driver import cuda_problem, older_image
from club.fit.gpus import GpuSnapshot
from club.fit.history import History
from club.rig.runtime import Image
from club.settings.command import SwitchCommand
from club.stacks import club3090
from club.stacks.session import Session
from club.stacks.snapshot import Snapshot
from club.stacks.stack import Stack
from club.variants.file_checks import looks_downloaded
from club.variants.resolved import ResolvedVariant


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


def read_image(session: Session, rig: RigFacts, name: str) -> Image | None:
    """None if it is not downloaded, and without Docker."""
    return None if rig.problem else session.runtime.image(name)


def switch_command(
    session: Session, rig: RigFacts, resolved: ResolvedVariant, image: Image | None, keep: bool = False
) -> SwitchCommand:
    """The user's command, with what else it takes to run on this rig: a download, and an image for this driver."""
    command = SwitchCommand(resolved.variant.typed or resolved.variant.name, session.assignments)
    if cuda_problem(resolved, image, rig.gpus.cards) and (older := older_image(resolved, rig.gpus.cards)):
        command = command.with_settings([f"image={older}"])
        image = read_image(session, rig, older)
    has_files = image is not None and all(map(looks_downloaded, resolved.files.values()))
    return replace(
        command, flags=[flag for flag, is_wanted in (("--keep", keep), ("--pull", not has_files)) if is_wanted]
    )
