"""Runs under a Python that has transformers: what the two MiniLM models give in 32 bits, as their cards describe.

usage: minilm_reference.py EMBEDDER_DIR RERANKER_DIR RESULT.json
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

SENTENCES = (
    "A lighthouse stands on the cliff.",
    "Crème brûlée costs €7.50 in Zürich!",
    " ".join(f"Ferry {number} leaves the harbour at dawn." for number in range(20)),
)
QUERY = "When does the ferry leave?"
DOCUMENTS = ("The harbour has a fish market.", "The ferry leaves every day at six.", "Ferries carry cars and people.")


@torch.no_grad()
def main(embedder, reranker, result):
    model = AutoModel.from_pretrained(embedder)
    tokenize = AutoTokenizer.from_pretrained(embedder)
    vectors = {}
    for sentence in SENTENCES:
        mean = model(**tokenize(sentence, return_tensors="pt")).last_hidden_state[0].mean(dim=0)
        vectors[sentence] = [round(value, 5) for value in (mean / mean.norm()).tolist()]
    model = AutoModelForSequenceClassification.from_pretrained(reranker)
    tokenize = AutoTokenizer.from_pretrained(reranker)
    pairs = tokenize([QUERY] * len(DOCUMENTS), list(DOCUMENTS), padding=True, return_tensors="pt")

    def scores(**changes):
        return [round(score, 4) for score in model(**{**pairs, **changes}).logits[:, 0].tolist()]

    found = {"query": QUERY, "documents": DOCUMENTS, "scores": scores()}
    # llama.cpp marks every token as part of the first text.
    found["scores_without_token_types"] = scores(token_type_ids=torch.zeros_like(pairs["token_type_ids"]))
    Path(result).write_text(json.dumps(found | {"vectors": vectors}) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
