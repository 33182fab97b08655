"""What a model is for: chat, embed, rerank or complete. None stands for a model that club cannot serve."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from club.engines.infill import INFILL_TOKENS
from club.weights.gguf import Header

GGUF_ENCODERS = frozenset(
    {"bert", "modern-bert", "neo-bert", "eurobert", "nomic-bert", "nomic-bert-moe", "jina-bert-v2", "jina-bert-v3"}
)
_GGUF_POOLINGS = {1: "mean", 2: "cls", 3: "last", 4: "rank"}
_CLASSIFIER_HEADS = ("cls.weight", "cls.output.weight")
_GENERATORS = ("ForCausalLM", "ForConditionalGeneration", "LMHeadModel")
_RERANKER_NAME = re.compile(r"rerank", re.IGNORECASE)
_EMBEDDER_NAME = re.compile(r"embed(?!ded)", re.IGNORECASE)
_CHAT_NAME = re.compile(r"instruct|chat|\bit\b", re.IGNORECASE)
_END_OF_TURN = "<|im_end|>"


def gguf_task(header: Header, kind: str) -> str | None:
    metadata = header.metadata
    name = f"{metadata.get('general.name', '')} {metadata.get('general.finetune', '')}"
    pooling = gguf_pooling(header, kind)
    # A reranker that was converted without its head is still meant to rerank. Its gate then says what is wrong.
    if pooling == "rank" or (has_classifier(header) and not pooling) or _RERANKER_NAME.search(name):
        return "rerank"
    if pooling or kind in GGUF_ENCODERS or _EMBEDDER_NAME.search(name):
        return "embed"
    if kind == "clip" or metadata.get(f"{kind}.attention.causal") is False:
        return None

    def last_token() -> str | None:
        return header.token(metadata.get("tokenizer.ggml.eos_token_id"))

    is_base = _is_base_model(name, metadata.get("tokenizer.chat_template"), last_token)
    return "complete" if is_base and _can_infill(header) else "chat"


def gguf_pooling(header: Header, kind: str) -> str | None:
    number = header.metadata.get(f"{kind}.pooling_type")
    return _GGUF_POOLINGS.get(number) if isinstance(number, int) else None


def has_classifier(header: Header) -> bool:
    return any(tensor in header.tensor_bytes for tensor in _CLASSIFIER_HEADS)


def _can_infill(header: Header) -> bool:
    """llama.cpp takes the three tokens from the metadata, or else finds them in the vocabulary by their text."""
    is_declared = any(f"tokenizer.ggml.{key}_token_id" in header.metadata for key in ("fim_pre", "prefix"))
    return is_declared or any(header.has_token(tokens.prefix) for tokens in INFILL_TOKENS)


def checkpoint_task(
    name: str,
    config: Mapping[str, Any],
    tokenizer_config: Mapping[str, Any],
    template: str | None,
    read: Callable[[str], bytes | None],
) -> str | None:
    classes = str(config.get("architectures") or _GENERATORS)
    if config.get("is_encoder_decoder"):
        return None
    if "ForSequenceClassification" in classes:
        labels = config.get("id2label")
        has_one_score = len(labels) == 1 if isinstance(labels, dict) else config.get("num_labels") == 1
        return "rerank" if has_one_score else None
    if _RERANKER_NAME.search(name):
        return "rerank"
    # Some embedders keep the class of the language model that they were trained from.
    if b'Pooling"' in (read("modules.json") or b"") or _EMBEDDER_NAME.search(name):
        return "embed"
    if not any(generator in classes for generator in _GENERATORS):
        return "embed" if classes.endswith("Model']") else None
    if not _is_base_model(name, template, lambda: str(tokenizer_config.get("eos_token"))):
        return "chat"
    vocabulary = read("tokenizer.json") or b""
    return "complete" if any(f'"{tokens.prefix}"'.encode() in vocabulary for tokens in INFILL_TOKENS) else "chat"


def _is_base_model(name: str, template: object, last_token: Callable[[], str | None]) -> bool:
    """Qwen's base models for code carry a chat template too, but do not stop at the end of a turn."""
    if _CHAT_NAME.search(name):
        return False
    if not isinstance(template, str):
        return True
    return "code" in name.lower() and _END_OF_TURN in template and last_token() != _END_OF_TURN
