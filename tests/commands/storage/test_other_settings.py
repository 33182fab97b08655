"""Which files a variant uses does not depend on whether it could boot with the rig's settings."""

import json

import pytest

from club.errors import ClubError
from club.settings.environment import Environment
from club.variants.resolve import Resolver

from support.memory_rig import VARIANT


def write_variant(memory, name, **settings):
    folder = memory.home.config / "variants"
    variant = json.loads((folder / f"{VARIANT}.yaml").read_text())
    variant["settings"] |= settings
    (folder / f"{name}.yaml").write_text(json.dumps(variant))


def users_of_weights(memory):
    [item] = [item for item in memory.club.disk().items if item.name == str(memory.weights)]
    return item.used_by


@pytest.mark.parametrize(
    "variable", ["CUDA_VISIBLE_DEVICES=0", "CLUB_GPU=0", "CLUB_CONTEXT=32768", "CLUB_KV_CACHE=q8_0", "CLUB_SLOTS=many"]
)
def test_rm_works_under_a_variable_that_some_variants_cannot_boot_with(memory, monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    memory.club.rm(str(memory.weights), yes=True)
    assert not memory.weights.exists()


def test_a_variant_that_cannot_boot_still_uses_its_files_and_can_be_named(memory):
    (memory.home.config / "config.yaml").write_text("settings: {gpu: 0}")
    write_variant(memory, "test/dual", cards=2)
    with pytest.raises(ClubError, match="needs 2 cards"):
        memory.club.switch("test/dual")
    assert users_of_weights(memory) == ["test/dual", VARIANT]
    for target, other in ((VARIANT, "test/dual"), ("test/dual", VARIANT)):
        [kept] = [kept for kept in memory.club.rm(target, yes=True).kept if kept.name == str(memory.weights)]
        assert other in kept.why
    assert memory.weights.exists()


def test_rm_refuses_while_a_setting_that_names_files_cannot_be_read(memory):
    write_variant(memory, "test/broken", mounts="no-target")
    with pytest.raises(ClubError) as raised:
        memory.club.rm(str(memory.weights), yes=True)
    assert raised.value.problem.code == "unreadable_variant"
    assert memory.weights.exists()


def test_the_settings_that_are_left_out_change_no_variants_files_or_images(memory):
    resolver = Resolver(memory.home, Environment({}))
    for name in resolver.catalog.paths:
        whole = resolver.resolve(name)
        partial = resolver.for_files_only().resolve(name)
        assert partial.files == whole.files
        for key in ("image", "cpu_image", "mounts", "extra_args", "env"):
            assert getattr(partial.settings, key) == getattr(whole.settings, key)
