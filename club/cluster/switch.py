"""`club switch`, `club rollback` and `club down` on a cluster."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

import msgspec

from club.backend.failures import failures_as_refusals
from club.backend.options import Address, SwitchOptions, SwitchResult
from club.base.optional import optional_step
from club.cluster import failure
from club.cluster.lock import LockLost
from club.cluster.names import SERVICE, STATE
from club.cluster.preflight import preflight
from club.cluster.revision import Draft
from club.cluster.rollout import Rollout
from club.cluster.routing import is_routed_to
from club.cluster.session import ClusterSession
from club.cluster.state import Release
from club.cluster.transaction import Transaction, remove_unused
from club.cluster.watch import watching
from club.errors import ClubError, NothingServes, Refused


@contextmanager
def _changing(session: ClusterSession, purpose: str, options: SwitchOptions) -> Iterator[Rollout]:
    with session.lock(purpose, options.queue), watching(session.cluster) as pods:
        yield Rollout(session, pods, options.now)


def switch(
    session: ClusterSession, draft: Draft, entry: Release, unset: Collection[str], options: SwitchOptions
) -> SwitchResult:
    """`unset` are the settings that the user left open. For those, what clients rely on now stays as it is."""
    with _changing(session, f"switch {draft.revision.variant}", options) as rollout:
        with failures_as_refusals():
            entry = _keeping_what_runs(session, draft, entry, unset)
            same = None if options.force else _find_same(session, draft)
            if same:
                entry = msgspec.structs.replace(entry, revision=same.revision, gates=same.gates)
            if _is_serving(session, rollout, entry):
                return _result(session, entry, dry_run=options.dry_run)
            preflight(session, entry, draft.revision.needs, None if same else draft, options.force)
        if options.dry_run:
            return _dry_run_result(session, draft, entry)
        if (unfinished := session.state.incoming) and unfinished is not same:
            _undo_unfinished(session, rollout, unfinished)
        if same is None:
            session.progress.step("create")
            with failures_as_refusals():
                remove_unused(session)
                draft.create(session.cluster)
            session.revisions[draft.revision.name] = draft.revision
        return _run(Transaction(session, rollout, entry), options)


def _run(transaction: Transaction, options: SwitchOptions) -> SwitchResult:
    session = transaction.session
    try:
        transaction.begin()
        transaction.test_first_pod()
        transaction.replace_the_rest()
        transaction.commit()  # the point of no return
    except LockLost:
        raise
    except (Exception, KeyboardInterrupt) as error:  # noqa: BLE001 - whatever went wrong, the switch is undone
        raise failure.resolve(transaction, error, options.rollback) from None
    with optional_step():  # the next switch tries again
        remove_unused(session)
    return _result(session, transaction.incoming, transaction)


def rollback(session: ClusterSession, options: SwitchOptions) -> SwitchResult:
    with _changing(session, "rollback", options) as rollout:
        state = session.state
        if unfinished := state.incoming:  # undoing it is the rollback
            serving = _undo_unfinished(session, rollout, unfinished)
            current = session.state.current
            if current and serving:
                return replace(_result(session, current), changed=True, downtime_s=None)
            kind = ClubError if current == unfinished else NothingServes
            raise kind("no_previous", "No earlier stack could be brought back.", f"See `{session.command('status')}`.")
        if state.previous is None:
            hint = f"Use `{session.command('switch VARIANT')}`."
            raise Refused("no_previous", "There is no previous stack to go back to.", hint)
        entry = msgspec.structs.replace(state.previous, gates=None)
        with failures_as_refusals():
            preflight(session, entry, session.revision(entry).needs, None, options.force)
        return _run(Transaction(session, rollout, entry), options)


def down(session: ClusterSession, options: SwitchOptions) -> list[str]:
    """Returns the variants that had pods. Weights and claims stay."""
    cluster = session.cluster
    with _changing(session, "down", options) as rollout:
        running = [revision for revision in session.revisions.values() if rollout.pods.live(revision.name)]
        session.interrupts.ignore_from_now()
        for revision in running:
            rollout.shrink(revision, 0)
        cluster.delete("services", SERVICE)
        for name in session.revisions:
            cluster.delete("deployments", name)
        cluster.delete("configmaps", STATE)
    return [revision.variant for revision in running]


def _keeping_what_runs(session: ClusterSession, draft: Draft, entry: Release, unset: Collection[str]) -> Release:
    running = session.state.current or session.state.incoming
    if running is None:
        return entry
    if "api_key" in unset and session.revision(running).has_key and not draft.api_key:
        hint = "Set CLUB_API_KEY, or add --set api_key=none to serve without a key."
        raise Refused("key_dropped", "What runs there has an API key, and this switch has none.", hint)
    kept = {key: getattr(running, key) for key in ("replicas", "port", "service_type") if key in unset}
    return msgspec.structs.replace(entry, **kept)


def _dry_run_result(session: ClusterSession, draft: Draft, entry: Release) -> SwitchResult:
    current = session.state.current
    replaced = [session.revision(current).variant] if current and current.revision != entry.revision else []
    return SwitchResult(draft.revision.variant, session.url(entry), changed=True, replaced=replaced, dry_run=True)


def _find_same(session: ClusterSession, draft: Draft) -> Release | None:
    """An unfinished switch to the same revision is taken up where it ended."""
    entries = filter(None, (session.state.incoming, session.state.current))
    return next((entry for entry in entries if draft.is_same_as(session.revision(entry), session.cluster)), None)


def _is_serving(session: ClusterSession, rollout: Rollout, entry: Release) -> bool:
    current = session.state.current
    if (
        current is None
        or session.state.incoming
        or entry != msgspec.structs.replace(current, overrides=entry.overrides)
    ):
        return False
    serving = [pod for pod in rollout.pods.ready(entry.revision) if pod.takes_traffic]
    return len(serving) == entry.replicas and is_routed_to(session.cluster, entry)


def _undo_unfinished(session: ClusterSession, rollout: Rollout, incoming: Release) -> int:
    session.progress.note(f"Undoing the unfinished switch to {session.revision(incoming).variant}.")
    serving = Transaction(session, rollout, incoming).undo()
    remove_unused(session)
    return serving


def _result(
    session: ClusterSession, entry: Release, transaction: Transaction | None = None, dry_run: bool = False
) -> SwitchResult:
    revision = session.revision(entry)
    url = session.url(entry)
    kubectl = session.cluster.kubectl
    if entry.service_type == "clusterip":
        reach = f"Only the cluster can reach it. From here: {kubectl} port-forward service/{SERVICE} {entry.port}"
    else:
        reach = f"For its address outside the cluster: {kubectl} get service {SERVICE}"
    return SwitchResult(
        variant=revision.variant,
        url=url,
        changed=transaction is not None,
        gates=transaction.gates if transaction else [],
        downtime_s=transaction.downtime_s if transaction else 0.0,
        replaced=[transaction.old.variant] if transaction and transaction.old else [],
        stacks=[Address(revision.variant, url)],
        model=revision.spec.model,
        dry_run=dry_run,
        notes=[f"It has {entry.replicas} pod(s). {reach}"],
    )
