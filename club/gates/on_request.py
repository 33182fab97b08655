"""The gates for a grammar that club itself sends: converted for the engine, and with thinking turned on."""

from dataclasses import replace

import msgspec

from club.engines.client import Client
from club.gates.context import GateContext
from club.gbnf.emit import emit
from club.stacks.spec import StackSpec
from club.thinking.fitting import engine_form
from club.thinking.grammars import GrammarFile


def gate_context_for(client: Client, spec: StackSpec, file: GrammarFile) -> GateContext:
    """Raises GrammarError."""
    sent = (
        file
        if file.is_built_in
        else replace(file, text=emit(engine_form(file.source.grammar, client), client.engine.dialect))
    )
    unskipped = msgspec.structs.replace(spec, skip_gates="")
    return GateContext(
        client,
        unskipped,
        sent,
        grammar_chosen=True,
        asks_to_think=client.thinking.is_off_by_default,
        times_grammar=False,
    )
