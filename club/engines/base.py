"""What club needs to know about an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, ClassVar

from club.engines.activity import Activity
from club.engines.failures import LogPattern
from club.engines.memory import MemoryRule
from club.engines.settings import Settings
from club.engines.think_format import ThinkFormat
from club.gbnf.dialect import Dialect
from club.settings.club3090 import Variables

Json = dict[str, Any]
TEMPLATE_OPTIONS = "chat_template_kwargs"


@dataclass(frozen=True)
class Drafts:
    drafted: int
    accepted: int
    depth: int | None = None  # where the engine tells it
    steps: int | None = None  # likewise

    def since(self, earlier: "Drafts") -> "Drafts":
        steps = None if self.steps is None or earlier.steps is None else self.steps - earlier.steps
        return Drafts(self.drafted - earlier.drafted, self.accepted - earlier.accepted, steps=steps)


@dataclass(frozen=True)
class EngineStatus:
    """One reading of the engine's status page."""

    in_flight: int
    progress: object  # changes while any request advances; None if only a working engine can answer at all
    drafter: str | None = None  # "mtp", "ngram", or the engine's name for another
    drafts: Drafts | None = None  # since boot, over all clients
    work_done: object = None  # changes with every request that the model works on


@dataclass(frozen=True)
class Conflict:
    """A setting that cannot work as it is."""

    key: str
    message: str
    hint: str


class Engine(ABC):
    name: ClassVar[str]  # also what /v1/models gives as `owned_by`
    title: ClassVar[str]
    container_port: ClassVar[int]
    key_variable: ClassVar[str]
    stop_grace_s: ClassVar[int]  # ample for an idle engine to exit
    weights_are_folder: ClassVar[bool]
    own_settings: ClassVar[frozenset[str]]
    kv_cache_types: ClassVar[Sequence[str]]
    # Arguments and variables that club must know of, with the setting to use in their place.
    managed_arguments: ClassVar[Mapping[str, str]]
    hub_token_arguments: ClassVar[frozenset[str]]
    grammar_arguments: ClassVar[frozenset[str]] = frozenset()  # those that put a grammar on every request
    inline_thinking_fields: ClassVar[Json] = {}
    split_thinking_fields: ClassVar[Json] = {}  # undo a server's choice to leave the thinking in the answer
    can_always_split_usual_tags: ClassVar[bool] = False  # given the right flag
    club3090_variables: ClassVar[Variables]  # club-3090's names for this engine's settings
    club3090_prefixes: ClassVar[tuple[str, ...]]  # of club-3090's containers that speak like this engine
    harmful_on_wsl: ClassVar[Mapping[str, str]] = {}  # container variables, and the part of a value that does the harm
    image_cuda: ClassVar[Mapping[str, tuple[int, int]]]  # of tested images, the newest first; known before a pull
    memory: ClassVar[MemoryRule]
    failures: ClassVar[Sequence[LogPattern]]
    phases: ClassVar[Sequence[tuple[str, str]]]  # a log fragment, and what the engine is doing from there on
    health_path: ClassVar[str] = "/health"
    status_path: ClassVar[str | None]
    prompt_path: ClassVar[str | None]
    slots_path: ClassVar[str | None] = None  # gives `total_slots`, where each slot has a prompt cache of its own
    infill_path: ClassVar[str | None] = None  # takes the code before and after a gap
    unused_when_pooling: ClassVar[Sequence[str]] = ()  # settings that it has no use for while it embeds or reranks
    # The fix for what a gate found.
    thinking_off_fix: ClassVar[str]
    no_think_block_fix: ClassVar[str]
    not_split_fix: ClassVar[str]
    not_in_reasoning_fix: ClassVar[str]
    no_drafter_fix: ClassVar[str]
    no_tools_fix: ClassVar[str]
    no_vision_fix: ClassVar[str]
    no_cache_fix: ClassVar[str]
    long_input_fix: ClassVar[str] = "Lower the setting context to what the model takes."
    bounds_thinking: ClassVar[bool] = True  # whether a request can bring a grammar or a budget
    # Whether the server can hold a thinking budget of its own, which a grammar would collide with.
    has_server_budget: ClassVar[bool]
    # Whether a grammar holds beside tools that the model may, but need not, call.
    grammar_beside_tools: ClassVar[bool]
    # Whether, where a grammar reaches the thinking, a JSON schema or a forced tool call swallows the thinking too.
    constraints_bind_thinking: ClassVar[bool]
    # What else it can hold an answer to, as keys of vLLM's `structured_outputs`.
    other_constraints: ClassVar[frozenset[str]] = frozenset()
    joins_schemas: ClassVar[bool] = False  # whether one request can hold a grammar and then a JSON schema
    splits_heads: ClassVar[bool] = False  # between cards, so that their number must suit the model's heads
    continues_by_default: ClassVar[bool] = False  # a last assistant message
    takes_named_tool_choice: ClassVar[bool] = True
    least_max_tokens: ClassVar[int] = 0
    # Request fields that it refuses for some models, each with words of the 400.
    refusable_fields: ClassVar[Mapping[str, str]] = {}

    @property
    @abstractmethod
    def dialect(self) -> Dialect: ...

    def can_split(self, kv_heads: int, cards: int) -> bool:
        return not (self.splits_heads and kv_heads % cards and cards % kv_heads)

    def conflicts(self, settings: Settings) -> list[Conflict]:
        return []

    def warnings(self, settings: Settings) -> list[str]:
        return []

    def extra_gates(self, settings: Settings) -> tuple[str, ...]:
        """Gates that these settings need, whatever the variant lists."""
        return ()

    def task_in(self, command: Sequence[str]) -> str | None:
        """The task that these arguments ask for, if they name one."""
        return None

    def context_notes(self, settings: Settings) -> list[str]:
        """Says so if one request gets less than the setting `context`."""
        return []

    @abstractmethod
    def grammar_fields(self, grammar: str) -> Json: ...

    def special_token_grammar_fields(self, grammar: str) -> Json:
        """For a grammar that may name the tokenizer's special tokens."""
        return self.grammar_fields(grammar)

    def why_no_grammars(self, marks: ThinkFormat) -> str | None:
        """For a model whose thinking no grammar can reach on this engine."""
        return None

    def schema_fields(self, schema: Json, after_grammar: str | None) -> Json:
        """Only for an engine that `joins_schemas`."""
        raise NotImplementedError

    @abstractmethod
    def budget_fields(self, tokens: int) -> Json: ...

    def message_fields(self, message: str) -> Json:
        """Gives a request's budget its message, where the engine may take one that way."""
        return {}

    def answer_fields(self, schema: Json) -> Json:
        return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}

    @abstractmethod
    def compilable(self, schema: Json) -> Json:
        """One level of a JSON schema, without the keywords that the engine would refuse or that would hang it."""

    def enforceable(self, schema: Json) -> Json:
        """One level of an answer's schema, narrowed where the engine would otherwise let invalid values through."""
        return schema

    def continuation_fields(self) -> Json:
        """Make the engine continue a last assistant message instead of starting a new one."""
        return {}

    @abstractmethod
    def served_names_in(self, command: Sequence[str]) -> list[str]: ...

    def crashes_on_short_reply(self, drafter: str | None) -> bool:
        """Whether a limit below `least_max_tokens` is dangerous for a server with this drafter."""
        return False

    def slot_fields(self, slot: int, may_use_cache: bool) -> Json:
        """For an engine that has `slots_path`."""
        return {}

    def biased_fields(self, token: int, bias: int) -> Json:
        return {"logit_bias": {str(token): bias}}

    @abstractmethod
    def read_context(self, model: Json) -> int | None:
        """From an entry of /v1/models."""

    @abstractmethod
    def tokenize_request(self, text: str) -> Json: ...

    @abstractmethod
    def prompt_request(self, chat: Json) -> Json:
        """Asks `prompt_path` how the chat template renders this request."""

    @abstractmethod
    def read_prompt(self, body: Json) -> str: ...

    @abstractmethod
    def read_status(self, page: str) -> EngineStatus: ...

    def read_activity(self, metrics: str, log: Callable[[], str]) -> Activity:
        """From the page /metrics. `log` gives the end of the log, for what that page lacks."""
        return Activity()

    @abstractmethod
    def read_drafts(self, reply: Json) -> Drafts | None:
        """The drafts of this one request."""

    def drafter_in(self, command: Sequence[str]) -> str | None:
        """For an engine whose status page does not name its drafter."""
        return None


def thinking_fields(enabled: bool) -> Json:
    return {TEMPLATE_OPTIONS: {"enable_thinking": enabled}}


def flag_values(command: Sequence[str], *flags: str) -> list[str]:
    """The words after the last use of one of these flags, up to the next flag."""
    values: list[str] = []
    for index, word in enumerate(command):
        flag, equals, value = word.partition("=")
        if flag.replace("_", "-") in flags:
            values = [value] if equals else list(takewhile(lambda word: not word.startswith("-"), command[index + 1 :]))
    return values
