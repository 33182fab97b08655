"""A request to a route that the gateway does not translate goes through as it is, or not at all."""

from club.engines.base import Json
from club.errors import BadInput
from club.gateway.chat.decision import grammar_obstacle
from club.gateway.chat.request import read_chat_request
from club.gateway.chat.target import Target, clients_grammar
from club.gateway.chat.translate import too_few_tokens
from club.gateway.refusal import Refusal
from club.gbnf.lint import objections
from club.thinking.relax import Relaxer

_GRAMMAR_KEYS = ("grammar", "guided_grammar", "structured_outputs")


def check_schemas(body: Json, target: Target) -> None:
    """Refuses what would hang the engine."""
    schemas = [body.get("json_schema")]
    if isinstance(wrapper := body.get("response_format"), dict):
        named = wrapper.get("json_schema")
        schemas += [wrapper.get("schema"), named.get("schema") if isinstance(named, dict) else None]
    try:
        for schema in schemas:
            if isinstance(schema, dict):
                Relaxer(target.engine).answer(schema)
    except BadInput as error:
        raise Refusal(400, error.problem.code, f"{error} {error.problem.hint}") from None


def check_length(body: Json, target: Target) -> None:
    keys = too_few_tokens(body, target)
    if keys and target.engine.crashes_on_short_reply(target.spec.drafter):
        message = f"Without MTP, a reply this short can crash {target.engine.title}."
        raise Refusal(400, "too_few_tokens", f"{message} Ask for {target.engine.least_max_tokens} or more.", keys[0])


def may_hold_grammar(body: Json) -> bool:
    return any(body.get(key) for key in _GRAMMAR_KEYS)


def check_grammar(body: Json, target: Target) -> None:
    chat = read_chat_request(body)
    engine = target.engine
    if not chat.grammar:
        return
    file = clients_grammar(chat.grammar)
    target.converted(file)  # refuses what is no grammar at all
    [(key, value)] = engine.grammar_fields(chat.grammar).items()
    sent = body.get(key)
    is_native = value.items() <= sent.items() if isinstance(value, dict) and isinstance(sent, dict) else sent == value
    faults = [found for found in objections(file.source, engine.dialect) if found.severity == "error"]
    is_unsafe = chat.thinking.budget or chat.schema is not None or grammar_obstacle(chat, target, thinks=False)
    if faults or is_unsafe or not is_native:
        message = f"On this route {engine.title} would drop this grammar, or crash on it. Use /v1/chat/completions."
        raise Refusal(400, "bad_grammar", f"{message} {faults[0] if faults else ''}".strip(), "grammar")
