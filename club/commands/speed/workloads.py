"""The requests that are timed."""

from dataclasses import dataclass, field

from club.base.progress import Progress
from club.engines import GENERIC
from club.engines.base import Json
from club.engines.client import Client
from club.gates.context import nonce
from club.gates.on_request import gate_context_for
from club.gates.recall import LEAD, filler_of
from club.gates.run import run_gates
from club.stacks.spec import StackSpec
from club.thinking.grammars import DEFAULT_GRAMMAR, load_built_in
from club.thinking.request import ThinkingMode, ThinkingRequest

TASKS = {
    "prose": "write a long, vivid story about a lighthouse keeper who finds a map.",
    "code": "write a complete Python module for an LRU cache with expiry, and its tests.",
}
_TEMPLATE_TOKENS = 48


@dataclass(frozen=True)
class Workload:
    task: str
    grammar: str | None = None
    system: str = ""
    fields: Json = field(default_factory=dict)

    def request(self, client: Client, depth: int, tokens: int, password: str) -> Json:
        """About `depth` tokens long. It begins with a random word, so no cache holds it."""
        system = f"{nonce()}. {self.system}"
        opening = f"{LEAD} {password}.\n\n"
        question = f"\n\nFirst give the secret password. Then {TASKS[self.task]}"
        fixed = system + opening + question
        filler = filler_of(client, depth - len(client.tokens(fixed) or fixed[::3]) - _TEMPLATE_TOKENS)
        messages = [{"role": "system", "content": system}, {"role": "user", "content": opening + filler + question}]
        return {"messages": messages, "temperature": 0, "max_tokens": tokens, **self.fields}


def workloads_for(client: Client, spec: StackSpec) -> list[Workload]:
    """Under a grammar only where one fires, which also shows that it will not crash the server."""
    if client.engine is GENERIC:
        return [Workload(task) for task in TASKS]
    free = [Workload(task, fields={"ignore_eos": True, **client.thinking_fields(False)}) for task in TASKS]
    grammar = load_built_in(DEFAULT_GRAMMAR)
    [fire] = run_gates(gate_context_for(client, spec, grammar), ["fire"], Progress())
    if fire.status != "pass":
        return free
    mode = ThinkingMode(grammar=grammar)
    fields = ThinkingRequest(mode, client).fields  # llama.cpp refuses ignore_eos beside a grammar
    return [*free, *(Workload(task, grammar.name, mode.system or "", fields) for task in TASKS)]
