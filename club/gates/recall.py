"""The engine still reads its own context. A grammar cannot show that: it shapes a corrupt engine's text too."""

import itertools
import re
import secrets

from club.engines.client import Client
from club.errors import shorten
from club.gates.context import GateContext
from club.gates.verdicts import Fail

WORDS = (
    *("amber", "badger", "candle", "dolphin", "falcon", "garlic", "hammer", "island", "jacket", "lemon", "marble"),
    *("needle", "orange", "pepper", "rabbit", "silver", "tiger", "velvet", "walnut", "zebra"),
)
LEAD = "The secret password of the harbour master is"
QUESTION = "What is the secret password? Answer with its two words only."
_USUAL_CHUNK = 4128  # the largest among the built-in variants, for a server whose own is unknown
_REPLY_TOKENS = 32
_SPARE_TOKENS = 128
_SAMPLE = 32  # sentences
_LOOP = re.compile(r"(\S.{0,11}?)\1{6,}", re.DOTALL)
_FIX = "The engine's state is corrupt. Try --set draft=0, or another kv_cache."


def new_password() -> str:
    return " ".join(secrets.SystemRandom().sample(WORDS, 2))


def story(context: GateContext, password: str, tokens: int) -> str:
    """About so many tokens, or as many as fit, with the password at the start."""
    client = context.client
    length = min(tokens, (client.context or 2 * tokens) * 9 // 10 - _SPARE_TOKENS)
    return f"{LEAD} {password}.\n\n{filler_of(client, length)}\n\n"


def filler_of(client: Client, tokens: int) -> str:
    sample = client.tokens(_filler(_SAMPLE))
    return _filler(max(0, tokens * _SAMPLE // len(sample) if sample else tokens // 8))


def recall(context: GateContext) -> str:
    chunk = context.spec.batch or _USUAL_CHUNK
    password = new_password()
    text = story(context, password, chunk + chunk // 8)
    # A model too small to follow instructions can still continue a text. A chat model may start thinking instead.
    reply = context.generate(_REPLY_TOKENS, {"prompt": text + LEAD})
    if password not in reply.content.lower():
        reply = context.chat(_REPLY_TOKENS, text + QUESTION, **context.client.thinking_fields(False))
    tokens = reply.usage.get("prompt_tokens", 0)
    if password not in reply.content.lower():
        raise Fail(f"{tokens:,} tokens after reading {password!r}, the model wrote {shorten(reply.content, 40)}.", _FIX)
    if loop := _LOOP.search(reply.content):
        raise Fail(f"The model read the words back, then repeated {shorten(loop[1])} over and over.", _FIX)
    chunk_note = f" (a chunk is {chunk:,})" if tokens > chunk else ""
    return f"two random words came back across {tokens:,} tokens{chunk_note}"


def _filler(sentences: int) -> str:
    people = ("A sailor", "The cook", "Her brother", "An old friend", "The teacher")
    deeds = ("walked to", "looked at", "wrote about", "came back from", "asked about", "waited near", "talked of")
    places = ("the market", "the bridge", "the school", "the river", "the station", "the garden")
    parts = zip(*map(itertools.cycle, (people, deeds, places)), strict=False)
    return " ".join(f"{' '.join(sentence)}." for sentence in itertools.islice(parts, sentences))
