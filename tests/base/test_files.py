import codecs

import pytest
import yaml
from hypothesis import given, strategies as st

from club.base import yamlfile
from club.base.files import read_text, write_text
from club.errors import BadInput
from club.settings.envfile import set_variable

MARKS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
}
FORMS = [(encoding, mark) for encoding in MARKS for mark in (b"", MARKS[encoding])]


@pytest.mark.parametrize(("encoding", "mark"), FORMS)
@pytest.mark.parametrize("text", ["a", "é: 1\n", "# 模型 🙂\nport: 1\n", '<?xml encoding="koi8-r"?> “é”'])
def test_unicode_is_read_with_and_without_a_byte_order_mark(tmp_path, encoding, mark, text):
    (tmp_path / "file").write_bytes(mark + text.encode(encoding))
    assert read_text(tmp_path / "file") == text


@pytest.mark.parametrize(("text", "encoding"), [("café € “x”", "windows-1252"), ("café \x81", "latin-1")])
def test_western_code_pages_are_read(tmp_path, text, encoding):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "file") == text


@pytest.mark.parametrize("raw", [b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE])
def test_an_empty_file_is_read_in_silence(tmp_path, raw, caplog):
    (tmp_path / "file").write_bytes(raw)
    assert read_text(tmp_path / "file") == ""
    assert caplog.text == ""


def test_a_binary_file_is_refused(tmp_path):
    (tmp_path / "file").write_bytes(b"GGUF\3\0\0\0\xff")
    with pytest.raises(BadInput, match="not a text file"):
        read_text(tmp_path / "file")


@pytest.mark.parametrize(("encoding", "mark"), [*FORMS, ("windows-1252", b"")])
def test_an_edited_env_file_keeps_its_encoding(tmp_path, encoding, mark):
    path = tmp_path / ".env"
    path.write_bytes(mark + "# café\r\n".encode(encoding))
    set_variable(path, "PORT", "1")
    assert path.read_bytes() == mark + "# café\r\nPORT=1\r\n".encode(encoding)


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    path = tmp_path / "file"
    path.touch(0o600)
    write_text(path, "new")
    assert path.stat().st_mode & 0o777 == 0o600


@given(st.text() | st.text(" \n\t#:-a\x85\u2028") | st.sampled_from(["on", "null", "~", "010", "3.10"]))
def test_written_yaml_reads_back_the_same(text):
    data = {"value": text, "list": [text], "long": [text, "x" * 100]}
    written = yamlfile.dump(data)
    assert yaml.safe_load(written) == data
    assert yamlfile.parse(written, None).data == data


@pytest.mark.parametrize("word", ["1e3", "y", "N", "0o17", "8000:80"])
def test_words_that_other_yaml_readers_convert_are_quoted(word):
    assert yamlfile.dump({"key": word}) == f'key: "{word}"\n'


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("format:\xa01\nsettings:\n  port: 1\n", "Line 1 has a no-break space"),
        ("```yaml\nformat: 1\n```\n", "Delete the lines that start with ```"),
        ("settings:\n\tport: 1\n", "not tabs"),
    ],
)
def test_pasted_yaml_gets_the_fix_for_what_is_hard_to_see(text, fix):
    with pytest.raises(BadInput) as refused:
        yamlfile.parse(text, "config.yaml")
    assert fix in refused.value.problem.hint
