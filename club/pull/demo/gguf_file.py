"""What both demo models need in a GGUF file: a vocabulary with think tokens, and the chat template."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gguf import GGUFWriter, TokenType

from club.base.files import replacing

CHAT_TEMPLATE = Path(__file__).with_name("chat_template.jinja")
TAGS = ("<think>", "</think>", "<tool_call>", "</tool_call>")


@dataclass(frozen=True)
class Vocabulary:
    pieces: Sequence[str]
    specials: frozenset[str]  # hidden from replies, unlike the tags
    merges: Sequence[str]
    pre_tokenizer: str
    chat_template: str | None = None  # None: the demo's own
    tags: Sequence[str] = TAGS

    def kind(self, piece: str) -> TokenType:
        if piece in self.tags:
            return TokenType.USER_DEFINED
        return TokenType.CONTROL if piece in self.specials else TokenType.NORMAL


@contextmanager
def gguf_file(path: Path, architecture: str, vocabulary: Vocabulary) -> Iterator[GGUFWriter]:
    with replacing(path) as scratch:
        writer = GGUFWriter(scratch, architecture)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(vocabulary.pre_tokenizer)
        writer.add_token_list(vocabulary.pieces)
        writer.add_token_types([vocabulary.kind(piece) for piece in vocabulary.pieces])
        writer.add_token_merges(vocabulary.merges)
        writer.add_bos_token_id(vocabulary.pieces.index("<|im_start|>"))
        writer.add_eos_token_id(vocabulary.pieces.index("<|im_end|>"))
        writer.add_add_bos_token(False)
        writer.add_chat_template(vocabulary.chat_template or CHAT_TEMPLATE.read_text(encoding="utf-8"))
        yield writer
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
