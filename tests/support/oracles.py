"""Asks the real engines whether they take a grammar, and which texts it allows."""

import json
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import requests

from club.demo.tiny_mtp import byte_vocabulary, write_tiny_model

from support import vllm_real
from support.servers import serving
from support.tools import STANDINS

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
    """By default the stop token has no spelling, which xgrammar would also try as text."""
    command = [vllm_real.official() / "bin/python", STANDINS / "xgrammar_oracle.py", stop]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=vllm_real.environment(), **pipes) as process:

        def ask(grammar, texts):
            print(json.dumps([grammar, list(texts)]), file=process.stdin, flush=True)
            accepted = json.loads(process.stdout.readline())
            return None if accepted is None else set(accepted)

        yield ask
