"""The grammar parses, and it fires inside the think block."""

import shlex

from club.engines.base import thinking_fields
from club.engines.client import ServerError
from club.engines.replies import Reply
from club.errors import shorten
from club.gates import grammar_speed
from club.gates.context import GateContext, nonce
from club.gates.probe_grammar import Probe
from club.gates.verdicts import Fail, Inconclusive, PassWithWarning, Skip
from club.gbnf.lint import objections
from club.gbnf.nodes import CLOSE_TAG, OPEN_TAG
from club.thinking.budget import SERVER_BUDGET
from club.thinking.request import NO_TOKEN_LIMITS, fits, grammar_text_for, loses_limits, names_unknown_tokens, prefixed

_PARSE_TOKENS = 12
_CONTROL_TOKENS = 32
MAX_PROBE_TOKENS = 3000


def parse(context: GateContext) -> str:
    """Thinking is off for this request, so a grammar that only fails to fire is not blamed here."""
    client = context.client
    file = context.grammar
    word = nonce()
    _ensure_no_budget(context)
    dialect = client.engine.dialect
    if hazards := objections(file.source, dialect, only_hazards=True):
        raise Fail(f"{file.name} was not sent: {hazards[0]}", hazards[0].fix)
    # A user's file goes as written, since that is what their clients send.
    sent = (
        grammar_text_for(prefixed(file.source.grammar, word), client, thinks=False)
        if file.is_built_in
        else file.source.with_prefix(word)
    )
    try:
        reply = context.chat(_PARSE_TOKENS, **client.engine.grammar_fields(sent), **thinking_fields(False))
    except ServerError as error:
        if error.status != 400:
            raise
        raise _unparsed(context, f"{client.engine.title} refused {file.name}. {error}") from None
    if word not in reply.reasoning + reply.content:
        raise _unparsed(context, f"{client.engine.title} answered 200 but ignored {file.name}.")
    return f"the server accepted the {file.name} grammar"


def _ensure_no_budget(context: GateContext) -> None:
    if not context.has_budget:
        return
    is_surprise = context.container is not None and not context.spec.budget
    if context.grammar_chosen or is_surprise:
        raise Fail(SERVER_BUDGET.message, SERVER_BUDGET.hint)
    raise Skip("the server has a thinking budget, so no grammar was sent: one would crash it")


def _unparsed(context: GateContext, what_happened: str) -> Fail:
    engine = context.client.engine
    errors = [found for found in objections(context.grammar.source, engine.dialect) if found.severity == "error"]
    if not errors:
        return Fail(what_happened, "club finds no fault in the grammar: look for the engine's complaint in its log.")
    return Fail(f"{what_happened} At {errors[0]}", errors[0].fix)


def fire(context: GateContext) -> str | PassWithWarning:
    _ensure_no_budget(context)
    probe = tightened(context)
    if probe.think and context.spec.reasoning is False and not context.grammar_chosen:
        raise Skip("thinking is off (reasoning=off)")
    reply = obeyed(context, probe)
    control = context.chat(_CONTROL_TOKENS, **context.thinking(probe.think is not None))
    free_text = control.reasoning if probe.think else control.content
    proof = "a reply without the grammar did not match"
    if names_unknown_tokens(probe.whole, context.client):
        reply = obeyed(context, probe.starting_with(nonce()))
        proof = "a random word in the grammar came back; club cannot tell whether tokens named by number matched"
    elif free_text.strip() and fits(probe.think or probe.answer, free_text, cut_off=True):
        # The model might have written that shape anyway. It cannot have guessed a random word.
        reply = obeyed(context, probe.starting_with(nonce()))
        proof = "a random word in the grammar came back too"
    context.bound_reply = reply
    if probe.think is None:
        detail = f"{context.grammar.name} has no think block; with thinking off the answer matched it; {proof}"
    else:
        detail = (
            f"{len(reply.reasoning)} characters of thinking matched {context.grammar.name}, then an answer; {proof}"
        )
    return _with_speed(context, detail, thinks=probe.think is not None) if context.times_grammar else detail


def _with_speed(context: GateContext, detail: str, thinks: bool) -> str | PassWithWarning:
    client = context.client
    file = context.grammar
    sent = grammar_text_for(file.source.grammar, client) if file.is_built_in else file.text
    is_safe_to_send = not objections(file.source, client.engine.dialect, only_hazards=True)
    speeds = grammar_speed.measure(context, sent, thinks) if is_safe_to_send else None
    detail += f"; at full size it ran at {speeds}" if speeds else "; its speed could not be measured"
    warnings = []
    if speeds and speeds.is_slow:
        fix = (
            "Try --set draft=0 or a newer image, or bound thinking with a budget instead."
            if file.is_built_in
            else f"`club grammar check {shlex.quote(file.name)}` names the slow rule and a faster form."
        )
        warnings.append(f"The grammar {file.name} is slow on this server: {speeds}. {fix}")
    if file.is_built_in and loses_limits(file.source.grammar, client):
        warnings.append(f"{NO_TOKEN_LIMITS.message} {NO_TOKEN_LIMITS.hint}")
    return PassWithWarning(detail, " ".join(warnings)) if warnings else detail


def tightened(context: GateContext) -> Probe:
    return Probe.tightening(context.grammar.source.grammar, context.client)


def obeyed(context: GateContext, probe: Probe) -> Reply:
    sent = grammar_text_for(probe.whole, context.client)
    max_tokens = probe.max_tokens + (len(f"{OPEN_TAG}\n") if context.client.model_opens_thinking else 0)
    if max_tokens > MAX_PROBE_TOKENS:
        message = f"Even the shortest form of {context.grammar.name} may take {max_tokens:,} tokens."
        raise Inconclusive(message, f"The gate sends {MAX_PROBE_TOKENS:,} at most: lower the grammar's minimum counts.")
    fields = context.client.engine.grammar_fields(sent)
    reply = context.chat(max_tokens, **fields, **context.thinking(probe.think is not None))
    is_split = bool(reply.reasoning) or CLOSE_TAG not in reply.content
    if probe.think and not (is_split and fits(probe.think, reply.reasoning)):
        raise _did_not_fire(context, reply)
    if reply.finish_reason == "length" or not fits(probe.answer, reply.content):
        raise Fail(f"No answer in the grammar's shape followed: {shorten(reply.content)}.", "Read the server's log.")
    return reply


def _did_not_fire(context: GateContext, reply: Reply) -> Fail:
    engine = context.client.engine
    if context.client.prompt_end == CLOSE_TAG and not context.asks_to_think:
        return Fail("Thinking is off on the server, so the plan lands in the answer.", engine.thinking_off_fix)
    if context.client.prompt_end == "" and not context.client.model_opens_thinking:
        return Fail("This model or its chat template does not think.", engine.no_think_block_fix)
    if not reply.reasoning and reply.content:
        return Fail("The server does not split the thinking from the answer.", engine.not_split_fix)
    message = f"The grammar did not apply inside the think block, which began {shorten(reply.reasoning, 40)}."
    return Fail(message, engine.not_in_reasoning_fix)
