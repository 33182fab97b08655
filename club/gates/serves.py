"""The right model is there, and it generates."""

from club.errors import shorten
from club.gates.context import GateContext
from club.gates.verdicts import Fail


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
    reply = context.chat(max_tokens=8)
    if reply.completion_tokens < 1:
        raise Fail("The server answered, but generated no token.", "Read its log.")
    return f"{wanted or names[0]} generated {reply.completion_tokens} tokens"
