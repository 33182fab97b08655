"""Real vLLM on the CPU, with Qwen3.6's real vocabulary and chat template."""

import json
import shutil
from statistics import median

import pytest

from benchmarks import qwen
from club.engines.client import Client

from support.gateway import HELLO, TOOLS, gateway_for, message, thinking
from support.qwen import tekken_checkpoint, tiny_checkpoint
from support.rendering import built_in_variants, command, resolver
from support.servers import chat
from support.vllm_real import cpu_build, cpu_vllm

pytestmark = pytest.mark.vllm

MAIN = "vllm/bounded-thinking"
# What a CPU cannot vary. Variants that differ only in these share one boot.
ON_CPU = {
    "drafter": "ngram",
    "cudagraph_mode": "auto",
    "cards": 1,
    "vision": "off",
    "context": 8192,
    "kv_cache": "auto",
    "batch": 2048,
    "slots": 1,
    "long_prefill_threshold": "none",
}
DISTINCT = {tuple(command(name, **ON_CPU)): name for name in built_in_variants("vllm/")}.values()


def served(variant, **options):
    return cpu_vllm(command(variant, **ON_CPU), tiny_checkpoint(), **options)


@pytest.mark.parametrize("variant", DISTINCT)
def test_each_variant_passes_its_text_gates(club, variant):
    gates = set(resolver().resolve(variant).variant.gates) & {"serves", "parse", "fire", "mtp"}
    if "fire" not in gates:  # only a grammar makes random weights repeat themselves, as an n-gram drafter needs
        gates.discard("mtp")
    with served(variant) as url:
        ran = club.json("verify", "--url", url, "--gates", ",".join(gates))
    assert ran.gates == dict.fromkeys(gates, "pass")
    assert "WARNING" not in ran.err


def test_full_length_lines_a_schema_and_a_slow_grammar(club):
    """With -s, it prints the speeds of both forms."""

    def ask(*more):
        return club.json(
            "ask", "Plan a merge.", "--url", url, "--temperature", 0, "--grammar", "scratchpad", *more
        ).json

    with served(MAIN) as url:
        rounds = [[ask("--max-tokens", 200, *more) for more in ((), ("--as-published",))] for _ in range(5)]
        default, published = zip(*rounds, strict=True)
        first, second = default[0]["reasoning"].split("\n")[:2]
        assert first.startswith("PLAN: ")
        assert 120 < len(qwen.encode(first)) < 180, "the model never ends a line by itself, so the limit did"
        assert second.startswith(("NOTE: ", "VERDICT: "))
        speeds = [median(found["usage"]["tokens_per_second"] for found in form) for form in (default, published)]
        print(f"\nscratchpad {speeds[0]:.1f} tokens/s, as published {speeds[1]:.1f}: {speeds[0] / speeds[1]:.2f}x")

        schema = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 200}}, "required": ["city"]}
        found = ask("--line-limit", 12, "--schema", club.write("s.json", json.dumps(schema)))
        assert 0 < len(json.loads(found["content"])["city"]) <= 200

        slow = 'root ::= "PLAN: " ([^\\n<] | "<" [^/]){1,600} "\\n</think>\\n\\n" "ok"'
        ran = club.json("verify", "--url", url, "--gates", "parse,fire", "--grammar", club.write("slow.gbnf", slow))
        assert ran.gates == {"parse": "pass", "fire": "pass"}
        assert "is slow on this server" in ran.err


def test_an_older_xgrammar_gets_lines_without_a_limit_and_the_user_is_told(club):
    with served(MAIN, xgrammar="0.2.3") as url:
        ran = club.json("verify", "--url", url, "--gates", "parse,fire")
        assert ran.gates == {"parse": "pass", "fire": "pass"}
        assert "cannot limit a line in tokens" in ran.gate("fire")
        assert "is slow" not in ran.gate("fire")
        ran = club.json(
            "ask", "Plan a merge.", "--url", url, "--grammar", "scratchpad", "--max-tokens", 40, "--temperature", 0
        )
        assert ran.json["reasoning"].startswith("PLAN: ")
        assert "bounded only by max_tokens" in ran.err


def test_speed_and_live_figures(club):
    with served(MAIN) as url:
        run = club.json("speed", "--url", url, "--rounds", 1, "--tokens", 32, "--depths", 2048, "--streams", 2).json
        activity = Client(url).activity()
    assert [row["grammar"] for row in run["rows"][:4]] == [None, None, "scratchpad", "scratchpad"]
    assert all(row["prefill_tps"] > 0 < row["decode_tps"] for row in run["rows"])
    assert run["filled_context"] == pytest.approx(2048, rel=0.05)
    assert (activity.requests_running, activity.tokens_per_s > 0, activity.generated_tokens >= 32 * 10) == (
        0,
        True,
        True,
    )


def test_mistrals_tokenizer_takes_no_template_options_and_still_serves(club, tmp_path):
    """The tokenizer is the real one, from the package that vLLM reads it with."""
    [tekken] = cpu_build().glob("lib/*/site-packages/mistral_common/data/tekken_240911.json")
    model = tekken_checkpoint(tmp_path / "model", tekken)
    settings = {"draft": 0, "reasoning_parser": "none", "tool_parser": "none", "extra_args": "--tokenizer-mode mistral"}
    with cpu_vllm(command("vllm/long-text", **ON_CPU, **settings), model) as url:
        assert chat(url, model="qwen3.6-27b", chat_template_kwargs={"enable_thinking": False}).status_code == 400
        assert club.json("ask", "Hello", "--no-think", "--max-tokens", 4, "--url", url).json["usage"]
        with gateway_for(url, "vllm", tmp_path / "home") as front:
            assert front.chat("any:no-think", max_tokens=4).status_code == 200
            response = front.chat("any:budget-100", max_tokens=4)
            assert "no reasoning parser" in response.headers.get("X-Club-Thinking", ""), response.text


def test_a_model_whose_tags_are_special_tokens(club, tmp_path):
    """Gemma 4's template and vLLM's parsers for it."""
    model = shutil.copytree(tiny_checkpoint(), tmp_path / "model")
    (model / "chat_template.jinja").write_text(qwen.chat_template("gemma4"))
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    last = max(tokenizer["added_tokens"], key=lambda token: token["id"])
    tags = ("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|turn>", "<turn|>", "<|think|>", '<|"|>')
    for number, tag in enumerate((*tags, "<|tool_response>", "<tool_response|>"), last["id"] + 1):
        tokenizer["added_tokens"].append(last | {"id": number, "content": tag, "special": True})
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"draft": 0, "reasoning_parser": "gemma4", "tool_parser": "gemma4"}
    arguments = command(MAIN, **ON_CPU, **settings, think_tags="<|channel>thought <channel|>")
    with cpu_vllm(arguments, model) as url:
        assert Client(url).thinking.format.closing == "<channel|>"
        assert Client(url).raw_reply(HELLO, 4)
        assert set(club.json("verify", "--url", url, "--gates", "parse,fire").gates.values()) == {"pass"}
        schema = club.write("s.json", '{"enum": ["yes"]}')
        found = club.json("ask", "Well?", "--url", url, "--line-limit", 8, "--schema", schema, "--temperature", 0).json
        assert (found["reasoning"][:6], found["content"].strip()) == ("PLAN: ", '"yes"')
        with gateway_for(url, "vllm", tmp_path / "home") as front:
            for fields in ({}, {"tools": TOOLS}):
                response = front.chat("any:tagline", max_tokens=150, **fields)
                assert thinking(response) == "tagline"
                assert message(response)["reasoning"].startswith("Q=")
                assert "channel" not in message(response)["content"]
