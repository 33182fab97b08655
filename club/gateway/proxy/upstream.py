"""A running stack, with what the gateway has found out about it."""

import json
import time
from functools import lru_cache
from weakref import WeakKeyDictionary

from club.base.progress import Progress
from club.engines.base import Json
from club.engines.client import Client, ServerError
from club.errors import BadInput, ClubError
from club.gates.on_request import gate_context_for
from club.gates.run import run_gates
from club.gateway.chat.target import Converted
from club.gateway.refusal import Refusal
from club.gbnf.dialect import GrammarError
from club.gbnf.lint import dead_ends
from club.stacks.spec import StackSpec
from club.thinking.grammars import DEFAULT_GRAMMAR, GrammarFile, load_built_in
from club.thinking.request import ThinkingMode, ThinkingRequest
from club.thinking.schema import read_schema

_KEPT_GRAMMARS = 32


class Upstream:
    def __init__(self, client: Client, spec: StackSpec, key: str = "") -> None:
        self.key = key  # its stack's
        self.client = client
        self.spec = spec
        self.engine = client.engine
        self.names = list(dict.fromkeys(filter(None, (spec.model, *client.model_names))))
        self.context = client.context
        self.fires: bool | None = None  # whether a grammar reaches the thinking; None until that is known
        self.has_budget = bool(spec.budget)
        self.probed_at: float | None = None
        # A preset's file lives on, so no run of clients' grammars can push its conversion out.
        self.ready: WeakKeyDictionary[GrammarFile, Converted] = WeakKeyDictionary()
        self._converted = lru_cache(_KEPT_GRAMMARS)(self._convert)

    def probe(self) -> None:
        """Runs the fire gate. Blocks."""
        try:
            context = gate_context_for(self.client, self.spec, load_built_in(DEFAULT_GRAMMAR))
            [result] = run_gates(context, ["fire"], Progress())
            self.fires = {"pass": True, "fail": False}.get(result.status) if self.client.is_healthy() else None
            self.has_budget = self.has_budget or (self.fires is False and context.has_budget)
        except ClubError:
            self.fires = None
        finally:
            self.probed_at = time.monotonic()

    def converted(self, file: GrammarFile, schema: Json | None = None) -> Converted:
        """In this engine's field and dialect, with the schema as its answer. Blocks the first time."""
        try:
            if schema is not None:
                return self._converted(file, json.dumps(schema))
            return self.ready.get(file) or self.ready.setdefault(file, self._converted(file, None))
        except GrammarError as error:
            raise Refusal(400, "bad_grammar", f"{file.name}, {error} {error.findings[0].fix}", "grammar") from None
        except ServerError as error:
            raise Refusal(503, "engine_not_ready", f"{error} Try again.") from None
        except BadInput as error:
            raise Refusal(
                400, error.problem.code, f"{error} {error.problem.hint}", "response_format" if schema else "grammar"
            ) from None

    def _convert(self, file: GrammarFile, schema: str | None) -> Converted:
        if errors := [found for found in dead_ends(file.source) if found.severity == "error"]:
            raise GrammarError(*errors)
        mode = ThinkingMode(grammar=file, schema=read_schema(schema, "The schema") if schema else None)
        applied = ThinkingRequest(mode, self.client)
        return Converted(
            applied.fields, applied.thinks_first, mode.system, applied.caveat.message if applied.caveat else ""
        )
