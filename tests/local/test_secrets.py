"""A marker goes into each place where a secret can enter. None may come out in a file, a result or a message."""

import json
import re
from contextlib import suppress
from dataclasses import replace

import pytest
import requests

from club import Club
from club.base.waiting import wait_until
from club.errors import BadInput, ClubError, RolledBack

from support.cli import sets
from support.hub import Hub
from support.memory_gateway import memory_gateway
from support.memory_rig import VARIANT

MARKER = "m4rk"
PROXY = f"HTTPS_PROXY=http://me:{MARKER}-proxy@proxy.example:3128"
ENTRIES = {
    "api_key": {"api_key": f"{MARKER}-api-key"},
    "a short api_key": {"api_key": MARKER},
    "a proxy's password": {"env": PROXY},
    "a short password": {"env": f"NAS_PASS={MARKER}"},
    "a flag's value": {"extra_args": f"--admin-token {MARKER}"},
    "a URL in an argument": {"extra_args": f"--store s3://me:{MARKER}-$tore@host"},
    "a token pasted by the shell": {"extra_args": f"--anything {MARKER}-from-the-shell"},
}
# An engine that prints all that it was given, and serves unless it is told to fail.
TALKATIVE_ENGINE = """
import json, os, sys
from http.server import BaseHTTPRequestHandler, HTTPServer
print("ValueError:", sys.argv, dict(os.environ), flush=True)
if "--fail" in sys.argv:
    sys.exit(1)

class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        choice = {"message": {"content": "Hi"}, "finish_reason": "stop"}
        reply = {"data": [{"id": "m"}], "model": "m", "choices": [choice], "usage": {"completion_tokens": 2}}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())
    do_GET = do_POST = answer

HTTPServer(("", 30000), Handler).serve_forever()
"""


def files_with_marker(folder):
    return [path for path in folder.rglob("*") if path.is_file() and MARKER.encode() in path.read_bytes()]


def open_to_others(state):
    """Apart from the copies that containers mount."""
    paths = [path for path in (state, *state.rglob("*")) if "files" not in path.relative_to(state).parts[:-1]]
    return [path for path in paths if path.stat().st_mode & 0o077]


@pytest.fixture
def talkative(memory, monkeypatch):
    """Variables are filled in as Compose does it, and every engine logs all that it was given."""
    runtime = memory.runtime
    create = runtime.create

    def create_filled_in(compose, file, secrets, *arguments, **options):
        def filled(text):
            return re.sub(r"\$\$|\$\{(\w+):\?[^}]*\}", lambda found: secrets[found[1]] if found[1] else "$", text)

        before = set(runtime.by_id)
        create(compose, file, secrets, *arguments, **options)
        for made in (runtime.by_id[key] for key in runtime.by_id.keys() - before):
            variables = {name: filled(value) for name, value in made.variables.items() if "CLUB_SECRET" not in name}
            runtime.by_id[made.id] = replace(made, command=tuple(map(filled, made.command)), variables=variables)

    def log(container, *_, **__):
        yield f"error: invalid argument: --nonsense\nerror in {container.command[-4:]} {container.variables}\n".encode()

    monkeypatch.setattr(runtime, "create", create_filled_in)
    monkeypatch.setattr(runtime, "log", log)
    return memory


def later_command(memory):
    club = Club(memory.home.state.parent)
    club._context.use(memory.runtime, memory.host)
    return club


@pytest.mark.parametrize("settings", ENTRIES.values(), ids=ENTRIES)
def test_a_secret_reaches_the_engine_and_nothing_else(talkative, monkeypatch, tmp_path, settings):
    memory = talkative
    monkeypatch.setenv("HF_TOKEN", f"{MARKER}-from-the-shell")
    club = memory.club
    shown = [club.show(VARIANT, settings=settings), club.render(VARIANT, settings=settings, output=tmp_path / "out")]
    shown.append(memory.switch("one", settings))
    with pytest.raises(RolledBack) as failed:
        memory.switch("two", settings | {"extra_args": f"{settings.get('extra_args', '')} --nonsense"})
    shown += [failed.value, vars(failed.value), memory.events]
    container = memory.runtime.serving_on(memory.port)
    [given] = settings.values()
    assert given in " ".join([*container.command, *map("=".join, container.variables.items())])

    monkeypatch.delenv("HF_TOKEN")
    log = list(later_command(memory).logs().lines)
    assert "(hidden)" in log[-1]
    shown += [log, later_command(memory).status(), later_command(memory).history()]
    with memory_gateway(memory) as gateway:
        pages = [requests.get(f"{gateway.url}/club/api/{page}") for page in ("status", "log", "variants")]
    shown += [page.json() for page in pages if page.raise_for_status() is None]
    assert [each for each in shown if MARKER in repr(each)] == []
    assert files_with_marker(tmp_path) == []
    assert open_to_others(memory.home.state) == []


def test_only_a_changed_password_makes_the_same_switch_a_change(talkative):
    talkative.switch("one", {"env": PROXY})
    assert not talkative.switch("one", {"env": PROXY}).changed
    assert talkative.switch("one", {"env": PROXY.replace(MARKER, "another")}).changed


@pytest.mark.parametrize("settings", [{"env": PROXY}, {"extra_args": f"--admin-token {MARKER}"}])
def test_a_setting_that_holds_a_secret_is_not_saved(memory, tmp_path, settings):
    commands = [
        lambda: memory.switch("one", settings, save=True),
        lambda: memory.club.add(memory.weights, settings=settings),
        lambda: memory.club.tune(VARIANT, tries=["batch=512"], settings=settings, save=True),
    ]
    for command in commands:
        with pytest.raises(BadInput, match="does not save") as refused:
            command()
        assert f"CLUB_{next(iter(settings)).upper()}" in refused.value.problem.hint
    assert memory.runtime.containers() == []
    assert files_with_marker(tmp_path) == []


def test_a_proxy_without_a_password_is_saved(memory):
    memory.switch("one", {"env": "HTTPS_PROXY=http://proxy.example:3128"}, save=True)
    assert memory.club.show(VARIANT).settings["env"].value == {"HTTPS_PROXY": "http://proxy.example:3128"}


def test_a_key_that_an_engine_repeats_in_an_error_is_hidden(memory, monkeypatch, tmp_path):
    answer = memory.runtime._answer

    def repeat_key(handler, body):
        return (500, {"error": f"no such user: {handler.headers['Authorization']}"}) if body else answer(handler, body)

    monkeypatch.setattr(memory.runtime, "_answer", repeat_key)
    with pytest.raises(ClubError, match=r"no such user: Bearer \(hidden\)") as failed:
        memory.switch("one", ENTRIES["api_key"])
    assert MARKER not in repr([vars(failed.value), memory.events])
    assert files_with_marker(tmp_path) == []


def test_a_benchmark_stores_no_secret_and_drops_one_as_it_resumes(talkative, tmp_path, monkeypatch):
    answer = talkative.runtime._answer
    chunk = {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}], "usage": {"completion_tokens": 2}}

    def streaming(handler, body):
        is_streamed = body and body.get("stream")
        return (200, f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n") if is_streamed else answer(handler, body)

    monkeypatch.setattr(talkative.runtime, "_answer", streaming)
    talkative.switch("one", ENTRIES["a flag's value"])
    problem = {"id": "double", "prompt": "Double it.", "entry_point": "double", "test": "assert double(2) == 4"}
    problems = tmp_path / "problems.jsonl"
    problems.write_text(json.dumps(problem))
    described = tmp_path / "run" / "run.json"

    def run():
        options = {"problems": [str(problems)], "arms": ["no-think"], "max_tokens": 8, "unsafe_on_host": True}
        return later_command(talkative).bench_run(described.parent, **options)

    assert MARKER not in repr(run().data())
    assert files_with_marker(tmp_path) == []
    described.write_text(described.read_text().replace("(hidden)", MARKER))
    assert MARKER not in repr(talkative.club.bench_report(described.parent).data())
    assert files_with_marker(tmp_path) == [described]
    run()
    assert files_with_marker(tmp_path) == []


def test_a_usage_error_repeats_no_key(club):
    ran = club("verify", "stack", "--api-key", f"{MARKER}-first-key", f"{MARKER}-second-key", code=2)
    assert "extra argument ((hidden))" in ran.err


def test_manifests_refuse_a_password(club):
    ran = club.json("render", "llamacpp/mtp", "--target", "kubernetes", *sets(env=PROXY), code=2)
    assert "holds a password" in ran.said
    assert MARKER not in ran.out + ran.err


def test_manifests_refuse_a_mirror_with_a_password(club):
    weights = {"path": "tiny.gguf", "repo": "example/tiny", "file": "tiny.gguf"}
    settings = {"image": "engine", "weights": "tiny.gguf", "served_names": "tiny", "fetch_weights": "on"}
    variant = {"engine": "llamacpp", "model": {"name": "tiny", "weights": [weights]}, "settings": settings}
    club.write("variants/own.yaml", json.dumps(variant))
    with Hub({"tiny.gguf": b"GGUF"}).running() as hub:
        mirror = {"HF_ENDPOINT": hub.url.replace("://", f"://me:{MARKER}@")}
        ran = club.json("render", "own", "--target", "kubernetes", env=mirror, code=2)
    assert "HF_ENDPOINT holds a password" in ran.said
    assert MARKER not in ran.out + ran.err


def test_a_unit_leaves_a_password_to_the_file_of_keys(club):
    unit = club("gateway", "--print-unit", env={"CLUB_ENV": PROXY}).out
    assert "# Put CLUB_ENV=... in" in unit
    assert MARKER not in unit
    assert "CLUB_ENV" in club.json("gateway", "--print-unit", "--on-demand", *sets(env=PROXY), code=2).said


def test_an_open_home_becomes_private_but_for_what_containers_mount(memory, tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text("{{ messages }}")
    template.chmod(0o644)
    memory.switch("one", {"chat_template": template}, save=True)
    with suppress(RolledBack):
        memory.switch("two", {"extra_args": "--nonsense"})
    state = memory.home.state
    saved = memory.home.config / "saved.yaml"
    [copy] = state.glob("stacks/*/files/*")
    assert copy.stat().st_mode & 0o777 == 0o644
    for path in (state, saved, *state.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    (state / "link").symlink_to(template)

    later_command(memory).status()
    assert open_to_others(state) == [state / "link"]
    assert [path.stat().st_mode & 0o777 for path in (saved, copy, template)] == [0o600, 0o644, 0o644]


def test_the_secrets_of_a_compose_file_reach_docker_and_nothing_else(rig, vllm_image):
    folder = rig.folder / "mine"
    folder.mkdir()
    (folder / "engine.py").write_text(TALKATIVE_ENGINE)
    (folder / "settings.ini").write_text(f"key = {MARKER}-second\n")
    (folder / ".env").write_text(f"NAS_PASSWORD={MARKER}-nas\nLOG_TOKEN={MARKER}-log\n")
    python = rig.runtime.api.inspect_image(vllm_image)["Config"]["Entrypoint"][0]
    volume = f"club-{rig.home.label}-share"
    share = {"type": "tmpfs", "device": "${NAS_PASSWORD}", "o": "size=1m"}  # tmpfs takes any device
    service = {
        "image": vllm_image,
        "entrypoint": [python, "/engine.py", "sglang", "--admin-token", f"{MARKER}-entry"],
        "command": ["--api-key", f"{MARKER}-first", f"{MARKER}-second", "--hub", "${HF_TOKEN}"],
        "environment": ["RENAMED=${OTHER_TOKEN}", PROXY],
        "logging": {"driver": "json-file", "options": {"tag": "${LOG_TOKEN}"}},
        "volumes": ["./engine.py:/engine.py:ro", "./settings.ini:/settings.ini:ro", "share:/share"],
        "ports": [f"{rig.port}:30000"],
        "user": "12345",
        "init": True,
    }
    volumes = {"share": {"name": volume, "driver_opts": share}}
    (folder / "compose.yaml").write_text(json.dumps({"services": {"it": service}, "volumes": volumes}))
    shell = {"HF_TOKEN": f"hf_{MARKER}_shell", "OTHER_TOKEN": f"{MARKER}-other"}

    shown = [rig("switch", folder, env=shell), rig("switch", folder, "--set", "extra_args=--fail", env=shell, code=4)]
    assert "ValueError" in shown[-1].err
    assert wait_until(lambda: "'--hub', '(hidden)'" in rig("logs").out, 30)
    shown += [rig("logs"), rig.json("switch", folder, env=shell)]
    assert shown[-1].json["changed"] is False
    assert [ran for ran in shown if MARKER in ran.out + ran.err] == []
    assert files_with_marker(rig.home.state.parent) == []
    assert open_to_others(rig.home.state) == []

    [container] = rig.running()
    assert container.command[1:] == (f"{MARKER}-first", f"{MARKER}-second", "--hub", shell["HF_TOKEN"])
    log_options = rig.runtime.api.inspect_container(container.id)["HostConfig"]["LogConfig"]["Config"]
    assert log_options["tag"] == f"{MARKER}-log"
    assert rig.runtime.api.inspect_volume(volume)["Options"]["device"] == f"{MARKER}-nas"
