import pytest

from support.rendering import built_in_variants, resolver

FIRST_VARIANTS = {
    *("vllm/bounded-thinking", "vllm/long-text", "llamacpp/mtp", "llamacpp/bounded-thinking"),
    *("demo/mtp", "demo/chat"),
}


def test_list_needs_neither_docker_nor_a_gpu(club):
    variants = {variant["name"]: variant for variant in club.json("list").json["variants"]}
    assert set(variants) >= FIRST_VARIANTS
    assert (variants["vllm/bounded-thinking"]["engine"], variants["vllm/bounded-thinking"]["context"]) == (
        "vllm",
        98304,
    )
    assert not variants["llamacpp/mtp"]["downloaded"]
    assert "vllm/bounded-thinking" in club("--list", program="switch").out


@pytest.mark.parametrize("name", built_in_variants())
def test_built_in_variants_resolve_without_a_warning(name):
    resolved = resolver().resolve(name)
    assert resolved.variant.summary
    assert resolved.files["weights"].known
    assert resolved.warnings == ()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("vllm/bounded-thinkng", "vllm/bounded-thinking"), ("long-text", "vllm/long-text"), ("../../etc", "club list")],
)
def test_a_mistyped_variant_gets_the_nearest_name(club, typed, meant):
    ran = club.json("show", typed, code=2)
    assert ran.error["code"] == "unknown_variant"
    assert meant in ran.error["hint"]


@pytest.mark.parametrize(
    ("body", "where", "help_text"),
    [
        ("extends: demo/mtp\nsumary: x", "line 2: sumary", "Did you mean summary?"),
        ("extends: demo/mtp\nsettings:\n  contxt: 4096", "line 3", "Did you mean context?"),
        ("extends: demo/mtp\nsettings:\n  context: lots", "line 3: context", "whole number"),
        ("extends: demo/mtp\nsettings:\n  context: [1]", "line 3: context", "single value"),
        ("extends: demo/mtp\nsettings:\n  kv_cache: q4_o", "line 3: kv_cache", "Did you mean q4_"),
        ("extends: demo/mtp\ngates: [serves, fier]", "line 2: gates.1", "Did you mean fire?"),
        ("extends: demo/mtp\nengine: lamacpp", "line 2: engine", "Did you mean llamacpp?"),
        ("extends: demo/mpt", "line 1: extends", "Did you mean demo/mtp?"),
        ("extends: demo/mtp\nmodel: qwen3.6-27", "line 2: model", "Did you mean qwen3.6-27b?"),
        ("extends: demo/mtp\nmodel: {name: x, max_contxt: 1}", "line 2: model.max_contxt", "max_context"),
        ("extends: demo/mtp\nsettings:\n  port: 1\n  Port: 2", "settings.Port", "Keep one"),
        ("extends: demo/mtp\nsettings:\n\tport: 1", "line 3", "not tabs"),
        ("extends: demo/mtp\nformat: 2", "line 2: format", "Upgrade"),
        ("summary: &a x\nnotice: *a", "line 2: notice", "Write the value out"),
        ("extends: demo/mtp\n---\nextends: demo/chat", "more than one document", "---"),
        ("engine: vllm", "`image` is missing", "Add it"),
        ("", "`engine` is missing", "extends"),
        ("- a\n- b", "key: value", "indentation"),
        pytest.param("a: " + "[" * 20 + "]" * 20, "nested more than", "Flatten", id="deep"),
        pytest.param("a: " + "[" * 100_000, "nest", "", id="bottomless"),
        pytest.param("#" * 300_000, "over the limit", "right file", id="large"),
    ],
)
def test_an_error_names_file_key_and_fix(club, body, where, help_text):
    path = club.write("variants/my/own.yaml", body)
    ran = club.json("show", "my/own", code=2)
    assert str(path) in ran.error["message"]
    assert where in ran.error["message"]
    assert help_text in ran.error["hint"]


def test_a_circle_of_variants_is_refused(club):
    club.write("variants/a.yaml", "extends: b")
    club.write("variants/b.yaml", "extends: a")
    assert "circle" in club.json("show", "a", code=2).said


def test_one_bad_file_spoils_no_other(club):
    club.write("variants/bad.yaml", "nonsense: 1")
    ran = club.json("list")
    assert {variant["name"] for variant in ran.json["variants"]} >= FIRST_VARIANTS
    assert "bad.yaml" in ran.json["problems"][0]["message"]
    assert "bad.yaml" in ran.err


def test_a_users_file_shadows_and_may_extend_the_built_in_one(club):
    club.write("variants/vllm/long-text.yaml", "extends: vllm/long-text\nsettings: {context: 4096}")
    assert club.json("show", "vllm/long-text").json["settings"]["context"]["value"] == 4096
    assert club.json("show", "vllm/bounded-thinking").json["settings"]["context"]["value"] == 98304


def test_scalars_stay_as_typed(club):
    club.write(
        "variants/x.yaml", "extends: demo/mtp\nsettings: {reasoning: off, served_names: [3.10, on, 010], port: 010}"
    )
    settings = club.json("show", "x").json["settings"]
    assert settings["served_names"]["value"] == ["3.10", "on", "010"]
    assert (settings["reasoning"]["value"], settings["port"]["value"]) == (False, 10)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_reads_the_same_however_it_was_saved(club, encoding):
    text = "Extends: Demo/MTP  \r\nsummary: café\r\n\r\nSettings:\r\n  Micro-Batch: 64 \r\n  reasoning: OFF"
    club.write("variants/Mine.YML", text.encode(encoding))
    settings = club.json("show", "MINE").json["settings"]
    assert (settings["micro_batch"]["value"], settings["reasoning"]["value"]) == (64, False)
    assert "café" in club("show", "mine").out


def test_a_summary_cannot_drive_the_terminal(club):
    club.write("variants/x.yaml", 'extends: demo/mtp\nsummary: "\\e[2Jgone"')
    out = club("list").out
    assert "\x1b" not in out
    assert r"\x1b[2Jgone" in out


def test_two_models_each_keep_their_variant_of_one_name(club):
    names = ("vllm/agent", "qwen3.6-27b/vllm/agent", "qwen3.8-27b/vllm/agent")
    assert [club.json("show", name).json["model"] for name in names] == ["Qwen3.6-27B", "Qwen3.6-27B", "Qwen3.8-27B"]
