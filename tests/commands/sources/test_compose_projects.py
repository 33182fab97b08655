"""club runs what `docker compose up` would run in the folder: the same files, project and volumes."""

import json
import secrets
import subprocess
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

import pytest
import yaml

from club.errors import ClubError
from club.local.plan import NewStack
from club.local.volumes import with_lasting_volumes
from club.rig.compose import PROJECT_LABEL, SERVICE_LABEL, Compose
from club.settings.environment import Environment
from club.stacks.spec import HOME_LABEL
from club.variants.render import render, secret_variables
from club.variants.resolve import Resolver

from support.current_engine import TESTED_IMAGE
from support.servers import chat

KEY = "k3y-that-must-not-be-stored"
_find_compose = cache(Compose.find)


@pytest.fixture(autouse=True)
def version_asked_once(monkeypatch):
    """Compose 1.29 takes as long to tell its version as to read a project."""
    monkeypatch.setattr(Compose, "find", _find_compose)


def write(folder, files):
    """A dictionary is the definition of the service `llm`, with any `top` beside `services`."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            service = {key: value for key, value in content.items() if key != "top"}
            content = json.dumps({"services": {"llm": service}, **content.get("top", {})})
        (folder / name).write_text(content)
    return folder


def base(name="base"):
    variables = {"FIRST": name, "HERE": "${PWD}", "FROM_DOT_ENV": "${FROM_DOT_ENV:-}"}
    service = {"image": "vllm", "environment": variables, "volumes": ["cache:/cache", "./models:/models"]}
    return service | {"top": {"volumes": {"cache": None}}}


def extra(name="extra"):
    return {"environment": {"SECOND": name}}


def by_hand(compose, folder, *arguments, env):
    """As typed in a shell in that folder."""
    variables = env | {"PWD": str(folder)}
    return subprocess.run([compose, *arguments], cwd=folder, env=variables, capture_output=True, check=True).stdout


def rendered(club, source, **env):
    return yaml.safe_load(club("render", source, env=env).out)


LAYOUTS = {
    "an override": ({"compose.yml": base(), "compose.override.yml": extra()}, {}, "compose.yml"),
    "two default names": (
        {"docker-compose.yml": base("one"), "compose.yaml": base("two"), "docker-compose.override.yaml": extra()},
        {},
        ".",
    ),
    "files named in .env": (
        {".env": "COMPOSE_FILE=sub/a.yml,b.yml\nCOMPOSE_PATH_SEPARATOR=,\nFROM_DOT_ENV=yes\n"}
        | {"sub/a.yml": base(), "b.yml": extra(), "compose.override.yml": extra("unused")},
        {},
        ".",
    ),
    "files named in the shell": (
        {".env": "COMPOSE_FILE=a.yml\n", "a.yml": base(), "b.yml": extra()},
        {"COMPOSE_FILE": "a.yml;b.yml", "COMPOSE_PATH_SEPARATOR": ";"},
        "a.yml",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_files_are_those_that_compose_reads(club, each_compose, layout):
    files, shell, typed = LAYOUTS[layout]
    folder = write(club.folder / "mine", files)
    theirs = yaml.safe_load(by_hand(each_compose, folder, "config", env=club.env | shell))["services"]["llm"]
    ours = rendered(club, folder / typed, COMPOSE_BIN=each_compose, **shell)["services"]["llm"]
    assert ours["environment"] == theirs["environment"]
    assert ours["environment"]["SECOND"] == "extra"
    [models] = [volume for volume in ours["volumes"] if isinstance(volume, str)]
    assert models.partition(":")[0] in str(theirs["volumes"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "override"),
    [
        ("compose.yaml", "compose.override.yaml"),
        ("docker-compose.yml", "docker-compose.override.yml"),  # Compose itself would prefer compose.yaml
        ("compose.override.yml", "compose.override.yml"),
        ("other.yml", None),
    ],
)
def test_a_named_file_gets_the_override_unless_it_needs_dash_f(club, current_compose, typed, override):
    files = {name: base(name) for name in ("compose.yaml", "docker-compose.yml", "other.yml")}
    folder = write(club.folder / "mine", files | {override or "compose.override.yml": extra()})
    variables = rendered(club, folder / typed, COMPOSE_BIN=current_compose)["services"]["llm"]["environment"]
    assert variables["FIRST"] == ("compose.yaml" if typed == override else typed)
    assert variables.get("SECOND") == (override and "extra")


@pytest.mark.slow
def test_a_default_file_that_compose_would_pass_over_is_refused(club, current_compose):
    folder = write(club.folder / "mine", {"compose.yml": base(), "safe.yml": base(), ".env": "COMPOSE_FILE=safe.yml"})
    ran = club.json("render", folder / "compose.yml", code=2, env={"COMPOSE_BIN": current_compose})
    assert "COMPOSE_FILE" in ran.said
    assert "safe.yml" in ran.said


@pytest.mark.slow
def test_a_saved_folder_follows_its_files_and_never_takes_its_parents(club, current_compose):
    club.env["COMPOSE_BIN"] = current_compose
    write(club.folder, {"compose.yml": base("parent")})
    folder = write(club.folder / "my.stack", {"compose.yml": base()})
    name = club.json("add", folder).json["variant"]
    assert name == "my/my.stack"
    write(folder, {"compose.override.yml": extra()})
    assert rendered(club, name)["services"]["llm"]["environment"]["SECOND"] == "extra"
    (folder / "compose.yml").unlink()
    assert "no compose file" in club.json("render", name, code=2).said


def test_an_old_compose_is_not_trusted_with_nested_defaults_in_an_override(club, each_compose):
    nested = {"environment": {"SECOND": "${A:-${B:-inner}}"}}
    folder = write(club.folder / "mine", {"compose.yml": base(), "compose.override.yml": nested})
    ran = club.json("render", folder, code=None, env={"COMPOSE_BIN": each_compose})
    if Compose.find(each_compose).version.startswith("1."):
        assert ran.error["code"] == "compose_too_old"
    else:
        assert "SECOND: inner" in ran.json["compose"]


def test_the_shell_outranks_dot_env_in_naming_the_project(club, each_compose):
    folder = write(club.folder / "mine", {"compose.yml": base(), ".env": "COMPOSE_PROJECT_NAME=ai"})
    document = rendered(club, folder, COMPOSE_BIN=each_compose, COMPOSE_PROJECT_NAME="other")
    assert document["volumes"]["cache"]["name"] == "other_cache"


@pytest.mark.slow
def test_an_override_names_the_project_and_profiles_choose_the_service(club, current_compose):
    services = {name: {"image": "vllm", "volumes": ["cache:/cache"], "profiles": [name]} for name in ("cpu", "gpu")}
    top = {"volumes": {"cache": None}}
    files = {"compose.yml": json.dumps({"services": services, **top}), "compose.override.yml": "name: named"}
    folder = write(club.folder / "mine", files | {".env": "COMPOSE_PROFILES=gpu"})
    document = rendered(club, folder, COMPOSE_BIN=current_compose)
    assert (list(document["services"]), document["volumes"]["cache"]["name"]) == (["gpu"], "named_cache")


def test_secrets_are_variables_wherever_they_stand(club, each_compose, monkeypatch):
    service = base() | {
        "command": ["--api-key", "first-key", "second-key", "--hf-token=${FROM_PARENT_TOKEN}"],
        "logging": {"driver": "splunk", "options": {"splunk-token": "log-token", "tag": "${FROM_PARENT_TOKEN}"}},
        "top": {"volumes": {"cache": {"driver_opts": {"type": "cifs", "o": "user=me,password=${NAS},vers=3"}}}},
    }
    dot_env = "COMPOSE_FILE=sub/a.yml\nFROM_PARENT_TOKEN=parent-token\nNAS=nas-pass"
    folder = write(club.folder / "mine", {"sub/a.yml": service, ".env": dot_env})
    club.write("variants/own.yaml", f"compose: {folder}")
    resolved = Resolver(club.home, Environment({"COMPOSE_BIN": each_compose})).resolve("own")
    text = render(resolved, club.home, ())
    planted = ("first-key", "second-key", "log-token", "parent-token", "nas-pass")
    assert [secret for secret in planted if secret in text] == []
    copy = write(club.folder / "copy", {"compose.yml": text})
    filled = yaml.safe_load(by_hand(each_compose, copy, "config", env=club.env | dict(secret_variables(resolved))))
    assert filled["volumes"]["cache"]["driver_opts"]["o"] == "user=me,password=nas-pass,vers=3"
    assert filled["services"]["llm"]["logging"]["options"] == {"splunk-token": "log-token", "tag": "parent-token"}
    assert filled["services"]["llm"]["command"][1:3] == ["first-key", "second-key"]


@pytest.fixture
def project(rig, daemon):
    """A project's name. Afterwards its containers go, with every volume that `project.volumes` has seen."""

    class Project:
        name = f"club-test-{secrets.token_hex(4)}"
        seen = set()  # noqa: RUF012

        def by_hand(self):
            return daemon.containers(f"{PROJECT_LABEL}={self.name}")

        def volumes(self, container):
            mounts = daemon.api.inspect_container(container.id)["Mounts"]
            found = {mount["Destination"]: mount["Name"] for mount in mounts if mount["Type"] == "volume"}
            self.seen.update(found.values())
            return found

    made = Project()
    yield made
    for container in (*rig.containers(), *made.by_hand()):
        made.volumes(container)
        daemon.remove(container.id)
    for volume in made.seen:
        with suppress(ClubError):
            daemon.remove_volume(volume)


def engine_service(rig, tiny_model, **more):
    service = {"image": TESTED_IMAGE, "network_mode": "bridge", "ports": [f"127.0.0.1:{rig.port}:8080"]}
    service["command"] = "-m /tiny.gguf --host 0.0.0.0 --port 8080 -t 1 -c 512"
    return service | more | {"volumes": [f"{tiny_model}:/tiny.gguf:ro", *more.get("volumes", ())]}


def existing_volumes(daemon):
    return {volume["Name"] for volume in daemon.api.volumes()["Volumes"] or ()}


def test_a_stack_has_the_key_and_the_volumes_that_it_had_by_hand(rig, daemon, project, tiny_model, each_compose):
    rig.env["COMPOSE_BIN"] = each_compose
    service = engine_service(rig, tiny_model, volumes=["cache:/named", "/anonymous"], top={"volumes": {"cache": None}})
    files = {"compose.yml": service, "compose.override.yml": {"environment": {"LLAMA_API_KEY": KEY}}}
    folder = write(rig.folder / "mine", files | {".env": f"COMPOSE_PROJECT_NAME={project.name}"})
    by_hand(each_compose, folder, "up", "--no-start", env=rig.env)
    theirs = project.volumes(*project.by_hand())

    ran = rig.json("switch", folder)
    assert project.volumes(*rig.running()) == theirs
    assert chat(rig.url).status_code == 401
    assert "compose.yml and compose.override.yml" in ran.json["notes"][0]
    daemon.api.remove_container(project.by_hand()[0].id)
    rig.json("down")
    assert set(theirs.values()) <= existing_volumes(daemon)


def test_anonymous_volumes_outlive_switches_and_down(rig, daemon, project, tiny_model):
    draft = daemon.api.create_container(TESTED_IMAGE, labels={PROJECT_LABEL: project.name})["Id"]
    image = daemon.api.commit(draft, project.name, changes=["VOLUME /of-the-image"])["Id"]
    daemon.remove(draft)
    rig.env["COMPOSE_PROJECT_NAME"] = project.name
    service = engine_service(rig, tiny_model, volumes=["/of-the-file"], image=project.name)
    folder = write(rig.folder / "mine", {"compose.yml": service})
    try:
        rig.json("switch", folder)
        first = project.volumes(*rig.running())
        assert set(first) == {"/of-the-file", "/of-the-image"}
        assert not rig.json("switch", folder).json["changed"]
        rig.json("down")
        assert set(first.values()) <= existing_volumes(daemon)
        rig.json("switch", folder)
        assert project.volumes(*rig.running()) == first
    finally:
        for container in rig.containers():
            daemon.remove(container.id)
        daemon.remove_image(image)


def test_removing_a_container_keeps_its_anonymous_volumes(daemon, project):
    labels = {PROJECT_LABEL: project.name}
    daemon.api.create_container(TESTED_IMAGE, labels=labels, volumes=["/data"])
    [container] = project.by_hand()
    volume = project.volumes(container)["/data"]
    daemon.remove(container.id)
    assert daemon.has_volume(volume)
    assert not daemon.has_volume(f"{project.name}-absent")


@pytest.mark.slow
def test_only_the_same_services_volume_is_taken_over(memory, current_compose, tmp_path):
    folder = write(tmp_path / "mine", {"compose.yml": {"image": "vllm", "volumes": ["/data"]}})
    (memory.home.config / "variants/own.yaml").write_text(f"compose: {folder}")
    new = NewStack(
        Resolver(memory.home, Environment({"COMPOSE_BIN": current_compose})).resolve("own"), None, None, None, False
    )
    of_club = {HOME_LABEL: memory.home.label, "club.variant": "own"}
    for labels, is_taken in (
        (of_club, True),  # as release 0.1.0 labelled it
        (of_club | {"club.variant": "renamed", "club.project": "mine"}, True),
        (of_club | {"club.project": "another"}, False),
        (of_club | {HOME_LABEL: "another"}, False),
        ({PROJECT_LABEL: "another"}, False),
        ({PROJECT_LABEL: "mine", "com.docker.compose.oneoff": "True"}, False),
    ):
        container = SimpleNamespace(labels=labels | {SERVICE_LABEL: "llm"}, volumes={"/data": "f" * 64}, started_at=1)
        memory.runtime.by_id = {"only": container}
        named = with_lasting_volumes(SimpleNamespace(runtime=memory.runtime, home=memory.home), new)
        [volume] = named.resolved.service.document["volumes"].values()
        assert (volume["name"] == "f" * 64) is is_taken, labels
