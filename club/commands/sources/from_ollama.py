"""The variant for a model in Ollama's folder, with what its Modelfile says."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from club.base.files import write_text
from club.commands.sources.candidates import Candidate, is_valid_setting
from club.commands.sources.draft import Draft, Drafter
from club.commands.sources.from_disk import described
from club.commands.sources.saving import Batch
from club.errors import BadInput
from club.variants.schema import Weights
from club.weights import gguf
from club.weights.defects import first_problem
from club.weights.files import size_on_disk
from club.weights.ollama import USE_ANOTHER_GGUF, Message, OllamaModel, all_models
from club.weights.other_tools import tool_folders

_SETTINGS = {
    "num_ctx": "context",
    "num_batch": "micro_batch",
    "num_thread": "threads",
    **{name: name for name in ("temperature", "top_k", "top_p", "min_p", "repeat_penalty")},
}
_FLAGS = {
    "num_predict": "--n-predict",
    "num_keep": "--keep",
    "seed": "--seed",
    "typical_p": "--typical",
    "repeat_last_n": "--repeat-last-n",
    "presence_penalty": "--presence-penalty",
    "frequency_penalty": "--frequency-penalty",
}
_CHATML = "<|im_start|>"  # the format that llama.cpp uses for a model with no template


def draft(drafter: Drafter, model: OllamaModel) -> Draft:
    """Raises BadInput for a model that llama.cpp cannot run."""
    candidate, left_out = _candidate(model)
    drafted = drafter.model([candidate], model.source)
    settings = drafter.trial(drafted.content, model.source).settings
    own_template = _own_template(model)
    opening = _opening(model)
    if settings.task == "chat" and not settings.chat_template and own_template is None:
        _refuse_other_chat_format(model)
        drafted = replace(drafted, notes=[note for note in drafted.notes if "no chat template" not in note])
    if opening and settings.task == "chat":
        if own_template and _takes_system_role(own_template) and not settings.chat_template:
            path = _saved(drafter.context.home.data, _with_opening(own_template, opening))
            drafted.content["settings"]["chat_template"] = str(path)
        else:
            left_out.append("SYSTEM and MESSAGE (send them from your client)")
    notes = [f"Not carried over from its Modelfile: {', '.join(left_out)}."] if left_out else []
    return replace(drafted, notes=drafted.notes + notes)


def batch(drafter: Drafter) -> Batch:
    models = all_models(tool_folders(drafter.resolver.environment))
    return Batch("Ollama's folder", {model.source: partial(draft, drafter, model) for model in models})


def checked_candidate(model: OllamaModel) -> Candidate:
    """For a list: it raises what `draft` would, and writes nothing."""
    candidate, _ = _candidate(model)
    if candidate.describe().task == "chat" and _own_template(model) is None:
        _refuse_other_chat_format(model)
    return candidate


def _candidate(model: OllamaModel) -> tuple[Candidate, list[str]]:
    """Also returns what it leaves out."""
    if_damaged = f"Get it again with `ollama pull {model.name}`."
    describe = partial(described, model.weights, if_damaged, model.source)
    limit = describe().max_context
    if problem := first_problem([*model.blobs("projector"), *model.blobs("adapter")], "weights", is_gguf=True):
        raise BadInput(problem.code, problem.message, if_damaged)
    settings, arguments, left_out = _parameters(model.parameters)
    if limit and "context" in settings:
        settings["context"] = min(settings["context"], limit)  # as Ollama does
    if adapters := {path: f"/adapters/{path.name}" for path in model.blobs("adapter")}:
        settings["mounts"] = [f"{path}:{target}" for path, target in adapters.items()]
        arguments += ["--lora", ",".join(adapters.values())]
    settings |= {"served_names": model.names} | ({"extra_args": arguments} if arguments else {})
    left_out += ["DRAFT"] if model.blobs("draft") else []
    projector = next(map(_weights, model.blobs("projector")), None)
    candidate = Candidate(model.names[0], None, "llamacpp", _weights(model.weights), projector, describe, settings)
    return candidate, left_out


def _weights(blob: Path) -> Weights:
    return Weights(str(blob), size_bytes=size_on_disk(blob))


def _parameters(parameters: Mapping[str, Any]) -> tuple[dict[str, Any], list[str], list[str]]:
    """As settings, as arguments of llama-server, and those that are neither."""
    settings = {}
    arguments = []
    left_out = []
    for name, value in parameters.items():
        is_number = type(value) in (int, float)
        if name in _SETTINGS and is_number and is_valid_setting(_SETTINGS[name], str(value)):
            settings[_SETTINGS[name]] = value
        elif is_number and ((name == "num_predict" and value <= 0) or (name == "seed" and value < 0)):
            continue  # no limit and a random seed, as llama-server has them anyway
        elif name in _FLAGS and is_number and not (name == "repeat_last_n" and value < 0):
            arguments += [_FLAGS[name], str(value)]
        elif name == "stop" and isinstance(value, list):
            for stop in filter(None, value):
                arguments += ["--reverse-prompt", str(stop).replace("\\", "\\\\")]  # llama-server reads escapes
        else:
            left_out.append(f"PARAMETER {name} {value}")
    return settings, arguments, left_out


def _own_template(model: OllamaModel) -> str | None:
    template = gguf.read_header(model.weights).metadata.get("tokenizer.chat_template")
    return template if isinstance(template, str) else None


def _refuse_other_chat_format(model: OllamaModel) -> None:
    """The model would answer, but badly, and no gate could tell."""
    if _CHATML not in model.text("template"):
        message = f"The file of {model.name} has no Jinja chat template, and llama.cpp cannot read Ollama's own."
        raise BadInput("unsupported_model", message, f"Add --set chat_template=FILE. Or else: {USE_ANOTHER_GGUF}")


def _opening(model: OllamaModel) -> list[Message]:
    system = model.text("system")
    return [*([Message("system", system)] if system else []), *model.messages]


def _takes_system_role(template: str) -> bool:
    is_strict = "raise_exception" in template
    return not is_strict or ("system" in template and not re.search("(?i)system role (is )?not supported", template))


def _with_opening(template: str, opening: Sequence[Message]) -> str:
    """Puts these messages first. As in Ollama, a request's own system prompt takes the place of the model's."""
    system = _literal([message for message in opening[:1] if message.role == "system"])
    examples = _literal(opening[1:] if opening[0].role == "system" else opening)
    return (
        "{%- if messages and messages[0].role == 'system' %}"
        f"{{%- set messages = messages[:1] + {examples} + messages[1:] %}}"
        f"{{%- else %}}{{%- set messages = {system} + {examples} + messages %}}"
        f"{{%- endif %}}{template}"
    )


def _literal(messages: Sequence[Message]) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("\r", "\\r") + '"'

    items = (f'{{"role": {quoted(each.role)}, "content": {quoted(each.content)}}}' for each in messages)
    return f"[{', '.join(items)}]"


def _saved(data_folder: Path, template: str) -> Path:
    """Named for its content, so that it never changes under a variant that uses it."""
    path = data_folder / "chat-templates" / f"{sha256(template.encode()).hexdigest()[:16]}.jinja"
    if not path.exists():
        write_text(path, template)
    return path
