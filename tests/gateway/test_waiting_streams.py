"""A streamed request that waits gets its headers and its API's keep-alives, as the official SDKs read them."""

import json
from contextlib import ExitStack, contextmanager

import anthropic
import openai
import pytest
import requests

from club.base.paths import Home
from club.gateway.config import PeerAddress
from club.gateway.proxy import exchange
from club.stacks.traffic import pause_traffic

from support.gateway import HELLO, gateway_for
from support.held_engine import held_engine

BODIES = {
    "/v1/chat/completions": {"messages": HELLO},
    "/v1/messages": {"messages": HELLO, "max_tokens": 9},
    "/v1/responses": {"input": "Hello"},
    "/v1/completions": {"prompt": "Hello"},
}
KEEP_ALIVES = {
    "/v1/chat/completions": ": keep-alive",
    "/v1/messages": "event: ping",
    "/v1/responses": "event: response.in_progress",
    "/v1/completions": ": keep-alive",
}
USUAL_KEEP_ALIVE_S = exchange.KEEP_ALIVE_S


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(exchange, "STATUS_WAIT_S", 0.02)
    monkeypatch.setattr(exchange, "KEEP_ALIVE_S", 0.02)


@pytest.fixture
def engine():
    with held_engine("main") as running:
        yield running


@pytest.fixture
def gate(engine, tmp_path):
    with gateway_for(engine.url, "llamacpp", tmp_path) as running:
        yield running


@pytest.fixture(params=["a stack", "a peer's stack"])
def front(request, gate, tmp_path):
    if request.param == "a stack":
        yield gate
        return
    options = {"peers": (PeerAddress("attic", gate.url, None),)}
    with held_engine("other") as other, gateway_for(other.url, "llamacpp", tmp_path / "front", options) as running:
        yield running


def post(gate, path, **fields):
    body = {"model": "main", "stream": True, **BODIES[path], **fields}
    return requests.post(gate.url + path, json=body, stream=True, timeout=20)


def lines_of(response):
    return (line.decode() for line in response.iter_lines(chunk_size=None) if line)


def read_until(lines, wanted, times=1):
    read = []
    while sum(wanted in line for line in read) < times:
        read.append(next(lines))
    return read


@contextmanager
def chat_stream(gate):
    with gate.client.chat.completions.create(model="main", messages=HELLO, stream=True) as stream:
        yield lambda: "".join(chunk.choices[0].delta.content for chunk in stream)


@contextmanager
def messages_stream(gate):
    with gate.anthropic.messages.stream(model="main", messages=HELLO, max_tokens=9) as stream:
        yield stream.get_final_text


@contextmanager
def responses_stream(gate):
    def read():
        events = list(stream)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        assert [event.type for event in events].count("response.created") == 1
        assert len({event.response.id for event in events if hasattr(event, "response")}) == 1
        last = events[-1].response
        if last.error:
            raise openai.OpenAIError(last.error.message)
        return last.output_text

    with gate.client.responses.stream(model="main", input="Hello") as stream:
        yield read


SDK_STREAMS = (chat_stream, messages_stream, responses_stream)


def test_keep_alives_come_at_least_every_10_s():
    assert USUAL_KEEP_ALIVE_S < 10


def test_each_api_has_its_keep_alive_during_a_prefill_and_within_a_reply(front, engine):
    for path, keep_alive in KEEP_ALIVES.items():
        engine.may_start.clear()
        engine.may_finish.clear()
        with post(front, path) as response:
            assert (response.status_code, response.headers["Content-Type"]) == (200, "text/event-stream")
            lines = lines_of(response)
            read_until(lines, keep_alive, times=3)
            engine.may_start.set()
            read_until(lines, "I am ")
            read_until(lines, "event: keepalive" if path == "/v1/responses" else keep_alive, times=2)
            engine.may_finish.set()
            *_, last = lines
            assert any(word in last for word in ("[DONE]", "message_stop", "response.completed"))


def test_the_sdks_read_a_reply_that_follows_a_wait(front, engine):
    engine.may_start.clear()
    with ExitStack() as stack:
        readers = [stack.enter_context(opened(front)) for opened in SDK_STREAMS]
        engine.may_start.set()
        assert [read() for read in readers] == ["I am main"] * 3


def test_the_sdks_report_a_failure_that_follows_a_wait(front, engine):
    engine.may_start.clear()
    engine.error = 500, "The card fell off the bus."
    with ExitStack() as stack:
        readers = [stack.enter_context(opened(front)) for opened in SDK_STREAMS]
        plain = stack.enter_context(post(front, "/v1/completions"))
        engine.may_start.set()
        for read in readers:
            with pytest.raises((openai.OpenAIError, anthropic.APIError), match="fell off the bus"):
                read()
        assert json.loads(list(lines_of(plain))[-1][5:]) == {"error": {"message": "The card fell off the bus."}}


def test_a_switch_opens_the_stream_at_once_and_the_headers_follow_as_comments(gate, tmp_path, monkeypatch):
    monkeypatch.setattr(exchange, "STATUS_WAIT_S", 600)
    with pause_traffic(Home.locate({"CLUB_HOME": str(tmp_path)})):
        response = post(gate, "/v1/messages", model="main:no-think", tools=[{"type": "web_search_1", "name": "find"}])
        lines = lines_of(response)
        read_until(lines, "event: ping")
    before_the_reply = read_until(lines, "event: message_start")
    assert before_the_reply[-3:-1] == [": X-Club-Thinking: off", ": X-Club-Ignored: tools.find"]
    assert "message_stop" in list(lines)[-1]


def test_a_wait_that_runs_out_is_an_error_event(engine, tmp_path):
    with (
        gateway_for(engine.url, "llamacpp", tmp_path, {"max_wait_s": 0.3}) as gate,
        pause_traffic(Home.locate({"CLUB_HOME": str(tmp_path)})),
        messages_stream(gate) as read,
        pytest.raises(anthropic.APIStatusError, match="overloaded_error"),
    ):
        read()


def test_a_quick_refusal_keeps_its_status(front, engine, monkeypatch):
    monkeypatch.setattr(exchange, "STATUS_WAIT_S", 600)
    engine.error = 422, "No."
    for path in BODIES:
        assert post(front, path, model="main:typo").status_code == 404
        assert post(front, path).status_code == 422


def test_a_request_that_is_dropped_during_a_wait_is_sent_again(gate, engine):
    engine.may_start.clear()
    original = engine._stream
    engine._stream = lambda *arguments: original(*arguments) if len(engine.asked) > 1 else None
    with chat_stream(gate) as read:
        engine.may_start.set()
        assert read() == "I am main"
    assert len(engine.asked) == 2


def test_a_reply_that_is_cut_within_an_event_ends_with_a_whole_error_event(front, engine):
    engine.cuts_replies = True
    for path in BODIES:
        events = [json.loads(line[5:]) for line in lines_of(post(front, path)) if line.startswith("data:")]
        assert "engine_lost" in json.dumps(events[-1])
