"""Reads the stacks, the cards and the boot history once, so that planning itself needs no I/O."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from club.errors import ClubError, Problem
from club.fit.driver import cuda_problem, older_image
from club.fit.gpus import GpuSnapshot
from club.fit.history import History
from club.fit.placement import VramRequest
from club.fit.tenants import Tenant, read_leftovers, read_tenants
from club.rig.host import Ram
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
    gpus: GpuSnapshot = field(default_factory=GpuSnapshot)  # with no neighbours, and only sleepers outgoing
    history: History = field(default_factory=History)
    problem: Problem | None = None  # why the stacks could not be read
    ram: Ram | None = None
    tenants: Mapping[str, Tenant] = field(default_factory=dict)  # by stack key, the previous stacks too
    awaited: Sequence[VramRequest] = ()  # of the variants that are pinned, and have no stack

    @property
    def stacks(self) -> list[Stack]:
        """The current ones, running or not, and then club-3090's."""
        return [*self.snapshot.existing(self.snapshot.state.current), *self.club3090_stacks]

    def tenants_of(self, keys: Iterable[str]) -> list[Tenant]:
        return [self.tenants[key] for key in keys if key in self.tenants]

    def gpus_without(self, leaving: Iterable[str]) -> GpuSnapshot:
        """Every other current stack keeps its room."""
        present = self.tenants_of(stack.key for stack in self.stacks)
        return self.gpus.beside(*dict.fromkeys(present)).without(self.tenants_of(leaving))

    def gpus_for(self, variants: Collection[str] = ()) -> GpuSnapshot:
        """As a switch to these variants finds them: only other pinned stacks stay."""
        return self.gpus_without(
            key for key, tenant in self.tenants.items() if not tenant.is_pinned or tenant.variant in variants
        )


def read_rig(session: Session, needs_cards: bool = True, pinned_variants: Sequence[ResolvedVariant] = ()) -> RigFacts:
    """Works without Docker, too."""
    gpus = GpuSnapshot.read(session.host) if needs_cards else GpuSnapshot()
    history = History.load(session.home)
    try:
        snapshot = session.read_stacks()
        theirs = club3090.running(session.runtime, gpus.working)
        tenants = read_tenants(session, [*snapshot.stacks.values(), *theirs], gpus.working, history)
        leftovers = read_leftovers(session, snapshot.sleeping, gpus.working)
    except ClubError as error:
        return RigFacts(gpus=gpus, history=history, problem=error.problem, ram=session.host.ram())
    current = {entry.variant for entry in snapshot.state.current.values()}
    awaited = [
        VramRequest.of(resolved, history)
        for resolved in pinned_variants
        if not (resolved.settings.on_cpu or resolved.auto_settings or resolved.variant.name in current)
    ]
    gpus = gpus.beside(*leftovers).without(leftovers)
    return RigFacts(snapshot, theirs, gpus, history, tenants=tenants, awaited=awaited, ram=session.host.ram())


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
