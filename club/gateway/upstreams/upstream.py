"""A running stack, with what the gateway has found out about it."""

import time
from functools import lru_cache
from weakref import WeakKeyDictionary

from club.base.progress import Progress
from club.engines.client import Client, ServerError
from club.engines.think_detection import ModelThinking
from club.engines.think_format import USUAL
from club.errors import BadInput, ClubError
from club.gates.context import GateContext
from club.gates.on_request import gate_context_for
from club.gates.run import run_gates
from club.gateway.chat.target import Converted
from club.gateway.chat.template import ChatTemplate
from club.gateway.refusal import Refusal
from club.gateway.upstreams.slots import Slots
from club.gateway.upstreams.use import Use
from club.gbnf.dialect import GrammarError
from club.gbnf.lint import dead_ends
from club.stacks.spec import StackSpec
from club.thinking import plan_then_answer
from club.thinking.grammars import DEFAULT_GRAMMAR, GrammarFile, load_built_in
from club.thinking.request import ThinkingMode, ThinkingRequest

_KEPT_GRAMMARS = 32


class Upstream:
    def __init__(
        self,
        client: Client,
        spec: StackSpec,
        key: str = "",
        container_id: str = "",
        is_peer: bool = False,
        added_by_keep: bool = False,
    ) -> None:
        """Blocks."""
        self.key = key  # its stack's
        self.container_id = container_id
        self.is_peer = is_peer
        self.added_by_keep = added_by_keep
        self.client = client
        self.spec = spec
        self.engine = client.engine
        self.names = list(dict.fromkeys(filter(None, (spec.model, *client.model_names))))
        self.template = ChatTemplate(client)
        self.context = client.context
        self.use = Use(spec)
        generates = spec.task in ("chat", "complete")
        count = client.slot_count() if generates and not is_peer else None  # a peer may be several servers
        self.slots = Slots(count) if count else None
        self.fires: bool | None = None
        self.plans = False
        self.handover = plan_then_answer.USUAL_HANDOVER
        self.leaves_tags_in = False  # the engine may, because it does not know this model's format
        self.shows_tools = True
        self._ignores_budgets = False
        self.has_budget = bool(spec.budget)
        self.effort_levels: list[str] | None = None
        self.probed_at: float | None = None
        # A preset's file lives on, so no run of clients' grammars can push its conversion out.
        self.ready: WeakKeyDictionary[GrammarFile, Converted] = WeakKeyDictionary()
        self._converted = lru_cache(_KEPT_GRAMMARS)(self._convert)

    def name_for(self, asked: str) -> str:
        """As the engine spells it. `asked` is in lower case, and may be a variant or a name that nobody owns."""
        return next((name for name in self.names if name.lower() == asked), self.names[0])

    @property
    def takes_template_options(self) -> bool:
        """Blocks the first time."""
        return self.client.takes_template_options

    @property
    def takes_budgets(self) -> bool:
        """Blocks the first time."""
        return not self._ignores_budgets and (bool(self.fires) or self.client.takes_budgets)

    @property
    def thinking(self) -> ModelThinking:
        """Blocks the first time."""
        return self.client.template_thinking or ModelThinking()

    def probe(self) -> None:
        """Runs the fire gate, and tries plan-then-answer. Blocks."""
        try:
            if not self.engine.bounds_thinking:
                self.fires = False
                return
            context = gate_context_for(self.client, self.spec, load_built_in(DEFAULT_GRAMMAR))
            [result] = run_gates(context, ["fire"], Progress())
            fires = {"pass": True, "fail": False}.get(result.status) if self.client.is_healthy() else None
            self.has_budget = self.has_budget or (fires is False and context.has_budget)
            if fires:
                self._probe_further(context)
            self.fires = fires
        except ClubError:
            self.fires = None
        finally:
            self.probed_at = time.monotonic()

    def _probe_further(self, context: GateContext) -> None:
        """What the engine makes of this model's thinking, once grammars are known to reach it."""
        was_inline = context.bound_reply is not None and context.bound_reply.was_inline
        cannot_split = was_inline and plan_then_answer.cannot_split(self.client)
        self.leaves_tags_in = cannot_split if was_inline else self.thinking.format != USUAL
        if cannot_split or self.thinking.format.answer_opening:
            self._ignores_budgets = run_gates(context, ["budget"], Progress())[0].status == "fail"
        if self.engine.grammar_beside_tools:
            return
        handover = plan_then_answer.find_handover(self.client)
        self.shows_tools = handover is not None or plan_then_answer.shows_tools(self.client)
        self.plans = handover is not None
        self.handover = handover or self.handover

    def converted(self, file: GrammarFile) -> Converted:
        """In this engine's field and dialect. Blocks the first time."""
        try:
            return self.ready.get(file) or self.ready.setdefault(file, self._converted(file))
        except GrammarError as error:
            raise Refusal(400, "bad_grammar", f"{file.name}, {error} {error.findings[0].fix}", "grammar") from None
        except ServerError as error:
            raise Refusal(503, "engine_not_ready", f"{error} Try again.") from None
        except BadInput as error:
            raise Refusal(400, error.problem.code, f"{error} {error.problem.hint}", "grammar") from None

    def _convert(self, file: GrammarFile) -> Converted:
        if errors := [found for found in dead_ends(file.source) if found.severity == "error"]:
            raise GrammarError(*errors)
        mode = ThinkingMode(grammar=file)
        request = ThinkingRequest(mode, self.client)
        caveat = request.caveat.message if request.caveat else ""
        return Converted(request.fields, request.plan, mode.system, caveat, request.fields_beside_tools)
