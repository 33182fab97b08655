"""`club add`, with llama-swap's config."""

import re
import subprocess
from pathlib import Path
from textwrap import dedent, indent

import pytest
import yaml

from club.commands.sources.llama_swap.command_line import Command
from club.commands.sources.llama_swap.flags import LLAMA_SERVER

from support.architectures import WIDTH, write_model, write_projector
from support.hub import Hub
from support.other_tools import in_hub_cache, use_home
from support.servers import chat

CONFIG = """\
healthCheckTimeout: 900
globalTTL: 120
startPort: 7100
logLevel: debug
apiKeys: ["sk-0123456789abcdef", "${env.NOT_SET}"]
macros:
  server: >
    /opt/llama.cpp/bin/llama-server-b1234 --port ${PORT}
  length: 1024
  sized: --ctx-size ${length}
  folder: ${env.HOME}/models
x-shared: &shared
  unlisted: true
  ttl: 0
models:
  "Chat 1.5":
    description: For every day
    macros: {length: 2048}
    cmd: |
      # ${unknown} is only in a comment
      ${server} ${sized} \\
      -m ${folder}/chat.gguf -t 1 -ngl 999 -fa --jinja --temp=0.25
      -ctk q8_0 -ctv q8_0 --presence-penalty 1.5 --no-mmap --top-p 7
      --api-key ${env.SWAP_API_KEY}
    env: [GGML_CUDA_FORCE_MMQ=1, HF_TOKEN=t0ps3cret-value]
    ttl: 45
    aliases: [gpt-4o, "${MODEL_ID}-fast"]
    filters: {stripParams: temperature}
  sees:
    <<: *shared
    cmd: env CUDA_VISIBLE_DEVICES=1,0 ${server} --model models/chat.gguf --mmproj models/mmproj.gguf
  boxed:
    cmd: |
      docker run --name ${MODEL_ID} --init --rm -p ${PORT}:8080 -v /mnt/unplugged:/m:ro
      ghcr.io/ggml-org/llama.cpp:server-cuda --model '/m/big one.gguf' -ngl 20
    cmdStop: touch ran
  cached:
    cmd: llama-server -hf org/cached-GGUF
  remote:
    cmd: llama-server -hf org/m:Q8_0
  script:
    cmd: sh -c "touch ran"
  sneaky:
    cmd: llama-server -m models/chat.gguf ; touch ran $(touch ran)
  unset:
    cmd: llama-server -m ${env.NOT_SET}/m.gguf
routing:
  router:
    settings:
      groups:
        always: {persistent: true, members: [sees]}
hooks: {on_startup: {preload: [sees]}}
"""
CARDS = ("--card", "2x RTX 3090")


@pytest.fixture
def home(club, tmp_path, monkeypatch):
    home = use_home(club, tmp_path / "user", monkeypatch)
    content = write_model(home / "models/chat.gguf").read_bytes()
    write_projector(home / "models/mmproj.gguf", WIDTH)
    in_hub_cache(home / ".cache/huggingface/hub", "org/cached-GGUF", {"m-Q2_K.gguf": content, "m-Q4_K_M.gguf": content})
    with Hub({"m-Q8_0.gguf": content}).running() as hub:
        club.env |= {"HF_ENDPOINT": hub.url, "SWAP_API_KEY": "s3cret-in-a-variable"}
        yield home


def config(home, text, encoding="utf-8"):
    (home / "config.yaml").write_text(dedent(text), encoding, newline="\r\n")
    return home / "config.yaml"


def test_each_model_becomes_a_variant_and_the_rest_is_listed(club, home, tmp_path):
    ran = club.json("add", config(home, CONFIG, "utf-16"), *CARDS)
    files = {each["variant"]: Path(each["path"]).read_text() for each in ran.json["variants"]}
    assert list(files) == ["my/chat-1.5", "my/sees", "my/boxed", "my/cached", "my/remote", "my/sneaky"]

    def assert_has(variant, **wanted):
        shown = club.json("show", variant).json["settings"]
        assert {key: shown[key]["value"] for key in wanted} == wanted

    assert_has(
        "my/chat-1.5",
        weights=f"{home}/models/chat.gguf",
        served_names=["Chat 1.5", "gpt-4o", "Chat 1.5-fast"],
        idle=45,
        context=2048,
        temperature=0.25,
        kv_cache="q8_0",
        boot_timeout=900,
        vision=False,
        extra_args=["--presence-penalty", "1.5"],
    )
    assert_has("my/sees", idle=0, pin=True, port=7105, gpu=["1", "0"], cards=2, vision=True)
    assert_has("my/boxed", weights="/mnt/unplugged/big one.gguf", idle=120, reasoning=True)
    assert "There is no /mnt/unplugged/big one.gguf" in " ".join(ran.json["notes"])
    assert yaml.safe_load(files["my/cached"])["settings"]["weights"].endswith(f"{'a' * 40}/m-Q4_K_M.gguf")
    assert yaml.safe_load(files["my/remote"])["model"]["weights"][0]["repo"] == "org/m"
    skipped = {each["name"]: each["reason"] for each in ran.json["skipped"]}
    assert skipped.keys() == {
        *("script", "unset", "sees: unlisted", "boxed: cmdStop", "sneaky: the words after -m"),
        *(f"Chat 1.5: {key}" for key in ("filters", "--no-mmap", "top_p", "--api-key", "HF_TOKEN")),
        *("logLevel", "apiKeys", "x-shared", "routing", "hooks"),
    }
    assert "${env.NOT_SET} has no value" in skipped["unset"]
    assert not re.search("s3cret|sk-0123", ran.out + "".join(files.values()))
    assert not list(tmp_path.rglob("ran"))


def test_a_config_that_was_pasted_with_its_indentation_is_still_llama_swaps(club, home):
    pasted = home / "config.yaml"
    pasted.write_text(indent("models:\n  a:\n    cmd: llama-server -m models/chat.gguf\n", "    "))
    assert [each["variant"] for each in club.json("add", pasted).json["variants"]] == ["my/a"]


def test_variants_that_exist_are_replaced_only_by_force(club, home):
    path = config(home, "models:\n  A: {cmd: llama-server -m models/chat.gguf}\n  a: {cmd: llama-server -m x.gguf}")
    own = club.write("variants/swap/a.yaml", "extends: demo/mtp")
    ran = club("add", path, "--name", "swap")
    assert "There is a variant swap/a already" in ran.out
    assert "Added swap/a-2" in ran.out
    assert own.read_text() == "extends: demo/mtp"
    assert len(club.json("add", path, "--name", "swap", "--force").json["variants"]) == 2
    assert f"club add {path}" in club.json("switch", path, code=2).said


def test_models_that_run_beside_a_chat_model_get_ports_of_their_own(club, home):
    flags = {"embed": "--embeddings", "chat": "", "rerank": "--reranking"}
    models = "".join(f"\n  {name}: {{cmd: llama-server -m x.gguf {flag}}}" for name, flag in flags.items())
    for _ in range(2):
        assert "Next: club switch my/chat\n" in club("add", config(home, f"models:{models}"), "--force").out
    ports = [club.json("show", f"my/{name}").json["settings"]["port"]["value"] for name in flags]
    assert ports == [8100, 8020, 8101]


@pytest.mark.parametrize(
    ("flags", "offload", "skipped"),
    [
        ("-ngl 48 -ot exps=CPU", "auto", ["a: --override-tensor"]),
        ("-ngl 99 -ot exps=CPU --dry-penalty-last-n -1", "auto", ["a: --dry-penalty-last-n", "a: --override-tensor"]),
        ("--n-cpu-moe 99", 7, []),
    ],
)
def test_what_was_kept_in_ram_becomes_offload(club, home, flags, offload, skipped):
    ran = club.json("add", config(home, f"models:\n  a: {{cmd: llama-server -m models/chat.gguf {flags}}}"), *CARDS)
    settings = yaml.safe_load(Path(ran.json["path"]).read_text())["settings"]
    assert (settings["offload"], settings.get("extra_args")) == (offload, None)
    assert [each["name"] for each in ran.json["skipped"]] == skipped


DOUBLING = "".join(f"  m{step + 1}: ${{m{step}}}${{m{step}}}\n" for step in range(60))
MERGING = "".join(f"a{step + 1}: &a{step + 1} {{<<: [*a{step}, *a{step}]}}\n" for step in range(60))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("models:\n\ta: b", "line 2"),
        ("models: [a]", "Expected `object`"),
        ("models:", "It has no models"),
        ("models:\n  a: {cmd: [x]}", "Expected `str`"),
        ("models:\n  a: {cmd: llama-server -m 'x}", "quote"),
        ("models:\n  a: {cmd: llama-server --port 1}", "names no model"),
        ("models:\n  a: {cmd: CUDA_VISIBLE_DEVICES=0 llama-server -m models/chat.gguf -ts 1/1}", "config.yaml: "),
        ("models:\n  a: {cmd: docker run}", "neither llama-server nor vLLM"),
        (f"macros:\n  m0: x\n{DOUBLING}models:\n  a:\n    cmd: ${{m60}}", "over 65,536 characters"),
        (f"a0: &a0 {{cmd: x}}\n{MERGING}models: {{a: *a60}}", "It runs 'x'"),
        ("models: " + "[" * 600, "nested too deeply"),
        ('models: {a: "\\U99999999"}', "invalid character"),
        ('"\\ud800": a\nmodels:', "invalid character"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_config_gets_one_message(club, home, text, said):
    assert said in club.json("add", config(home, text), code=2).said
    assert not (club.home.config / "variants").exists()


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("-ngl 0 -c 0 -np -1", {"gpu": "none"}),
        ("--reranking --embeddings", {"task": "rerank"}),
        ("--embeddings --pooling cls", {"task": "embed", "pooling": "cls"}),
        ("-ngl 20", {"offload": "auto"}),
        ("-ngl 49 --n-cpu-moe 12", {"offload": "12"}),
        ("-ctk q8_0", {"kv_cache": "q8_0", "extra_args": ["--cache-type-v", "f16"]}),
        ("-md /d.gguf --draft-max 8", {"draft_model": "/d.gguf", "drafter": "model", "draft": "8"}),
        ("--draft-max 8", {}),
        (
            "--lora a --lora b",
            {
                "mounts": ["/a:/adapters/1.gguf", "/b:/adapters/2.gguf"],
                "extra_args": ["--lora", "/adapters/1.gguf,/adapters/2.gguf"],
            },
        ),
        ("-ts 3/1 --seed -1", {"tensor_split": ["3", "1"], "cards": "2", "extra_args": ["--seed", "-1"]}),
    ],
)
def test_flags_become_settings(flags, settings):
    command = Command.read(f"llama-server -m /m.gguf {flags}", [], Path("/"))
    assert (command.settings, command.left_out) == ({"weights": "/m.gguf"} | settings, {})


def test_vllm_is_read_too():
    line = "docker run --gpus '\"device=0,1\"' vllm/vllm-openai org/m --max_model_len 8192 -tp 2 --trust-remote-code"
    command = Command.read(line, [], Path("/"))
    assert (command.engine, command.repository) == ("vllm", "org/m")
    assert command.settings == {"context": "8192", "cards": "2", "gpu": "0,1"}
    assert list(command.left_out) == ["--trust-remote-code"]


def test_the_engine_knows_every_flag_that_is_passed_on(engine_program):
    said = subprocess.run([engine_program, "--help"], capture_output=True, text=True).stdout
    assert LLAMA_SERVER.passed_on - set(re.findall(r"-[\w-]+", said)) == set()


def test_a_carried_variant_boots_and_answers_to_its_alias(rig, tiny_model):
    flags = "-ngl 0 -t 1 -c 2048 --reasoning-budget 8 --cache-reuse 256"
    path = config(rig.folder, f"models:\n  tiny:\n    cmd: llama-server -m {tiny_model} {flags}\n    aliases: [other]")
    assert rig.switch(rig.json("add", path).json["variant"]).gates["serves"] == "pass"
    assert chat(rig.url, model="other").ok
    assert rig.json("status").json["stacks"][0]["context"] == 2048
