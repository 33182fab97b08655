"""Resolves a variant that runs a compose file. The file gives the defaults of the few settings that apply."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from club.base.files import read_text
from club.base.secrets import environment_secrets, find_secrets
from club.engines import GENERIC, Engine
from club.engines.settings import Settings
from club.engines.think_format import USUAL, USUAL_OPTION
from club.errors import BadInput
from club.rig.compose import Compose
from club.rig.compose_project import Project
from club.settings.environment import Environment
from club.settings.schema import POOLING_TASKS
from club.variants.catalog import Variant
from club.variants.compose.flatten import flatten
from club.variants.compose.recipes import Recipe
from club.variants.compose.service import ComposeService
from club.variants.conflicts import too_few_cards
from club.variants.metadata.on_disk import describe, task_of
from club.variants.overrides import Override
from club.variants.resolved import ResolvedVariant

COMPOSE_SETTINGS = (
    *("service", "port", "bind", "api_key", "gpu", "cards", "gpu_driver", "image", "model_dir", "restart"),
    *("task", "pin", "idle", "extra_args", "env", "skip_gates", "read_ahead"),
    *("boot_timeout", "gate_timeout", "drain_timeout", "release_timeout", "download_timeout"),
)
_NOTE_CHARS = 300
_CHANGES_THINKING = ("--chat-template", "--chat-template-file", "--chat-template-kwargs", "--no-jinja", "--grammar")


def read_service(
    variant: Variant,
    engine: Engine | None,
    given: tuple[dict[str, Any], dict[str, str]],
    environment: Environment,
    compose: Compose,
) -> ComposeService:
    """`given` are the values of the settings, and their sources."""
    assert variant.compose is not None
    values, sources = given
    variables = dict(environment.of_process)
    if variant.recipe:  # switch.sh exports its settings files. Any other file reads only the .env beside it.
        variables = {name: variable.value for name, variable in environment.variables.items()}
        variables |= {name: value for name, value in variant.recipe.variables.items() if not environment.get(name)}
    if variant.recipe or sources["model_dir"] not in ("default", "club-3090's checkout"):
        variables["MODEL_DIR"] = str(values["model_dir"])
    find_project = Project.of_one_file if variant.recipe else Project.at  # switch.sh gives -f
    project = find_project(variant.compose, variables, compose.is_old)
    name, document = flatten(compose, project, values.get("service"))
    return ComposeService(project.files, name, document, _secrets_in_variables(project), engine)


def _secrets_in_variables(project: Project) -> tuple[str, ...]:
    """Another program's dummy key, as in OPENAI_API_KEY=ollama, counts only if one of the files names it."""
    variables = project.variables
    named: set[str] = set()
    for file in project.files:
        with suppress(BadInput):
            named.update(re.findall(r"\$\{?(\w+)", read_text(file)))
    used = {name: value for name, value in variables.items() if name in named}
    return (*find_secrets(used), *environment_secrets(variables))


def file_settings(variant: Variant, service: ComposeService, count_cards: Callable[[], int]) -> list[Override]:
    settings = dict(service.settings(count_cards() if service.cards.requests and not variant.recipe else 1))
    if variant.recipe and service.cards.requests:  # the cards that its file names are only a default
        cards = service.card_count(1) if service.number("--tensor-parallel-size") else variant.recipe.cards
        settings |= {"gpu": "auto", "cards": str(cards)}
    if task := _task(service):
        settings["task"] = task
    return [Override(key, raw, str(service.path)) for key, raw in settings.items()]


def _task(service: ComposeService) -> str | None:
    """llama-server may chat beside --embeddings, so that flag does not outrank weights that chat."""
    asked = service.engine.task_in(service.words)
    of_weights = task_of(service.files["weights"]) if "weights" in service.files else None
    if asked == "embed" and of_weights == "chat" and service.engine.name == "llamacpp":
        return None
    return asked or (of_weights if of_weights in POOLING_TASKS else None)


def resolved_service(
    variant: Variant, service: ComposeService, values: dict[str, Any], sources: dict[str, str]
) -> ResolvedVariant:
    settings = Settings(**values, served_names=tuple(service.served_names), context=_context(variant, service))
    if settings.api_key and service.engine is GENERIC:
        message = f"{sources['api_key']}: club does not know how this engine takes a key."
        raise BadInput("bad_setting", message, "Give it in the compose file, after --api-key or as API_KEY.")
    if conflict := too_few_cards(variant, settings):
        raise BadInput("bad_setting", f"{sources['gpu']}: {conflict.message}", conflict.hint)
    paths = dict(service.files)
    if variant.recipe:
        found = {path: variant.recipe.weights_at(path, settings.model_dir) for path in service.mentioned_paths}
        known = {path: weights for path, weights in found.items() if weights}
        paths |= {f"companion_{number}": path for number, path in enumerate(known) if path not in paths.values()}
        variant = replace(variant, model=msgspec.structs.replace(variant.model, weights=tuple(known.values())))
    if variant.gates == ("serves",):
        variant = replace(variant, gates=_gates(service, settings))
    warnings = _status_warnings(variant.recipe) if variant.recipe else ()
    own_key = service.flag("--api-key") if service.engine.name == "vllm" else None
    if own_key and settings.api_key and settings.api_key.value != own_key:
        warnings += (f"{sources['api_key']}: api_key is unused, since vLLM takes the key that {service.path} gives.",)
    return ResolvedVariant(
        variant, service.engine, settings, sources, (), warnings, service=service, service_files=paths
    )


def _context(variant: Variant, service: ComposeService) -> int:
    """Only for display: the gates ask the server."""
    given = service.number("-c", "--ctx-size", "--max-model-len", "--context-length")
    return given or (variant.recipe.context if variant.recipe else 0)


def _gates(service: ComposeService, settings: Settings) -> tuple[str, ...]:
    """Only what the file certainly promises, since a gate that fails undoes the switch."""
    gates = ["serves"] if settings.on_cpu or service.may_offload else ["serves", "gpu"]
    if service.has_script or service.engine is GENERIC:
        return tuple(gates)
    if _promises_grammars(service):
        gates += ["parse", "fire"]
    if service.flag("--spec-type") == "draft-mtp" or service.engine.drafter_in(service.words) == "mtp":
        gates.append("mtp")
    return tuple(gates)


def _promises_grammars(service: ComposeService) -> bool:
    line = " ".join(service.words).replace('"', "").lower()
    if service.engine.name == "vllm":
        is_on = any(f"enable_in_reasoning{gap}true" in line for gap in (" ", "=", ":", ": "))
        return is_on and not re.search(r"enable_thinking[ =:]+false", line)
    is_changed = any(flag in line for flag in (*_CHANGES_THINKING, "--reasoning-budget ", "--reasoning-format"))
    weights: Path | None = service.files.get("weights")
    found = describe(weights) if weights and service.flag("--reasoning") == "on" and not is_changed else None
    template = found.template if found else None  # the file's own image may be too old for other formats
    return bool(template and template.think_format == USUAL and template.switch_option in (None, USUAL_OPTION))


def _status_warnings(recipe: Recipe) -> tuple[str, ...]:
    if recipe.status == "production":
        return ()
    note = recipe.note if len(recipe.note) <= _NOTE_CHARS else f"{recipe.note[:_NOTE_CHARS]}..."
    return (f"club-3090 gives {recipe.slug} the status {recipe.status}. {note}".strip(),)
