"""Bounded thinking on real llama-server, with real models' chat templates on tiny models with random weights.

`make test` runs a few. `make test-current` runs all of trl's and llama.cpp's, on the build that parses them all.
"""

import json
import re
from contextlib import contextmanager

import pytest

from club.engines import ENGINES
from club.engines.client import Client
from club.engines.think_format import TAG
from club.thinking.grammars import load_built_in
from club.variants.metadata.chat_template import read_template

from support import current_engine
from support.gateway import TOOLS, gateway_for, message, thinking
from support.servers import chat, serving
from support.think_templates import (
    LLAMACPP_THINKERS,
    SHOWN_BY_THE_MODEL,
    is_trl_thinker,
    trl_templates,
    write_model_for,
)

# The scratchpad, cut down to what a random model finishes. Its lines are the built-in ones.
BRIEF = (
    load_built_in("scratchpad")
    .rules_text.replace("{1,600}", "{1,9}")
    .replace("{0,15}", "{0,1}")
    .replace(r"[^\u0000]+", '"Done"')
)
PLAN = re.compile(r"PLAN: .+\n(NOTE: .+\n)?VERDICT: .+")
HIDE_THEIR_TAGS = ("Apertus-8B-Instruct", "upstage-Solar-Open-100B")
ENDS_IN_A_TAG = "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"  # llama.cpp's own copy; the makers' is among trl's
# They are not for a plain chat, or llama-server cannot load them.
LEFT_OUT = re.compile("tts|ASR|translategemma|firefunction|idefics|llava|smolvlm|olmo3_instruct$")


def _templates():
    """By name: the file, and whether its model thinks."""
    found = {name: (path, is_trl_thinker(name)) for name, path in trl_templates().items()}
    if not current_engine.IS_TESTED:
        return {name: found[name] for name in ("gemma4", "olmo3_think", "qwen3_instruct_2507_v2")}
    own = sorted((current_engine.source() / "models" / "templates").glob("*.jinja"))
    found |= {path.stem: (path, bool(LLAMACPP_THINKERS.search(path.stem))) for path in own}
    return {name: entry for name, entry in found.items() if not LEFT_OUT.search(name)}


TEMPLATES = _templates()


@contextmanager
def served(engine_program, folder, name):
    """Yields the URL and the model's pieces."""
    pieces = write_model_for(folder / "tiny.gguf", name, TEMPLATES[name][0].read_text())
    command = [engine_program, "-m", folder / "tiny.gguf", "--alias", "tiny", "-np", 1, "-c", 8192, "-t", 1]
    if name in SHOWN_BY_THE_MODEL:  # stands in for the trained model's habit
        command += ["--logit-bias", f"{pieces.index('<think>')}+100"]
    with serving([*command, "--reasoning", "on", "--no-warmup"]) as url:
        yield url, pieces


def streamed(response):
    assert response.ok, response.text
    lines = [line.removeprefix(b"data: ") for line in response.iter_lines() if line.startswith(b"data: {")]
    deltas = [choice["delta"] for line in lines for choice in json.loads(line)["choices"]]
    return {key: "".join(delta.get(key) or "" for delta in deltas) for key in ("reasoning_content", "content")}


@pytest.mark.parametrize(
    "name",
    [name for name, (_, thinks) in TEMPLATES.items() if thinks and name not in (*HIDE_THEIR_TAGS, ENDS_IN_A_TAG)],
)
def test_a_grammar_for_qwen_bounds_every_thinking_model(engine_program, tmp_path, name):
    (tmp_path / "config" / "grammars").mkdir(parents=True)
    (tmp_path / "config" / "grammars" / "brief.gbnf").write_text(BRIEF)
    with served(engine_program, tmp_path, name) as (url, pieces), gateway_for(url, "llamacpp", tmp_path) as front:
        marks = Client(url).thinking.format
        closings = [pieces.index(tag) for tag in TAG.findall(marks.closing)[:1] if tag in pieces]
        eager_to_close = {"logit_bias": {str(token): 200 for token in closings}, "max_tokens": 400}
        for read, fields in ((message, {}), (streamed, {"stream": True})):
            response = front.chat("tiny:brief", **eager_to_close, **fields)
            assert thinking(response) == "brief", "the fire gate has passed"
            reply = read(response)
            assert PLAN.fullmatch(reply["reasoning_content"].strip())
            assert reply["content"].strip() == "Done"

            no_habit = {"logit_bias": {str(pieces.index("<think>")): -200}} if name in SHOWN_BY_THE_MODEL else {}
            response = front.chat("tiny:brief", tools=TOOLS, max_tokens=160, **tool_fields(marks), **no_habit, **fields)
            assert thinking(response) == "brief"
            reply = read(response)
            assert PLAN.fullmatch(reply["reasoning_content"].strip())
            for leak in ("PLAN", *marks.tags, *TAG.findall(marks.answer_opening)):
                assert leak not in (reply["content"] or "")


def tool_fields(marks):
    """Random weights keep to a format with channels only where the engine makes them."""
    return {"tool_choice": "required"} if marks.answer_opening else {}


@pytest.mark.parametrize("name", [name for name, (_, thinks) in TEMPLATES.items() if not thinks])
def test_no_other_model_is_taken_for_a_thinker(engine_program, tmp_path, name):
    with served(engine_program, tmp_path, name) as (url, _):
        assert Client(url).thinking.thinks is False


@pytest.mark.current
@pytest.mark.parametrize("name", HIDE_THEIR_TAGS)
def test_a_model_whose_tags_the_engine_hides_is_told_so(club, engine_program, tmp_path, name):
    assert "takes its tags out" in read_template(TEMPLATES[name][0].read_text()).why_no_grammars(ENGINES["llamacpp"])
    with served(engine_program, tmp_path, name) as (url, _):
        ran = club.json("verify", "--url", url, "--gates", "fire", code=1)
    assert "nor shows its tags" in ran.gate("fire")


@pytest.mark.current
@pytest.mark.parametrize("name", [ENDS_IN_A_TAG])
def test_the_gate_fails_where_the_engine_ends_every_reply_with_a_tag(club, engine_program, tmp_path, name):
    end = "<｜end▁of▁sentence｜>"
    with served(engine_program, tmp_path, name) as (url, pieces):
        at_once = {"logit_bias": {str(pieces.index(end)): 100}, "chat_template_kwargs": {"enable_thinking": False}}
        assert message(chat(url, "Hi", **at_once))["content"] == end, "with no grammar too"
        assert club.json("verify", "--url", url, "--gates", "fire", code=1).gates == {"fire": "fail"}
