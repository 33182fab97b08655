"""`club disk` and `club rm`."""

from support import current_engine
from support.architectures import write_model


def why_kept(ran, path):
    return next(kept["why"] for kept in ran.json["kept"] if kept["name"] == str(path))


def test_only_what_no_stack_and_no_other_variant_needs_is_deleted(rig, pulled):
    current_engine.use_demo_image(rig)  # it is one of the items
    items = {item["name"]: item for item in rig.json("disk").json["items"]}
    assert (items[str(pulled)]["bytes"], items[str(pulled)]["used_by"]) == (pulled.stat().st_size, ["one", "two"])
    assert items["club-demo-engine:b9222"]["bytes"] > 10**7
    assert "shared with two" in why_kept(rig.json("rm", "one", "--yes"), pulled)
    rig.switch("one")
    rig.switch("demo/mtp", "--no-wait")
    assert "the stack one needs it" in why_kept(rig.json("rm", pulled, "--yes"), pulled)
    rig("down", "--now")
    assert rig.json("rm", "one", "two", code=3).error["code"] == "not_confirmed"
    assert "Would delete" in rig("rm", "one", "two", "--dry-run").out
    assert pulled.exists()
    assert [item["name"] for item in rig.json("rm", "one", "two", "--yes").json["items"]] == [str(pulled)]
    assert not pulled.exists()


def test_a_file_that_club_did_not_download_goes_only_when_named(rig, pulled):
    write_model(pulled, "mixture of experts")
    assert "did not download" in why_kept(rig.json("rm", "one", "two", "--yes"), pulled)
    assert rig.json("rm", rig.folder / "source.gguf", "--yes", code=2).error["code"] == "unknown_variant"
    rig("rm", pulled, "--yes")
    assert (pulled.exists(), (rig.folder / "source.gguf").exists()) == (False, True)


def test_a_download_that_no_variant_uses_and_a_compile_cache(rig, pulled):
    for path in (rig.home.config / "variants").iterdir():
        path.unlink()
    volume = rig.runtime.api.create_volume(f"club-{rig.home.label}-vllm-cache")["Name"]
    items = {item["name"]: item for item in rig.json("disk").json["items"]}
    assert (items[str(pulled)]["used_by"], items[volume]["kind"]) == ([], "cache")
    rig("rm", volume, pulled, "--yes")
    assert not {volume, str(pulled)} & {item["name"] for item in rig.json("disk").json["items"]}


def test_a_measurement_that_docker_refuses_is_not_taken_for_a_missing_docker(rig, proxy):
    rig.runtime.api.create_volume(f"club-{rig.home.label}-vllm-cache")
    proxy.before = lambda call: setattr(proxy, "refuses_next", call == "GET /system/df")
    error = rig.json("disk", code=1).error
    assert error["code"] == "docker_refused"
    assert error["message"].endswith("measure its volumes: device or resource busy")
