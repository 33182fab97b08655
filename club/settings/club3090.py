"""What club-3090's environment variables mean to club. Each engine adds its own."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType

PIN_PREFIX = "CLUB3090_DEFAULT_"
THINKING_PREFIX = "CLUB3090_THINKING_"
# Read by club itself, and no setting of a variant.
FOR_THE_TOOL = re.compile(
    rf"({PIN_PREFIX}|{THINKING_PREFIX})\w+|CLUB3090_CARD|CLUB3090_DIR|COMPOSE_BIN|FORCE|LANIP|PYTHONUTF8|PREFLIGHT_NO_FETCH_PROMPT"
    r"|HF_TOKEN|HF_TOKEN_PATH|HF_HOME|HF_ENDPOINT|HUGGING_FACE_HUB_TOKEN|CLUB_GATEWAY_KEY|CLUB_PEER_\w+_KEY"
)


class Unsupported(Exception):
    """The variable has no effect in club. Says what to do instead."""


@dataclass(frozen=True)
class SettingVariable:
    key: str
    translate: Callable[[str], str | None] = lambda value: value  # None: the value asks for nothing
    is_weak: bool = False  # other programs set it too, so any other source of the key comes first


Variables = Mapping[str, SettingVariable]


def model_variable(prefix: str, model: str) -> str:
    return prefix + re.sub("[^A-Z0-9]+", "_", model.upper())


def spellings(**known: str | None) -> Callable[[str], str | None]:
    """Other values go through, for the setting's own reader to take or refuse."""
    return lambda value: known.get(value.strip().lower(), value)


def unsupported(instead: str, but: str | None = None) -> SettingVariable:
    """`but` is the one value that asks for what club does anyway."""

    def translate(value: str) -> None:
        if value.strip().lower() != but:
            raise Unsupported(instead)

    return SettingVariable("", translate)


def _temperature(value: str) -> str:
    if re.search(r"[/\\]", value):
        raise Unsupported("It names a folder here; TEMPERATURE sets the temperature.")
    return value


def _restart(value: str) -> str:
    if value.strip().lower().startswith(("always", "on-failure")):
        raise Unsupported("club uses unless-stopped or no: another policy could revive the stack that it stopped.")
    return value


_ANY_CARD = spellings(all=None, void=None)
_ALWAYS_CHECKED = unsupported("The checks stop nothing, so they always run; --force overrides a VRAM refusal.", "0")

# Of two names for one setting, the later wins.
SHARED: Variables = MappingProxyType(
    {
        "MODEL_DIR": SettingVariable("model_dir"),
        "PORT": SettingVariable("port"),
        "ESTATE_PORT": SettingVariable("port"),
        "BIND_HOST": SettingVariable("bind"),
        "CUDA_VISIBLE_DEVICES": SettingVariable("gpu", _ANY_CARD, is_weak=True),
        "NVIDIA_VISIBLE_DEVICES": SettingVariable("gpu", _ANY_CARD, is_weak=True),
        "CLUB3090_GPU": SettingVariable("gpu", _ANY_CARD),
        "ESTATE_GPUS": SettingVariable("gpu", _ANY_CARD),
        "SPEC_N": SettingVariable("draft"),
        "SPEC": SettingVariable("draft", spellings(off="0", on=None)),
        "TEMPERATURE": SettingVariable("temperature"),
        "TEMP": SettingVariable("temperature", _temperature),
        "TOP_P": SettingVariable("top_p"),
        "TOP_K": SettingVariable("top_k", spellings(**{"-1": "0"})),
        "MIN_P": SettingVariable("min_p"),
        "REPEAT_PENALTY": SettingVariable("repeat_penalty"),
        "READY_TIMEOUT": SettingVariable("boot_timeout"),
        "CLUB3090_RESTART": SettingVariable("restart", _restart),
        "READY_URL": unsupported("club polls the port that it published."),
        "ESTATE_CONTAINER": unsupported("club names its own containers; --keep runs two side by side."),
        "LAUNCH_PROFILE": unsupported("Name a variant from `club list`."),
        "PRIMARY_MODEL": unsupported("Name a variant from `club list`.", "qwen3.6-27b"),
        "MEM_UTIL": unsupported("club-3090 ignores it too; use GPU_MEMORY_UTILIZATION."),
        "ENABLE_THINKING": unsupported("club-3090 ignores it too; use CLUB_REASONING."),
        "OFFLINE": unsupported("The engines never go online; only `club pull` does.", "1"),
        "PREFLIGHT_NO_HARDWARE": _ALWAYS_CHECKED,
        "PREFLIGHT_NO_COMPOSE_DEPS": _ALWAYS_CHECKED,
        "PREFLIGHT_NO_SHARD_CHECK": _ALWAYS_CHECKED,
        "PREFLIGHT_NO_KV_HINT": _ALWAYS_CHECKED,
        "PREFLIGHT_NO_FETCH": unsupported("club never runs git.", "1"),
    }
)


def for_model(model: str, engines_own: Variables) -> Variables:
    thinking = {model_variable(THINKING_PREFIX, model): SettingVariable("reasoning", spellings(inherit=None))}
    return {**thinking, **engines_own, **SHARED}
