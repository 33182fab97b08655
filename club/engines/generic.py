"""Any other server that speaks OpenAI's chat completions, such as SGLang. club assumes nothing more about it."""

from collections.abc import Sequence
from typing import ClassVar, NoReturn

from club.engines.base import Drafts, Engine, EngineStatus, Json, flag_values
from club.engines.memory import UnknownMemory
from club.errors import BadInput
from club.gbnf.dialect import Dialect

_ITS_OWN_DOCS = "See the engine's own documentation."


class Generic(Engine):
    name = "openai"
    title = "an OpenAI-compatible engine"
    container_port = 8000
    key_variable = "API_KEY"
    stop_grace_s = 10
    weights_are_folder = True
    own_settings = frozenset()
    kv_cache_types = ("auto",)
    managed_arguments: ClassVar = {}
    hub_token_arguments = frozenset()
    club3090_variables: ClassVar = {}
    club3090_prefixes = ()
    image_cuda: ClassVar = {}
    memory = UnknownMemory()
    failures = ()
    phases = ()
    health_path = "/v1/models"
    status_path = prompt_path = None

    thinking_off_fix = no_think_block_fix = not_split_fix = not_in_reasoning_fix = _ITS_OWN_DOCS
    no_drafter_fix = no_tools_fix = no_vision_fix = no_cache_fix = _ITS_OWN_DOCS

    bounds_thinking = False
    has_server_budget = False
    grammar_beside_tools = True  # so that tools are passed on as they are
    constraints_bind_thinking = False

    @property
    def dialect(self) -> Dialect:
        _cannot_bound_thinking()

    def grammar_fields(self, grammar: str) -> Json:
        _cannot_bound_thinking()

    def budget_fields(self, tokens: int) -> Json:
        _cannot_bound_thinking()

    def compilable(self, schema: Json) -> Json:
        return schema

    def served_names_in(self, command: Sequence[str]) -> list[str]:
        return flag_values(command, "--served-model-name")[:1]

    def read_context(self, model: Json) -> int | None:
        context = model.get("max_model_len")
        return context if isinstance(context, int) else None

    def tokenize_request(self, text: str) -> Json:
        return {"prompt": text}

    def prompt_request(self, chat: Json) -> Json:
        return chat

    def read_prompt(self, body: Json) -> str:
        return ""

    def read_status(self, page: str) -> EngineStatus:
        return EngineStatus(0, None)

    def read_drafts(self, reply: Json) -> Drafts | None:
        return None


def _cannot_bound_thinking() -> NoReturn:
    message = "club cannot give this engine a grammar or a thinking budget."
    raise BadInput("no_grammar", message, "Use vLLM or llama.cpp for bounded thinking.")
