"""Turns a request's `options` and `format` into an engine's fields."""

from club.engines.base import Engine, Json
from club.gateway.chat.fields import optional
from club.gateway.refusal import Refusal

# Each option's field, on any engine and on particular ones. The rest, such as `num_ctx`, are fixed at a stack's boot.
_EVERYWHERE = {
    "num_predict": "max_tokens",
    **{name: name for name in ("seed", "stop", "temperature", "top_p", "presence_penalty", "frequency_penalty")},
}
_OF_LLAMACPP = (
    "top_k",
    "min_p",
    "typical_p",
    "repeat_penalty",
    "repeat_last_n",
    "mirostat",
    "mirostat_tau",
    "mirostat_eta",
)
_BY_ENGINE = {
    "llamacpp": {name: name for name in _OF_LLAMACPP},
    "vllm": {"top_k": "top_k", "min_p": "min_p", "repeat_penalty": "repetition_penalty"},
}
_WHOLE_NUMBERS = ("num_predict", "seed", "top_k", "repeat_last_n", "mirostat")


def read_options(body: Json) -> Json:
    """Those that ask for something. Raises Refusal for one of the wrong type."""
    options = {name: value for name, value in (optional(body, "options", dict) or {}).items() if value is not None}
    stop = options.get("stop", [])
    if not isinstance(stop, list) or not all(isinstance(each, str) for each in stop):
        raise Refusal(400, "bad_request", "`options.stop` must be a list of strings.", "options")
    for name in options.keys() & {*_EVERYWHERE, *_OF_LLAMACPP} - {"stop"}:
        if type(options[name]) not in (int, float):
            raise Refusal(400, "bad_request", f"`options.{name}` must be a number.", "options")
        options[name] = int(options[name]) if name in _WHOLE_NUMBERS else options[name]
    if options.get("num_predict", 1) <= 0:  # no limit
        del options["num_predict"]
    if options.get("seed", 0) < 0:  # a random one
        del options["seed"]
    options.pop("stop", None)
    return options | ({"stop": list(filter(None, stop))} if any(stop) else {})


def sampling_fields(options: Json, engine: Engine, ignored: list[str]) -> Json:
    fields = _EVERYWHERE | _BY_ENGINE.get(engine.name, {})
    if options.get("repeat_last_n", 0) < 0:  # the whole context, for which llama.cpp no longer has a value
        fields.pop("repeat_last_n", None)
    ignored += [f"options.{name}" for name in options if name not in fields]
    return {fields[name]: value for name, value in options.items() if name in fields}


def answer_schema(body: Json) -> Json | None:
    given = body.get("format")
    if given in (None, ""):
        return None
    if given != "json" and not isinstance(given, dict):
        raise Refusal(400, "bad_request", '`format` must be "json" or a JSON schema.', "format")
    return given if given and isinstance(given, dict) else {"type": "object"}
