"""An embedder and a reranker tell what belongs together. Both kinds of model can answer 200 with useless numbers."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from club.engines.client import EMBEDDINGS_PATH, RERANK_PATH, ServerError
from club.errors import shorten
from club.gates.context import GateContext
from club.gates.verdicts import Fail

# The two sentences of a pair share no telling word, so that matching words alone does not pass.
PARAPHRASES = (
    ("The physician examined a sick child.", "A doctor checked on the ill kid."),
    ("Shares fell sharply on Wall Street.", "The stock market dropped a lot."),
    ("A puppy is barking in the yard.", "The little dog makes noise in a garden."),
    ("It will rain heavily tomorrow.", "The forecast says wet weather is coming."),
    ("She is baking bread in the kitchen.", "A woman puts a loaf into the oven."),
    ("My laptop will not turn on.", "The computer fails to boot."),
)
ANSWERS = (
    ("What is the capital of Norway?", "Oslo is the capital of Norway and its largest city."),
    ("How many legs does a spider have?", "A spider has eight legs, two more than an insect."),
    ("At what temperature does water boil?", "At sea level, water boils at a temperature of 100 degrees Celsius."),
    ("Who wrote the play Hamlet?", "William Shakespeare wrote the play Hamlet around 1600."),
    ("How long is a marathon?", "A marathon is a running race that is 42.195 kilometres long."),
    ("What do pandas eat?", "Giant pandas eat almost nothing but bamboo."),
)
_ALLOWED_MISSES = 1  # of six; random numbers then pass about once in 1,500 times
_LONG_INPUT = 768  # tokens: more than llama.cpp's usual physical batch
_WRONG_VECTORS = "Check the setting pooling against the model's card, and that this is an embedding model."
_WRONG_SCORES = "The model may have been converted without its classifier. Use another conversion, or run it on vLLM."


def embeds(context: GateContext) -> str:
    firsts, seconds = zip(*PARAPHRASES, strict=True)
    vectors = embed(context, [*firsts, *seconds])
    if len(set(map(len, vectors))) > 1 or not all(0 < math.hypot(*vector) < math.inf for vector in vectors):
        raise Fail("Its vectors are empty, all zeros, not numbers, or of different lengths.", _WRONG_VECTORS)
    candidates = vectors[len(firsts) :]
    table = [[_cosine(vector, other) for other in candidates] for vector in vectors[: len(firsts)]]
    right = _count_matches(table, PARAPHRASES, "sentences were nearest to their paraphrase", _WRONG_VECTORS)
    _try_long_input(context, lambda text: embed(context, [text]))
    return f"{right}, in {len(vectors[0]):,} dimensions"


def reranks(context: GateContext) -> str:
    passages = [passage for _, passage in ANSWERS]
    table = [rerank(context, query, passages) for query, _ in ANSWERS]
    right = _count_matches(table, ANSWERS, "questions ranked their answer first", _WRONG_SCORES)
    _try_long_input(context, lambda text: rerank(context, ANSWERS[0][0], [text]))
    return right


def embed(context: GateContext, texts: Sequence[str]) -> list[list[float]]:
    def read(body: Any) -> list[list[float]]:
        by_index = {item["index"]: item["embedding"] for item in body["data"]}
        return [[_number(value) for value in by_index[index]] for index in range(len(texts))]

    return context.call(EMBEDDINGS_PATH, {"input": texts}, read)


def rerank(context: GateContext, query: str, documents: Sequence[str]) -> list[float]:
    """The score of each document, in the order given."""

    def read(body: Any) -> list[float]:
        by_index = {item["index"]: item["relevance_score"] for item in body["results"]}
        return [_number(by_index[index]) for index in range(len(documents))]

    return context.call(RERANK_PATH, {"query": query, "documents": documents}, read)


def _number(value: Any) -> float:
    """llama-server writes null for a result that is not a number."""
    return math.nan if value is None else float(value)


def _cosine(one: Sequence[float], other: Sequence[float]) -> float:
    return sum(x * y for x, y in zip(one, other, strict=True)) / math.hypot(*one) / math.hypot(*other)


def _count_matches(table: Sequence[Sequence[float]], pairs: Sequence[tuple[str, str]], what: str, fix: str) -> str:
    """In each row, the score on the diagonal must be the highest. A tie is a miss."""
    missed = [
        pairs[row][0]
        for row, scores in enumerate(table)
        if not all(scores[row] > score for column, score in enumerate(scores) if column != row)
    ]
    outcome = f"{len(table) - len(missed)} of {len(table)} {what}"
    if len(missed) > _ALLOWED_MISSES:
        raise Fail(f"Only {outcome}. One that did not: {shorten(missed[0])}.", fix)
    return outcome


def _try_long_input(context: GateContext, send: Callable[[str], object]) -> None:
    """Short sentences would not show that a page of a document is refused."""
    longest = context.spec.context or context.client.context
    if not longest:
        return
    tokens = min(_LONG_INPUT, longest * 2 // 3)  # a reranker adds the query, and some add instructions
    try:
        send(" ".join(["the"] * tokens))
    except ServerError as error:
        if error.status is None or error.status == 429:
            raise
        message = f"It refused an input of about {tokens} tokens, though its context is {longest:,}. {error}"
        raise Fail(message, context.client.engine.long_input_fix) from None
