"""What `pull` and `rm` do with other tools' files, and `rm --forget`."""

import hashlib
import shutil

import pytest

from club.errors import BadInput, Refused
from club.stacks.last_run import load_last_run

from support.downloads import gguf, safetensors
from support.memory_rig import VARIANT
from support.other_tools import fingerprint, in_hub_cache

CONTENT = gguf(b"the right one")
PLACES = {
    "Ollama": f".ollama/models/blobs/sha256-{hashlib.sha256(CONTENT).hexdigest()}",
    "LM Studio": ".lmstudio/models/other/repo/renamed.gguf",
    "Hugging Face": f".cache/huggingface/hub/models--org--m/blobs/{hashlib.sha256(CONTENT).hexdigest()}",
    "llama.cpp": ".cache/llama.cpp/org_m_m.gguf",
}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return tmp_path / "user"


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("tool", PLACES)
def test_the_same_file_is_linked_to_and_rm_deletes_only_the_link(library, home, tool):
    theirs = put(home / PLACES[tool], CONTENT)
    before = fingerprint(home)
    library.hub.files = {"m.gguf": CONTENT}
    weights = library.variant("one", "m/m.gguf")
    assert [(file.status, file.checksum) for file in library.pull("one").files] == [("linked", "verified")]
    assert (weights.resolve(), library.hub.downloads) == (theirs, [])
    assert library.pull("one", verify=True).files[0].status == "present"
    library.club.rm("one", yes=True)
    assert not weights.is_symlink()

    assert fingerprint(home) == before


@pytest.mark.parametrize("tool", PLACES)
def test_a_file_with_the_right_name_and_size_but_other_content_is_not_used(library, home, tool):
    put(home / PLACES[tool], gguf(b"another"))
    assert library.pulled("one", "m/m.gguf", {"m.gguf": CONTENT}).read_bytes() == CONTENT


def test_when_the_other_tool_is_gone_the_file_is_downloaded(library, home):
    put(home / PLACES["Ollama"], CONTENT)
    weights = library.pulled("one", "m/m.gguf", {"m.gguf": CONTENT})
    shutil.rmtree(home)
    assert library.pull("one").files[0].status == "downloaded"
    assert (weights.is_symlink(), home.exists()) == (False, False)


def test_a_newer_revision_never_writes_through_a_link(library, home):
    shards = {"a.safetensors": safetensors(b"a"), "b.safetensors": safetensors(b"b")}
    newer = shards | {"a.safetensors": safetensors(b"new a"), "b.safetensors": safetensors(b"new b")}
    cache = home / ".cache/huggingface/hub"
    in_hub_cache(cache, "org/m", shards | {"c.safetensors": newer["b.safetensors"]})
    before = fingerprint(home)
    folder = library.pulled("one", "m", shards | {"config.json": b"{}"})
    assert library.hub.downloads == [("config.json", 0)]
    library.hub.push(newer | {"config.json": b"{}"})
    assert {file.status for file in library.pull("one", latest=True).files} == {"present", "downloaded", "linked"}
    assert {name: (folder / name).read_bytes() for name in newer} == newer
    assert fingerprint(home) == before


@pytest.mark.parametrize("tool", PLACES)
def test_rm_keeps_another_tools_file_even_if_it_is_named(library, home, tool):
    theirs = put(home / PLACES[tool], CONTENT)
    library.variant("one", "m.gguf", weights=str(theirs))
    kept = {each.name: each.why for each in library.asking(lambda question: True).rm("one", theirs).kept}
    assert theirs.exists()
    assert f"{tool}'s folder" in kept[str(theirs)]


def test_forget_deletes_the_variant_with_its_downloads(library):
    weights = library.pulled("one", "m/m.gguf")
    file = library.memory.home.config / "variants/one.yaml"
    assert library.club.rm("one", forget=True, dry_run=True).forgotten == [file]
    with pytest.raises(Refused, match=r"one\.yaml"):
        library.club.rm("one", forget=True)
    assert (weights.exists(), file.exists()) == (True, True)
    assert library.club.rm("ONE", forget=True, yes=True).forgotten == [file]
    assert (weights.exists(), file.exists()) == (False, False)


def test_forget_waits_for_the_stack_and_then_leaves_no_trace(memory):
    memory.switch("plain", {"context": 4096}, save=True)
    with pytest.raises(Refused, match="current stack"):
        memory.club.rm(VARIANT, forget=True, yes=True)
    memory.club.down()
    assert load_last_run(memory.home, VARIANT)
    memory.club.rm(VARIANT, forget=True, yes=True)
    assert load_last_run(memory.home, VARIANT) is None
    assert VARIANT not in (memory.home.config / "saved.yaml").read_text()
    assert memory.weights.exists()  # club did not download it


def test_forget_takes_only_own_variants_that_nothing_extends(memory):
    folder = memory.home.config / "variants"
    (folder / "child.yaml").write_text(f"extends: {VARIANT}")
    (folder / "broken.yaml").write_text("engine: [")
    with pytest.raises(BadInput, match="not a variant file of yours"):
        memory.club.rm("llamacpp/mtp", forget=True, yes=True)
    with pytest.raises(BadInput, match="no variant"):
        memory.club.rm("chlid", forget=True, yes=True)
    with pytest.raises(Refused, match=f"child extends {VARIANT}"):
        memory.club.rm(VARIANT, forget=True, yes=True)
    memory.club.rm(VARIANT, "child", "broken", forget=True, yes=True)
    assert list(folder.rglob("*.yaml")) == []
