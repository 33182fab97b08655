"""--default: the model that answers the names that nobody owns, for each task."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from club.errors import BadInput, ClubError, shorten, suggest
from club.gateway.refusal import Refusal
from club.gateway.upstreams.variants import Variants
from club.stacks.session import Session


class Defaults:
    def __init__(self, names: Sequence[str], variants: Variants, session: Session, *, has_peers: bool) -> None:
        """Blocks. Raises BadInput. A name that may be a peer's passes, since that peer may be down."""
        self._tasks = dict.fromkeys(names, "chat")  # as last known
        if not names:
            return
        known = dict(variants.tasks)
        is_complete = False
        with suppress(ClubError):  # as a service, the gateway can start before Docker
            rig = session.read_stacks()
            for stack in rig.existing(rig.state.current):
                known |= {name.lower(): stack.spec.task for name in (stack.variant, *stack.served_names)}
            is_complete = not has_peers
        self._learn(known)
        if is_complete and (unknown := [name for name in names if name not in known]):
            message = f"--default {shorten(unknown[0])} is neither a variant nor a model that one serves."
            raise BadInput("usage", message, suggest(unknown[0], known))
        tasks = [known[name] for name in self._tasks if name in known]
        if twice := [task for task in tasks if tasks.count(task) > 1]:
            raise BadInput("usage", f"--default names two models with the task {twice[0]}.", "Give one for each task.")

    def __bool__(self) -> bool:
        return bool(self._tasks)

    def name_for(self, tasks: Sequence[str], known: Mapping[str, str], stack_tasks: Collection[str]) -> str | None:
        """None leaves the choice among the stacks. `known` has the task of every name, the peers' too."""
        self._learn(known)
        for task in tasks or ("chat",):
            if name := next((name for name, its_task in self._tasks.items() if its_task == task), None):
                if name not in known:
                    message = f"The gateway's default, {name}, is not running. Switch to it, or ask for another model."
                    raise Refusal(503, "model_not_served", message, "model")
                return name
            if task in stack_tasks:
                break
        return None

    def _learn(self, known: Mapping[str, str]) -> None:
        self._tasks |= {name: known[name] for name in self._tasks if name in known}
