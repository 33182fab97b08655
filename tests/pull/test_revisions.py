"""Which revision of a repository a pull gets, and which of two copies of the weights."""

import json
from pathlib import Path

import pytest
import yaml

from club.errors import ClubError

from support.downloads import Library, gguf, index, safetensors
from support.hub import Hub

INDEX = "model.safetensors.index.json"
MISTRAL = {
    "config.json": b'{"model_type": "mistral"}',
    "params.json": b"{}",
    "tekken.json": b"{}",
    "consolidated.safetensors": safetensors(size=30_000),
    INDEX: index("model-1.safetensors", "model-2.safetensors"),
    "model-1.safetensors": safetensors(),
    "model-2.safetensors": safetensors(),
}
USUAL_COPY = {INDEX, "model-1.safetensors", "model-2.safetensors"}


@pytest.fixture
def library(memory, monkeypatch):
    with Hub({}).running() as hub:
        yield Library(memory, hub, monkeypatch)


def checkpoint(version):
    shards = {f"model-{part}.safetensors": safetensors(version, size=part * 300_000) for part in (1, 2)}
    return {"config.json": json.dumps({"version": version.decode()}).encode(), INDEX: index(*shards), **shards}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.suffix.startswith((".old", ".part"))}


def pull_until_the_second_shard(library, **options):
    library.hub.served = {"model-2.safetensors": None}
    with pytest.raises(ClubError, match="404"):
        library.pull("mine", **options)
    library.hub.served = {}


@pytest.mark.parametrize("source", [{}, {"revision": "a-branch"}])
def test_a_resumed_or_repeated_pull_keeps_to_the_first_revision(library, source):
    folder = library.variant("mine", "m", source)
    library.hub.files = checkpoint(b"first")
    pull_until_the_second_shard(library)
    library.hub.push(checkpoint(b"second"))
    library.pull("mine")
    assert contents(folder) == checkpoint(b"first")
    assert {file.status for file in library.pull("mine", verify=True).files} == {"present"}
    library.club.rm("mine", yes=True)
    library.pull("mine")
    assert contents(folder) == checkpoint(b"first")


def test_latest_moves_on_and_a_plain_pull_finishes_the_move(library):
    folder = library.pulled("mine", "m", checkpoint(b"first"))
    assert any("club pull mine --latest" in getattr(event, "text", "") for event in library.memory.events)
    library.hub.push(checkpoint(b"second"))
    pull_until_the_second_shard(library, latest=True)
    assert contents(folder) == checkpoint(b"first"), "what a switch would find meanwhile is one whole revision"
    library.hub.push(checkpoint(b"third"))
    library.hub.requests.clear()
    library.pull("mine")
    assert contents(folder) == checkpoint(b"second")
    assert "model-1.safetensors" not in dict(library.hub.downloads), "it had arrived before the interruption"
    library.hub.requests.clear()
    library.pull("mine")
    assert library.hub.requests == []
    library.club.rm("mine", yes=True)
    assert not folder.exists(), "the copies of the old revision are club's too"


def test_shards_that_the_new_revision_lacks_are_not_left_for_the_engine_to_load(library):
    folder = library.pulled("mine", "m", checkpoint(b"first"))
    library.hub.push({"config.json": b"{}", "model.safetensors": safetensors(b"second"), "__init__.py": b""})
    library.pull("mine", latest=True)
    assert contents(folder) == library.hub.files


def test_a_second_update_does_not_overwrite_the_users_file_that_the_first_set_aside(library):
    path = library.pulled("mine", "m.gguf")
    path.write_bytes(gguf(b"the user's"))
    for version in (b"second", b"third"):
        library.hub.push({"m.gguf": gguf(version)})
        library.pull("mine", latest=True)
    library.club.rm("mine", library.folder / "m.gguf.old2", yes=True)
    assert {each.name: each.read_bytes() for each in library.folder.iterdir()} == {"m.gguf.old": gguf(b"the user's")}


def test_a_pin_outranks_the_record(library):
    path = library.pulled("mine", "m.gguf")
    library.hub.push({"m.gguf": gguf(b"pinned")})
    library.variant("mine", "m.gguf", {"revision": library.hub.commit})
    library.pull("mine", verify=True)
    assert path.read_bytes() == gguf(b"pinned")


def test_a_mirror_that_names_no_commits_still_serves(library):
    library.hub.names_commits = False
    assert library.pulled("mine", "m.gguf").read_bytes() == gguf()
    assert any("may get other files" in getattr(event, "text", "") for event in library.memory.events)


def test_a_record_from_a_newer_club_is_left_alone(library):
    record = library.memory.home.state / "revisions.json"
    record.parent.mkdir(exist_ok=True)
    record.write_text('{"format": 2}')
    with pytest.raises(ClubError, match="newer club"):
        library.pulled("mine", "m.gguf")
    assert record.read_text() == '{"format": 2}'


@pytest.mark.parametrize(
    ("absent", "settings", "spare"),
    [
        (set(), {}, USUAL_COPY),
        ({"params.json"}, {}, {"consolidated.safetensors"}),
        (set(), {"extra_args": ["--load-format", "hf", "--config-format=hf"]}, {"consolidated.safetensors"}),
        (USUAL_COPY, {}, set()),
    ],
)
def test_only_the_copy_that_vllm_loads_is_downloaded(library, absent, settings, spare):
    library.hub.files = {name: content for name, content in MISTRAL.items() if name not in absent}
    folder = library.variant("mine", "m", **settings)
    library.pull("mine")
    assert contents(folder).keys() == MISTRAL.keys() - absent - spare


def test_a_copy_that_is_there_is_completed_and_the_other_not_fetched(library):
    library.hub.files = MISTRAL
    folder = library.variant("mine", "m")
    folder.mkdir()
    (folder / "model-1.safetensors").write_bytes(MISTRAL["model-1.safetensors"])
    library.pull("mine")
    assert contents(folder).keys() == MISTRAL.keys() - {"consolidated.safetensors"}


def test_of_two_copies_on_disk_the_one_that_vllm_loads_is_sized_and_checked(library):
    library.hub.files = MISTRAL
    folder = library.variant("mine", "m")
    folder.mkdir()
    for name in MISTRAL.keys() - {"model-2.safetensors"}:
        (folder / name).write_bytes(MISTRAL[name])
    [listed] = [each for each in library.club.list().variants if each.name == "mine"]
    assert (listed.downloaded, listed.size_bytes) == (True, len(MISTRAL["consolidated.safetensors"]))
    (folder / "model-2.safetensors").write_bytes(MISTRAL["model-2.safetensors"])
    (folder / "consolidated.safetensors").write_bytes(MISTRAL["consolidated.safetensors"][:-1])
    library.pull("mine")
    assert [name for name, _ in library.hub.downloads] == ["consolidated.safetensors"]


@pytest.mark.parametrize("shards", [1, 2])
def test_add_records_the_size_of_that_copy(club, shards):
    names = [f"consolidated-{part}.safetensors" for part in range(shards)]
    files = {name: content for name, content in MISTRAL.items() if name != "consolidated.safetensors"}
    with Hub(files | dict.fromkeys(names, b"x" * 700)).running() as hub:
        added = club.json("add", "org/m", "--card", "3090", env={"HF_ENDPOINT": hub.url}).json
    [weights] = yaml.safe_load(Path(added["path"]).read_text())["model"]["weights"]
    assert weights["size_bytes"] == 700 * shards


def test_a_clusters_pods_fetch_one_copy_of_the_recorded_revision(library):
    library.hub.files = MISTRAL
    library.variant("mine", "m", fetch_weights=True)
    first = library.club.render("mine", target="kubernetes").manifests
    assert f"/resolve/{library.hub.commit}/consolidated.safetensors" in first
    assert "model-1.safetensors" not in first
    library.hub.push(checkpoint(b"second"))
    assert library.club.render("mine", target="kubernetes").manifests == first


def test_an_embedders_pooling_comes_with_it_and_goes_with_it(library):
    modules = {"modules.json": b"[]", "1_Pooling/config.json": b'{"pooling_mode_mean_tokens": true}'}
    files = {"config.json": b"{}", "model.safetensors": safetensors(), **modules}
    folder = library.pulled("mine", "m", files | {"1_Pooling/../../out.json": b"{}"})
    assert {name: (folder / name).read_bytes() for name in files} == files
    assert [path.name for path in library.folder.iterdir()] == ["m"]
    (library.memory.home.config / "variants" / "mine.yaml").unlink()
    assert [item.name for item in library.club.disk().items if item.kind == "weights" and "/models/" in item.name] == [
        str(folder)
    ]
