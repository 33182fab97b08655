"""The real gateway in a thread, in front of the in-memory rig."""

import json
from dataclasses import replace

from club.errors import ClubError
from club.gateway.supervisor.policy import Failure

from support.gateway import gateway_in_thread


def add_variant(memory, name, **settings):
    """`my/NAME`, which serves the model NAME on the rig's port."""
    usual = {"image": "engine", "weights": str(memory.weights), "served_names": name, "port": memory.port}
    path = memory.home.config / "variants" / "my" / f"{name}.yaml"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"engine": "llamacpp", "settings": usual | {"gpu": "none"} | settings}))


def change_container(memory, port=None, **changes):
    """As Docker would, behind club's back."""
    container = memory.runtime.serving_on(port or memory.port)
    memory.runtime.by_id[container.id] = replace(container, **changes)


class InProcess:
    """Runs the gateway's actions through `Club`, as its own processes do through the command line."""

    def __init__(self, memory):
        self._club = memory.club

    def run(self, action, settings, terms, on_line):
        for_request = action.cause == "request"
        try:
            if action.verb == "switch":
                flags = {"keep": action.keeps_others, "queue": for_request}
                self._club.switch(action.target, settings=settings, gateway_terms=terms, **flags)
            elif action.verb == "rollback":
                self._club.rollback(action.target)
            else:
                getattr(self._club, action.verb)(action.target, queue=for_request, idle=action.cause != "dashboard")
        except ClubError as error:
            return Failure(error.problem.code, f"{error} {error.problem.hint}", error.exit_code in (2, 3))
        return None


def memory_gateway(memory, **options):
    """`options` are fields of GatewayConfig."""
    return gateway_in_thread(memory.home, memory.runtime, memory.host, InProcess(memory), **options)
