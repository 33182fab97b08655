"""What a stand-in server answers at the routes for embedding, reranking and filling in the middle."""

import zlib

from club.gates.infill import GAPS
from club.gates.retrieval import ANSWERS, PARAPHRASES

DIMENSIONS = 8
_TOPICS = {text: topic for pairs in (PARAPHRASES, ANSWERS) for topic, pair in enumerate(pairs) for text in pair}
_MIDDLES = {after: wanted for _, wanted, after in GAPS}


def _vector(text, is_useless):
    topic = 0 if is_useless else _TOPICS.get(text, zlib.crc32(str(text).encode()) % DIMENSIONS)
    return [float(topic == dimension) for dimension in range(DIMENSIONS)]


def task_answer(task, path, body, is_useless=False):
    """None at a route that is not this task's. It knows the meaning of the gates' own texts, and of no others."""
    if (task, path) == ("embed", "/v1/embeddings"):
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        data = [{"index": index, "embedding": _vector(text, is_useless)} for index, text in enumerate(texts)]
        return {"object": "list", "data": data, "usage": {"prompt_tokens": len(texts), "total_tokens": len(texts)}}
    if (task, path) == ("rerank", "/v1/rerank"):
        query = _vector(body["query"], is_useless)
        scores = [float(_vector(document, is_useless) == query) for document in body["documents"]]
        results = [{"index": index, "relevance_score": score} for index, score in enumerate(scores)]
        return {"results": sorted(results, key=lambda result: -result["relevance_score"])}
    if (task, path) == ("complete", "/infill"):
        return {"content": " os" if is_useless else f" {_MIDDLES.get(body['input_suffix'], 'pass')}"}
    if (task, path) == ("complete", "/v1/completions"):
        return {"choices": [{"text": "Hi", "finish_reason": "stop"}], "usage": {"completion_tokens": 2}}
    return None
