"""What counts as a secret, and what hiding it leaves alone."""

import pytest

from club.base.secrets import Secrets, environment_secrets, find_secrets
from club.stacks.logs import log_lines


@pytest.mark.parametrize(
    ("value", "secrets"),
    [
        (["--api-key", "one", "two", "--port", "1234"], {"one", "two"}),
        (["--api-key", "one", "--api_key=two"], {"one", "two"}),
        (["--api-key", "one,two"], {"one", "two", "one,two"}),
        (["--api-key", "$ecret"], {"$ecret"}),
        (["--anything", "hf_" + "aB" * 17], {"hf_" + "aB" * 17}),
        (["-hft", "one", "model"], {"one"}),
        (["sh", "-c", "serve --api-key 'one' \\\n two && echo done\nsleep 9"], {"one", "two"}),
        (["--loader-config", '{"s3_secret_access_key": "o n e", "threads": "4"}'], {"o n e"}),
        (["CMD", "curl", "-H", "Authorization: Bearer one"], {"one"}),
        ({"HF_TOKEN": "one", "NAS_PASS": "t,w o", "PGPASSWORD": 1234}, {"one", "t,w o", "1234"}),
        ({"HTTPS_PROXY": "http://me@corp.example:p@ss@proxy:3128/"}, {"p@ss"}),
        ({"https_proxy": "me:one@proxy:3128"}, {"one"}),
        ({"CACHE": "redis://:one@host", "REPO": "https://0123456789abcdef@host/x"}, {"one", "0123456789abcdef"}),
        ({"URL": "https://host/x?size=9&access_token=one&b=2"}, {"one"}),
        ({"driver_opts": {"o": "username=me,password=one,vers=3"}}, {"one"}),
        ({"logging": {"options": {"splunk-token": "one", "max-size": "9m"}}}, {"one"}),
    ],
)
def test_secrets_are_found(value, secrets):
    assert set(find_secrets(value)) == secrets


@pytest.mark.parametrize(
    "value",
    [
        {"PWD": "/home/me", "MAX_TOKENS": "4096", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "HF_TOKEN": ""},
        {"HF_TOKEN_PATH": "/home/me/token", "SSL_KEY": "/certs/server.pem", "DB_PASSWORD": "/run/secrets/db"},
        {"image": "vllm/vllm-openai:v1@sha256:ab", "DOCKER_HOST": "ssh://me@rig:22"},
        ["--override-kv", "tokenizer.ggml.add_bos_token=bool:false", "--api-key-file", "keys.txt"],
        ["--chat-template-kwargs", '{"image_token": "<image>", "eos_token": "END"}'],
        ["--allow-credentials", "org/model", "--num-experts-per-token", "128"],
        ["sh", "-c", 'serve --api-key "$KEY" --proxy http://me:${PW}@host'],
    ],
)
def test_what_only_looks_like_a_secret_is_none(value):
    assert find_secrets(value) == []


def test_a_hub_token_and_a_password_in_a_url_are_hidden_by_their_shape():
    assert Secrets().hide(f"hf_{'aB' * 17} hf_hub_download ftp://me:pw@host") == (
        "(hidden) hf_hub_download ftp://me:(hidden)@host"
    )


def test_another_programs_dummy_key_is_no_secret():
    assert environment_secrets({"OPENAI_API_KEY": "ollama", "HF_TOKEN": "hf_0123456789"}) == ["hf_0123456789"]


def test_a_key_that_is_an_ordinary_word_is_hidden_in_logs_and_spoils_no_advice():
    secrets = Secrets(["club"])
    assert secrets.hide("Run `club rollback`.") == "Run `club rollback`."
    assert secrets.hide_all("api_key=['club'], clubs=2") == "api_key=['(hidden)'], clubs=2"


@pytest.mark.parametrize(
    ("secret", "logged"),
    [
        ("p%40ssw0rd%21", "p@ssw0rd!"),
        ("back\\slash-99", "back\\\\slash-99"),
        ("-----BEGIN-----\nMIIEvQIBADANBgkqhkiG9w0B\n-----END-----", "MIIEvQIBADANBgkqhkiG9w0B"),
        ("sk-0123456789", "****6789"),
    ],
)
def test_a_secret_is_hidden_as_programs_print_it(secret, logged):
    assert Secrets([secret]).hide_all(f"got {logged}.") == "got (hidden)."


@pytest.mark.parametrize("cut", range(0, 14, 3))
def test_a_secret_is_hidden_where_an_endless_line_is_cut(cut):
    secret = b"hf_0123456789"
    pieces = [b"." * 20_000 + secret[:cut], secret[cut:] + b" end\n"]
    assert "".join(log_lines(pieces, Secrets([secret.decode()]))) == "." * 20_000 + "(hidden) end"
