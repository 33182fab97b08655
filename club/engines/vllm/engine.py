"""vLLM's OpenAI server."""

import json
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import ClassVar

from club.engines.activity import Activity, metric_totals, share
from club.engines.base import TEMPLATE_OPTIONS, Conflict, Drafts, Engine, EngineStatus, Json, flag_values
from club.engines.settings import Settings, VllmSettings
from club.engines.think_format import HARMONY, ThinkFormat
from club.engines.vllm.dialect import XGRAMMAR_DIALECT
from club.engines.vllm.failures import VLLM_FAILURES
from club.engines.vllm.memory import HEAD_BYTES, VllmMemory
from club.engines.vllm.schemas import compilable
from club.engines.vllm.sleep import sleep_conflicts
from club.gbnf.dialect import Dialect
from club.settings.club3090 import SettingVariable, Unsupported, spellings, unsupported

_ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"
_EXPANDABLE = "expandable_segments:True"
_JSON_SPACES = 32  # in a row; without a limit, a model can write white space until max_tokens
_SAFE_UTILIZATION = 0.95


def _passed_on(name: str) -> SettingVariable:
    return SettingVariable("env", lambda value: shlex.quote(f"{name}={value.strip()}"))


def _nvlink(value: str) -> str:
    if value.strip().lower() == "auto":
        raise Unsupported("club does not detect NVLink; with one, use NVLINK_MODE=force_on.")
    return spellings(force_on="on", pcie_p2p="on", force_off="off")(value) or value


_CLUB3090_VARIABLES = {
    "VLLM_IMAGE": SettingVariable("image"),
    "MAX_MODEL_LEN": SettingVariable("context"),
    "GPU_MEMORY_UTILIZATION": SettingVariable("gpu_memory_utilization"),
    "KV_CACHE_DTYPE": SettingVariable("kv_cache"),
    "MAX_NUM_SEQS": SettingVariable("slots"),
    "MAX_NUM_BATCHED_TOKENS": SettingVariable("batch"),
    "TP": SettingVariable("cards"),
    "PP": unsupported("club splits a model by tensor only; use TP.", "1"),
    "PREFIX_CACHE_ARG": SettingVariable(
        "prefix_caching", spellings(**{"--enable-prefix-caching": "on", "--no-enable-prefix-caching": "off"})
    ),
    "LONG_PREFILL_TOKEN_THRESHOLD": SettingVariable("long_prefill_threshold"),
    "VLLM_ENFORCE_EAGER": SettingVariable("eager", spellings(**{"--enforce-eager": "on"})),
    "VLLM_API_KEY": SettingVariable("api_key"),
    "NVLINK_MODE": SettingVariable("peer_to_peer", _nvlink),
    _ALLOCATOR: _passed_on(_ALLOCATOR),
    "VLLM_MARLIN_INPUT_DTYPE": _passed_on("VLLM_MARLIN_INPUT_DTYPE"),
}
_METRICS = (
    "vllm:num_requests_",
    "vllm:generation_tokens",
    "vllm:prompt_tokens",
    "vllm:kv_cache_usage",
    "vllm:spec_decode_num_",
)


def _structural_tag(elements: list[Json]) -> Json:
    tag = {"type": "structural_tag", "format": {"type": "sequence", "elements": elements}}
    return {"structured_outputs": {"structural_tag": json.dumps(tag)}}


class Vllm(Engine):
    name = "vllm"
    title = "vLLM"
    container_port = 8000
    key_variable = "VLLM_API_KEY"
    stop_grace_s = 10
    weights_are_folder = True
    own_settings = frozenset(field.name for field in fields(VllmSettings))
    kv_cache_types = tuple(HEAD_BYTES)
    managed_arguments: ClassVar = {"--port": "port", "--host": "bind", "--api-key": "api_key"}
    hub_token_arguments = frozenset({"--hf-token"})
    club3090_variables = _CLUB3090_VARIABLES
    club3090_prefixes = ("vllm-", "sglang-")
    harmful_on_wsl: ClassVar = {_ALLOCATOR: _EXPANDABLE}
    image_cuda: ClassVar = {"vllm/vllm-openai:v0.35.0": (13, 2), "vllm/vllm-openai:v0.34.0": (13, 0)}
    memory = VllmMemory()
    failures = VLLM_FAILURES
    phases = (
        ("Initializing a V1 LLM engine", "starting the engine"),
        ("Loading model from scratch", "reading the weights"),
        ("Model loading took", "compiling kernels"),
        ("Capturing CUDA graphs", "capturing CUDA graphs"),
        ("init engine (profile", "starting the API server"),
    )
    status_path = "/metrics"
    prompt_path = "/tokenize"
    thinking_off_fix = "Remove enable_thinking: false from the server's --default-chat-template-kwargs."
    no_think_block_fix = "Serve a thinking model with its own chat template."
    not_split_fix = "Start the server with --reasoning-parser qwen3."
    not_in_reasoning_fix = (
        "Start vLLM with --structured-outputs-config.enable_in_reasoning true (in club: enable_in_reasoning=on),"
        " and do not mix that form with a JSON --structured-outputs-config."
    )
    no_drafter_fix = """Start the server with --speculative-config '{"method":"mtp","num_speculative_tokens":3}'."""
    no_tools_fix = "Start the server with --enable-auto-tool-choice --tool-call-parser qwen3_coder."
    no_vision_fix = "Serve a vision model, without --language-model-only."
    no_cache_fix = (
        "Start vLLM with --enable-prefix-caching --enable-prompt-tokens-details (in club: prefix_caching=on)."
    )
    has_server_budget = False
    refusable_fields: ClassVar = {
        TEMPLATE_OPTIONS: "not supported for Mistral tokenizers",
        "thinking_token_budget": "thinking_token_budget is set but reasoning_config is",
    }
    can_always_split_usual_tags = True
    splits_heads = True
    joins_schemas = True
    grammar_beside_tools = True
    constraints_bind_thinking = True
    other_constraints = frozenset({"regex", "choice", "structural_tag"})

    @property
    def dialect(self) -> Dialect:
        return XGRAMMAR_DIALECT

    def conflicts(self, settings: Settings) -> list[Conflict]:
        found = sleep_conflicts(settings)
        if settings.enable_in_reasoning and not settings.reasoning_parser:
            message = "enable_in_reasoning needs a reasoning parser."
            found.append(Conflict("reasoning_parser", message, "Add --set reasoning_parser=qwen3."))
        if {settings.kv_cache, settings.dtype} == {"float16", "bfloat16"}:
            found.append(Conflict("kv_cache", f"vLLM cannot mix it with dtype={settings.dtype}.", "Use kv_cache=auto."))
        if settings.peer_to_peer and settings.cards > 1 and _EXPANDABLE in dict(settings.env).get(_ALLOCATOR, ""):
            found.append(Conflict("peer_to_peer", f"it crashes vLLM beside {_EXPANDABLE}.", f"Unset {_ALLOCATOR}."))
        return found

    def extra_gates(self, settings: Settings) -> tuple[str, ...]:
        return ("cache",) if settings.prefix_caching and settings.draft else ()

    def warnings(self, settings: Settings) -> list[str]:
        found = []
        drafting = settings.draft and settings.drafter == "mtp"
        if drafting and settings.prefix_caching:
            found.append("Prefix caching beside MTP has corrupted replies, so the cache gate will test it.")
        safe = settings.cudagraph_mode in ("piecewise", "none") and settings.async_scheduling is False
        if drafting and settings.kv_cache.startswith("turboquant") and not safe:
            found.append("TurboQuant with MTP writes garbage unless cudagraph_mode=piecewise and async_scheduling=off.")
        if (settings.gpu_memory_utilization or 0) > _SAFE_UTILIZATION:
            found.append(
                f"Above gpu_memory_utilization={_SAFE_UTILIZATION}, rigs have run out of memory on long prompts."
            )
        return found

    def task_in(self, command: Sequence[str]) -> str | None:
        [asked] = flag_values(command, "--convert", "--task")[:1] or [""]
        return {"embed": "embed", "classify": "rerank", "score": "rerank"}.get(asked)

    def grammar_fields(self, grammar: str) -> Json:
        return {"structured_outputs": {"grammar": grammar}}

    def special_token_grammar_fields(self, grammar: str) -> Json:
        """vLLM 0.35 hides special tokens from a plain grammar, but not from a structural tag."""
        return _structural_tag([{"type": "grammar", "grammar": grammar}])

    def why_no_grammars(self, marks: ThinkFormat) -> str | None:
        if marks != HARMONY:
            return None
        return "vLLM moves every grammar into this model's final channel, where it cannot reach the thinking"

    def schema_fields(self, schema: Json, after_grammar: str | None) -> Json:
        first = [] if after_grammar is None else [{"type": "grammar", "grammar": after_grammar}]
        answer = {"type": "json_schema", "json_schema": schema, "max_whitespace_cnt": _JSON_SPACES}
        return _structural_tag([*first, answer])

    def compilable(self, schema: Json) -> Json:
        return compilable(schema)

    def continuation_fields(self) -> Json:
        return {"continue_final_message": True, "add_generation_prompt": False}

    def served_names_in(self, command: Sequence[str]) -> list[str]:
        return flag_values(command, "--served-model-name")

    def budget_fields(self, tokens: int) -> Json:
        return {"thinking_token_budget": tokens}

    def read_context(self, model: Json) -> int | None:
        context = model.get("max_model_len")
        return context if isinstance(context, int) else None

    def tokenize_request(self, text: str) -> Json:
        return {"prompt": text, "add_special_tokens": False}

    def prompt_request(self, chat: Json) -> Json:
        return {**chat, "return_token_strs": True}

    def read_prompt(self, body: Json) -> str:
        # Byte-level vocabularies spell a newline and a space with these two letters.
        return "".join(body["token_strs"]).replace("\u010a", "\n").replace("\u0120", " ")

    def read_status(self, page: str) -> EngineStatus:
        totals = metric_totals(page, _METRICS)
        drafted = totals.get("spec_decode_num_draft_tokens_total")  # absent, not zero, without a drafter
        accepted = totals["spec_decode_num_accepted_tokens_total"]
        steps = int(totals["spec_decode_num_drafts_total"])
        return EngineStatus(
            in_flight=int(totals["num_requests_running"] + totals["num_requests_waiting"]),
            progress=(totals["generation_tokens_total"], totals["kv_cache_usage_perc"]),  # the cache fills in prefill
            drafts=None if drafted is None else Drafts(int(drafted), int(accepted), steps=steps),
            work_done=totals["generation_tokens_total"] + totals["prompt_tokens_total"],
        )

    def read_activity(self, metrics: str, log: Callable[[], str]) -> Activity:
        totals = metric_totals(
            metrics,
            (
                *_METRICS,
                "vllm:prefix_cache_",
                "vllm:request_decode_time_seconds_sum",
                "vllm:request_generation_tokens_sum",
            ),
        )
        accepted, drafted = (totals[f"spec_decode_num_{kind}_tokens_total"] for kind in ("accepted", "draft"))
        return Activity(
            requests_running=int(totals["num_requests_running"]),
            requests_waiting=int(totals["num_requests_waiting"]),
            generated_tokens=int(totals["request_generation_tokens_sum"]),
            decode_s=totals["request_decode_time_seconds_sum"],
            draft_acceptance=share(accepted, drafted),
            cache_share=share(totals["prefix_cache_hits_total"], totals["prefix_cache_queries_total"]),
        )

    def read_drafts(self, reply: Json) -> Drafts | None:
        found = (reply.get("metrics") or {}).get("speculative_decoding")
        if not found:
            return None
        return Drafts(found["num_draft_tokens"], found["num_accepted_draft_tokens"], found.get("num_spec_tokens"))

    def drafter_in(self, command: Sequence[str]) -> str | None:
        methods = re.findall(r'(?:"method"\s*:\s*"|speculative[-_]config\.method[= ])(\w+)', " ".join(command))
        if not methods:
            return None
        return "mtp" if methods[-1].endswith("mtp") else methods[-1].removeprefix("draft_")
