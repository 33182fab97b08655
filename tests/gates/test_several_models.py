"""A server that lists several models, not all of which chat. The answers have the shape of Ollama 0.24's."""

from contextlib import contextmanager

import pytest

from club.base.progress import Progress
from club.engines import GENERIC
from club.engines.client import Client
from club.gates.context import GateContext
from club.gates.run import run_gates
from club.stacks.spec import StackSpec
from club.thinking.grammars import DEFAULT_GRAMMAR, load_built_in

from support.servers import answering


@contextmanager
def listing(*names, is_ollama=False):
    """Only `talker` chats."""

    def answer(handler, body):
        if handler.path == "/v1/models":
            return 200, {"data": [{"id": name, "owned_by": "library"} for name in names] or None}
        chats = body["model"] == "talker"
        if handler.path == "/api/show":
            return (200, {"capabilities": ["completion" if chats else "embedding"]}) if is_ollama else (404, {})
        if not chats:
            return 400, {"error": {"message": f"{body['model']} does not support chat"}}
        return 200, {"choices": [{"message": {"content": "Hi"}}], "usage": {"completion_tokens": 2}}

    with answering(answer) as url:
        yield Client(url, engine=GENERIC)


@pytest.mark.parametrize(("first", "is_ollama"), [("vectors", True), ("nomic-embed-text", False)])
def test_the_default_model_is_one_that_chats(first, is_ollama):
    with listing(first, "talker", is_ollama=is_ollama) as client:
        assert client.model_names == ["talker", first]


@pytest.mark.parametrize(
    ("names", "status", "said"),
    [
        (("vectors", "talker"), "pass", "talker generated"),
        (("vectors", "more-vectors"), "fail", "does not support chat"),
        ((), "fail", "lists no model"),
    ],
)
def test_serves_needs_one_model_that_chats(names, status, said):
    with listing(*names) as client:
        context = GateContext(client, StackSpec(), load_built_in(DEFAULT_GRAMMAR))
        [result] = run_gates(context, ["serves"], Progress())
    assert result.status == status
    assert said in result.detail
