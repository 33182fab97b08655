"""`club chat`: a conversation that outlasts a switch, and whose preset can change from turn to turn."""

from collections.abc import Callable
from dataclasses import dataclass

from club.backend.options import SwitchOptions
from club.base.secrets import Secrets
from club.commands.ask import AskResult, streamed_reply
from club.commands.context import Context
from club.commands.grammar_choice import grammar_errors
from club.commands.presets import can_think
from club.commands.stop_start import start
from club.commands.target import Server, Target
from club.engines import GENERIC
from club.engines.base import Json
from club.engines.client import Client, ServerError
from club.engines.replies import says_prompt_too_long
from club.engines.streams import Piece
from club.errors import BadInput, shorten, suggest
from club.events import Generated
from club.thinking import presets
from club.thinking.ask import ensure_safe
from club.thinking.grammars import grammar_paths, load_grammar
from club.thinking.request import ThinkingMode, ThinkingRequest

DEFAULT_PRESET = "default"  # thinking as the stack has it


@dataclass(frozen=True)
class Turn:
    question: str
    answer: str  # as far as it came


@dataclass(frozen=True)
class ChatOptions:
    model: str | None
    max_tokens: int | None
    temperature: float | None

    def __post_init__(self) -> None:
        if self.max_tokens is not None and self.max_tokens < 2:
            raise BadInput("usage", "A reply of under 2 tokens can crash llama.cpp.", "Raise max_tokens.")


class Conversation:
    """`turns` and `system` are what the model is sent, and may be changed between two questions."""

    def __init__(self, context: Context, server: Server, options: ChatOptions, preset: str, system: str | None) -> None:
        if options.model and not server.url:
            raise BadInput("usage", "--model is for the server at --url.", "To choose a stack, use --stack.")
        self.turns: list[Turn] = []
        self.system = system
        self._context = context
        self._server = server
        self._options = options
        self._target = self._find_target()
        self.use_preset(preset)

    @property
    def model(self) -> str:
        return self._options.model or str(self._target.client.naming_model({})["model"])

    @property
    def secrets(self) -> Secrets:
        """Those that club has come across, such as the stack's key, for whoever stores what was typed."""
        return self._context.secrets

    @property
    def preset(self) -> str:
        return self._preset

    @property
    def presets(self) -> list[str]:
        """The usual names. `budget-N` also works with any other number."""
        if self._target.client.is_gateway:
            prefix = f"{self.model}:"
            listed = [name.removeprefix(prefix) for name in self._target.client.model_names if name.startswith(prefix)]
            return [DEFAULT_PRESET, *listed]
        return list(dict.fromkeys([DEFAULT_PRESET, *grammar_paths(self._context.home), *presets.LISTED]))

    def use_preset(self, preset: str) -> None:
        """If this server cannot apply it, it raises, and the earlier preset stays."""
        name = preset.strip().lower()
        self._thinking = self._thinking_request(self._target, name)
        self._preset = name

    def say(self, text: str) -> AskResult:
        """The reply streams as `Generated` events. If it is interrupted, what came of its answer is kept."""
        if not text.strip():
            raise BadInput("usage", "The question is empty.", "Give some text.")
        self._follow_switch()
        answer: list[str] = []

        def show(piece: Piece) -> None:
            channel, written = piece
            if channel == "content":
                answer.append(written)
            self._context.progress.emit(Generated(channel, written))

        try:
            result = self._reply_within_context(text, show)
        except KeyboardInterrupt:
            if answer:
                self.turns.append(Turn(text, "".join(answer)))
            raise
        self.turns.append(Turn(text, result.content))
        return result

    def _reply_within_context(self, text: str, show: Callable[[Piece], None]) -> AskResult:
        """Forgets half of the turns at a time, so that the engine's prompt cache serves many before the next cut."""
        kept = self.turns
        while True:
            try:
                result = streamed_reply(self._target.client, self._thinking, self._body(kept, text), show)
                break
            except ServerError as error:
                if not says_prompt_too_long(str(error)):
                    raise
                if not kept:
                    hint = "Send less, lower --max-tokens, or switch with a larger `context`."
                    raise BadInput("prompt_too_long", "This message does not fit the model's context.", hint) from None
                kept = kept[(len(kept) + 1) // 2 :]
        if count := len(self.turns) - len(kept):
            self.turns = kept
            forgotten = "the oldest turn" if count == 1 else f"the {count} oldest turns"
            self._context.progress.warn(f"The context is full, so the model no longer sees {forgotten}.")
        return result

    def _body(self, turns: list[Turn], text: str) -> Json:
        """Earlier thinking is left out: it would fill the context, and show the model another preset's format."""
        system = self._thinking.mode.system if self.system is None else self.system
        messages = [{"role": "system", "content": system}] if system else []
        for turn in turns:
            messages += [{"role": "user", "content": turn.question}, {"role": "assistant", "content": turn.answer}]
        is_for_gateway = self._target.client.is_gateway and self._preset != DEFAULT_PRESET
        body = {
            "model": f"{self.model}:{self._preset}" if is_for_gateway else self.model,
            "messages": [*messages, {"role": "user", "content": text}],
            "max_tokens": self._options.max_tokens,
            "temperature": self._options.temperature,
        }
        return {key: value for key, value in body.items() if value is not None}

    def _follow_switch(self) -> None:
        """Only a new stack is probed again, since a probe can push the conversation out of the engine's cache."""
        if self._target.stack is None:
            return
        target = self._find_target()
        if target.stack and target.stack.container.id == self._target.stack.container.id:
            return
        self._target = target
        self._context.progress.note(f"The stack has changed, and {self.model} answers from now on.")
        self._thinking = self._thinking_request(target, DEFAULT_PRESET)
        preset = self._preset
        self._preset = DEFAULT_PRESET
        try:
            self.use_preset(preset)
        except BadInput as error:
            self._context.progress.warn(f"{error} The preset is now {DEFAULT_PRESET}.")

    def _find_target(self) -> Target:
        if self._server.url is None:
            self._start_if_idle()
        target = self._server.find(self._context)
        client = target.client
        # A gateway may list only variants that it has yet to start, and so name no engine.
        return Target(Client(client.url, client.api_key, GENERIC), None) if client.is_gateway else target

    def _start_if_idle(self) -> None:
        rig = self._context.session().read_stacks()
        stacks = [stack for stack in rig.existing(rig.select(self._server.stack)) if stack.spec.task == "chat"]
        if stacks and all(rig.state_of(stack.key).is_idle for stack in stacks):
            start(self._context, str(stacks[-1].port), SwitchOptions(queue=True), idle=True)

    def _thinking_request(self, target: Target, preset: str) -> ThinkingRequest:
        client = target.client
        if client.is_gateway:  # it applies the preset itself, and lists those that can apply
            is_budget = presets.without_grammar(preset) and f"budget-{presets.USUAL_BUDGET}" in self.presets
            if preset not in self.presets and not is_budget:
                raise self._unknown(preset)
            return ThinkingRequest(ThinkingMode(), client)
        mode = self._mode(preset)
        if (mode.think or mode.grammar or mode.budget) and not can_think(client, target.spec):
            message = f"{self.model} has no thinking that club can bound, so the preset {preset} cannot apply."
            raise BadInput("preset_not_passed", message, f"Use the preset {DEFAULT_PRESET}.")
        if mode.budget and target.spec.budget:
            message = f"This stack has a thinking budget of its own, of {target.spec.budget} tokens."
            raise BadInput("server_budget", message, f"Use the preset {presets.THINK} or {presets.NO_THINK}.")
        with grammar_errors(mode.grammar):
            ensure_safe(mode, client, target.spec.budget)
            thinking = ThinkingRequest(mode, client, target.spec.budget_message)
            thinking.fields  # noqa: B018 - converts the grammar now, while a fault in it changes nothing
        if thinking.caveat:
            self._context.progress.warn(f"{thinking.caveat.message} {thinking.caveat.hint}")
        return thinking

    def _mode(self, preset: str) -> ThinkingMode:
        if preset == DEFAULT_PRESET:
            return ThinkingMode()
        if mode := presets.without_grammar(preset):
            return mode
        if preset in grammar_paths(self._context.home):
            return ThinkingMode(grammar=load_grammar(self._context.home, preset))
        if preset == presets.THINK:
            return ThinkingMode(think=True)
        raise self._unknown(preset)

    def _unknown(self, preset: str) -> BadInput:
        message = f"{self.model} has no preset {shorten(preset)}."
        return BadInput("unknown_preset", message, suggest(preset, self.presets))
