"""SmolLM3-3B, a trained model that thinks, as a GGUF file."""

import json
from pathlib import Path

from club.pull.demo.gguf_file import Vocabulary
from club.pull.demo.smollm2 import convert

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
