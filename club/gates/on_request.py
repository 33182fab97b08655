"""The gates for a grammar that club itself sends: converted for the engine, and with thinking turned on."""

from dataclasses import replace

import msgspec

from club.engines.client import Client
from club.gates.context import Subject
from club.gbnf.emit import emit
from club.gbnf.nodes import CLOSE_TAG
from club.stacks.spec import Expectation
from club.thinking.grammars import GrammarFile
from club.thinking.request import as_run_by


def subject_for(client: Client, expected: Expectation, file: GrammarFile) -> Subject:
    """Raises GrammarError."""
    sent = (
        file
        if file.is_built_in
        else replace(file, text=emit(as_run_by(file.source.grammar, client), client.engine.dialect))
    )
    unskipped = msgspec.structs.replace(expected, skip_gates="")
    return Subject(
        client, unskipped, sent, grammar_chosen=True, asks_to_think=client.prompt_end == CLOSE_TAG, times_grammar=False
    )
