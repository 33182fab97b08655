import json
import subprocess

import pytest
import yaml

from support.cli import sets
from support.nvml import uuid
from support.rendering import after, built_in_variants, command, service

AWKWARD = [
    *("$HOME", "${HOME}", "$$", "${", "end$", 'say "hi"', "it's", "back\\slash", "two\nlines\n", "tab\t", " spaces "),
    *("on", "no", "010", "0o17", "1e3", "0.90", "22:22", "~", "null", "", "#x", "a: b", "[x]", "{{ x }}", "- x", "*a"),
    *("café", "😀", "\x85", "\u2028", "\x1b[0m", "\ufeff"),
]


def test_bounded_thinking_has_the_flags_that_make_it_safe():
    arguments = command("vllm/bounded-thinking")
    assert service("vllm/bounded-thinking")["image"] == "vllm/vllm-openai:v0.35.0"
    assert arguments[0] == "/models/qwen3.6-27b-autoround-int4"
    assert after(arguments, "--structured-outputs-config.enable_in_reasoning") == "true"
    assert after(arguments, "--kv-cache-dtype") == "turboquant_3bit_nc"
    assert after(arguments, "--max-model-len") == "98304"
    assert json.loads(after(arguments, "--speculative-config")) == {"method": "mtp", "num_speculative_tokens": 3}
    assert json.loads(after(arguments, "--compilation-config")) == {"cudagraph_mode": "PIECEWISE"}
    assert {"--no-async-scheduling", "--no-enable-prefix-caching"} <= set(arguments)
    assert not {"--gpu-memory-utilization", "--structured-outputs-config"} & set(arguments)


def test_long_text_differs_only_in_thinking():
    bounded, plain = set(command("vllm/bounded-thinking")), set(command("vllm/long-text"))
    assert bounded - plain == {"--structured-outputs-config.enable_in_reasoning", "true", '{"enable_thinking":true}'}
    assert plain - bounded == {'{"enable_thinking":false}'}


@pytest.mark.parametrize(("variant", "reasoning"), [("llamacpp/mtp", "off"), ("llamacpp/bounded-thinking", "on")])
def test_llamacpp_arguments(variant, reasoning):
    wanted = {"-c": "200000", "-ub": "512", "--cache-type-v": "q4_0", "--spec-draft-n-max": "2", "-ngl": "99"}
    wanted |= {"--spec-type": "draft-mtp", "--reasoning": reasoning, "--port": "8080"}
    assert {flag: after(command(variant), flag) for flag in wanted} == wanted


@pytest.mark.parametrize("variant", ["vllm/long-text", "llamacpp/mtp"])
def test_draft_0_leaves_every_drafting_flag_out(variant):
    assert not [argument for argument in command(variant, draft=0) if "spec" in argument]


@pytest.mark.parametrize(("bind", "published"), [(None, "127.0.0.1"), ("0.0.0.0", "0.0.0.0"), ("::1", "[::1]")])
def test_the_port_is_on_loopback_unless_asked(bind, published):
    assert service("llamacpp/mtp", **({"bind": bind} if bind else {}))["ports"] == [f"{published}:8020:8080"]


def test_weights_outside_model_dir_get_their_own_mount():
    found = service("llamacpp/mtp", weights="/elsewhere/m.gguf")
    assert found["volumes"] == [{"type": "bind", "source": "/elsewhere", "target": "/weights", "read_only": True}]
    assert after(found["command"], "-m") == "/weights/m.gguf"


def devices(ran):
    return yaml.safe_load(ran.out)["services"]["engine"]["deploy"]["resources"]["reservations"]["devices"][0]


def test_cards_are_rendered_as_uuids_where_they_can_be_read(club, nvml):
    nvml.cards(1000, 24000)
    assert devices(club("render", "vllm/long-text", env=nvml.env))["device_ids"] == [uuid(1)]
    assert devices(club("render", "vllm/long-text", *sets(gpu=0), env=nvml.env))["device_ids"] == [uuid(0)]
    cdi = devices(club("render", "vllm/long-text", *sets(gpu_driver="cdi"), env=nvml.env))
    assert (cdi["driver"], cdi["device_ids"]) == ("cdi", [f"nvidia.com/gpu={uuid(1)}"])


def test_rendering_needs_no_driver(club, nvml):
    nvml.add("init 9")
    assert devices(club("render", "vllm/long-text", *sets(gpu=1), env=nvml.env))["device_ids"] == ["1"]


def test_render_replaces_its_own_file_but_nobody_elses(club):
    club("render", "demo/mtp", "-o", "out dir")
    club("render", "demo/chat", "-o", "out dir")
    path = club.folder / "out dir" / "compose.yaml"
    assert path.read_text() == club("render", "demo/chat").out
    path.write_text("mine")
    assert club.json("render", "demo/mtp", "-o", "out dir", code=2).error["code"] == "would_overwrite"
    assert path.read_text() == "mine"


def test_a_users_template_shadows_and_extends_the_built_in_one(club):
    template = '{% extends "built-in/llamacpp.yaml.j2" %}{% block service %}\n    cpuset: {{ s.port }}\n{% endblock %}'
    club.write("templates/llamacpp.yaml.j2", template)
    assert yaml.safe_load(club("render", "demo/mtp").out)["services"]["engine"]["cpuset"] == "8020"


@pytest.mark.parametrize(("body", "said"), [("\n{{ s.prot }}", "prot"), ("\n{% if %}", "xpected")])
def test_templates_are_strict(club, body, said):
    path = club.write("templates/llamacpp.yaml.j2", body.encode())
    ran = club.json("render", "demo/mtp", code=2)
    assert f"{path}, line 2" in ran.error["message"]
    assert said in ran.error["message"]


@pytest.mark.parametrize("variant", built_in_variants())
def test_compose_accepts_every_variant(club, each_compose, variant):
    club("render", variant, "-o", ".")
    checked = subprocess.run([each_compose, "config", "-q"], cwd=club.folder, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")


def test_any_value_reaches_the_container_as_text(rig, daemon, each_compose):
    folder = rig.folder / "modèles $HOME 'a' \"b\" #c"
    folder.mkdir()
    settings = {"extra_args": AWKWARD, "env": {f"V{n}": v for n, v in enumerate(AWKWARD)}, "model_dir": str(folder)}
    rig.write("variants/odd.yaml", yaml.safe_dump({"extends": "demo/mtp", "summary": "a\nb: $c", "settings": settings}))
    project = f"club-test-{rig.home.label}"
    rig("render", "odd", "-o", project)
    compose = {"cwd": rig.folder / project, "check": True, "capture_output": True}
    try:
        subprocess.run([each_compose, "up", "--no-start"], **compose)
        [container] = daemon.containers(f"com.docker.compose.project={project}")
    finally:
        subprocess.run([each_compose, "down"], **compose)
    assert list(container.command[-len(AWKWARD) :]) == AWKWARD
    assert [container.variables[f"V{n}"] for n in range(len(AWKWARD))] == AWKWARD
    assert container.bind_sources == (str(folder),)


def test_by_hand_a_missing_key_stops_compose_instead_of_opening_the_server(club, each_compose):
    club("render", "demo/mtp", "-o", ".", *sets(api_key="hunter22"))
    checked = subprocess.run([each_compose, "config"], cwd=club.folder, capture_output=True, text=True)
    assert checked.returncode != 0
    assert "LLAMA_API_KEY" in checked.stderr


def test_a_damaged_template_cache_changes_nothing(club, tmp_path):
    club.env["CLUB_CACHE"] = str(tmp_path / "cache")
    first = club("render", "vllm/dual").out
    compiled = list(tmp_path.glob("cache/templates-*/*"))
    for length, path in zip((20, 300), compiled, strict=True):
        path.write_bytes(path.read_bytes()[:length])
    assert club("render", "vllm/dual").out == first


@pytest.mark.parametrize(
    ("command", "unwanted"), [("--help", "yaml"), ("render demo/mtp", "docker"), ("list", "jinja2")]
)
def test_quick_commands_import_only_what_they_need(club, command, unwanted):
    imported = {
        line.rpartition("|")[2].strip()
        for line in club(*command.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}).err.splitlines()
    }
    assert "click" in imported
    assert unwanted not in imported


def test_the_file_is_utf_8_in_any_locale(club):
    club.write("config.yaml", "settings: {served_names: café}")
    assert '"café"' in club("render", "demo/mtp", env={"PYTHONIOENCODING": "ascii"}).out


def test_under_wsl2_the_engine_is_told_its_card(club, nvml):
    nvml.cards(1000, 24000)
    ran = club("render", "vllm/long-text", *sets(gpu_driver="cdi"), env=nvml.env | {"WSL_DISTRO_NAME": "Debian"})
    variables = yaml.safe_load(ran.out)["services"]["engine"]["environment"]
    assert variables.items() >= {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}.items()
    assert devices(ran)["device_ids"] == ["nvidia.com/gpu=all"]
