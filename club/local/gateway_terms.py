"""What holds for a switch that the gateway makes for a client. The switch checks it while it holds the lock."""

from club.backend.options import GatewayTerms
from club.errors import Refused
from club.local.plan import Plan
from club.stacks.launch import KeyHash
from club.stacks.snapshot import Snapshot
from club.stacks.stack import Stack


def check_terms(terms: GatewayTerms, plan: Plan) -> None:
    """Raises Refused."""
    snapshot = plan.snapshot
    if plan.has_docker and set(snapshot.state.current) != set(terms.current_stacks):
        raise Refused("rig_changed", "Another command has changed the rig meanwhile.", "Try again.")
    if not terms.is_on_demand:
        return
    if no_room := [each for placement in plan.placements for each in placement.shortages if each.code == "no_room"]:
        raise Refused.because(no_room)
    is_for_chat = plan.new is not None and plan.new.resolved.settings.task == "chat"
    for stack in snapshot.existing(plan.leaving):
        if snapshot.state_of(stack.key).is_stopped_by_hand:
            raise _stopped_by_hand(snapshot, stack, plan.name)
        is_offered = stack.key in (*terms.evictable, *terms.evictable_busy) if stack.is_ours else is_for_chat
        if stack.variant != plan.name and (stack.spec.pin or not is_offered):
            why = "is pinned" if stack.spec.pin else "may not be evicted now"
            message = f"{plan.name} would take port {stack.port} from {stack.variant}, which {why}."
            raise Refused("no_room", message, f"Give {plan.name} another port, or run `club switch {plan.name}`.")


def require_same_key(stack: Stack, last_key: KeyHash) -> None:
    """For the new container, since a key can also come from a compose file or its variables."""
    if not last_key.matches(stack.api_key):
        now = "it is given another one" if stack.api_key else "club does not store keys"
        message = f"{stack.variant} last ran with an API key, and {now}."
        hint = f"Run `club switch {stack.variant}` by hand, or start the gateway with that key in CLUB_API_KEY."
        raise Refused("key_needed", message, hint)


def _stopped_by_hand(snapshot: Snapshot, stack: Stack, incoming: str) -> Refused:
    message = f"{stack.variant} was stopped by hand, and {incoming} would take its place."
    hint = f"Run `{snapshot.command('start', stack)}`, or `{snapshot.command('down', stack)}` to let requests switch."
    return Refused("stopped_by_user", message, hint)
