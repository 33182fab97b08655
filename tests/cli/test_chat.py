"""`club chat` in a real pseudo-terminal and in a pipe, in front of a server that says what a test wants."""

import io
import json
import re
import subprocess
import threading
from contextlib import ExitStack

import pytest
from rich.console import Console

from club.cli.chat.markdown import MarkdownStream

from support.servers import answering
from support.terminal import in_terminal

CODE = [f"line_{number} = {number}" for number in range(40)]
MARKDOWN = "\n".join(
    [
        "## Steps",
        "",
        "Use **bold** and List<String>, \x1b[31m&#x202e; [this](http://127.0.0.1/a).",
        "A second line.",
        "",
        "1. One",
        "",
        "2. Two",
        "",
        "| a | b |",
        "|---|---|",
        "| 1 | 2 |",
        "",
        "```python",
        *CODE[:20],
        "",
        *CODE[20:],
        "```",
        "The end.",
        "",
        "[1]: http://127.0.0.1/source",
    ]
)
REPLIES = {"markdown": MARKDOWN, "silence": ""}


class Model:
    """Thinks, and then repeats the message. To `endless`, it goes on until the client hangs up."""

    def __init__(self):
        self.requests = []
        self.hung_up = threading.Event()

    def __call__(self, handler, body):
        if handler.path == "/v1/models":
            return 200, {"data": [{"id": "scripted", "owned_by": "llamacpp"}]}
        if handler.path == "/apply-template":
            return 200, {"prompt": "<think>\n"}
        if handler.path != "/v1/chat/completions":
            return 404, {}
        self.requests.append(body)
        message = body["messages"][-1]["content"]
        if message == "fail":
            return 500, {"error": {"message": "Out of luck"}}
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")

        def send(delta, finish_reason=None, **fields):
            event = f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish_reason}], **fields})}\n\n"
            handler.wfile.write(f"{len(event):x}\r\n{event}\r\n".encode())

        send({"reasoning_content": "Pondering."})
        for piece in re.findall(r".{1,5}", REPLIES.get(message, f"You said {message}."), re.DOTALL):
            send({"content": piece})
        if message == "endless":
            handler.rfile.read()
            self.hung_up.set()
            return None
        send({}, "stop", usage={"completion_tokens": 12, "completion_tokens_details": {"reasoning_tokens": 3}})
        handler.wfile.write(b"0\r\n\r\n")
        return None

    @property
    def last_conversation(self):
        return [message["content"] for message in self.requests[-1]["messages"]]


@pytest.fixture
def model():
    model = Model()
    with answering(model) as model.url:
        yield model


@pytest.fixture
def chat(club, model):
    with ExitStack() as terminals:
        yield lambda *flags: terminals.enter_context(in_terminal(club, "chat", "--url", model.url, *flags))


@pytest.mark.slow
def test_a_conversation_at_a_terminal(chat, model):
    terminal = chat()
    terminal.enter("ello\x01h")  # Ctrl-A goes to the start of the line
    assert re.search(
        r">>> hello\nPondering.\n\nYou said hello.\n\ndefault, 3 think tokens, 12 in all, [\d.]+ s", terminal.text
    )
    assert terminal.style_of("Pondering.").italics
    assert not terminal.style_of("You said").italics

    terminal.enter("/pre\t no-\t")
    terminal.enter("two\x1b\rlines")
    assert model.last_conversation == ["hello", "You said hello.", "two\nlines"]
    assert model.requests[-1]["chat_template_kwargs"] == {"enable_thinking": False}
    assert "no-think, 3 think tokens" in terminal.text

    terminal.wait_for_prompt()
    terminal.process.send("endless\r")
    terminal.wait_for("You said endless.")
    terminal.process.sendintr()
    terminal.wait_for("Stopped.")
    assert model.hung_up.wait(30)
    assert terminal.text.count("You said endless.") == 1
    terminal.wait_for_prompt()
    terminal.process.send("never sent\x03")
    terminal.wait_for("never sent\n>>>")
    terminal.enter("fail")
    assert "error: The server answered 500: 'Out of luck'." in terminal.text
    terminal.enter("/preset scratchpda")
    assert "Did you mean scratchpad?" in terminal.text
    terminal.enter("markdown")
    assert model.last_conversation[-3:] == ["endless", "You said endless.", "markdown"]

    reply = terminal.text.rpartition(">>> markdown")[2]
    assert "Use bold and List<String>, \\x1b[31m&#x202e; this (http://127.0.0.1/a).\nA second line." in reply
    assert terminal.style_of("bold and").bold
    assert re.findall(r"line_\d+ = \d+", reply) == CODE, "a block taller than the screen shows once"
    assert [mark for mark in ("##", "**", "```", "|---") if mark in reply] == []
    terminal.process.sendeof()
    assert terminal.exit_code() == 0
    assert terminal.process.getecho()


@pytest.mark.slow
def test_the_history_outlasts_a_chat_and_keeps_no_secret(club, chat, model):
    first = chat("--api-key", "the-stacks-own-key")
    first.enter("My HF_TOKEN=s3cr3t-s3cr3t fails with the-stacks-own-key")
    first.process.sendeof()
    assert first.exit_code() == 0
    path = club.home.state / "chat-history.json"
    assert path.stat().st_mode & 0o077 == 0
    second = chat("--plain")
    second.wait_for_prompt()
    second.process.send("\x1b[A")
    second.wait_for(">>> My HF_TOKEN=(hidden) fails with (hidden)")
    second.process.send("\x15markdown\r")  # Ctrl-U clears the line
    second.wait_for("Use **bold**")
    saved = path.read_text()
    third = chat("--no-history")
    third.enter("private")
    third.process.send("/bye\r")
    assert third.exit_code() == 0
    assert path.read_text() == saved


def piped(club, model, text, *flags, code=0):
    process = club.start("chat", "--url", model.url, *flags, stdin=subprocess.PIPE)
    process.stdin.write(text)
    return club.finish(process, code)


def test_each_piped_line_is_a_message_or_a_command(club, model):
    lines = [
        "\ufeffone",
        "/clear",
        "two",
        "three",
        "/undo",
        "/system Be brief.",
        "/etc/fstab",
        "/retry",
        "/quit",
        "late",
    ]
    ran = piped(club, model, "\r\n".join(lines), "--json", "--preset", "budget-7")
    assert model.last_conversation == ["Be brief.", "two", "You said two.", "/etc/fstab"]
    replies = ran.json["replies"]
    assert [reply["question"] for reply in replies] == ["one", "two", "three", "/etc/fstab", "/etc/fstab"]
    assert (replies[0]["content"], replies[0]["thinking"]) == ("You said one.", "budget-7")


def test_a_pipe_gets_the_answers_alone_and_ends_at_an_error(club, model):
    ran = piped(club, model, "one\nsilence\ntwo\n/claer\nthree\n", code=2)
    assert ran.err.count("without an answer") == 1
    assert ran.out == "You said one.\nYou said two.\n"
    assert "Did you mean /clear?" in ran.err


def drawn(pieces):
    console = Console(file=io.StringIO(), width=80)
    stream = MarkdownStream(console)
    for piece in pieces:
        stream.add(piece)
    stream.close()
    return console.file.getvalue().rstrip()


@pytest.mark.parametrize("size", [1, 2, 7, 100])
def test_markdown_looks_the_same_wherever_its_stream_is_cut(size):
    whole = drawn([MARKDOWN])
    assert drawn(MARKDOWN[start : start + size] for start in range(0, len(MARKDOWN), size)) == whole
    assert "\nline_19 = 19\n\nline_20 = 20\n" in whole, "code can be copied as it stands"
    assert whole.endswith("line_39 = 39\n\nThe end.\n\n[1]: http://127.0.0.1/source")


@pytest.mark.parametrize("markdown", ["{}", "| a |\n|---|\n| {} |"])
def test_an_address_cannot_spell_a_control_character(markdown):
    shown = drawn([markdown.format("<http://a/%1B%5D0;b%E2%80%AE>")])
    assert "http://a/\\x1b]0;b\\u202e" in shown
