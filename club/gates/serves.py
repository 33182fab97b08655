"""The right model is there, and it does its task."""

from club.engines.client import ServerError
from club.engines.replies import Reply
from club.errors import shorten
from club.gates.context import QUESTION, GateContext
from club.gates.retrieval import embed, rerank
from club.gates.verdicts import Fail

_NOT_FOR_CHAT = (400, 404, 422, 501)
_NO_LOGITS = "logits computation"  # in the 500 that llama-server gives for an encoder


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
    if context.spec.task == "embed":
        return f"{wanted or names[0]} gave a vector of {len(embed(context, [QUESTION])[0]):,} numbers"
    if context.spec.task == "rerank":
        rerank(context, QUESTION, [QUESTION])
        return f"{wanted or names[0]} scored a document"
    if context.spec.task == "complete":  # such a model may have no chat template
        reply = context.generate(8, {"prompt": "def add(a, b):"})
    else:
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
            if error.status not in _NOT_FOR_CHAT and _NO_LOGITS not in str(error):
                raise
            refusals.append(error)
            models.append(models.pop(0))
    hint = "If it is an embedder or a reranker, test it with --gates embeds or --gates reranks."
    raise Fail(str(refusals[0]), f"{refusals[0].problem.hint} {hint}")
