"""`club verify`."""

from collections.abc import Sequence

from club.backend.verification import GateRequest, Verification, verify_server
from club.commands.context import Context
from club.commands.grammar_choice import GrammarChoice
from club.commands.target import Server
from club.errors import BadInput, suggest
from club.gates.of_stack import gate_context
from club.gates.run import GATES


def verify(
    context: Context,
    server: Server,
    kube: str | None,
    gates: Sequence[str] | None,
    grammar: GrammarChoice,
    timeout: int | None,
) -> Verification:
    names = None if gates is None else _gate_names(gates)
    request = GateRequest(names, grammar.load(context.home) if grammar.is_given else None, timeout, server.key(context))
    if server.url is None:
        return context.backend(kube).verify(server.stack, request)
    if kube is not None:
        raise BadInput("usage", "--url does not go with --kube.", "Leave it out.")
    target = server.find(context, must_chat=False)
    container = gate_context(context.session(), target.stack).container if target.stack else None
    return verify_server(target.client, target.spec, request, context.progress, container)


def _gate_names(given: Sequence[str]) -> list[str]:
    text = given if isinstance(given, str) else " ".join(given)
    names = text.lower().replace(",", " ").split()
    for name in names or [text]:
        if name not in GATES:
            raise BadInput("usage", f"There is no gate {name!r}.", suggest(name, GATES))
    return names
