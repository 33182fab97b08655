"""Weights that exist and cannot load."""

import json
import shutil

import gguf as reference
import pytest
from hypothesis import given, strategies

from club.variants.file_checks import looks_downloaded, weights_problems
from club.weights import gguf
from club.weights.defects import defect

from support.rendering import command, resolver, service
from support.vllm_standin import write_weights

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:abc\nsize 17106773120\n"


def found(variant, **settings):
    return " ".join(f"{p.code}: {p.message} {p.hint}" for p in weights_problems(resolver(**settings).resolve(variant)))


def test_block_sizes_and_file_ends_agree_with_the_gguf_library(tiny_model, smol_model):
    assert {kind: reference.GGML_QUANT_SIZES[kind] for kind in gguf.BLOCKS} == gguf.BLOCKS
    for model in (tiny_model, smol_model):
        ends = [tensor.data_offset + tensor.n_bytes for tensor in reference.GGUFReader(model).tensors]
        assert gguf.read_header(model).least_bytes == max(ends)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda whole: b"", "is empty"),
        (lambda whole: POINTER, "Git LFS pointer"),
        (lambda whole: b"\n<!DOCTYPE html><title>Sign in</title>", "web page"),
        (lambda whole: b"PK\3\4" + whole, "not a GGUF"),
        (lambda whole: whole[:900], "cut off inside its header"),
        (lambda whole: whole[:-40], "cut off at"),
        (lambda whole: whole[:8] + b"\xff" * 16 + whole[24:], "is corrupt"),
    ],
)
def test_a_corrupt_gguf_is_named(tiny_model, tmp_path, spoil, said):
    (tmp_path / "m.gguf").write_bytes(spoil(tiny_model.read_bytes()))
    assert said in found("llamacpp/mtp", weights=tmp_path / "m.gguf")
    assert found("llamacpp/mtp", weights=tiny_model) == ""


@given(strategies.integers(4, 9000), strategies.binary(min_size=1, max_size=9), strategies.integers(0, 400_000))
def test_no_damage_to_a_header_is_an_exception(tiny_model, tmp_path, at, noise, length):
    whole = tiny_model.read_bytes()
    (tmp_path / "m.gguf").write_bytes((whole[:at] + noise + whole[at + len(noise) :])[:length])
    said = defect(tmp_path / "m.gguf", is_gguf=True)
    assert said is None or said.startswith("is ")


def test_weights_without_an_mtp_head_matter_only_for_drafting(headless_model):
    assert "--set draft=0" in found("llamacpp/mtp", weights=headless_model)
    assert found("llamacpp/mtp", weights=headless_model, draft=0) == ""


def test_every_part_and_the_projector_are_checked(tiny_model, tmp_path):
    first = shutil.copy(tiny_model, tmp_path / "m-00001-of-00002.gguf")
    assert "m-00002-of-00002.gguf" in found("llamacpp/mtp", weights=first)
    assert "The projector is missing" in found("llamacpp/mtp-vision", weights=tiny_model, model_dir=tmp_path)
    assert "chat template is missing" in found("llamacpp/mtp", weights=tiny_model, chat_template=tmp_path / "absent")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("model.safetensors", POINTER, "LFS pointer"),
        ("model.safetensors", b"\x40" + bytes(7) + b"{", "cut off inside"),
        ("model.safetensors", None, "no file"),
        ("config.json", b'{"a": ', "config.json is corrupt"),
        ("tokenizer.json", POINTER, "tokenizer.json is a Git LFS"),
        ("model.safetensors.index.json", json.dumps({"weight_map": {"a": "two.safetensors"}}).encode(), "two.safe"),
    ],
)
def test_a_corrupt_checkpoint_is_named(tmp_path, name, content, said):
    folder = write_weights(tmp_path)
    assert found("vllm/minimal", model_dir=tmp_path) == ""
    (folder / name).unlink() if content is None else (folder / name).write_bytes(content)
    assert said in found("vllm/minimal", model_dir=tmp_path)
    assert f"club pull vllm/minimal --set model_dir={tmp_path}" in found("vllm/minimal", model_dir=tmp_path)


def test_a_half_downloaded_checkpoint_is_not_listed_as_downloaded(tmp_path):
    for size_mib, is_downloaded in ((9000, False), (18100, True)):
        write_weights(tmp_path / str(size_mib), size_mib)
        resolved = resolver(model_dir=tmp_path / str(size_mib)).resolve("vllm/minimal")
        assert looks_downloaded(resolved.files["weights"]) is is_downloaded


def test_links_that_leave_the_mounted_folder_are_resolved(tiny_model, tmp_path):
    models = tmp_path / "models"
    snapshot = write_weights(tmp_path / "hub" / "snapshots")
    (snapshot / "model.safetensors").rename(tmp_path / "hub" / "blob")
    (snapshot / "model.safetensors").symlink_to("../../blob")
    models.mkdir()
    shutil.copy(tiny_model, models / "real.gguf")
    for name, target in {"near": "real.gguf", "out": tiny_model, "broken": "no", "folder": snapshot}.items():
        (models / name).symlink_to(target)

    def mounts(variant, name):
        assert found(variant, model_dir=models, weights=name) == ""
        volumes = service(variant, model_dir=models, weights=name)["volumes"]
        return {volume["target"]: volume["source"] for volume in volumes if volume["type"] == "bind"}

    assert "broken link" in found("llamacpp/mtp", model_dir=models, weights="broken")
    assert mounts("llamacpp/mtp", "near") == {"/models": str(models)}
    assert mounts("llamacpp/mtp", "out") == {"/linked-weights/out": str(tiny_model)}
    assert mounts("vllm/minimal", "folder") == {
        "/linked-weights/folder/config.json": str(snapshot / "config.json"),
        "/linked-weights/folder/model.safetensors": str(tmp_path / "hub" / "blob"),
        "/linked-weights/folder/tokenizer.json": str(snapshot / "tokenizer.json"),
    }
    assert command("vllm/minimal", model_dir=models, weights="folder")[0] == "/linked-weights/folder"
