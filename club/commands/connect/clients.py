"""What each client needs to be told."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from urllib.parse import urlsplit

from club.commands.connect.syntax import JSON, JSONC, TOML, Syntax
from club.engines.base import Json

_NO_KEY = "unused"  # most clients refuse to start without one
_OPEN_WEBUI_IMAGE = "ghcr.io/open-webui/open-webui:main"
_USUAL_CHUNK_CHARS = 1000  # of a document, in Open WebUI
_CHARS_IN_A_TOKEN = 2  # prose has about four, and tables and code have fewer
_CLAUDE_MODELS = (
    *(f"ANTHROPIC_{name}" for name in ("MODEL", "SMALL_FAST_MODEL")),
    *(f"ANTHROPIC_DEFAULT_{name}_MODEL" for name in ("OPUS", "SONNET", "HAIKU", "FABLE")),
    "CLAUDE_CODE_SUBAGENT_MODEL",
)
_CLAUDE_CLOUDS = ("BEDROCK", "MANTLE", "VERTEX", "FOUNDRY", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
# A cloud provider outranks the address, and Claude Code sends that key and those headers beside club's key.
_CLAUDE_OTHER_SERVICES = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_CUSTOM_HEADERS",
    *(f"CLAUDE_CODE_USE_{name}" for name in _CLAUDE_CLOUDS),
)


@dataclass(frozen=True)
class TaskModel:
    """An embedder or a reranker behind the same gateway."""

    task: str
    name: str
    context: int | None


@dataclass(frozen=True)
class Endpoint:
    url: str  # without /v1
    model: str
    context: int
    key_variable: str | None  # the variable that holds the key; the key itself is never printed or written
    is_local_only: bool
    has_vision: bool
    task_models: tuple[TaskModel, ...] = ()  # the preferred ones first

    @property
    def key(self) -> str:
        return f"${self.key_variable}" if self.key_variable else _NO_KEY

    @property
    def reply_tokens(self) -> int:
        return min(32000, self.context // 4)


@dataclass(frozen=True)
class ClientSetup:
    env: dict[str, str] = field(default_factory=dict)  # a value that starts with $ names another variable
    keys: Json = field(default_factory=dict)  # to set in the client's file; None removes one
    notes: list[str] = field(default_factory=list)
    env_is_enough: bool = False
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ClientKind:
    setup: Callable[[Endpoint, Json], ClientSetup]  # it also gets what the client's file holds
    files: tuple[str, ...] = ()  # the names that its file may have, the one that the client prefers first
    syntax: Syntax = JSON
    outranked_by: tuple[str, ...] = ()  # a project's and an administrator's files, which club does not change
    is_agent: bool = False


def export_lines(env: Mapping[str, str]) -> Iterator[str]:
    """A set-up's variables, for a shell."""
    for name, value in env.items():
        is_variable = value in ("$CLUB_GATEWAY_KEY", "$CLUB_API_KEY")
        yield f'export {name}="{value}"' if is_variable else f"export {name}={shlex.quote(value)}"


def _claude_code(endpoint: Endpoint, _saved: Json) -> ClientSetup:
    """The file's `env` outranks the shell's, and an empty value counts as none."""
    env = {
        "ANTHROPIC_BASE_URL": endpoint.url,
        "ANTHROPIC_AUTH_TOKEN": endpoint.key,
        **dict.fromkeys(_CLAUDE_MODELS, endpoint.model),
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(endpoint.context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(endpoint.reply_tokens),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "ENABLE_TOOL_SEARCH": "false",  # a tool that is added later changes the start of the prompt
        **dict.fromkeys(_CLAUDE_OTHER_SERVICES, ""),
    }
    if endpoint.key_variable:  # the file cannot name a variable, but it can name a command
        keys = {"env": env | {"ANTHROPIC_AUTH_TOKEN": ""}, "apiKeyHelper": f"printenv {endpoint.key_variable}"}
    else:
        keys = {"env": env, "apiKeyHelper": ""}
    return ClientSetup(env, keys, ["Then run: claude"], env_is_enough=True)


def _codex(endpoint: Endpoint, saved: Json) -> ClientSetup:
    choice = {"model": endpoint.model, "model_provider": "club"}
    provider = {
        "name": "club",
        "base_url": f"{endpoint.url}/v1",
        "wire_api": "responses",
        "env_key": endpoint.key_variable,
    }
    keys: Json = {**choice, "model_context_window": endpoint.context, "model_providers": {"club": provider}}
    warnings = []
    if isinstance(profile := saved.get("profile"), str):  # up to 0.133, it outranks the file's own choice
        keys["profiles"] = {profile: choice}
        warnings.append(
            "Codex 0.134 and later will not start while its config has a `profile` line."
            " If yours is that new, delete the line; this set-up holds without it."
        )
    return ClientSetup(keys=keys, notes=["Then run: codex"], warnings=warnings)


def _opencode(endpoint: Endpoint, saved: Json) -> ClientSetup:
    key = f"{{env:{endpoint.key_variable}}}" if endpoint.key_variable else _NO_KEY
    model = {
        "name": endpoint.model,
        "reasoning": True,
        "attachment": endpoint.has_vision,
        "modalities": {"input": ["text", "image"] if endpoint.has_vision else ["text"], "output": ["text"]},
        "limit": {"context": endpoint.context, "output": endpoint.reply_tokens},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "club",
        "options": {"baseURL": f"{endpoint.url}/v1", "apiKey": key},
        "models": {endpoint.model: model},
    }
    keys = {"model": f"club/{endpoint.model}", "provider": {"club": provider}}
    return ClientSetup(keys=keys, notes=["Then run: opencode"], warnings=list(_opencode_obstacles(saved)))


def _opencode_obstacles(saved: Json) -> Iterator[str]:
    """The user's own choices that keep opencode from using club."""
    if isinstance(enabled := saved.get("enabled_providers"), list) and "club" not in enabled:
        yield 'opencode ignores club until you add "club" to `enabled_providers` in its config.'
    if isinstance(disabled := saved.get("disabled_providers"), list) and "club" in disabled:
        yield 'opencode ignores club until you remove "club" from `disabled_providers` in its config.'
    models = {"small_model": saved.get("small_model")}
    if isinstance(agents := saved.get("agent"), dict):
        models |= {f"agent.{name}.model": each.get("model") for name, each in agents.items() if isinstance(each, dict)}
    if elsewhere := [name for name, model in models.items() if model and not str(model).startswith("club/")]:
        yield f"opencode still uses another provider for {', '.join(elsewhere)}, until you delete that setting."


def _aider(endpoint: Endpoint, _saved: Json) -> ClientSetup:
    model = f"openai/{endpoint.model}"
    env = {"OPENAI_API_BASE": f"{endpoint.url}/v1", "OPENAI_API_KEY": endpoint.key, "AIDER_MODEL": model}
    limits = {"max_input_tokens": endpoint.context - endpoint.reply_tokens, "max_output_tokens": endpoint.reply_tokens}
    metadata = {**limits, "litellm_provider": "openai", "mode": "chat", "supports_vision": endpoint.has_vision}
    return ClientSetup(env, {model: metadata}, ["Then run: aider"])


def _open_webui(endpoint: Endpoint, _saved: Json) -> ClientSetup:
    address = urlsplit(endpoint.url)
    url = endpoint.url
    if endpoint.is_local_only:
        network = "--network host"
    else:
        if address.hostname in ("127.0.0.1", "::1", "localhost"):
            url = f"http://host.docker.internal:{address.port}"
        network = "--add-host host.docker.internal:host-gateway -p 3000:8080"
    documents = _open_webui_documents(endpoint, url)
    env = {"OPENAI_API_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": endpoint.key, "DEFAULT_MODELS": endpoint.model}
    env |= documents.env
    variables = " ".join(f"-e {name}" for name in env)
    notes = [
        f"Then run: docker run -d {network} {variables} -v open-webui:/app/backend/data {_OPEN_WEBUI_IMAGE}",
        "It reads these variables on its first start only. Later, use Admin Settings > Connections.",
        *documents.notes,
    ]
    return ClientSetup(env, notes=notes, env_is_enough=True)


def _open_webui_documents(endpoint: Endpoint, url: str) -> ClientSetup:
    """Its address for embeddings is OpenAI's unless it is set, whatever its address for chats is."""
    embedder = next((model for model in endpoint.task_models if model.task == "embed"), None)
    reranker = next((model for model in endpoint.task_models if model.task == "rerank"), None)
    env: dict[str, str] = {}
    notes = []
    if embedder:
        env |= {
            "RAG_EMBEDDING_ENGINE": "openai",
            "RAG_OPENAI_API_BASE_URL": f"{url}/v1",
            "RAG_OPENAI_API_KEY": endpoint.key,
            "RAG_EMBEDDING_MODEL": embedder.name,
            "RAG_EMBEDDING_BATCH_SIZE": "32",
        }
        notes.append("If it has indexed documents with another embedder, reindex them in Admin Settings > Documents.")
    if reranker:
        env |= {
            "ENABLE_RAG_HYBRID_SEARCH": "true",  # it reranks only in a hybrid search
            "RAG_RERANKING_ENGINE": "external",
            "RAG_EXTERNAL_RERANKER_URL": f"{url}/v1/rerank",
            "RAG_EXTERNAL_RERANKER_API_KEY": endpoint.key,
            "RAG_RERANKING_MODEL": reranker.name,
        }
    chunk_chars = [_CHARS_IN_A_TOKEN * model.context for model in (embedder, reranker) if model and model.context]
    if min(chunk_chars, default=_USUAL_CHUNK_CHARS) < _USUAL_CHUNK_CHARS:  # an engine refuses an input that is too long
        env["CHUNK_SIZE"] = str(min(chunk_chars))
    return ClientSetup(env, notes=notes)


def _openai(endpoint: Endpoint, _saved: Json) -> ClientSetup:
    env = {"OPENAI_BASE_URL": f"{endpoint.url}/v1", "OPENAI_API_KEY": endpoint.key, "OPENAI_MODEL": endpoint.model}
    return ClientSetup(env, notes=[f"Ask for the model {endpoint.model}."], env_is_enough=True)


CLIENTS = MappingProxyType(
    {
        "claude-code": ClientKind(
            _claude_code,
            files=("~/.claude/settings.json",),
            outranked_by=(
                ".claude/settings.json",
                ".claude/settings.local.json",
                "/etc/claude-code/managed-settings.json",
            ),
            is_agent=True,
        ),
        "codex": ClientKind(
            _codex,
            files=("~/.codex/config.toml",),
            syntax=TOML,
            outranked_by=(".codex/config.toml", "/etc/codex/managed_config.toml"),
            is_agent=True,
        ),
        "opencode": ClientKind(
            _opencode,
            files=("~/.config/opencode/opencode.jsonc", "~/.config/opencode/opencode.json"),
            syntax=JSONC,
            outranked_by=("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"),
            is_agent=True,
        ),
        "aider": ClientKind(_aider, files=("~/.aider.model.metadata.json",), syntax=JSONC),
        "open-webui": ClientKind(_open_webui),
        "openai": ClientKind(_openai),
    }
)
