"""Who may cause a switch, a start or a stop, on a gateway that has no key of its own.

A client needs the key of the stack or variant that it names. If a variant has none, the client needs a key of the
stacks that it could replace, whatever state they are in; with no stack at all, that of the one that ran last.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from club.base.secrets import is_same_key
from club.errors import BadInput, Refused
from club.stacks.last_run import last_run_of, latest_run
from club.stacks.restart import rollback_targets
from club.stacks.session import Session
from club.stacks.snapshot import Snapshot

KeyCheck = Callable[[str], bool]


def may_switch(
    session: Session, rig: Snapshot, variant: str, configured_key: str | None, sent_keys: Sequence[str]
) -> bool:
    """`configured_key` is what the gateway's configuration gives the variant. Blocks."""
    own = [*_exactly(configured_key), *_key_of_last_run(session, rig, variant)]
    return _passes(own or _keys_of_rig(session, rig), sent_keys)


def may_start_or_stop(rig: Snapshot, name: str, sent_keys: Sequence[str]) -> bool:
    """`name` is a variant or a port."""
    named = [stack for stack in rig.existing(rig.state.current) if name in (stack.variant, str(stack.port))]
    return all(_passes(_exactly(stack.api_key), sent_keys) for stack in named)


def variants_of_rollback(session: Session, rig: Snapshot, name: str) -> list[str]:
    """A rollback counts as a switch to each of these. Blocks."""
    with suppress(BadInput):  # the stack is gone, which the rollback itself reports
        return [stack.variant for key in rig.select(name) for stack in rollback_targets(session, rig, key)]
    return []


def may_use(stack_key: str | None, sent_keys: Sequence[str]) -> bool:
    return _passes(_exactly(stack_key), sent_keys)


def _passes(checks: Sequence[KeyCheck], sent_keys: Sequence[str]) -> bool:
    return not checks or any(check(key) for check in checks for key in sent_keys)


def _keys_of_rig(session: Session, rig: Snapshot) -> list[KeyCheck]:
    if not rig.state.current:
        latest = latest_run(session.home)
        return [latest.api_key.matches] if latest and latest.api_key else []
    checks = []
    for key, entry in rig.state.current.items():
        stack = rig.stacks.get(key)
        checks += _exactly(stack.api_key) if stack else _key_of_last_run(session, rig, entry.variant)
    return checks


def _key_of_last_run(session: Session, rig: Snapshot, variant: str) -> list[KeyCheck]:
    with suppress(Refused):  # a damaged record: the switch itself refuses to start that variant
        if (last_run := last_run_of(session, rig, variant)) and last_run.api_key:
            return [last_run.api_key.matches]
    return []


def _exactly(key: str | None) -> list[KeyCheck]:
    return [partial(is_same_key, key)] if key else []
