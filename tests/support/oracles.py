"""Asks the real engines whether they take a grammar, and which texts it allows."""

from contextlib import contextmanager
from dataclasses import replace

import requests

from benchmarks.masks import xgrammar
from club.pull.demo.tiny_mtp import byte_vocabulary, write_tiny_model

from support.servers import serving

_END = "!"


@contextmanager
def llama_oracle(program, folder, all_texts):
    """Each text, with an end mark, is one token of a made-up model, so one step's candidates are the whole verdict."""
    base = byte_vocabulary()
    marked = sorted({f"{_END}{text}{_END}" for text in all_texts})
    pieces = ["".join(base.pieces[byte] for byte in text.encode()) for text in marked]
    write_tiny_model(folder / "oracle.gguf", False, replace(base, pieces=[*base.pieces, *pieces]))

    def ask(grammar, texts):
        """None if the grammar is ignored."""
        # `root` moves aside by a plain substitution, which leaves every fault of the text in place.
        sent = f'root ::= "{_END}" inner "{_END}"\n' + grammar.replace("root", "inner")
        body = {"prompt": "a", "grammar": sent, "n_predict": 1, "cache_prompt": False, "temperature": 1e6}
        body |= {"samplers": ["temperature"], "n_probs": 10_000, "post_sampling_probs": True}
        # llama-server masks the whole vocabulary only when its first pick is illegal, so make that pick "z".
        # The second pick is then the bare mark, which leaves the grammar in a state that it can go on from.
        body["logit_bias"] = [[ord("z"), 1e9], [ord(_END), 3e7]]
        answer = requests.post(f"{url}/completion", json=body, timeout=10).json()
        if answer["content"] == "z":
            return None
        ids = {found["id"] - len(base.pieces) for found in answer["completion_probabilities"][0]["top_probs"]}
        return {marked[number][1:-1] for number in ids if number >= 0} & set(texts)

    with serving([program, "-m", folder / "oracle.gguf", "-np", "1", "-t", "1"]) as url:
        yield ask


@contextmanager
def xgrammar_oracle(stop=""):
    """One token a byte. By default the stop token has no spelling, which xgrammar would also try as text."""
    pieces = [*(bytes([byte]) for byte in range(256)), stop.encode()]
    compiler = xgrammar().GrammarCompiler(xgrammar().TokenizerInfo(pieces, stop_token_ids=[256]), max_threads=1)

    def accepts(compiled, text):
        matcher = xgrammar().GrammarMatcher(compiled)
        return all(matcher.accept_token(token) for token in (*text.encode(), 256))

    def ask(grammar, texts):
        """None if the grammar is refused."""
        try:
            compiled = compiler.compile_grammar(grammar)
        except (RuntimeError, UnicodeDecodeError):
            return None
        return {text for text in texts if accepts(compiled, text)}

    yield ask


def compile_structural_tag(tag):
    """Raises if xgrammar refuses it."""
    info = xgrammar().TokenizerInfo([bytes([byte]) for byte in range(256)])
    xgrammar().GrammarCompiler(info, max_threads=1).compile_structural_tag(tag)
