"""SmolLM3-3B, a trained model that thinks, as a GGUF file."""

import json
import subprocess
from pathlib import Path

from club.base.files import replacing
from club.pull.demo.gguf_file import Vocabulary
from club.pull.demo.smollm2 import convert

from support import current_engine
from support.tools import made_once

_REPO = "HuggingFaceTB/SmolLM3-3B"
_SHARDS = ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")


def gguf():
    def write(path):
        from huggingface_hub import hf_hub_download

        files = [
            hf_hub_download(_REPO, name) for name in ("config.json", "tokenizer.json", "chat_template.jinja", *_SHARDS)
        ]
        source = Path(files[0]).parent
        convert(source, path, "smollm3", _vocabulary(source))

    return made_once("SmolLM3-3B-Q8_0.gguf", write)


def q4_0():
    """Two to three times as fast on a CPU, where several slots are busy."""

    def write(path):
        with replacing(path) as scratch:
            quantize = [current_engine.programs() / "llama-quantize", "--allow-requantize", gguf(), scratch, "Q4_0"]
            subprocess.run(quantize, check=True, capture_output=True)

    return made_once("SmolLM3-3B-Q4_0.gguf", write)


def _vocabulary(source):
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    added = tokenizer["added_tokens"]
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    return Vocabulary(
        pieces=sorted(ids, key=ids.get),
        specials=frozenset(token["content"] for token in added if token["special"]),
        merges=[" ".join(merge) for merge in tokenizer["model"]["merges"]],
        pre_tokenizer="smaug-bpe",
        chat_template=(source / "chat_template.jinja").read_text(),
        tags=[token["content"] for token in added if not token["special"]],
    )
