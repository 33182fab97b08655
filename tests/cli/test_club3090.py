"""club-3090's command line, variables and files."""

import subprocess
import sys
from pathlib import Path

import pytest

from club.engines import ENGINES
from club.errors import BadInput
from club.settings.club3090 import SHARED
from club.settings.environment import Environment
from club.settings.values import Secret
from club.variants.resolve import Resolver

from support.nvml import IDLE_3090_MIB
from support.rendering import EMPTY_HOME, after, built_in_variants, resolver, service
from support.tools import needs_program


def resolve(variant, **variables):
    return Resolver(EMPTY_HOME, Environment(variables)).resolve(variant)


@pytest.fixture
def checkout(club):
    (club.folder / "scripts").mkdir()
    (club.folder / "scripts" / "switch.sh").touch()
    return club


def shown(club, variant, key):
    return club.json("show", variant).json["settings"][key]["value"]


@pytest.mark.parametrize(
    ("variant", "name", "value", "key", "expected"),
    [
        ("vllm/minimal", "MAX_MODEL_LEN", "4096", "context", 4096),
        ("vllm/minimal", "CTX_SIZE", "4096", "context", 32768),
        ("llamacpp/mtp", "CTX_SIZE", "4096", "context", 4096),
        ("vllm/minimal", "VLLM_ENFORCE_EAGER", "0", "eager", False),
        ("vllm/dual", "VLLM_ENFORCE_EAGER", "1", "eager", True),
        ("vllm/dual", "VLLM_ENFORCE_EAGER", "--enforce-eager", "eager", True),
        ("vllm/dual", "TOP_K", "-1", "top_k", 0),
        ("vllm/dual", "VLLM_API_KEY", "k", "api_key", Secret("k")),
        ("vllm/minimal", "SPEC_N", "3", "prefix_caching", False),
        ("vllm/dual", "CLUB3090_RESTART", "always", "restart", "unless-stopped"),
        ("vllm/dual", "SPEC", "off", "draft", 0),
        ("vllm/dual", "NVLINK_MODE", "force_on", "peer_to_peer", True),
        ("vllm/minimal", "PREFIX_CACHE_ARG", "--no-enable-prefix-caching", "prefix_caching", False),
        ("llamacpp/mtp", "CLUB3090_GPU", "1", "gpu", ("1",)),
        ("llamacpp/mtp", "NVIDIA_VISIBLE_DEVICES", "void", "gpu", ("auto",)),
        ("demo/mtp", "CUDA_VISIBLE_DEVICES", "1", "gpu", ("none",)),
        ("llamacpp/mtp", "CLUB3090_THINKING_QWEN3_6_27B", "on", "reasoning", True),
        ("llamacpp/mtp", "TEMP", "0.2", "temperature", 0.2),
        ("llamacpp/mtp", "BIND_HOST", "0.0.0.0", "bind", "0.0.0.0"),
        ("llamacpp/mtp", "CLUB3090_RESTART", "no", "restart", "no"),
    ],
)
def test_the_originals_variables_take_effect(variant, name, value, key, expected):
    assert getattr(resolve(variant, **{name: value}).settings, key) == expected


@pytest.mark.parametrize(("variant", "engine"), [("vllm/minimal", "vllm"), ("llamacpp/mtp", "llamacpp")])
def test_no_variable_is_passed_over_in_silence(variant, engine):
    for name in (*SHARED, *ENGINES[engine].club3090_variables):
        try:
            resolved = resolve(variant, **{name: "?"})
            said = " ".join([*resolved.warnings, *resolved.sources.values()])
        except BadInput as error:
            said = str(error)
        assert f"environment, {name}" in said


def test_a_temp_folder_is_no_temperature():
    resolved = resolve("llamacpp/mtp", TEMP="/tmp")
    assert (resolved.settings.temperature, "TEMP: this has no effect" in resolved.warnings[0]) == (0.6, True)


def test_reported_hazards_are_warned_of_left_out_or_refused():
    expandable = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    assert "run out of memory" in resolve("vllm/minimal", GPU_MEMORY_UTILIZATION="0.98").warnings[0]
    assert resolve("vllm/dual", **expandable).settings.env == tuple(expandable.items())
    assert resolve("vllm/dual", **expandable, WSL_DISTRO_NAME="Debian").settings.env == ()
    with pytest.raises(BadInput, match="crashes vLLM"):
        resolve("vllm/dual", **expandable, NVLINK_MODE="force_on")
    with pytest.raises(BadInput, match="cannot split 4 KV heads over 3"):
        resolve("vllm/dual", TP="3")
    with pytest.raises(BadInput, match="CUDA_VISIBLE_DEVICES"):
        resolve("vllm/minimal", CUDA_VISIBLE_DEVICES="MIG-1234")


@pytest.mark.parametrize("variant", built_in_variants("vllm/") + built_in_variants("llamacpp/"))
def test_images_are_pinned_and_no_card_mask_reaches_the_container(variant):
    found = service(variant, on_cards=("GPU-aa",))
    assert found["image"].rpartition(":")[2] in ("v0.35.0", "server-cuda-b12679")
    assert "VISIBLE_DEVICES" not in str(found)
    assert not resolver().resolve(variant).warnings


def test_ports_and_served_names_are_the_originals():
    names = ("vllm/minimal", "vllm/long-text-no-mtp", "vllm/dual", "vllm/dual4", "vllm/qwen-27b-multi-fast")
    assert [resolve(name).settings.port for name in names] == [8020, 8021, 8010, 8015, 8014]
    assert resolve("vllm/dual").settings.served_names == ("qwen3.6-27b", "qwen3.6-27b-autoround")
    assert after(service("vllm/dual4")["command"], "--tensor-parallel-size") == "4"


@pytest.mark.parametrize(
    ("cards", "name", "variant"),
    [
        (1, "vllm/default", "vllm/minimal"),
        (3, "vllm/default", "vllm/dual"),
        (4, "Qwen3.6-27B/default", "vllm/dual4"),
        (2, "llamacpp/default", "llamacpp/mtp"),
        (1, "vllm/dual/default", "vllm/dual"),
        (1, "vllm/multi4/default", "vllm/dual4"),
    ],
)
def test_default_names_go_by_the_number_of_cards(club, nvml, cards, name, variant):
    nvml.cards(*[IDLE_3090_MIB] * cards)
    ran = club.json("show", name, env=nvml.env)
    assert (ran.json["variant"], f"{name} is {variant}" in ran.err) == (variant, True)


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-8-sig", "utf-16"])
def test_a_default_is_pinned_and_cleared_and_the_file_stays_as_it_was(checkout, encoding):
    env_file, before = checkout.folder / ".env", "# mine\r\nPORT = 9000 # here\r\n".encode(encoding or "utf-8")
    if encoding:
        env_file.write_bytes(before)
    checkout("--set-default", "vllm/long-text", program="switch")
    assert checkout.json("show", "qwen3.6-27b/default").json["variant"] == "vllm/long-text"
    assert "pinned by" in checkout("--defaults", program="switch").out
    checkout("--clear-default", "qwen3.6-27b", program="switch")
    assert "pinned by" not in checkout("--defaults", program="switch").out
    assert env_file.read_bytes() == before if encoding else not env_file.exists()
    checkout("--set-default", "vllm/nope", program="switch", code=2)
    checkout("--clear-default", "nope", program="switch", code=2)


def test_a_checkouts_weights_and_both_env_files_are_found(checkout):
    (checkout.folder / "models-cache").mkdir()
    assert shown(checkout, "vllm/minimal", "model_dir") == str(checkout.folder / "models-cache")
    composes = checkout.folder / "models/qwen3.6-27b/vllm/compose"
    (composes / "single" / "autoround-int4").mkdir(parents=True)
    (composes / ".env").write_text("GPU_MEMORY_UTILIZATION=0.9\nPORT=1\n")
    (checkout.folder / "big").mkdir()
    (checkout.folder / ".env").write_text("PORT=2\nMODEL_DIR=../../../../../../big\n")
    found = [shown(checkout, "vllm/minimal", key) for key in ("gpu_memory_utilization", "port", "model_dir")]
    assert found == [0.9, 2, str(checkout.folder / "big")]


def test_nothing_in_an_env_file_is_passed_over_and_a_comment_may_be_in_any_code_page(checkout):
    lines = b"# caf\xe9\nPORT=9 # na\xefve\nMAX_MODEL_LENGTH=4096\nCLUB_HOME=/x\n"
    lines += b"HF_TOKEN=a\nCTX_SIZE=512\nMODEL_DIR=${BASE}/m\n"
    (checkout.folder / ".env").write_bytes(lines)
    checkout("--set-default", "demo/chat", program="switch")
    ran = checkout.json("show", "vllm/minimal")
    assert ran.json["settings"]["port"]["value"] == 9
    assert "MAX_MODEL_LENGTH: this has no effect. Did you mean MAX_MODEL_LEN?" in ran.err
    assert "MODEL_DIR: ${...} and curly quotes are taken as they are written" in ran.err
    assert (checkout.folder / ".env").read_bytes().startswith(lines)
    assert "smollm2-135m/default" in checkout("--defaults", program="switch").out
    for bad in (b"MODEL_DIR=/a\0\0\0\0b\n", rb'MODEL_DIR="C:\new\tm"'):
        (checkout.folder / ".env").write_bytes(bad)
        checkout("show", "vllm/minimal", code=2)


def test_the_other_flags_work_or_say_why_not(club):
    listed = club.json("list").json
    assert [club.json(*flags, program="switch").json for flags in (["--list-all"], ["--list", "--all"])] == [listed] * 2
    explained = club.json("--explain", "vllm/dual", program="switch", env={"CLUB3090_CARD": "2x 3090"}).json
    assert explained.keys() == {"ok", "slug", "registry", "card", "fit", "benchmarks"}
    assert (explained["fit"]["verdict"], explained["registry"]["vision"]) == ("fits", True)
    assert "8010" in club("--explain", "vllm/dual", program="switch").out
    assert "--owui has no effect" in club("--owui", "demo/mtp", program="switch", code=3).err
    assert "does not go with --down" in club.json("--down", "--dry-run", program="switch", code=2).said


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        (
            "bash",
            'eval "$(club completion bash)"; COMP_WORDS=(switch my/); COMP_CWORD=1'
            "; _switch_completion switch; echo $COMPREPLY",
        ),
        ("fish", "club completion fish | source; complete -C 'club fit my/'"),
        (
            "zsh",
            'compdef() { :; }; compadd() { echo ${(P)@[-1]}; }; eval "$(club completion zsh)"'
            "; words=(club show my/); CURRENT=3; _club_completion; true",
        ),
    ],
)
def test_real_shells_complete_a_users_variant(club, shell, script):
    club.write("variants/my/own.yaml", "extends: demo/mtp")
    env = club.env | {"PATH": f"{Path(sys.executable).parent}:{club.env['PATH']}", "HOME": str(club.folder)}
    ran = subprocess.run([needs_program(shell), "-c", script], env=env, capture_output=True, text=True, check=True)
    assert ran.stdout.split() == ["my/own"]


@pytest.mark.parametrize("variable", ["NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "CLUB3090_GPU", "CLUB_GPU"])
def test_a_default_goes_by_the_cards_that_were_named(club, nvml, variable):
    nvml.cards(*[IDLE_3090_MIB] * 4)
    for named, variant in (("1", "vllm/minimal"), ("1,3", "vllm/dual")):
        assert club.json("show", "vllm/default", env=nvml.env | {variable: named}).json["variant"] == variant
