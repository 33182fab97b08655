"""The right model is there, and it generates."""

from club.engines.client import ServerError
from club.engines.replies import Reply
from club.errors import shorten
from club.gates.context import GateContext
from club.gates.verdicts import Fail

_NOT_FOR_CHAT = (400, 404, 422, 501)


def serves(context: GateContext) -> str:
    names = context.client.model_names
    wanted = context.spec.model
    if not names:
        raise Fail("The server lists no model.", "Load one.")
    if wanted and wanted not in names:
        raise Fail(
            f"The server offers {shorten(names[0])}, not {shorten(wanted)}.",
            "Check that nothing in extra_args renames the model, and that no other server has this port.",
        )
    reply = context.chat(max_tokens=8) if wanted else _reply_of_any_model(context)
    if reply.completion_tokens < 1:
        raise Fail("The server answered, but generated no token.", "Read its log.")
    return f"{wanted or context.client.model_names[0]} generated {reply.completion_tokens} tokens"


def _reply_of_any_model(context: GateContext) -> Reply:
    """A server may list models that only embed. Each that refuses goes to the end, so later gates use the right one."""
    models = context.client.models
    refusals = []
    for _ in range(len(models)):
        try:
            return context.chat(max_tokens=8)
        except ServerError as error:
            if error.status not in _NOT_FOR_CHAT:
                raise
            refusals.append(error)
            models.append(models.pop(0))
    raise refusals[0]
