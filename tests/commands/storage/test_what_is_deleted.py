"""`club rm` deletes only what club downloaded or the user chose file by file, and says what that freed."""

import json
import os
from pathlib import Path
from unittest import mock

import pytest

from club.errors import ClubError, Refused

from support.downloads import gguf, safetensors

CHECKPOINT = {"config.json": b"{}", "model.safetensors": safetensors()}


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def with_the_users_files(library):
    folder = library.pulled("mine", "m", CHECKPOINT)
    (folder / "lora").mkdir()
    (folder / "lora" / "adapter.safetensors").write_text("trained for a week")
    (folder / "config.json").write_text('{"edited": true}')
    return folder


@pytest.mark.parametrize("by_path", [True, False])
def test_the_users_files_in_a_model_folder_stay(library, by_path):
    folder = with_the_users_files(library)
    removal = library.club.rm(folder if by_path else "mine", yes=True)
    assert names_in(folder) == ["config.json", "lora/adapter.safetensors"]
    assert [item.bytes for item in removal.items] == [len(CHECKPOINT["model.safetensors"])]
    assert "did not download config.json, adapter.safetensors" in removal.kept[0].why
    library.club.rm(folder / "lora" / "adapter.safetensors", yes=True)
    assert list(folder.iterdir()) == [folder / "config.json"]


@pytest.mark.parametrize("agrees", [True, False])
def test_they_go_after_a_question_of_their_own_that_lists_each(library, agrees):
    folder = with_the_users_files(library)
    questions = []
    library.asking(lambda question: questions.append(question) or len(questions) == 1 or agrees).rm(folder)
    assert [[line.split()[-1] for line in question.splitlines()[:-1]] for question in questions] == [
        [f"{folder}/model.safetensors"],
        [f"{folder}/config.json", f"{folder}/lora/adapter.safetensors"],
    ]
    assert names_in(library.folder) == ([] if agrees else ["m/config.json", "m/lora/adapter.safetensors"])


def test_a_list_too_long_to_read_is_not_offered(library):
    folder = library.pulled("mine", "m", CHECKPOINT)
    for number in range(101):
        (folder / f"{number}.txt").touch()
    library.asking(lambda question: True).rm(folder)
    assert len(names_in(folder)) == 101


def test_a_file_that_changes_or_appears_while_the_user_thinks_stays(library):
    folder = with_the_users_files(library)

    def answer(question):
        if "did not download" in question:
            (folder / "config.json").write_text('{"edited": "again"}')
            (folder / "new.txt").touch()
        return True

    removal = library.asking(answer).rm(folder)
    assert names_in(folder) == ["config.json", "new.txt"]
    assert (f"{folder}/config.json", "it changed meanwhile") in [(kept.name, kept.why) for kept in removal.kept]


def test_no_part_of_a_split_file_goes_unless_each_is_named(library):
    first = library.variant("mine", "m-00001-of-00002.gguf")
    parts = [first, library.folder / "m-00002-of-00002.gguf"]
    for part in parts:
        part.write_bytes(gguf())
    assert library.club.rm(first, yes=True).items == []
    library.club.rm(*parts, yes=True)
    assert names_in(library.folder) == []


def test_another_programs_unfinished_download_stays(library):
    path = library.variant("mine", "m.gguf")
    part = Path(f"{path}.part")
    with part.open("wb") as writing:
        writing.write(b"begun")
        for target in ("mine", path, part):
            assert library.club.rm(target, yes=True).items == []
    assert library.asking(lambda question: True).rm("mine", path).items == [], "it may only have paused"
    library.club.rm(part, yes=True)
    assert not part.exists()


def test_clubs_own_unfinished_download_goes_unless_another_program_took_it_up(library):
    path = library.variant("mine", "m.gguf", download_timeout=1)
    part = Path(f"{path}.part")
    library.hub.files = {"m.gguf": gguf(size=1 << 20)}
    library.hub.listed_sizes = {"m.gguf": 2 << 20}  # so it ends early, and the second request is refused

    def interrupted_pull():
        library.hub.token = None
        library.memory.events.clear()
        with pytest.raises(ClubError, match="401"):
            library.pull("mine")

    emit = library.club._context.progress.emit

    def refuse_from_now_on(event):
        library.hub.token = library.hub.token or ("Downloading" in getattr(event, "text", "") and "another")
        emit(event)

    library.club._context.progress.emit = refuse_from_now_on
    interrupted_pull()
    assert [item.files for item in library.club.rm("mine", yes=True).items] == [[str(part)]]
    interrupted_pull()
    with part.open("ab") as writing:
        writing.write(b"more")
    assert library.club.rm("mine", yes=True).items == []


@pytest.mark.parametrize("linked", ["file", "folder", "each file"])
def test_links_into_hugging_faces_cache_free_nothing(library, tmp_path, linked):
    blobs = tmp_path / "hub" / "blobs"
    snapshot = tmp_path / "hub" / "snapshots" / "abc"
    for folder in (blobs, snapshot):
        folder.mkdir(parents=True)
    (blobs / "1").write_bytes(gguf())
    (snapshot / "m.gguf").symlink_to("../../blobs/1")
    link = library.variant("mine", "m.gguf" if linked == "file" else "m")
    if linked == "each file":
        link.mkdir()
    (link / "m.gguf" if linked == "each file" else link).symlink_to(snapshot if linked == "folder" else blobs / "1")
    [item] = library.asking(lambda question: True).rm(link).items
    assert item.bytes == 0
    assert item.linked_bytes == len(gguf())
    assert not os.path.lexists(link)
    assert (snapshot / "m.gguf").read_bytes() == gguf()


def test_hard_links_take_and_free_their_space_once(library):
    first = library.pulled("one", "1.gguf")
    alone = library.club.disk()
    library.variant("two", "2.gguf").hardlink_to(first)
    assert [item.bytes for item in library.club.rm("one", dry_run=True).items] == [0]
    assert library.club.disk().total_bytes == alone.total_bytes
    assert [item.bytes for item in library.club.rm(first, library.folder / "2.gguf", yes=True).items] == [
        len(gguf()),
        0,
    ]


def test_a_download_that_was_moved_and_linked_is_the_users(library, tmp_path):
    path = library.pulled("mine", "m.gguf")
    path.symlink_to(path.rename(tmp_path / "larger-disk.gguf"))
    assert library.club.rm("mine", yes=True).items == []


def test_the_first_releases_record_holds_and_outlasts_a_disk_that_is_not_mounted(library, tmp_path):
    disk = library.folder / "disk"
    path = library.variant("mine", "disk/m.gguf")
    disk.mkdir()
    path.write_bytes(gguf())
    record = {"format": 1, "files": {str(path): f"{path.stat().st_size} {path.stat().st_mtime_ns}"}, "images": []}
    library.memory.home.state.mkdir(exist_ok=True)
    (library.memory.home.state / "downloads.json").write_text(json.dumps(record))
    unmounted = disk.rename(tmp_path / "unmounted")
    library.pulled("other", "other.gguf")
    unmounted.rename(disk)
    library.club.rm("mine", yes=True)
    assert not path.exists()


def test_the_command_says_what_it_freed(library, club):
    path = library.pulled("mine", "m.gguf")
    link = library.variant("linked", "linked.gguf")
    link.symlink_to(library.memory.weights)
    os.truncate(library.memory.weights, 5_000_000)
    club.env |= {name: os.environ[name] for name in ("MODEL_DIR", "HF_ENDPOINT")}
    club.env["CLUB_HOME"] = str(library.folder.parent)
    with mock.patch("club.rig.docker.DockerRuntime", return_value=library.memory.runtime):
        assert "weights, linked" in club("disk").out
        said = club("rm", path, link, "--yes").out
    assert f"Deleted {path} (frees 20 kB)." in said
    assert f"Deleted {link} (frees 0 kB; 5 MB is linked to other files, which stay)." in said


def test_without_consent_nothing_goes(library):
    path = library.pulled("mine", "m.gguf")
    for club in (library.club, library.asking(lambda question: False)):
        with pytest.raises(Refused, match="Nothing was deleted"):
            club.rm("mine")
    assert path.exists()


def test_a_file_that_cannot_be_deleted_is_an_error_and_is_not_counted(library, monkeypatch):
    folder = library.pulled("mine", "m", CHECKPOINT)
    unlink = Path.unlink

    def unlink_unless_weights(path, **options):
        if path.suffix == ".safetensors":
            raise PermissionError(13, "Permission denied")
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", unlink_unless_weights)  # the tests may run as root, who can delete anything
    with pytest.raises(ClubError, match="safetensors could not be deleted: Permission denied") as failed:
        library.club.rm("mine", yes=True)
    assert [item["bytes"] for item in failed.value.details["items"]] == [len(b"{}")]
    assert names_in(folder) == ["model.safetensors"]
