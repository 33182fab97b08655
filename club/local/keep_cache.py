"""`keep_cache`: saves llama.cpp's slots before a stop, and restores them after the gates of the next start.

The engine sees only its own stack's folder, through which the files pass. Whatever goes wrong costs only the cache.
"""

import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import msgspec

from club.base import stored
from club.base.optional import optional_step
from club.base.paths import SLOTS_FOLDER
from club.base.progress import amount
from club.base.secrets import Secrets
from club.base.waiting import wait_until
from club.engines.client import Client, ServerError
from club.engines.llamacpp import slots
from club.local import readiness
from club.stacks import conversations
from club.stacks.conversations import SavedConversations
from club.stacks.inputs import Inputs
from club.stacks.logs import stack_secrets
from club.stacks.session import Session
from club.stacks.stack import Stack

_SPARE_BYTES = 10**9  # the rest of the switch must still find room on the disk
_SETTLE_S = 2  # a slot may count as busy for a moment after its reply
_KEPT_FINDINGS = 100


class _Findings(msgspec.Struct):
    format: int = stored.FORMAT
    reuses: dict[str, bool] = {}  # by fingerprint: whether the engine reuses a saved slot


def save(session: Session, stacks: Sequence[Stack]) -> None:
    """Call it once they are drained, and while they still run."""
    for stack in stacks:
        if not stack.spec.keep_cache or _load_findings(session).reuses.get(_fingerprint(session, stack)) is False:
            continue
        session.progress.step("save")
        try:
            if stack.client().is_healthy():
                with _slots_folder(session, stack) as folder:
                    _save(session, stack, folder)
        except (ServerError, OSError) as error:
            session.progress.warn(f"The conversations of {stack.variant} were not saved. {_cause(error)}")


def _save(session: Session, stack: Stack, folder: Path) -> None:
    client = stack.client()
    if client.in_flight():
        raise ServerError("still_busy", "A reply is being cut off.", "")
    _require_spare_room(folder)
    session.progress.working(f"Saving the conversations of {stack.variant}")
    saved = SavedConversations.of(session.home, _fingerprint(session, stack))
    files: dict[int, Path] = {}
    tokens = 0
    size = 0
    for slot in range(client.slot_count() or 1):
        file = _private_file(folder / f"{slot}.slot")
        try:
            held = slots.save(client, slot, file.name)
        finally:
            _require_spare_room(folder)  # also the better explanation, if the engine has failed
        size += file.stat().st_size
        if size > conversations.MAX_BYTES:
            session.progress.warn(f"Not all conversations were saved: the limit is {amount(conversations.MAX_BYTES)}.")
            break
        if held:
            files[slot] = file
            tokens += held
    if files:
        saved.put(stack.variant, files)
        session.progress.done(f"Saved {tokens:,} tokens of conversation ({amount(saved.bytes)})")
        conversations.keep_within_cap(session.home)


def restore(session: Session, stacks: Sequence[Stack], is_healthy: bool = True) -> None:
    """Call it after the gates, whose requests would take the slots. Raises ClubError only if an engine stays down."""
    for stack in stacks:
        if stack.spec.keep_cache and is_healthy:
            session.progress.step("restore")
            _try_to_restore(session, stack)
        elif stack.spec.keep_cache:
            session.progress.warn(f"With --no-wait, {stack.variant} starts without saved conversations.")


def _try_to_restore(session: Session, stack: Stack) -> None:
    try:
        with _slots_folder(session, stack) as folder:
            _restore(session, stack, folder)
    except (ServerError, OSError) as error:
        session.progress.warn(f"{stack.variant} starts without saved conversations. {_cause(error)}")
        if isinstance(error, ServerError) and error.problem.code == "unreachable":  # the engine has died of it
            session.runtime.stop(stack.container, 0)
            session.runtime.start(stack.container)
            readiness.wait_until_healthy(session, stack)


def _restore(session: Session, stack: Stack, folder: Path) -> None:
    client = stack.client()
    fingerprint = _fingerprint(session, stack)
    saved = SavedConversations.of(session.home, fingerprint)
    if fingerprint not in _load_findings(session).reuses:
        _wait_until_unused(client)
        _try_reuse(session, client, fingerprint, folder)
    if not saved.folder.exists():
        return
    _wait_until_unused(client)
    session.progress.working(f"Restoring the conversations of {stack.variant}")
    files, are_intact = saved.take(folder)
    if not are_intact:
        session.progress.warn("A saved conversation was damaged, so it will be processed again.")
    if tokens := sum(slots.restore(client, slot, file.name) for slot, file in files.items()):
        session.progress.done(f"Restored {tokens:,} tokens of conversation")


def _wait_until_unused(client: Client) -> None:
    if not wait_until(lambda: not client.in_flight(), _SETTLE_S):
        raise ServerError("still_busy", "It is in the middle of a reply.", "")


def _try_reuse(session: Session, client: Client, fingerprint: str, folder: Path) -> None:
    """The result is noted, so that the user is told only once, and nothing is saved in vain."""
    session.progress.working("Trying keep_cache")
    reuses = slots.reuses_saved_slots(client, _private_file(folder / "probe.slot").name)
    if not reuses:
        SavedConversations.of(session.home, fingerprint).remove()
        session.progress.warn(
            "keep_cache has no effect: this llama.cpp reuses nothing of a saved conversation with this model."
            " Use a current image, and leave its prompt cache and checkpoints on."
        )
    latest = [*_load_findings(session).reuses.items(), (fingerprint, reuses)][-_KEPT_FINDINGS:]
    with optional_step():
        stored.save(_findings_file(session), _Findings(reuses=dict(latest)))


def _findings_file(session: Session) -> Path:
    return session.home.state / "keep-cache.json"


def _load_findings(session: Session) -> _Findings:
    return stored.load_if_possible(_findings_file(session), _Findings) or _Findings()


def _fingerprint(session: Session, stack: Stack) -> str:
    """Of the image, the model's files and the engine's settings. No secret goes into it."""
    container = stack.container
    inputs = Inputs.load(session.folder(stack.key))
    files = (inputs.models, inputs.copied) if inputs else stack.key
    variables = sorted(f"{name}={value}" for name, value in container.variables.items())
    settings = Secrets(stack_secrets(session, stack)).hide_in_arguments([*container.command, *variables])
    facts = (stack.variant, container.image_id, files, settings)
    return sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()[:16]


@contextmanager
def _slots_folder(session: Session, stack: Stack) -> Iterator[Path]:
    """The folder that the engine has mounted. It is left empty."""
    folder = session.folder(stack.key) / SLOTS_FOLDER
    try:
        yield folder
    finally:
        for file in folder.iterdir():
            file.unlink()


def _private_file(path: Path) -> Path:
    """The engine runs as root. A file that is there already keeps its owner and its mode when the engine writes it."""
    path.unlink(missing_ok=True)
    path.touch(0o600)
    return path


def _require_spare_room(folder: Path) -> None:
    if shutil.disk_usage(folder).free < _SPARE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _cause(error: ServerError | OSError) -> str:
    return f"{error.strerror}." if isinstance(error, OSError) else str(error)
