"""Runs under vLLM's Python. For each line `[grammar, texts]`, prints the texts that xgrammar accepts, or null.

The one argument is the stop token's spelling.
"""

import json
import sys

import xgrammar

STOP = 256
compiler = xgrammar.GrammarCompiler(
    xgrammar.TokenizerInfo([*(bytes([byte]) for byte in range(256)), sys.argv[1].encode()], stop_token_ids=[STOP]),
    max_threads=1,
)


def accepts(compiled, text):
    matcher = xgrammar.GrammarMatcher(compiled)
    return all(matcher.accept_token(token) for token in (*text.encode(), STOP))


for line in sys.stdin:
    grammar, texts = json.loads(line)
    try:
        compiled = compiler.compile_grammar(grammar)
    except (RuntimeError, UnicodeDecodeError):
        print("null", flush=True)
    else:
        print(json.dumps([text for text in texts if accepts(compiled, text)]), flush=True)
