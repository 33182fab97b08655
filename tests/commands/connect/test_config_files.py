"""Generated config files, laid out as people write them, keep every other key and every comment."""

import copy
import json
import re
from dataclasses import replace

import msgspec
import pytest
from hypothesis import given, settings, strategies as st

from club.commands.connect import config_files
from club.commands.connect.config_files import ConfigFile
from club.commands.connect.syntax import JSON, JSONC, TOML
from club.errors import BadInput

KEYS = {
    "model": "new",
    "size": 7,
    "providers": {"club": {"url": "u", "limits": {"in": 1}}},
    "profiles": {"a.b": {"x": 2}},
}
WORDS = ["a", "é 🙂", "// no", "/* no */", "# no", ",}", '"', "\\", "[x]\ny = 1", "C:\\users\\x"]
scalars = st.sampled_from([*WORDS, True, 1, -0.5, [], [1, "a"]])


def table(**known):
    return st.fixed_dictionaries({}, optional={"other": scalars, "with space": scalars, **known})


configs = table(
    model=scalars,
    providers=table(club=table(url=scalars, key=scalars, limits=table()), local=table(url=scalars)),
    profiles=table(**{"a.b": table(x=scalars)}),
    servers=table(docs=table()),
    last=scalars,
)


def with_keys(values, keys):
    values = copy.deepcopy(values)
    for key, value in keys.items():
        if value is None:
            values.pop(key, None)
        else:
            values[key] = with_keys(values.get(key, {}), value) if isinstance(value, dict) else value
    return values


def shuffled(values, random):
    return random.sample(list(values.items()), len(values))


def note(random):
    return f"note{random.randrange(10**6)}!"


def jsonc_text(value, random):
    def gap():
        return random.choice(["", " ", "\n", "\n\t", f" // {note(random)}\n", f"/* {note(random)}\n*/"])

    if not isinstance(value, dict):
        return gap() + json.dumps(value, ensure_ascii=random.random() < 0.5) + gap()
    members = [f"{gap()}{json.dumps(key)}:{jsonc_text(each, random)}" for key, each in shuffled(value, random)]
    last_comma = random.choice(["", ","]) if members else ""
    return f"{gap()}{{{','.join(members)}{last_comma}{gap()}}}{gap()}"


def read_generated_jsonc(text):
    without_notes = re.sub(r"// note\d+!|/\* note\d+!\s*\*/", "", text)
    return json.loads(re.sub(r',(?=\s*\}(?!"))', "", without_notes))


def toml_key(path):
    return ".".join(key if key.isalpha() else json.dumps(key) for key in path)


def toml_inline(value):
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return "{" + ", ".join(f"{toml_key([key])} = {toml_inline(each)}" for key, each in value.items()) + "}"


def toml_text(values, random):
    """Each table is written with a header, as dotted keys, or inline. Lines and sections come in any order."""
    sections = []

    def lines(values, path, dotted):
        found = []
        for key, value in values.items():
            style = random.choice(["header", "dotted", "inline"]) if isinstance(value, dict) else "inline"
            if style == "header":
                body = joined(lines(value, [*path, key], []))
                if body or not value or random.random() < 0.5:
                    sections.append(f"# {note(random)}\n[{toml_key([*path, key])}]\n{body}")
            elif style == "dotted" and value:
                found += lines(value, [*path, key], [*dotted, key])
            else:
                comment = "" if key == "key" else random.choice(["", f"  # {note(random)}", f"\n\n# {note(random)}"])
                found.append(f"{toml_key([*dotted, key])} = {toml_inline(value)}{comment}\n")
        return found

    def joined(found):
        return "".join(random.sample(found, len(found)))

    top = joined(lines(values, [], []))
    text = top + joined(sections)
    return text.rstrip() if random.random() < 0.3 else text


@pytest.mark.parametrize(
    ("syntax", "lay_out", "read", "keys"),
    [
        (
            TOML,
            toml_text,
            msgspec.toml.decode,
            KEYS | {"providers": {"club": KEYS["providers"]["club"] | {"key": None}}},
        ),
        (JSONC, jsonc_text, read_generated_jsonc, KEYS),
    ],
    ids=["toml", "jsonc"],
)
def test_any_layout_keeps_its_values_comments_and_line_ends(tmp_path, monkeypatch, syntax, lay_out, read, keys):
    path = tmp_path / "config"
    file = ConfigFile(str(path), syntax)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)

    @settings(max_examples=100)
    @given(configs, st.randoms(use_true_random=True), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", "\ufeff"]))
    def check(values, random, line_end, mark):
        text = lay_out(values, random)
        try:
            assert read(text) == values
        except msgspec.DecodeError:  # TOML forbids a few orders of headers and dotted keys
            return
        before = (mark + text.replace("\n", line_end)).encode()
        path.write_bytes(before)
        backup = file.write(keys).backup
        after = path.read_bytes().decode()
        assert read(after.removeprefix(mark)) == with_keys(values, keys)
        assert sorted(re.findall(r"note\d+!", after)) == sorted(re.findall(r"note\d+!", text))
        assert after.startswith("\ufeff") == bool(mark)
        assert "\n" not in text or set(re.findall(r"\r?\n", after)) == {line_end}
        assert backup.read_bytes() == before
        backup.unlink()
        assert file.write(keys).backup is None

    check()


def written(tmp_path, syntax, text, keys):
    (tmp_path / "config").write_text(text)
    ConfigFile(str(tmp_path / "config"), syntax).write(keys)
    return (tmp_path / "config").read_text()


@pytest.mark.parametrize(
    ("syntax", "before", "after"),
    [
        (JSONC, '{\n\t"a": 1 // why\n}\n', '{\n\t"a": 1, // why\n\t"b": {\n\t\t"c": 2\n\t}\n}\n'),
        (JSONC, "// empty\n", '// empty\n{\n  "b": {\n    "c": 2\n  }\n}\n'),
        (JSON, '{"b": {"c": 0}, "b": {"c": 1.0e0}, "a": 1.50}', '{"b": {"c": 0}, "b": {"c": 2}, "a": 1.50}'),
        (TOML, "a = nan\n[[list]]\nat = 2026-01-02\n", "a = nan\n[[list]]\nat = 2026-01-02\n\n[b]\nc = 2\n"),
    ],
)
def test_new_keys_follow_the_files_layout(tmp_path, syntax, before, after):
    assert written(tmp_path, syntax, before, {"b": {"c": 2}}) == after


def test_a_comment_stays_with_its_table(tmp_path):
    after = written(tmp_path, TOML, "a = 1\n\n# about docs\n[docs]\nb = 2\n", {"model": "new"})
    assert after == 'a = 1\nmodel = "new"\n\n# about docs\n[docs]\nb = 2\n'


@pytest.mark.parametrize("damaged", ['{"model": "new"}', '{"model": "new", "mine": 1}', "{"])
def test_an_edit_that_would_change_another_key_is_not_written(tmp_path, damaged):
    faulty = replace(JSON, edit=lambda text, keys: damaged)
    with pytest.raises(BadInput, match="sure to keep your other settings"):
        written(tmp_path, faulty, '{"mine": true}', {"model": "new"})
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": true}']


def test_a_full_disk_leaves_the_file_as_it_was(tmp_path, monkeypatch):
    def fail_once(path):
        monkeypatch.undo()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(config_files, "sync", fail_once)
    with pytest.raises(BadInput, match="No space left"):
        written(tmp_path, JSON, "{}", {"model": "new"})
    assert (tmp_path / "config").read_text() == "{}"
