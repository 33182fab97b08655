"""The real MiniLM embedder and reranker: their folders, and GGUF files that are made from those once."""

import json
from pathlib import Path

import numpy as np
from gguf import MODEL_ARCH, GGUFWriter, PoolingType, TokenType, get_tensor_name_map

from club.base.files import replacing

from support.tools import ROOT, made_once, unavailable

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
DIMENSIONS = 384
REFERENCE = ROOT / "tests" / "recordings" / "minilm.json"  # written by standins/minilm_reference.py
_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "vocab.txt")
_POOLING_FILES = ("modules.json", "1_Pooling/config.json", "sentence_bert_config.json")
_HEAD = {"pooler.dense": "cls", "classifier": "cls.output"}


def embedder_gguf():
    return made_once("all-MiniLM-L6-v2-F16.gguf", lambda path: _convert(EMBEDDER, path, PoolingType.MEAN))


def reranker_gguf():
    return made_once("ms-marco-MiniLM-L6-v2-F16.gguf", lambda path: _convert(RERANKER, path, head=_HEAD))


def headless_reranker_gguf():
    """As a converter leaves it that does not know the classifier."""
    return made_once("headless-MiniLM-F16.gguf", lambda path: _convert(RERANKER, path, PoolingType.RANK))


def folder(repo):
    """As vLLM reads it, in Hugging Face's cache."""
    from huggingface_hub import hf_hub_download

    names = _FILES + (_POOLING_FILES if repo == EMBEDDER else ())
    try:
        paths = [hf_hub_download(repo, name) for name in names]
    except OSError as error:
        unavailable(f"could not download {repo}: {error}")
    return Path(paths[0]).parent


def largest_error(vectors):
    """Between these vectors for the reference's sentences, and the reference's own."""
    return float(np.abs(np.array(vectors) - np.array(list(reference()["vectors"].values()))).max())


def reference():
    return json.loads(REFERENCE.read_text(encoding="utf-8"))


def _tensors(source):
    """The weights, by their names without the class's prefix."""
    raw = np.memmap(source / "model.safetensors", np.uint8, "r")
    start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    return {
        name.removeprefix("bert."): raw[start:][slice(*entry["data_offsets"])].view("<f4").reshape(entry["shape"])
        for name, entry in json.loads(raw[8:start].tobytes()).items()
        if entry.get("dtype") == "F32"
    }


def _convert(repo, path, pooling=None, head=None):
    source = folder(repo)
    config = json.loads((source / "config.json").read_bytes())
    with replacing(path) as scratch:
        writer = GGUFWriter(scratch, "bert")
        writer.add_name(repo.partition("/")[2])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_layer_norm_eps(config["layer_norm_eps"])
        writer.add_file_type(1)  # mostly F16
        writer.add_causal_attention(False)
        if pooling:
            writer.add_pooling_type(pooling)
        _add_vocabulary(writer, (source / "vocab.txt").read_text(encoding="utf-8").removesuffix("\n").split("\n"))
        _add_tensors(writer, source, config["num_hidden_layers"], head or {})
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def _add_vocabulary(writer, pieces):
    """WordPiece marks the pieces that continue a word, and llama.cpp those that start one."""
    special = {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"}

    def spelled(piece):
        if piece in special:
            return piece
        return piece[2:] if piece.startswith("##") else f"\u2581{piece}"

    writer.add_tokenizer_model("bert")
    writer.add_token_list([spelled(piece) for piece in pieces])
    writer.add_token_types([TokenType.CONTROL if piece in special else TokenType.NORMAL for piece in pieces])
    writer.add_token_type_count(2)
    writer.add_pad_token_id(pieces.index("[PAD]"))
    writer.add_unk_token_id(pieces.index("[UNK]"))
    writer.add_mask_token_id(pieces.index("[MASK]"))
    writer.add_bos_token_id(pieces.index("[CLS]"))
    writer.add_eos_token_id(pieces.index("[SEP]"))
    writer.add_sep_token_id(pieces.index("[SEP]"))
    writer.add_add_bos_token(True)
    writer.add_add_eos_token(True)
    writer.add_add_sep_token(False)


def _add_tensors(writer, source, layers, head):
    names = get_tensor_name_map(MODEL_ARCH.BERT, layers)
    for original, tensor in _tensors(source).items():
        module, _, part = original.rpartition(".")
        name = head.get(module) if module in _HEAD else names.get_name(module)
        if name:
            is_matrix = tensor.ndim == 2 and name.startswith(("blk.", "token_embd"))
            writer.add_tensor(f"{name}.{part}", np.array(tensor, np.float16 if is_matrix else np.float32))
