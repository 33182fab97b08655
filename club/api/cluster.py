"""The commands that take --kube."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from club.api.context import Context, SettingsArgument, as_flags
from club.api.grammar_choice import GrammarChoice
from club.api.history import Entry as HistoryEntry
from club.api.history import recorded
from club.api.manifests import workload
from club.api.stacks import DownResult, Log
from club.api.switch import note_overrides, saved, settings_to_save
from club.api.target import Server
from club.api.verify import Verification, gate_names, usual_gates
from club.base.interrupts import Interrupts
from club.cluster import switch as switching
from club.cluster.api import Cluster
from club.cluster.diagnosis import read_log
from club.cluster.gates import run_pod_gates
from club.cluster.preflight import default_runtime_class, require_access
from club.cluster.revision import Draft
from club.cluster.session import ClusterSession
from club.cluster.state import Entry
from club.cluster.status import read_status, select_pods
from club.errors import BadInput, ClubError
from club.gates.verdicts import GateResult
from club.stacks.overrides import overrides_of
from club.stacks.status import RigStatus
from club.switching.options import SwitchOptions, SwitchResult
from club.switching.preflight import failures_as_refusals

_WORST_FIRST = ("fail", "inconclusive", "pass", "skip")


def switch(
    context: Context,
    kube: str,
    variant: str,
    settings: SettingsArgument,
    options: SwitchOptions,
    pull: bool,
    save: bool,
) -> SwitchResult:
    _refuse({"--keep": options.keep, "--no-wait": not options.wait})
    session = _session(context, kube, settings)
    resolver = context.resolver([*as_flags(settings), *(["fetch_weights=on"] if pull else [])], quiet=True)
    resolved = context.resolve(resolver, variant)
    given = resolved.settings
    if given.namespace not in (None, session.cluster.namespace):
        message = f"{resolved.sources['namespace']}: namespace is {given.namespace}, which --kube does not name."
        raise BadInput("bad_setting", message, f"Use --kube {session.cluster.context}/{given.namespace}.")
    to_save = settings_to_save(resolved, settings) if save else {}
    note_overrides(context, resolved)
    overrides = overrides_of(resolved)
    history = HistoryEntry(resolved.variant.name, settings=overrides | {"kube": kube}, is_wanted=not options.dry_run)
    with recorded(context, "switch", history):
        with failures_as_refusals():
            made = workload(context, resolved)
            require_access(session.cluster)
            if made.needs.cards and given.runtime_class == "auto":
                made = replace(made, runtime_class=default_runtime_class(session.cluster))
        if options.force:
            made = replace(made, needs=msgspec.structs.replace(made.needs, vram_mib=0))
        draft = Draft.of(made, given.api_key.value if given.api_key else None)
        entry = Entry(draft.revision.name, given.replicas, given.port, given.service_type, overrides=overrides)
        unset = {key for key, source in resolved.sources.items() if source == "default"}
        unset |= {"port"}.difference(resolved.overridden)  # each variant has a port of its own
        result = history.take(switching.switch(session, draft, entry, unset, options))
    return saved(context, result, to_save)


def rollback(context: Context, kube: str, stack: str | None, options: SwitchOptions) -> SwitchResult:
    _refuse({"A stack": stack is not None})
    session = _session(context, kube)
    with recorded(context, "rollback", HistoryEntry(settings={"kube": kube})) as history:
        with failures_as_refusals():
            require_access(session.cluster)
        return history.take(switching.rollback(session, options))


def down(context: Context, kube: str, stack: str | None, now: bool, queue: bool) -> DownResult:
    _refuse({"A stack": stack is not None})
    session = _session(context, kube)
    with recorded(context, "down", HistoryEntry(settings={"kube": kube})) as history:
        with failures_as_refusals():
            require_access(session.cluster)
        stopped = switching.down(session, SwitchOptions(now=now, queue=queue))
        history.variant, history.is_wanted = " and ".join(stopped), bool(stopped)
    return DownResult(stopped, [])


def status(context: Context, kube: str, stack: str | None) -> RigStatus:
    return read_status(_session(context, kube), stack)


def logs(context: Context, kube: str, stack: str | None, tail: int | None, follow: bool) -> Log:
    """Of one pod: one that crashed, or else one that is ready."""
    session = _session(context, kube)
    pods = select_pods(session, stack)
    revision, pod = min(pods, key=lambda found: (not found[1].has_exited, not found[1].is_ready))
    if len(pods) > 1:
        context.progress.note(f"This is {pod.name} on {pod.node}. For another, name its node or its pod.")
    query = ({} if tail is None else {"tailLines": str(tail)}) | ({"follow": "true"} if follow else {})
    return Log(revision.variant, read_log(session.cluster, pod, revision.api_key(session.cluster), **query))


def verify(
    context: Context,
    kube: str,
    server: Server,
    gates: Sequence[str] | None,
    grammar: GrammarChoice,
    timeout: int | None,
) -> Verification:
    """On every pod that is ready. Each gate's worst result counts."""
    _refuse({"--url": server.url is not None, "--api-key": server.api_key is not None})
    file = grammar.load(context.home) if grammar.is_given else None
    session = _session(context, kube)
    chosen = select_pods(session, server.stack)
    for pod in (pod for _, pod in chosen if not pod.is_ready):
        context.progress.warn(f"The pod on {pod.node} is not ready ({pod.state}), so it is not tested.")
    pods = [(revision, pod) for revision, pod in chosen if pod.is_ready]
    entry = session.state.current or session.state.incoming
    if not (pods and entry):
        raise ClubError("unreachable", "No pod is ready.", f"See `{session.command('status')}`.")
    named = None if gates is None else gate_names(gates)
    results: dict[str, list[GateResult]] = {}
    for revision, pod in pods:
        context.progress.note(f"{pod.name} on {pod.node}:")
        spec = msgspec.structs.replace(revision.spec, gate_timeout=timeout or revision.spec.gate_timeout)
        names = named or usual_gates(spec, grammar)
        for gate in run_pod_gates(session, msgspec.structs.replace(revision, spec=spec), pod, names, file):
            results.setdefault(gate.name, []).append(replace(gate, detail=f"{pod.node}: {gate.detail}"))
    worst = [min(each, key=lambda gate: _WORST_FIRST.index(gate.status)) for each in results.values()]
    return Verification(session.url(entry), pods[0][0].variant, worst)


def _session(context: Context, kube: str, settings: SettingsArgument = ()) -> ClusterSession:
    interrupts = Interrupts(context.owns_process)
    return ClusterSession(Cluster(kube), context.home, context.progress, interrupts, as_flags(settings))


def _refuse(given: dict[str, bool]) -> None:
    for name, is_given in given.items():
        if is_given:
            raise BadInput("usage", f"{name} does not go with --kube.", "Leave it out.")
