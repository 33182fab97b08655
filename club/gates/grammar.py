"""The grammar parses, and it fires inside the think block."""

import json
import shlex

from club.engines.client import ServerError
from club.engines.replies import Reply
from club.engines.streams import separated
from club.engines.think_format import USUAL, USUAL_SWITCH, ThinkFormat
from club.errors import BadInput, shorten
from club.gates import grammar_speed
from club.gates.context import GateContext, nonce
from club.gates.probe_grammar import Probe
from club.gates.verdicts import Fail, Inconclusive, PassWithWarning, Skip
from club.gbnf.lint import objections
from club.thinking.budget import SERVER_BUDGET
from club.thinking.fitting import grammar_text_for, loses_limits, names_unknown_tokens, prefixed, unfitted_text_for
from club.thinking.request import NO_TOKEN_LIMITS, ensure_reachable, fits

_PARSE_TOKENS = 12
_CONTROL_TOKENS = 32
_BRIEF_CONTROL_TOKENS = 4
MAX_PROBE_TOKENS = 3000
_STRAYED = "does not match the expected"


def parse(context: GateContext) -> str:
    """Thinking is off for this request, so a grammar that only fails to fire is not blamed here."""
    client = context.client
    file = context.grammar
    word = nonce()
    _ensure_no_budget(context)
    dialect = client.engine.dialect
    if hazards := objections(file.source, dialect, only_hazards=True):
        raise Fail(f"{file.name} was not sent: {hazards[0]}", hazards[0].fix)
    _ensure_reachable(context)
    marks = client.thinking.format
    if marks.answer_opening:  # the engine refuses a reply that lacks its format's tags
        sent = grammar_text_for(prefixed(file.source.grammar, word), client)
        fields = client.grammar_fields(sent) | client.thinking_fields(True)
    else:  # a user's file goes as written, since that is what their clients send
        grammar = prefixed(file.source.grammar, word)
        sent = unfitted_text_for(grammar, client) if file.is_built_in else file.source.with_prefix(word)
        fields = client.engine.grammar_fields(sent) | client.thinking_fields(False)
    try:
        reply = context.chat(_PARSE_TOKENS + (_tag_tokens(context) if marks.answer_opening else 0), **fields)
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


def _ensure_reachable(context: GateContext) -> None:
    try:
        ensure_reachable(context.client)
    except BadInput as error:
        raise Fail(str(error), error.problem.hint) from None


def _tag_tokens(context: GateContext) -> int:
    """The most that the model's format adds to a grammar."""
    thinking = context.client.thinking
    marks = thinking.format
    others = "" if marks == USUAL else marks.closing + marks.answer_opening + marks.answer_closing
    return len(others) + (len(marks.opening) if thinking.model_opens else 0)


def _unparsed(context: GateContext, what_happened: str) -> Fail:
    engine = context.client.engine
    errors = [found for found in objections(context.grammar.source, engine.dialect) if found.severity == "error"]
    if not errors:
        return Fail(what_happened, "club finds no fault in the grammar: look for the engine's complaint in its log.")
    return Fail(f"{what_happened} At {errors[0]}", errors[0].fix)


def fire(context: GateContext) -> str | PassWithWarning:
    _ensure_no_budget(context)
    _ensure_reachable(context)
    probe = tightened(context)
    if probe.think and context.spec.reasoning is False and not context.grammar_chosen:
        raise Skip("thinking is off (reasoning=off)")
    reply = obeyed(context, probe)
    free_text = _start_without_grammar(context, probe)
    proof = "a reply without the grammar did not match"
    if names_unknown_tokens(probe.whole, context.client):
        reply = obeyed(context, probe.starting_with(nonce()))
        proof = "a random word in the grammar came back; club cannot tell whether tokens named by number matched"
    elif free_text is None or (free_text.strip() and fits(probe.think or probe.answer, free_text, cut_off=True)):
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


def _start_without_grammar(context: GateContext, probe: Probe) -> str | None:
    """None if the model strays from its own format, which llama-server answers with a 500."""
    thinking = context.client.thinking
    try:
        control = context.chat(
            _BRIEF_CONTROL_TOKENS if context.is_brief else _CONTROL_TOKENS, **context.thinking(probe.think is not None)
        )
    except ServerError as error:
        if _STRAYED not in str(error):
            raise
        return None
    control = separated(control, thinking.format, inside=False)
    return (control.reasoning or control.content) if probe.think else control.content


def _with_speed(context: GateContext, detail: str, thinks: bool) -> str | PassWithWarning:
    client = context.client
    file = context.grammar
    is_usable_as_written = not file.is_built_in and client.thinking.format == USUAL
    sent = file.text if is_usable_as_written else grammar_text_for(file.source.grammar, client)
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
    return Probe.tightening(context.grammar.source.grammar, context.client, context.is_brief)


def obeyed(context: GateContext, probe: Probe) -> Reply:
    sent = grammar_text_for(probe.whole, context.client)
    max_tokens = probe.max_tokens + _tag_tokens(context)
    if max_tokens > MAX_PROBE_TOKENS:
        message = f"Even the shortest form of {context.grammar.name} may take {max_tokens:,} tokens."
        raise Inconclusive(message, f"The gate sends {MAX_PROBE_TOKENS:,} at most: lower the grammar's minimum counts.")
    client = context.client
    marks = client.thinking.format
    reply = context.chat(max_tokens, **client.grammar_fields(sent), **context.thinking(probe.think is not None))
    is_off = client.thinking.is_off_by_default and not context.asks_to_think
    lacks_parser = marks == USUAL and client.engine.can_always_split_usual_tags
    if client.thinking.model_opens and not (is_off or reply.reasoning) and _lacks_opening(reply.content, marks):
        message = f"{client.engine.title} neither splits this model's thinking from its answer, nor shows its tags."
        raise Fail(message, "Try a newer image. If the tags are wrong, give the right ones in the setting think_tags.")
    if client.thinking.thinks and not is_off:
        reply = separated(reply, marks, inside=not lacks_parser)
    is_split = bool(reply.reasoning) or marks.closing not in reply.content
    if probe.think and (is_off or not (is_split and fits(probe.think, reply.reasoning))):
        raise _did_not_fire(context, reply)
    if reply.finish_reason == "length" or not fits(probe.answer, reply.content):
        raise Fail(f"No answer in the grammar's shape followed: {shorten(reply.content)}.", "Read the server's log.")
    return reply


def _lacks_opening(content: str, marks: ThinkFormat) -> bool:
    """The grammar has made the model write it, so the engine has taken it out."""
    return not marks.has_usual_tags and marks.tags[0] not in content


def _did_not_fire(context: GateContext, reply: Reply) -> Fail:
    engine = context.client.engine
    thinking = context.client.thinking
    if thinking.is_off_by_default and not context.asks_to_think:
        fix = engine.thinking_off_fix
        if thinking.switch not in (None, USUAL_SWITCH):
            fix = f"Give the server the default chat template options {json.dumps(dict(thinking.options(True)))}."
        return Fail("Thinking is off on the server, so the plan lands in the answer.", fix)
    if not thinking.thinks:
        fix = f"{engine.no_think_block_fix} If it does think, name its tags in the setting think_tags."
        return Fail("This model or its chat template does not think.", fix)
    if not reply.reasoning and reply.content:
        return Fail("The server does not split the thinking from the answer.", engine.not_split_fix)
    message = f"The grammar did not apply inside the think block, which began {shorten(reply.reasoning, 40)}."
    return Fail(message, engine.not_in_reasoning_fix)
