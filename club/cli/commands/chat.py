"""club chat."""

import sys
from typing import Any

import click

from club.base.paths import Home
from club.cli import output
from club.cli.chat.session import ChatSession, MarkdownStreaming
from club.cli.options import json_option, running_club, server_options, stack_option, temperature
from club.cli.piped import read_piped
from club.cli.replies import Streaming, Unstreamed
from club.commands.chat import Conversation
from club.errors import BadInput, ClubError, Interrupted

_HISTORY_FILE = "chat-history.json"


@click.command("chat")
@click.option(
    "--preset",
    default="default",
    metavar="NAME",
    help="How the model thinks: a grammar's name, budget-N, think or no-think. Default: as the stack does.",
)
@click.option("--system", metavar="TEXT", help="The system message. Default: one that describes the grammar.")
@click.option("--max-tokens", type=click.IntRange(2, 10**7), metavar="N", help="Longest reply, thinking included.")
@click.option("--temperature", type=temperature, metavar="T", help="Sampling temperature. Default: the server's.")
@click.option("--plain", is_flag=True, help="Show the answers as they are written, without drawing their Markdown.")
@click.option("--no-history", is_flag=True, help="Neither read nor save the messages that the Up key brings back.")
@stack_option
@server_options
@click.option("--model", metavar="NAME", help="Which model, if --url is a gateway that has several.")
@json_option
def command(plain: bool, no_history: bool, as_json: bool, **options: Any) -> None:
    """Talk with the model. If text is piped in, each of its lines is a message."""
    draws_markdown = output.is_terminal(sys.stdout) and not plain
    streaming = Unstreamed() if as_json else MarkdownStreaming() if draws_markdown else Streaming()
    with running_club(live=streaming) as club:
        conversation = club.chat(**options)
        streaming.clear()
        session = ChatSession(conversation, streaming)
        if sys.stdin and sys.stdin.isatty():
            _at_terminal(session, conversation, keeps_history=not no_history)
        else:
            _from_pipe(session)
    output.result(as_json, {"replies": session.replies})


def _at_terminal(session: ChatSession, conversation: Conversation, *, keeps_history: bool) -> None:
    """An error or Ctrl-C ends one message, and the chat goes on."""
    from club.cli.chat.prompt import echo_off, typed_messages

    session.greet()
    history = Home.locate().state / _HISTORY_FILE if keeps_history else None
    completions = [*session.commands, *(f"/preset {name}" for name in conversation.presets)]
    with echo_off():
        for message in typed_messages(history, conversation.secrets, completions):
            try:
                session.handle(message)
            except KeyboardInterrupt:
                output.stderr("", "\nStopped.\n", dim=True)
            except Interrupted:  # in the middle of a stack's start, after which this process ignores Ctrl-C
                raise
            except ClubError as error:
                conversation.secrets.hide_in_error(error)
                output.failure(error, as_json=False)
            if session.is_over:
                return


def _from_pipe(session: ChatSession) -> None:
    text = read_piped(from_terminal_too=False)
    if not text.strip():
        raise BadInput("usage", "There is no terminal, and nothing was piped in.", "Pipe in one message a line.")
    for message in text.split("\n"):
        session.handle(message)
        if session.is_over:
            return
