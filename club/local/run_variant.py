"""From a resolved variant to a switch on this machine: what comes before the transaction, and after it."""

from dataclasses import asdict, replace

from club.backend.failures import failures_as_refusals
from club.backend.labels import labels_for
from club.backend.options import SwitchOptions, SwitchResult
from club.errors import ClubError
from club.gates.of_stack import inconclusive_message
from club.local.downloads import download, lacks_files
from club.local.switch import dry_run, switch
from club.settings.environment import Environment
from club.stacks.session import Session
from club.variants.render import render
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant
from club.variants.rewrite_compose import changes


def download_and_switch(
    session: Session, resolver: Resolver, resolved: ResolvedVariant, options: SwitchOptions
) -> SwitchResult:
    # A broken template is bad input, whatever state the rig is in.
    render(resolved, session.home, (), labels_for(resolved, session.home, ()))
    options = replace(options, pinned_variants=resolver.pinned_variants())
    excused: frozenset[str] = frozenset()
    if lacks_files(session, resolved):
        with failures_as_refusals():
            excused = download(session, resolved, resolver.environment, options)
        if not (resolved.service or resolved.variant.typed):  # the weights can be read now
            resolved = resolver.resolve(resolved.asked_as)
    if options.dry_run:
        return replace(dry_run(session, resolved, options, excused), notes=changes(resolved))
    result = require_conclusive(switch(session, resolved, options))
    return replace(result, notes=_notes(resolved, resolver.environment))


def require_conclusive(result: SwitchResult) -> SwitchResult:
    for gate in result.gates:
        if gate.status == "inconclusive":
            outcome = f"{result.variant} stays up at {result.url}, untested."
            raise ClubError("inconclusive", inconclusive_message(gate), gate.hint, outcome=outcome, **asdict(result))
    return result


def _notes(resolved: ResolvedVariant, environment: Environment) -> list[str]:
    settings = resolved.settings
    notes = [resolved.variant.notice] if resolved.variant.notice else []
    if resolved.service:
        notes += changes(resolved)
    elif not settings.on_cpu and resolved.sources["bind"] == "default":
        notes.append("Only this machine can reach it. To open the port to your network, add --set bind=0.0.0.0.")
    if (address := environment.get("LANIP")) and settings.bind in ("0.0.0.0", "::"):
        notes.append(f"From your network: http://{address}:{settings.port}/v1")
    return notes
