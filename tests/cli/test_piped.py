"""What `club ask` does with standard input."""

import json
import os
import pty
import socket
import subprocess

import pytest

from support.servers import answering

DIFF = "--- a/café.py\n+++ b/café.py\n"


@pytest.fixture
def engine():
    """Its URL, and the questions that it got."""
    questions = []

    def answer(handler, body):
        if handler.path == "/v1/models":
            return 200, {"data": [{"id": "tiny", "owned_by": "llamacpp"}]}
        if handler.path != "/v1/chat/completions":
            return 404, {}
        questions.append(body["messages"][-1]["content"])
        chunk = {"choices": [{"delta": {"content": "Fine."}, "finish_reason": "stop"}]}
        return 200, f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"

    with answering(answer) as url:
        yield ("--url", url), questions


def ask_with_file(club, content, *arguments, code=0):
    (club.folder / "input").write_bytes(content)
    with (club.folder / "input").open() as file:
        return club.json("ask", *arguments, stdin=file, code=code)


@pytest.mark.parametrize(
    ("words", "content", "sent"),
    [
        (["Review", "this"], DIFF.encode(), f"Review this\n\n{DIFF}"),
        (["Review this", "-"], DIFF.replace("\n", "\r\n").encode("utf-16"), f"Review this\n\n{DIFF}"),
        (["-"], DIFF.encode(), DIFF),
        ([], DIFF.encode(), DIFF),
        (["What", "is", "3", "-", "2?"], b"", "What is 3 - 2?"),
    ],
)
def test_the_question_and_the_text_are_both_sent(club, engine, words, content, sent):
    url, questions = engine
    ask_with_file(club, content, *words, *url)
    assert questions == [sent]


def test_it_says_why_it_waits_and_late_text_is_still_sent(club, engine):
    url, questions = engine
    ours, theirs = socket.socketpair()  # as Node and systemd give it; /dev/stdin cannot be opened then
    with ours, theirs:
        process = club.start("ask", "Review this", *url, stdin=theirs)
        assert "< /dev/null" in process.stderr.readline()
        ours.sendall(DIFF.encode())
    club.finish(process)
    assert questions == [f"Review this\n\n{DIFF}"]


def test_a_terminal_or_a_closed_input_is_not_read(club, engine):
    url, questions = engine
    ours, theirs = pty.openpty()
    club("ask", "Hello", *url, stdin=theirs)
    assert "Give a question" in club("ask", *url, stdin=theirs, code=2).err
    os.close(ours)
    os.close(theirs)
    club("ask", "Hello", *url, preexec_fn=lambda: os.close(0))
    with open(os.devnull, "w") as as_nohup_leaves_it:  # noqa: PTH123
        club("ask", "Hello", *url, stdin=as_nohup_leaves_it)
    assert questions == ["Hello"] * 3


def test_endless_or_binary_input_is_refused(club, engine):
    url, questions = engine
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        assert "over the limit" in club.json("ask", "Review", *url, stdin=endless.stdout, code=2).said
    assert "not a text file" in ask_with_file(club, b"\x89PNG\0\0\0\0\0\0\0\0\0", "Review", *url, code=2).said
    assert questions == []
