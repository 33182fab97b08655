"""What each client needs to be told."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import MappingProxyType
from urllib.parse import urlsplit

from club.engines.base import Json

_NO_KEY = "unused"  # most clients refuse to start without one


@dataclass(frozen=True)
class Endpoint:
    url: str  # without /v1
    model: str
    context: int
    key_variable: str | None  # the variable that holds the key; the key itself is never printed or written
    is_local_only: bool

    @property
    def key(self) -> str:
        return f"${self.key_variable}" if self.key_variable else _NO_KEY

    @property
    def reply_tokens(self) -> int:
        return min(32000, self.context // 4)


@dataclass(frozen=True)
class ClientSetup:
    env: dict[str, str] = field(default_factory=dict)  # a value that starts with $ names another variable
    files: dict[str, Json] = field(default_factory=dict)  # by path: the keys to set in a JSON or TOML file
    notes: list[str] = field(default_factory=list)
    env_is_enough: bool = False


def _claude_code(endpoint: Endpoint) -> ClientSetup:
    models = ("MODEL", "DEFAULT_OPUS_MODEL", "DEFAULT_SONNET_MODEL", "DEFAULT_HAIKU_MODEL")
    env = {
        "ANTHROPIC_BASE_URL": endpoint.url,
        **{f"ANTHROPIC_{name}": endpoint.model for name in models},
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(endpoint.context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(endpoint.reply_tokens),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "ENABLE_TOOL_SEARCH": "false",  # a tool that is added later changes the start of the prompt
    }
    token = {"ANTHROPIC_AUTH_TOKEN": endpoint.key}
    saved = (
        {"env": env, "apiKeyHelper": f"printenv {endpoint.key_variable}"}
        if endpoint.key_variable
        else {"env": env | token}
    )
    return ClientSetup(env | token, {"~/.claude/settings.json": saved}, ["Then run: claude"], env_is_enough=True)


def _codex(endpoint: Endpoint) -> ClientSetup:
    provider = {"name": "club", "base_url": f"{endpoint.url}/v1", "wire_api": "responses"}
    config = {
        "model": endpoint.model,
        "model_provider": "club",
        "model_context_window": endpoint.context,
        "model_providers": {"club": provider | ({"env_key": endpoint.key_variable} if endpoint.key_variable else {})},
    }
    return ClientSetup(files={"~/.codex/config.toml": config}, notes=["Then run: codex"])


def _opencode(endpoint: Endpoint) -> ClientSetup:
    key = f"{{env:{endpoint.key_variable}}}" if endpoint.key_variable else _NO_KEY
    model = {
        "name": endpoint.model,
        "reasoning": True,
        "limit": {"context": endpoint.context, "output": endpoint.reply_tokens},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "club",
        "options": {"baseURL": f"{endpoint.url}/v1", "apiKey": key},
        "models": {endpoint.model: model},
    }
    config = {"model": f"club/{endpoint.model}", "provider": {"club": provider}}
    return ClientSetup(files={"~/.config/opencode/opencode.json": config}, notes=["Then run: opencode"])


def _aider(endpoint: Endpoint) -> ClientSetup:
    model = f"openai/{endpoint.model}"
    env = {"OPENAI_API_BASE": f"{endpoint.url}/v1", "OPENAI_API_KEY": endpoint.key, "AIDER_MODEL": model}
    limits = {"max_input_tokens": endpoint.context - endpoint.reply_tokens, "max_output_tokens": endpoint.reply_tokens}
    metadata = {model: {**limits, "litellm_provider": "openai", "mode": "chat"}}
    return ClientSetup(env, {"~/.aider.model.metadata.json": metadata}, ["Then run: aider"])


def _open_webui(endpoint: Endpoint) -> ClientSetup:
    address = urlsplit(endpoint.url)
    url = endpoint.url
    if endpoint.is_local_only:
        notes = ["The gateway listens on this machine only, so start Open WebUI's container with --network host."]
    else:
        if address.hostname in ("127.0.0.1", "::1", "localhost"):
            url = f"http://host.docker.internal:{address.port}"
        notes = ["Start Open WebUI's container with --add-host host.docker.internal:host-gateway."]
    notes.append("It reads these variables on its first start only. Later, use Admin Settings > Connections.")
    env = {"OPENAI_API_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": endpoint.key, "DEFAULT_MODELS": endpoint.model}
    return ClientSetup(env, notes=notes, env_is_enough=True)


def _openai(endpoint: Endpoint) -> ClientSetup:
    env = {"OPENAI_BASE_URL": f"{endpoint.url}/v1", "OPENAI_API_KEY": endpoint.key, "OPENAI_MODEL": endpoint.model}
    return ClientSetup(env, notes=[f"Ask for the model {endpoint.model}."], env_is_enough=True)


CLIENTS: MappingProxyType[str, Callable[[Endpoint], ClientSetup]] = MappingProxyType(
    {
        "claude-code": _claude_code,
        "codex": _codex,
        "opencode": _opencode,
        "aider": _aider,
        "open-webui": _open_webui,
        "openai": _openai,
    }
)
