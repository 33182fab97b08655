"""Somebody's own compose file, and club-3090's recipes, under the same switch."""

import json
import shutil
from textwrap import dedent

import pytest
import requests
import yaml

from club.backend.labels import labels_for
from club.rig.compose import Compose
from club.settings.environment import Environment
from club.variants.render import render
from club.variants.resolve import Resolver

from support import current_engine
from support.current_engine import TESTED_IMAGE
from support.gateway import gateway
from support.hub import Hub
from support.nvml import uuid
from support.ports import reserve_port
from support.servers import chat

KEY = "k3y-that-must-not-be-stored"
ON_CARDS = """
    services:
      llm:
        image: {image}
        command: --model /m/q --served-model-name one two --tensor-parallel-size 2 --port 9000 --x "a $$b 1e3"
        ports: ["9100:9100", "8000:9000"]
        restart: always
        runtime: nvidia
        environment: [NVIDIA_VISIBLE_DEVICES=all, "HF_TOKEN=${{HF_TOKEN}}", "PROXY=http://me:pa55word@host", N=010]
        volumes: ["./models:/m:ro", "cache:/root/.cache"]
        deploy: {{resources: {{reservations: {{devices: [{{driver: nvidia, count: all, capabilities: [gpu]}}]}}}}}}
    volumes: {{cache: }}
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(text))
    return path


def own_file(rig, tiny_model, flags="", name="compose.yml"):
    folder = rig.folder / "mine"
    write(folder / ".env", f"MY_API_KEY={KEY}\n")
    shutil.copy(tiny_model, folder / "tiny.gguf")
    return write(
        folder / name,
        f"""
        services:
          llm:
            image: {TESTED_IMAGE}
            container_name: by-hand-{rig.port}
            restart: always
            command: -m /w/tiny.gguf --host 0.0.0.0 --port 7000 -t 1 -c 2048 --api-key ${{MY_API_KEY}} {flags}
            ports: ["{reserve_port()}:6000", "{rig.port}:7000"]
            volumes: [".:/w:ro", "./made-on-first-use:/cache"]
        """,
    )


def stored_text(rig):
    return "".join(path.read_text(errors="replace") for path in rig.home.state.parent.rglob("*") if path.is_file())


def test_a_hand_written_file_is_switched_to_and_rolled_back_from(rig, tiny_model, each_compose):
    rig.env["COMPOSE_BIN"] = each_compose
    path = own_file(rig, tiny_model, "--reasoning on --spec-type draft-mtp")
    (path.parent / ".env").chmod(0o600)
    before = path.read_bytes()
    ran = rig.json("switch", "./mine/compose.yml")
    assert ran.gates == dict.fromkeys(("serves", "parse", "fire", "mtp"), "pass")
    model = "/w/tiny.gguf" if current_engine.IS_TESTED else "tiny.gguf"  # what llama.cpp calls one with no alias
    assert (ran.json["variant"], ran.json["url"], ran.json["model"]) == ("compose/mine", rig.url, model)
    for change in (f"on 127.0.0.1:{rig.port}, not 0.0.0.0", "unless-stopped, not always", "not named by-hand"):
        assert change in ran.json["notes"][0]
    assert {port.address for port in rig.running()[0].ports} == {"127.0.0.1"}
    assert chat(rig.url).status_code == 401
    assert not rig.json("switch", path).json["changed"]

    broken = own_file(rig, tiny_model, "--nonsense", "broken.yml")
    assert rig.json("switch", broken, code=4).json["serving"] == ["compose/mine"]
    assert rig.states() == {"compose/mine": "serving"}
    assert "listening on" in rig("logs").out
    assert KEY not in stored_text(rig) + rig("render", path).out + rig("logs").out
    assert path.read_bytes() == before


def test_an_unknown_engine_gets_the_gates_that_need_no_grammar_and_the_gateway(rig, vllm_image):
    write(
        rig.folder / "other" / "server.py",
        """
        import json
        from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                reply = {"choices": [{"message": {"content": sent}}], "usage": {"completion_tokens": 3}}
                models = {"data": [{"id": "theirs", "owned_by": "sglang"}]}
                body = json.dumps(reply if sent else models).encode()
                self.send_response(200 if self.path.startswith("/v1/") else 404)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)
            do_GET = do_POST = answer

        ThreadingHTTPServer(("", 30000), Handler).serve_forever()
        """,
    )
    program = rig.runtime.api.inspect_image(vllm_image)["Config"]["Entrypoint"][0]
    service = {"image": vllm_image, "entrypoint": [program, "/app/server.py", "sglang"], "init": True}
    service |= {"ports": [f"{rig.port}:30000"], "volumes": [".:/app:ro"]}
    path = write(
        rig.folder / "other" / "compose.yaml", json.dumps({"services": {"it": service, "ui": {"image": "ui"}}})
    )
    assert "--set service=NAME" in rig.json("add", path, code=2).said
    added = rig.json("add", path.parent, "--set", "service=it").json
    assert (added["variant"], added["engine"]) == ("my/other", "openai")
    ran = rig.json("switch", "my/other")
    assert (ran.gates, ran.json["model"]) == ({"serves": "pass"}, "theirs")
    assert "ui will not be started" in ran.json["notes"][0]
    assert rig.json("ask", "Hi", "--grammar", "scratchpad", code=2).error["code"] == "no_grammar"
    with gateway(rig) as gate:
        reply = gate.chat("theirs:scratchpad")
        assert "cannot bound" in reply.headers["X-Club-Thinking"]
        assert "grammar" not in reply.json()["choices"][0]["message"]["content"]
        assert requests.get(f"{gate.url}/v1/models").json()["data"][0]["id"] == "theirs"


def test_cards_ports_volumes_and_secrets_are_rewritten(club, each_compose, nvml):
    nvml.cards(24000, 10, 24000)
    club.env |= {"COMPOSE_BIN": each_compose, "HF_TOKEN": "hf_abcdefgh", **nvml.env}
    path = write(club.folder / "rig" / "docker-compose.yml", ON_CARDS.format(image="vllm/vllm-openai:v0.35.0"))
    text = club("render", path).out
    document = yaml.safe_load(text)
    service = document["services"]["llm"]
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] == [uuid(0), uuid(2)]
    assert service["ports"] == ["127.0.0.1:8000:9000", "127.0.0.1:9100:9100/tcp"]
    assert service["command"][-1] == "a $$b 1e3"
    assert (set(service["environment"]), service["environment"]["N"]) == ({"HF_TOKEN", "PROXY", "N"}, "010")
    assert document["volumes"]["cache"]["name"] == "rig_cache"
    assert not any(secret in text for secret in ("hf_abcdefgh", "pa55word", "runtime"))
    shown = club.json("show", path).json
    assert (shown["engine"], shown["settings"]["cards"]["value"]) == ("vllm", 2)
    assert club.json("fit", path).json["verdict"] == "unknown"
    assert "by the file's own variables" in club.json("show", path, "--set", "context=8k", code=2).said


@pytest.mark.parametrize(
    ("service", "said"),
    [
        ("{build: .}", "`build` without `image`"),
        ("{image: a, network_mode: host}", "network_mode: host"),
        ("{image: a}", "which port"),
        ("{image: a, ports: [1]", "Compose cannot read"),
        ("{image: '${WANTED:?name it}'}", "name it"),
    ],
)
@pytest.mark.slow
def test_what_is_not_supported_is_refused_clearly(club, current_compose, service, said):
    path = write(club.folder / "compose.yml", f"services:\n  a: {service}")
    assert said in club.json("switch", path, code=2, env={"COMPOSE_BIN": current_compose}).said


def test_a_file_that_needs_a_newer_compose(club, each_compose):
    path = write(club.folder / "compose.yml", "services:\n  a: {image: vllm, ports: ['${A:-${B:-8001}}:8000']}")
    ran = club.json("show", path, code=None, env={"COMPOSE_BIN": each_compose})
    if Compose.find(each_compose).version.startswith("1."):
        assert ran.error["code"] == "compose_too_old"
    else:
        assert ran.json["settings"]["port"]["value"] == 8001


def catalog(cli):
    """A small catalog in club-3090's format."""
    root = cli.folder / "checkout"
    profiles = root / "scripts" / "lib" / "profiles"
    write(root / "scripts" / "switch.sh", "")
    row = {"model": "tiny", "weights_variant": "q8", "engine": "local", "tp": 1, "max_ctx": 2048, "status": "caveats"}
    row |= {"compose_path": "models/tiny/llama-cpp/compose/single/q8/base.yml", "status_note": "Only noise."}
    rows = {"llamacpp/tiny": row, "llamacpp/mtp": row, "llamacpp/old": row | {"status": "deprecated"}}
    write(profiles / "registry.yaml", yaml.dump({"schema": 1, "entries": rows}))
    write(profiles.with_name("profiles-local") / "registry.local.json", json.dumps({"local/own": row}))
    weights = {"local_subdir": "tiny-gguf/q8", "hf_repo": "org/tiny", "files": ["tiny.gguf"], "size_gb": 0.001}
    write(
        profiles / "models" / "tiny.yml", yaml.dump({"id": "tiny", "display_name": "Tiny", "weights": {"q8": weights}})
    )
    write(profiles / "engines" / "any.yml", "id: local\ntype: llama.cpp")
    write(root / "models" / "tiny" / "patches" / "chat.jinja", "{{ messages[0].content }}")
    write(
        root / row["compose_path"],
        f"""
        services:
          tiny:
            image: ${{LLAMACPP_IMAGE:-{TESTED_IMAGE}}}
            container_name: ${{ESTATE_CONTAINER:-llama-cpp-tiny}}
            restart: unless-stopped
            ports: ["${{BIND_HOST:-0.0.0.0}}:${{ESTATE_PORT:-${{PORT:-8099}}}}:8080"]
            volumes: ["${{MODEL_DIR:-../../../../../../models-cache}}:/models:ro", "../../../../patches:/patches:ro"]
            environment: ["HUGGING_FACE_HUB_TOKEN=${{HF_TOKEN:-}}"]
            command: >-
              --host 0.0.0.0 --port 8080 -m /models/tiny-gguf/q8/tiny.gguf -t 1 -c 2048
              --alias ${{ITS_OWN_NAME:-tiny}} --chat-template-file /patches/chat.jinja
        """,
    )
    cli.env |= {"CLUB3090_DIR": str(root), "XDG_CONFIG_HOME": str(cli.folder / "xdg")}
    return root


def test_recipes_are_listed_live_and_clubs_own_names_keep_their_meaning(club):
    assert "CLUB3090_DIR" in club.json("show", "club-3090:llamacpp/tiny", code=2).said
    root = catalog(club)
    recipes = club.json("list").json["recipes"]
    assert {each["name"]: each["status"] for each in recipes} == {
        f"club-3090:{slug}": "caveats" for slug in ("llamacpp/tiny", "llamacpp/mtp", "local/own")
    }
    assert "club-3090:local/own" in club("list").out
    assert club.json("show", "llamacpp/mtp").json["model"] == "Qwen3.6-27B"
    assert "llamacpp/tiny" in club.json("show", "club-3090:llamacpp/tinny", code=2).said
    write(root / "scripts/lib/profiles/registry.yaml", "entries: [")
    listed = club.json("list").json
    assert (listed["recipes"], len(listed["problems"]), len(listed["variants"]) > 10) == ([], 1, True)


def test_a_recipe_is_pulled_and_booted_and_survives_a_git_pull(rig, tiny_model):
    root = catalog(rig)
    write(root / ".env", "PORT=1\nITS_OWN_NAME=renamed\n")
    write(rig.folder / "xdg/club-3090/club3090.env", f"PORT={rig.port}\nMODEL_DIR={rig.folder}/store\n")
    write(rig.folder / "xdg/club-3090/secrets.env", f"HF_TOKEN={KEY}\n")
    assert "club pull club-3090:llamacpp/tiny" in rig.json("switch", "llamacpp/tiny", code=3).said
    with Hub({"tiny.gguf": tiny_model.read_bytes()}).running() as hub:
        hub.token = KEY
        rig.json("pull", "club-3090:llamacpp/tiny", env={"HF_ENDPOINT": hub.url})
    assert (rig.folder / "store/tiny-gguf/q8/tiny.gguf").is_file()
    ran = rig.json("switch", "llamacpp/tiny")
    assert (ran.json["variant"], ran.json["url"], ran.json["model"]) == ("club-3090:llamacpp/tiny", rig.url, "renamed")
    assert "Only noise." in ran.err
    assert "no effect" not in ran.err
    assert rig.running()[0].variables["HUGGING_FACE_HUB_TOKEN"] == KEY
    assert KEY not in stored_text(rig)
    [listed] = [each for each in rig.json("list").json["recipes"] if each["running"]]
    assert listed["downloaded"]

    write(root / "models/tiny/patches/chat.jinja", "{% broken")
    assert rig.json("switch", "llamacpp/tiny", code=4).json["serving"] == ["club-3090:llamacpp/tiny"]
    assert chat(rig.url).ok


@pytest.mark.slow
def test_a_secret_that_is_also_in_clubs_own_labels_needs_no_variable(club, current_compose):
    path = write(club.folder / "compose.yml", "services:\n  a: {image: vllm, ports: ['8001:8000']}")
    environment = Environment({"COMPOSE_BIN": current_compose})
    write(club.folder / ".env", "MY_KEY=serves")
    club.write("variants/own.yaml", f"compose: {path}")
    resolved = Resolver(club.home, environment).resolve("own")
    assert "CLUB_SECRET" not in render(resolved, club.home, (), labels_for(resolved, club.home, ()))
