"""One chat: sends each message or carries out its command, and shows the reply."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass

from club import events
from club.cli import layout, output
from club.cli.chat.markdown import MarkdownStream
from club.cli.replies import Streaming, figures
from club.commands.chat import Conversation
from club.engines.base import Json
from club.errors import BadInput, suggest

_COMMAND = re.compile(r"(/[a-z?]+)(?:\s+(.*))?", re.DOTALL)  # so a path, or Qwen's /no_think, is a message
_OTHER_NAMES = {"/bye": "/quit", "/exit": "/quit", "/?": "/help"}
_KEYS = "Alt-Enter starts a new line, Ctrl-C stops a reply, and Ctrl-D leaves."


class MarkdownStreaming(Streaming):
    _answer: MarkdownStream | None = None

    def write_answer(self, text: str) -> None:
        self._answer = self._answer or MarkdownStream(layout.console(sys.stdout))
        self._answer.add(text)

    def end_line(self) -> None:
        if self._answer:
            self._answer.close()
            self._answer = None
            self.is_mid_line = False
        super().end_line()


@dataclass(frozen=True)
class _Command:
    run: Callable[[str], None]
    help: str
    argument: str = ""


class ChatSession:
    def __init__(self, conversation: Conversation, streaming: Streaming) -> None:
        self.replies: list[Json] = []
        self.is_over = False
        self._conversation = conversation
        self._streaming = streaming
        self._unanswered: str | None = None  # the latest message, if it got no turn in the conversation
        self.commands = {
            "/preset": _Command(self._preset, "Change how the model thinks, or list the presets.", "[NAME]"),
            "/retry": _Command(self._retry, "Answer the last message again."),
            "/undo": _Command(self._undo, "Forget the last message and its answer."),
            "/clear": _Command(self._clear, "Forget the whole conversation."),
            "/system": _Command(self._system, "Set the system message, or go back to the usual one.", "[TEXT]"),
            "/help": _Command(self._help, "Show this list."),
            "/quit": _Command(self._quit, "Leave."),
        }

    def greet(self) -> None:
        conversation = self._conversation
        _note(f"Chatting with {conversation.model}, preset {conversation.preset}. /help lists the commands.")

    def handle(self, message: str) -> None:
        found = _COMMAND.fullmatch(message.rstrip())
        if found is None:
            if message.strip():
                self._say(message)
            return
        name = _OTHER_NAMES.get(found[1], found[1])
        if name not in self.commands:
            hint = f"{suggest(name, self.commands)} To send it as a message, put a space in front."
            raise BadInput("usage", f"There is no command {name}.", hint)
        command = self.commands[name]
        if found[2] and not command.argument:
            raise BadInput("usage", f"{name} takes nothing after it.", "To send a message, put a space in front.")
        command.run(found[2] or "")

    def _say(self, message: str) -> None:
        conversation = self._conversation
        latest_turn = conversation.turns[-1:]
        self._streaming(events.Working("Waiting for the model"))
        try:
            result = conversation.say(message)
        finally:
            self._streaming.clear()
            self._streaming.end_reply()
            has_turn = bool(conversation.turns) and not any(turn is conversation.turns[-1] for turn in latest_turn)
            self._unanswered = None if has_turn else message
        self.replies.append({"question": message, **result.as_json(), "thinking": conversation.preset})
        _note(", ".join([conversation.preset, *figures(result.usage)]), after_reply=True)
        if result.problem:
            output.warn(f"{result.problem.message} {result.problem.hint}")
        elif result.finish_reason == "length":
            output.warn("The reply was cut off by --max-tokens, or by the end of the model's context.")
        elif not result.content.strip():
            output.warn("The model ended its reply without an answer. Try /retry, or another preset.")

    def _preset(self, name: str) -> None:
        if not name:
            _note(f"The presets are: {', '.join(self._conversation.presets)}.")
        else:
            self._conversation.use_preset(name)
        _note(f"The preset is {self._conversation.preset}.")

    def _retry(self, _: str) -> None:
        self._say(self._take_last_message())

    def _undo(self, _: str) -> None:
        self._take_last_message()
        _note("The last message is forgotten.")

    def _take_last_message(self) -> str:
        message = self._unanswered
        self._unanswered = None
        if message is None and not self._conversation.turns:
            raise BadInput("usage", "There is no message yet.", "Type one.")
        return message or self._conversation.turns.pop().question

    def _clear(self, _: str) -> None:
        self._conversation.turns.clear()
        self._unanswered = None
        _note("The conversation is forgotten.")

    def _system(self, text: str) -> None:
        self._conversation.system = text or None
        _note("The system message is set." if text else "The system message is the usual one again.")

    def _help(self, _: str) -> None:
        for name, command in self.commands.items():
            output.stderr(f"{f'{name} {command.argument}':<16}{command.help}")
        output.stderr(_KEYS)

    def _quit(self, _: str) -> None:
        self.is_over = True


def _note(text: str, *, after_reply: bool = False) -> None:
    output.stderr("", f"\n{text}\n" if after_reply else text, dim=True)
