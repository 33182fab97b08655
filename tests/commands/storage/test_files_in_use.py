"""`club rm` keeps what a container or another variant needs, however that is named."""

import json
from dataclasses import replace

import pytest

from club.errors import Refused
from club.pull.demo.images import ENGINE
from club.rig.containers import Mount

from support.downloads import gguf

SIDE = "side é/d, 1.gguf"


def why_kept(removal, path):
    [why] = [kept.why for kept in removal.kept if kept.name == str(path)]
    return why


def side_model(library):
    library.hub.files = {"d.gguf": gguf()}
    path = library.variant("side", SIDE, {"file": "d.gguf"})
    library.pull("side")
    return path


@pytest.mark.parametrize(
    "settings",
    [
        {"extra_args": ["-md", f"/models/{SIDE}"]},
        {"extra_args": [f"--lora-scaled=/models/other.gguf:1,/models/{SIDE}:0.5"]},
        {"extra_args": ["--speculative-config", json.dumps({"model": f"/models/{SIDE}", "method": "draft_model"})]},
        {"extra_args": ["-md", f"../models/./side é/../{SIDE}"]},
        {"extra_args": ["--models-dir", "/models"]},
        {"extra_args": ["-md", "/models/relative.gguf"]},
        {"extra_args": ["-md", "/models/absolute-in-the-container.gguf"]},
        {"extra_args": ["-md", "/models/split-00001-of-00002.gguf"]},
        {"env": {"LLAMA_ARG_MODEL_DRAFT": f"/models/{SIDE}"}},
    ],
    ids=lambda settings: json.dumps(settings)[15:60],
)
def test_a_file_that_only_an_argument_names_is_in_use(library, settings):
    side = side_model(library)
    (library.folder / "relative.gguf").symlink_to(SIDE)
    (library.folder / "absolute-in-the-container.gguf").symlink_to(f"/models/{SIDE}")
    (library.folder / "split-00002-of-00002.gguf").symlink_to(SIDE)
    library.pulled("main", "m.gguf")
    library.variant("main", "m.gguf", **settings)
    assert "shared with main" in why_kept(library.club.rm("side", yes=True), side)
    library.club.switch("main")
    library.variant("main", "m.gguf")
    assert "the stack main needs it" in why_kept(library.club.rm("side", yes=True), side)


def test_it_stays_in_use_for_as_long_as_a_rollback_would_start_that_stack(library):
    side = side_model(library)
    library.pulled("main", "m.gguf")
    library.club.switch("main", settings={"extra_args": ["-md", f"/models/{SIDE}"]})
    library.club.switch("main")
    assert "the stack main needs it" in why_kept(library.club.rm(side, yes=True), side)
    library.club.switch("main", settings={"context": 1024})
    library.club.rm("side", yes=True)
    assert not side.exists()


def test_the_rest_of_the_model_folder_can_be_deleted_under_a_running_stack(library):
    side = side_model(library)
    main = library.pulled("main", "m.gguf")
    library.club.switch("main")
    library.club.rm("side", "main", yes=True)
    assert list(library.folder.glob("**/*.gguf")) == [main]
    assert not side.exists()


@pytest.mark.parametrize("how", ["mounts", "configuration file"])
def test_a_stack_that_may_read_anything_in_a_mount_keeps_all_of_it(library, how):
    side = side_model(library)
    library.pulled("main", "m.gguf")
    settings = (
        {"mounts": f"{library.folder}:/extra"} if how == "mounts" else {"extra_args": "--config /etc/engine.yaml"}
    )
    library.club.switch("main", settings=settings)
    assert "the stack main needs it" in why_kept(library.club.rm(side, yes=True), side)


def change_container(library, **changes):
    [container] = library.memory.runtime.containers()
    library.memory.runtime.by_id[container.id] = replace(container, **changes)


@pytest.mark.parametrize(
    ("changes", "is_kept"),
    [
        ({"entrypoint": ("/start.sh",)}, True),
        ({"working_dir": "/models"}, True),
        ({"variables": {"SHELL": "/bin/bash", "NOTE": "models/" + "x" * 5000}}, False),
    ],
)
def test_a_template_of_the_users_may_hide_which_files_it_reads(library, changes, is_kept):
    side = side_model(library)
    library.pulled("main", "m.gguf")
    library.club.switch("main")
    change_container(library, **changes)
    library.club.rm("side", yes=True)
    assert side.exists() is is_kept


def test_a_container_that_mounts_the_hosts_root_needs_only_what_it_names(library):
    side = side_model(library)
    named = library.pulled("named", "m.gguf")
    library.memory.switch("any")
    command = ("--path.rootfs=/host", f"/host{named}")
    change_container(library, labels={}, mounts=(Mount("/", "/host"),), command=command)
    assert "`docker rm` removes that" in why_kept(library.club.rm("side", "named", yes=True), named)
    assert not side.exists()


def test_a_recipe_shares_its_own_weights_and_the_others_that_it_mentions(library, tmp_path, monkeypatch):
    paths = {name: library.pulled(name, f"{name}-gguf/m.gguf") for name in ("own", "drafter", "unused")}
    profiles = tmp_path / "checkout" / "scripts" / "lib" / "profiles"
    (profiles / "models").mkdir(parents=True)
    row = {"model": "m", "weights_variant": "own", "compose_path": "compose.yml"}
    (profiles / "registry.yaml").write_text(json.dumps({"entries": {"any/recipe": row}}))
    weights = {name: {"local_subdir": f"{name}-gguf"} for name in paths}
    (profiles / "models" / "m.yml").write_text(json.dumps({"weights": weights}))
    (tmp_path / "checkout" / "compose.yml").write_text("# or unused-gguf\ncommand: -md /models/drafter-gguf/m.gguf\n")
    (tmp_path / "checkout" / "scripts" / "switch.sh").touch()
    monkeypatch.setenv("CLUB3090_DIR", str(tmp_path / "checkout"))
    library.club.rm(*paths, yes=True)
    assert [name for name, path in paths.items() if path.exists()] == ["own", "drafter"]


def test_a_switch_that_comes_while_the_user_thinks_is_heeded(library):
    path = library.pulled("main", "m.gguf")
    removal = library.asking(lambda question: bool(library.club.switch("main"))).rm("main")
    assert "the stack main needs it" in why_kept(removal, path)
    assert path.exists()


@pytest.mark.parametrize("typo", ["settings: {wieghts: m.gguf}", "settings: [", "extends: nothing"])
def test_nothing_is_deleted_while_a_variant_cannot_be_read(library, typo):
    path = library.pulled("one", "m.gguf")
    broken = library.memory.home.config / "variants" / "two.yaml"
    broken.write_text(f"engine: llamacpp\n{typo}\n")
    for target in ("one", path):
        with pytest.raises(Refused, match=r"two\.yaml"):
            library.club.rm(target, yes=True)
    assert str(path) in [item.name for item in library.club.disk().items]
    broken.unlink()
    library.club.rm("one", yes=True)
    assert not path.exists()


def test_a_compose_file_that_names_its_model_relative_to_working_dir(rig, pulled):
    service = {
        "image": ENGINE.image,
        "working_dir": "/data",
        "volumes": [f"{pulled.parent}:/data:ro"],
        "ports": ["8080:8080"],
        "command": ["-m", pulled.name, "--host", "0.0.0.0", "-c", "512"],
    }
    (rig.folder / "compose.yaml").write_text(json.dumps({"services": {"engine": service}}))
    rig("add", rig.folder / "compose.yaml", "--name", "composed")
    assert "shared with composed" in rig("rm", "one", "two", "--yes").out
    rig.switch("composed")
    assert "the stack composed needs it" in rig("rm", pulled, "--yes").out
    assert pulled.exists()


def test_another_programs_container_that_mounts_the_folder_through_a_volume(rig, pulled):
    api = rig.runtime.api
    options = {"type": "none", "o": "bind", "device": str(pulled.parent)}
    volume = api.create_volume(f"club-{rig.home.label}-models", driver_opts=options)["Name"]
    cache = api.create_volume(f"club-{rig.home.label}-vllm-cache")["Name"]
    binds = [f"{volume}:/data:ro", f"{cache}:/cache"]
    name = f"not-a-stack-{rig.home.label}"
    api.create_container(ENGINE.image, name=name, host_config=api.create_host_config(binds=binds))
    try:
        said = rig("rm", "one", "two", cache, "--yes").out
    finally:
        rig.runtime.remove(name)
    for kept in (pulled, cache):
        assert f"Kept {kept}: the container {name} uses it" in said
    assert pulled.exists()
