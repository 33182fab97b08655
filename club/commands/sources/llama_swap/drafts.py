"""The variant for each model in the config."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from club.commands.sources.candidates import Candidate, is_valid_setting
from club.commands.sources.draft import Draft, Drafter
from club.commands.sources.from_disk import cached_candidates, local_candidates
from club.commands.sources.from_hub import hub_candidates
from club.commands.sources.llama_swap.command_line import IS_SECRET, Command
from club.commands.sources.llama_swap.config import Config, ModelEntry
from club.commands.sources.saving import Batch, Skipped
from club.commands.sources.source import HubSource, parse_source
from club.engines.settings import Settings
from club.errors import BadInput, shorten
from club.variants.metadata.chat_template import TemplateTraits
from club.variants.metadata.description import Description
from club.variants.other_weights import model_slug
from club.variants.schema import Weights
from club.weights.other_tools import tool_folders

_NO_COUNTERPART = "club has nothing like it."
_BY_MEMORY = "Persistent models are pinned. For the others, club works out from the VRAM which can run together."
_REASONS = {
    **dict.fromkeys(("cmdStop", "proxy", "checkEndpoint", "unloadTimeout"), "club starts and stops the engine itself."),
    **dict.fromkeys(("groups", "routing", "matrix"), _BY_MEMORY),
    "useModelName": "The engine answers to the model's own names.",
    "filters": "The gateway passes a request's parameters on. Set defaults in the variant, and thinking by a preset.",
    "concurrencyLimit": "The setting slots says how many requests run at once. Others wait.",
    "apiKeys": IS_SECRET,
    "peers": "Give each to `club gateway --peer NAME=URL`.",
    "hooks": "Switch to the model once. Docker then brings it back after a reboot.",
}
_USUAL_QUANT = "Q4_K_M"  # what llama.cpp's -hf takes


def batch(drafter: Drafter, path: Path) -> Batch:
    config = Config.load(path, drafter.resolver.environment)
    drafts = {model: partial(_draft, drafter, config, model) for model in config.file.models}
    skipped = [Skipped(key, _REASONS.get(key, _NO_COUNTERPART)) for key in config.other_keys]
    note = "The variants run club's own images, not the programs or images in the config. --set image=... changes that."
    return Batch(str(path), drafts, skipped, [note])


def _draft(drafter: Drafter, config: Config, model: str) -> Draft:
    entry, other_keys = config.entry(model)
    command = Command.read(entry.cmd, entry.env, config.path.parent)
    left_out = {key: _REASONS.get(key, _NO_COUNTERPART) for key in other_keys} | command.left_out
    settings = command.settings | {"served_names": _names(model, entry, command, left_out)}
    for key, value, origin in _lifetime(config, model, entry):
        if is_valid_setting(key, value):
            settings[key] = value
        else:
            left_out[origin] = f"club's setting {key} cannot be {shorten(value)}."
    draft = _model_draft(drafter, command, settings, f"{model} in {config.path}")
    summary = " ".join((entry.description or entry.name).split())
    content = draft.content | {"gates": _gates(draft.content)} | ({"summary": summary} if summary else {})
    return replace(draft, slug=model_slug(model), content=content, quantisations=[], left_out=left_out)


def _names(model: str, entry: ModelEntry, command: Command, left_out: dict[str, str]) -> list[str]:
    names = dict.fromkeys([model, *entry.aliases, *command.settings.get("served_names", ())])
    unusable = [name for name in names if not is_valid_setting("served_names", [name])]
    left_out |= {f"the name {shorten(name)}": "It is empty, holds a comma, or starts with -." for name in unusable}
    return [name for name in names if name not in unusable] or [model_slug(model)]


def _lifetime(config: Config, model: str, entry: ModelEntry) -> Iterator[tuple[str, str, str]]:
    """Each setting and its value, with the key that it comes from."""
    file = config.file
    if entry.ttl != "-1":
        yield "idle", entry.ttl, "ttl"
    elif file.global_ttl != "0":
        yield "idle", config.filled(file.global_ttl), "globalTTL"
    timeout = config.filled(file.boot_timeout)
    if not is_valid_setting("boot_timeout", timeout) or int(timeout) > Settings.boot_timeout:
        yield "boot_timeout", timeout, "healthCheckTimeout"
    if config.is_persistent(model):  # on the usual port, the next switch would replace it
        port = config.filled(file.start_port)
        yield "pin", "on", "persistent"
        is_port = is_valid_setting("port", port)
        yield "port", str(int(port) + sorted(file.models).index(model)) if is_port else port, "startPort"


def _model_draft(drafter: Drafter, command: Command, settings: dict[str, Any], origin: str) -> Draft:
    # While the variant is sized it still has its gates for grammars, and a budget is refused beside those.
    budget = {key: settings.pop(key) for key in ("reasoning_budget",) if key in settings}
    if command.repository:
        settings.pop("weights", None)
        candidates = _of_repository(drafter, command.repository, command.engine)
    elif (path := Path(settings.pop("weights"))).exists():
        candidates = [replace(candidate, projector=None) for candidate in local_candidates(path)]
    else:
        return _of_missing_file(drafter, path, command.engine, settings, budget, origin)
    if str(settings.get("offload")).isdecimal() and (layers := candidates[0].describe().layers):
        settings["offload"] = min(int(settings["offload"]), layers.count)  # people write --n-cpu-moe 99 for all
    draft = drafter.model([replace(candidate, settings=settings) for candidate in candidates], origin)
    draft.content["settings"] |= budget
    return draft


def _of_repository(drafter: Drafter, repository: str, engine: str) -> list[Candidate]:
    """What the engine has downloaded for it, or else what the hub has."""
    source = parse_source(f"hf://{repository}")
    if not isinstance(source, HubSource):
        raise BadInput("no_such_source", f"{shorten(repository)} is not a repository's name.", "")
    environment = drafter.resolver.environment
    cached = cached_candidates(source, tool_folders(environment))
    candidates = [each for each in cached if each.engine == engine]
    candidates = candidates or hub_candidates(source, environment, drafter.context.progress)
    return [each for each in candidates if each.quant == _USUAL_QUANT][:1] or candidates[:1]


def _of_missing_file(
    drafter: Drafter, path: Path, engine: str, settings: dict[str, Any], budget: dict[str, Any], origin: str
) -> Draft:
    """Its disk may not be mounted, or the path may be that in llama-swap's own container."""
    settings.pop("offload", None)  # it needs the model's layers, and comes with the second `add`
    unknown = Description("", template=TemplateTraits(), task=settings.get("task", "chat"))
    candidate = Candidate(path.stem, None, engine, Weights(str(path)), None, lambda: unknown, settings)
    draft = drafter.model([candidate], origin)
    if "reasoning" not in settings:  # whether it thinks is not known, so thinking must not be turned off
        draft.content["settings"].pop("reasoning", None)
    draft.content["settings"] |= budget
    return replace(draft, notes=[f"There is no {path}. Put it there or correct the config, and add it with --force."])


def _gates(content: dict[str, Any]) -> list[str]:
    """Without those that the command's own flags would fail."""
    settings = content["settings"]
    changes_thinking = (
        str(settings.get("reasoning")).lower() in ("off", "false", "0")
        or settings.get("reasoning_budget", "-1") != "-1"
        or settings.get("reasoning_format", "deepseek") not in ("deepseek", "auto")
        or "chat_template" in settings
        or "--chat-template-kwargs" in settings.get("extra_args", ())
    )
    fails = {
        "parse": changes_thinking,
        "fire": changes_thinking,
        "mtp": settings.get("drafter", "mtp") != "mtp",
        "vision": settings.get("vision") == "off",
    }
    return [gate for gate in content["gates"] if not fails.get(gate)]
