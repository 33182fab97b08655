"""The drafter drafts, under the grammar too."""

from club.engines.base import Drafts
from club.engines.replies import Reply
from club.gates.context import GateContext
from club.gates.grammar import obeyed, tightened
from club.gates.verdicts import Fail, Skip

_LOW_ACCEPTANCE = 0.15
_REFRAIN = "one two three four five, " * 3
_NAMES = {"mtp": "MTP", "ngram": "the n-gram drafter", "model": "the draft model"}


def mtp(context: GateContext) -> str:
    spec = context.spec
    engine = context.client.engine
    if spec.draft == 0:
        raise Skip("drafting is off (draft=0)")
    reply = context.bound_reply
    if reply is None or not _drafted(reply):
        reply = _repetitive_reply(context)
    drafts = _drafted(reply)
    if drafts is None:
        known = spec.draft is not None
        hint = "Look for the drafter in the boot log, or use --set draft=0." if known else engine.no_drafter_fix
        raise Fail(f"No token was drafted in a reply of {reply.completion_tokens} tokens.", hint)
    status = context.client.status()
    drafter = (status and status.drafter) or (context.container and engine.drafter_in(context.container.command))
    if spec.drafter and drafter and drafter != spec.drafter:
        raise Fail(f"The server drafts by {drafter}, not {spec.drafter}.", "Use the setting drafter, not extra_args.")
    check_depth(spec.draft, drafts, reply)
    rate = drafts.accepted / drafts.drafted
    return (
        f"{_NAMES.get(drafter, drafter) if drafter else 'a drafter (the server does not name it)'}"
        f" proposed {drafts.drafted} tokens{f' at depth {drafts.depth}' if drafts.depth else ''}"
        f"{' under the grammar' if context.bound_reply else ''}, {drafts.accepted} accepted ({rate:.0%})"
        f"{'; warning: that is low, and drafting may cost more than it saves' if rate < _LOW_ACCEPTANCE else ''}"
    )


def _drafted(reply: Reply) -> Drafts | None:
    return reply.drafts if reply.drafts and reply.drafts.drafted > 0 else None


def _repetitive_reply(context: GateContext) -> Reply:
    """An n-gram drafter proposes nothing until the text repeats itself."""
    if context.bound_reply:
        return obeyed(context, tightened(context).starting_with(_REFRAIN))
    # Any model continues a pattern, where a chat template may send it off to write something new.
    return context.generate(24, {"prompt": _REFRAIN + "one", "ignore_eos": True})


def check_depth(depth: int | None, drafts: Drafts, reply: Reply) -> None:
    hint = "Use the setting draft, not extra_args."
    if not depth or drafts.depth == depth:
        return
    if drafts.depth:
        raise Fail(f"The server drafts {drafts.depth} tokens a step, not {depth}.", hint)
    # Each step yields one token that was not drafted. The last step's accepted drafts are counted before the reply is
    # cut at max_tokens or a stop token, so up to `depth` of them may be missing from it.
    steps = drafts.steps or reply.completion_tokens - drafts.accepted + depth + 1
    if drafts.drafted > depth * steps:
        raise Fail(f"The server drafted {drafts.drafted} tokens in at most {steps} steps: over {depth} a step.", hint)
