"""llama-server."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import ClassVar

from club.engines.activity import Activity, metric_totals, share
from club.engines.base import Conflict, Drafts, Engine, EngineStatus, Json, flag_values
from club.engines.llamacpp.dialect import LLAMACPP_DIALECT
from club.engines.llamacpp.failures import LLAMACPP_FAILURES
from club.engines.llamacpp.memory import BYTES_FOR_32, LlamaCppMemory
from club.engines.llamacpp.schemas import compilable, with_listed_fractions
from club.engines.settings import LlamaCppSettings, Settings
from club.gbnf.dialect import Dialect
from club.settings.club3090 import SettingVariable, spellings

_IMAGES = "ghcr.io/ggml-org/llama.cpp"
CUDA_IMAGE = f"{_IMAGES}:server-cuda-b12679"
CPU_IMAGE = f"{_IMAGES}:server-b12679"
_BUILD_IN_TAG = re.compile(re.escape(_IMAGES) + r":\S*-b(\d{1,9})\b")
_BUILDS_THAT_FAIL_TOOLS = range(10236, 10548)
_CLUB3090_VARIABLES = {
    "LLAMACPP_IMAGE": SettingVariable("image"),
    "LLAMA_API_KEY": SettingVariable("api_key"),
    "GGUF_FILE": SettingVariable("weights"),
    "MMPROJ_FILE": SettingVariable("projector"),
    "CTX_SIZE": SettingVariable("context"),
    "BATCH_SIZE": SettingVariable("batch"),
    "UBATCH_SIZE": SettingVariable("micro_batch"),
    "KV_TYPE": SettingVariable("kv_cache"),
    "NP": SettingVariable("slots"),
    "MTP_DRAFT_N_MAX": SettingVariable("draft"),
    "REASONING": SettingVariable("reasoning", spellings(auto="on")),
    "REASONING_FORMAT": SettingVariable("reasoning_format"),
    "IMAGE_MIN_TOKENS": SettingVariable("image_min_tokens"),
    "IMAGE_MAX_TOKENS": SettingVariable("image_max_tokens"),
}
_DRAFTS_IN_LOG = re.compile(r"\( *(\d+) accepted / +(\d+) generated\)")
_TOKENS_IN_LOG = re.compile(
    r"prompt eval time[^/\n]+/ +(\d+) tokens.*\n.*\n.*total time[^/\n]+/ +(\d+) tokens"
    r"(?:.*\n){1,5}?.*stop processing: n_tokens = (\d+)"
)


class LlamaCpp(Engine):
    name = "llamacpp"
    title = "llama.cpp"
    container_port = 8080
    key_variable = "LLAMA_API_KEY"
    stop_grace_s = 2
    weights_are_folder = False
    own_settings = frozenset(field.name for field in fields(LlamaCppSettings))
    kv_cache_types = tuple(BYTES_FOR_32)
    managed_arguments: ClassVar = {
        "--port": "port",
        "LLAMA_ARG_PORT": "port",
        "--host": "bind",
        "LLAMA_ARG_HOST": "bind",
        "--api-key": "api_key",
        "--api-key-file": "api_key",
        "LLAMA_ARG_API_KEY_FILE": "api_key",
        "--reasoning-budget": "reasoning_budget",
        "LLAMA_ARG_THINK_BUDGET": "reasoning_budget",
        "--reasoning-budget-message": "reasoning_budget_message",
        "LLAMA_ARG_THINK_BUDGET_MESSAGE": "reasoning_budget_message",
    }
    hub_token_arguments = frozenset({"--hf-token", "-hft"})
    grammar_arguments = frozenset({"--grammar", "--grammar-file", "-j", "--json-schema", "-jf", "--json-schema-file"})
    inline_thinking_fields: ClassVar = {"reasoning_format": "none"}
    split_thinking_fields: ClassVar = {"reasoning_format": "deepseek"}
    club3090_variables = _CLUB3090_VARIABLES
    club3090_prefixes = ("llama-cpp-", "ik-llama-", "beellama-")
    image_cuda: ClassVar = {CUDA_IMAGE: (12, 8), f"{_IMAGES}:server-cuda-b10236": (12, 8)}
    memory = LlamaCppMemory()
    failures = LLAMACPP_FAILURES
    phases = (
        ("loading model", "reading the weights"),
        ("creating MTP draft context", "setting up the drafter"),
    )
    status_path = "/slots"
    prompt_path = "/apply-template"
    slots_path = "/props"
    infill_path = "/infill"
    unused_when_pooling = ("batch", "chat_template")
    thinking_off_fix = "Start the server with --reasoning on."
    no_think_block_fix = "Start the server with --jinja (not --no-jinja), and with a thinking model's template."
    not_split_fix = "Use a chat template that renders reasoning_content between the think tags."
    not_in_reasoning_fix = "Check that nothing between club and the server drops the top-level `grammar` field."
    no_drafter_fix = "Start the server with --spec-type draft-mtp --spec-draft-n-max 2, on weights with an MTP head."
    no_tools_fix = "Start the server with --jinja, on a model whose chat template knows tools."
    no_vision_fix = "Start the server with --mmproj and the model's own projector."
    no_cache_fix = "Remove --no-cache-prompt and --ctx-checkpoints 0, and use the model's own chat template."
    long_input_fix = "An input must fit one physical batch. Raise the setting micro_batch (-b and -ub) to the context."
    has_server_budget = True
    continues_by_default = True
    takes_named_tool_choice = False  # it reads one as auto
    grammar_beside_tools = False
    constraints_bind_thinking = False
    least_max_tokens = 2  # after a shorter reply, the same prompt again aborts b9222

    @property
    def dialect(self) -> Dialect:
        return LLAMACPP_DIALECT

    def conflicts(self, settings: Settings) -> list[Conflict]:
        if settings.keep_cache and "--slot-save-path" in settings.extra_flags:
            return [Conflict("keep_cache", "club sets --slot-save-path itself.", "Take that out of extra_args.")]
        if settings.keep_cache and settings.task in ("embed", "rerank"):
            return [Conflict("keep_cache", f"the task {settings.task} has no conversations.", "Set keep_cache=off.")]
        if settings.vision and not settings.projector:
            return [Conflict("vision", "llama.cpp needs a projector for that.", "Add --set projector=FILE.")]
        if settings.tensor_split and len(settings.tensor_split) != settings.cards:
            message = f"it has {len(settings.tensor_split)} shares for {settings.cards} card(s)."
            return [Conflict("tensor_split", message, "Give one for each card, or change the setting cards.")]
        return []

    def warnings(self, settings: Settings) -> list[str]:
        tag = _BUILD_IN_TAG.match(settings.image)
        if not tag or int(tag[1]) not in _BUILDS_THAT_FAIL_TOOLS:
            return []
        return [
            f"llama.cpp b{tag[1]} can answer a request with tools with a 500, if the reply holds text such as"
            f" `#include <functional>`. Use b{_BUILDS_THAT_FAIL_TOOLS.stop} or later: --set image={CUDA_IMAGE}."
        ]

    def task_in(self, command: Sequence[str]) -> str | None:
        if {"--rerank", "--reranking"} & set(command) or flag_values(command, "--pooling") == ["rank"]:
            return "rerank"
        return "embed" if {"--embedding", "--embeddings"} & set(command) else None

    def context_notes(self, settings: Settings) -> list[str]:
        if settings.slots == 1 or not settings.context or settings.is_pooling:
            return []
        each = settings.context // settings.slots
        return [f"llama.cpp divides the context among {settings.slots} slots: each request gets {each:,} tokens."]

    def crashes_on_short_reply(self, drafter: str | None) -> bool:
        return drafter != "mtp"

    def slot_fields(self, slot: int, may_use_cache: bool) -> Json:
        return {"id_slot": slot} if may_use_cache else {"id_slot": slot, "cache_prompt": False}

    def grammar_fields(self, grammar: str) -> Json:
        return {"grammar": grammar}

    def budget_fields(self, tokens: int) -> Json:
        return {"thinking_budget_tokens": tokens}

    def message_fields(self, message: str) -> Json:
        return {"reasoning_budget_message": message}

    def compilable(self, schema: Json) -> Json:
        return compilable(schema)

    def enforceable(self, schema: Json) -> Json:
        return with_listed_fractions(schema)

    def served_names_in(self, command: Sequence[str]) -> list[str]:
        return [name.strip() for names in flag_values(command, "--alias", "-a") for name in names.split(",")]

    def read_context(self, model: Json) -> int | None:
        context = (model.get("meta") or {}).get("n_ctx")
        return context if isinstance(context, int) else None

    def tokenize_request(self, text: str) -> Json:
        return {"content": text}

    def prompt_request(self, chat: Json) -> Json:
        return chat

    def read_prompt(self, body: Json) -> str:
        return str(body["prompt"])

    def read_status(self, page: str) -> EngineStatus:
        slots = json.loads(page)
        # A slot names its drafters once it has served a request; /props says "none" even with MTP on.
        kinds = {kind for slot in slots for kind in slot.get("params", {}).get("speculative.types", "").split(",")}
        drafters = sorted({_drafter(kind) for kind in kinds - {"", "none"}})
        return EngineStatus(
            in_flight=sum(bool(slot.get("is_processing")) for slot in slots),
            progress=None,  # the page is written by the loop that generates, between two steps
            drafter=" and ".join(drafters) or None,
            work_done=[slot.get("id_task") for slot in slots],
        )

    def read_activity(self, metrics: str, log: Callable[[], str]) -> Activity:
        totals = metric_totals(metrics, ("llamacpp:",))
        text = log()
        drafts = [(int(accepted), int(drafted)) for accepted, drafted in _DRAFTS_IN_LOG.findall(text)]
        # A slot ends up with the prompt and all but the last token of the reply. What it did not compute was cached.
        requests = [tuple(map(int, counts)) for counts in _TOKENS_IN_LOG.findall(text)]
        cached = sum(max(0, held + 1 - computed) for _, computed, held in requests)
        return Activity(
            requests_running=int(totals["requests_processing"]),
            requests_waiting=int(totals["requests_deferred"]),
            generated_tokens=int(totals["tokens_predicted_total"]),
            decode_s=totals["tokens_predicted_seconds_total"],
            draft_acceptance=share(sum(accepted for accepted, _ in drafts), sum(drafted for _, drafted in drafts)),
            cache_share=share(cached, cached + sum(read for read, _, _ in requests)),
        )

    def read_drafts(self, reply: Json) -> Drafts | None:
        timings = reply.get("timings")
        return Drafts(timings.get("draft_n", 0), timings.get("draft_n_accepted", 0)) if timings else None


def _drafter(kind: str) -> str:
    return "ngram" if kind.startswith("ngram") else {"draft-mtp": "mtp", "draft-simple": "model"}.get(kind, kind)
