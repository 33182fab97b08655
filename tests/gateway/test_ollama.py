"""Ollama's API beside real Ollama, with the same model files, and through the real `ollama` command."""

import json
import math
from contextlib import contextmanager

import pytest
import requests

from support import minilm, ollama, qwen
from support.api_clients import PARAMETERS, TOOL
from support.gateway import gateway_for
from support.scripted_model import write_scripted_model
from support.servers import serving
from support.vllm_real import cpu_vllm

pytestmark = pytest.mark.slow

CONTEXT = 2048
THINKING = ["Let me", " see.", "</think>", "\n\n"]  # a current llama.cpp knows the tag only as its own token
ANSWER = "It is three."
# Each piece follows the one before it, so the last is said only after a prompt that asks to fill in a gap.
TALKER = [*THINKING, "It is ", "three.", "<|im_end|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "the gap"]
CALLER = [
    *THINKING,
    "<tool_call>",
    "\n<function=read>\n<parameter=path>\n",
    "a.txt\n</parameter>\n</function>\n",
    "</tool_call>",
]
QUESTION = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {**TOOL, "parameters": PARAMETERS}}]
LONG_TEXT = "The quick brown fox jumps over the lazy dog. " * 100
# Ollama's own files and build, and in `capabilities` a field of its later versions.
NOT_IN_BOTH = {"modelfile", "parameters", "template", "tensors", "requires", "capabilities"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    scripts = {"talker": TALKER, "caller": CALLER}
    return {name: write_scripted_model(folder / f"{name}.gguf", script) for name, script in scripts.items()}


@contextmanager
def behind_gateway(engine_program, folder, name, weights, *flags, **spec):
    command = [engine_program, "-m", weights, "--alias", name, "-np", "1", "-t", "1", "-c", CONTEXT, *flags]
    with serving(command) as url, gateway_for(url, "llamacpp", folder, weights=str(weights), **spec) as running:
        yield running.url


@pytest.fixture(scope="module")
def ours(engine_program, models, tmp_path_factory):
    template = ("--chat-template-file", qwen.template_file())
    with behind_gateway(engine_program, tmp_path_factory.mktemp("home"), "talker", models["talker"], *template) as url:
        yield url


@pytest.fixture(scope="module", params=["llamacpp", pytest.param("vllm", marks=pytest.mark.vllm)])
def our_embedder(request, engine_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    if request.param == "llamacpp":
        weights = minilm.embedder_gguf()
        with behind_gateway(engine_program, folder, "minilm", weights, "--embeddings", task="embed") as url:
            yield url
        return
    arguments = ["MODEL", "--served-model-name", "minilm", "--runner", "pooling"]
    with (
        cpu_vllm(arguments, minilm.folder(minilm.EMBEDDER), context=256) as url,
        gateway_for(url, "vllm", folder, task="embed") as running,
    ):
        yield running.url


@pytest.fixture(scope="module")
def theirs(models, tmp_path_factory):
    with ollama.serving(tmp_path_factory.mktemp("ollama"), OLLAMA_CONTEXT_LENGTH=str(CONTEXT)) as server:
        one_thread = "PARAMETER num_thread 1"
        for name, weights in models.items():
            server.create(name, weights, one_thread, "RENDERER qwen3.5", "PARSER qwen3.5")
        server.create("minilm", minilm.embedder_gguf(), one_thread)
        yield server.url


def post(url, route, model="talker", **fields):
    return requests.post(f"{url}/api/{route}", json={"model": model, **fields}, timeout=120)


def lines(response):
    assert response.ok, response.text
    return [json.loads(line) for line in response.text.splitlines()]


def shape(value):
    """Keys and types. A list, or a stream, has the set of its items' shapes."""
    if isinstance(value, dict):
        inner = {key: {} if key == "model_info" else each for key, each in value.items() if key not in NOT_IN_BOTH}
        return {key: shape(each) for key, each in inner.items()}
    if isinstance(value, list):
        return sorted({json.dumps(shape(each), sort_keys=True) for each in value})
    return "number" if type(value) in (int, float) else type(value).__name__


def said(replies):
    parts = [reply.get("message", reply) for reply in replies]
    return {
        "thinking": "".join(part.get("thinking", "") for part in parts).strip(),
        "text": "".join(part.get("content", part.get("response")) for part in parts).strip(),
        "calls": [call["function"] for part in parts for call in part.get("tool_calls", ())],
        "reason": replies[-1]["done_reason"],
    }


@pytest.mark.parametrize("stream", [None, False], ids=["streamed", "whole"])
@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("chat", {"messages": QUESTION}),
        ("chat", {"messages": QUESTION, "options": {"num_predict": 2}}),
        ("chat", {"messages": QUESTION, "options": {"num_predict": 2}, "logprobs": True, "top_logprobs": 1}),
        ("chat", {"messages": []}),
        ("generate", {"prompt": "Hello", "system": "Be brief."}),
        ("generate", {"prompt": "Hello", "think": False, "format": {"const": 3}}),
        ("generate", {"prompt": "Go on.", "raw": True, "think": False, "options": {"stop": ["see"]}}),
        ("generate", {}),
    ],
    ids=["chat", "limit", "logprobs", "chat-load", "generate", "format", "raw", "generate-load"],
)
def test_a_reply_has_the_shape_and_the_words_of_ollamas(ours, theirs, route, fields, stream):
    fields = fields | {"stream": stream, "options": {"temperature": 0, "repeat_penalty": 1} | fields.get("options", {})}
    assert_alike(*(post(url, route, **fields) for url in (ours, theirs)))


def test_a_tool_call_has_the_shape_of_ollamas(engine_program, models, theirs, tmp_path):
    template = ("--chat-template-file", qwen.template_file())
    with behind_gateway(engine_program, tmp_path, "caller", models["caller"], *template) as ours:
        for stream in (True, False):
            fields = {"messages": QUESTION, "tools": TOOLS, "stream": stream, "options": {"temperature": 0}}
            our_response, their_response = (post(url, "chat", "caller", **fields) for url in (ours, theirs))
            assert said(lines(our_response))["calls"] == [{"index": 0, "name": "read", "arguments": {"path": "a.txt"}}]
            assert_alike(our_response, their_response)


def assert_alike(our_response, their_response):
    assert our_response.headers["Content-Type"] == their_response.headers["Content-Type"].partition(";")[0]
    our_lines, their_lines = lines(our_response), lines(their_response)
    assert said(our_lines) == said(their_lines)
    assert shape(our_lines[-1]) == shape(their_lines[-1])
    assert shape(list(filter(has_news, our_lines))) == shape(list(filter(has_news, their_lines)))


def has_news(line):
    part = line.get("message", line)
    return line["done"] or any(part.get(key) for key in ("content", "response", "thinking", "tool_calls"))


@pytest.mark.parametrize("route", ["tags", "ps", "version", "show"])
def test_a_description_has_the_shape_of_ollamas(ours, theirs, route):
    post(theirs, "generate")
    our_reply, their_reply = (
        (post(url, route) if route == "show" else requests.get(f"{url}/api/{route}", timeout=60)).json()
        for url in (ours, theirs)
    )
    assert shape(our_reply) == shape(their_reply)
    if route == "show":
        assert {"completion", "thinking"} <= set(our_reply["capabilities"]) <= set(their_reply["capabilities"])
        assert our_reply["details"]["family"] == their_reply["details"]["family"]
        assert our_reply["model_info"][f"{our_reply['details']['family']}.context_length"] == CONTEXT


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("show", {"model": "absent"}),
        ("generate", {"model": "absent", "keep_alive": 0}),
        ("chat", {"messages": QUESTION, "keep_alive": "5"}),
        ("chat", {"messages": "Hello"}),
        ("chat", {"messages": [{"role": "user", "images": ["picture.png"]}]}),
        ("chat", {"messages": QUESTION, "think": "hard"}),
        ("embed", {"input": [1]}),
    ],
)
def test_an_error_has_the_shape_and_the_status_of_ollamas(ours, theirs, route, fields):
    our_response, their_response = (post(url, route, **fields) for url in (ours, theirs))
    assert our_response.status_code == their_response.status_code >= 400
    assert shape(our_response.json()) == shape(their_response.json())


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("embed", {"input": ["A cat.", "Two dogs."]}),
        ("embed", {"input": "A cat.", "dimensions": 16}),
        ("embed", {"input": []}),
        ("embeddings", {"prompt": "A cat."}),
    ],
    ids=["two", "dimensions", "load", "older"],
)
def test_vectors_are_those_of_ollama(our_embedder, theirs, route, fields):
    our_reply, their_reply = (post(url, route, "minilm:latest", **fields).json() for url in (our_embedder, theirs))
    assert shape(our_reply) == shape(their_reply)
    our_vectors, their_vectors = (each.get("embeddings", [each.get("embedding")]) for each in (our_reply, their_reply))
    for our_vector, their_vector in zip(our_vectors, their_vectors, strict=True):
        assert math.dist(our_vector, their_vector) < 0.01 * math.hypot(*their_vector)


def test_a_long_input_gets_the_vector_of_as_much_as_fits(our_embedder, theirs):
    """The engines' limits differ. Each word and full stop here is one token, and the model adds two to an input."""
    ours = post(our_embedder, "embed", "minilm", input=["A cat.", LONG_TEXT]).json()
    kept = ours["prompt_eval_count"] - len(["A", "cat", "."]) - 2 * 2
    assert kept + 2 in (256, 512)
    start = " ".join(LONG_TEXT.replace(".", " .").split()[:kept])
    expected = post(theirs, "embed", "minilm", input=["A cat.", start]).json()
    for our_vector, their_vector in zip(ours["embeddings"], expected["embeddings"], strict=True):
        assert math.dist(our_vector, their_vector) < 0.01


def test_an_input_that_must_not_be_truncated_is_refused(our_embedder):
    assert post(our_embedder, "embed", "minilm", input=LONG_TEXT, truncate=False).status_code == 400


def test_a_context_carries_a_conversation_on(ours):
    first = post(ours, "generate", prompt="Hello", stream=False).json()
    second = post(ours, "generate", prompt="Again", context=first["context"], stream=False).json()
    messages = [*QUESTION, {"role": "assistant", "content": ANSWER}, {"role": "user", "content": "Again"}]
    assert second["prompt_eval_count"] == lines(post(ours, "chat", messages=messages))[-1]["prompt_eval_count"]
    of_ollama = post(ours, "generate", prompt="Again", context=[151644, 872], stream=False)
    assert of_ollama.json()["prompt_eval_count"] == first["prompt_eval_count"]
    assert of_ollama.headers["X-Club-Ignored"] == "context"


def test_a_suffix_asks_for_the_gap_in_front_of_it(ours):
    replies = lines(post(ours, "generate", prompt="def f():", suffix="return x", options={"temperature": 0}))
    assert (said(replies)["text"], replies[-1]["eval_count"]) == ("the gap", 2)
    cut = post(ours, "generate", prompt="", suffix="x", options={"num_predict": 1, "temperature": 0}, stream=False)
    assert cut.json()["response"] == "the gap"


def test_a_conversation_that_does_not_fit_loses_its_oldest_messages(ours):
    turns = [{"role": role, "content": "word " * 20} for _ in range(20) for role in ("user", "assistant")]
    messages = [{"role": "system", "content": "Hello"}, *turns, {"role": "user", "content": "Well?"}]
    response = post(ours, "chat", messages=messages)
    assert said(lines(response))["text"] == ANSWER
    assert CONTEXT / 4 < lines(response)[-1]["prompt_eval_count"] < CONTEXT * 0.9
    assert "history.oldest" in response.headers["X-Club-Ignored"]
    assert "maximum context length" in post(ours, "chat", messages=messages, truncate=False).json()["error"]
    assert post(ours, "chat", messages=[{"role": "user", "content": "word " * CONTEXT}]).status_code == 400


def test_options_take_effect_or_are_named(ours):
    options = {"stop": ["three"], "top_k": 1, "num_ctx": 99, "tfs_z": 1, "seed": -1, "num_predict": -1}
    response = post(ours, "chat", "talker:budget-9", messages=QUESTION, options=options, shift=True, stream=False)
    assert response.json()["message"]["content"] == "It is "
    assert response.headers["X-Club-Ignored"] == "shift, options.num_ctx, options.tfs_z"
    assert response.headers["X-Club-Thinking"] == "budget-9"


def test_the_ollama_command(ours):
    def printed(*arguments, code=0):
        done = ollama.run(ours, *arguments)
        assert done.returncode == code, done.stderr
        return done.stderr if code else done.stdout

    assert {"talker:latest", "talker:no-think"} <= set(printed("list").split())
    assert (
        " ".join(printed("run", "talker:8b:budget-9", "Hello").split())
        == f"Thinking... Let me see. ...done thinking. {ANSWER}"
    )
    assert ["100%", "CPU", str(CONTEXT), "Forever"] == printed("ps").split()[-4:]
    assert f"context length {CONTEXT}" in " ".join(printed("show", "talker").split())
    assert "`club switch ollama:NAME`" in printed("run", "llama3", "Hello", code=1)
    assert "served_names" in printed("cp", "talker", "other", code=1)
