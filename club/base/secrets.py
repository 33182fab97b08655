"""What counts as a secret, and how one is kept out of text that is stored or shown."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import fields, is_dataclass
from itertools import takewhile
from typing import Any, TypeVar
from urllib.parse import unquote

from club.errors import ClubError

T = TypeVar("T")

HIDDEN = "(hidden)"
_KEY_FLAG = "--api-key"  # it takes several keys: as further words in vLLM, and between commas in llama.cpp
# The patterns are compiled when first used, since every command imports this module.
_SECRET_NAME = (
    r"(?i)(?:[-_.](?:key|token|pass|pwd|pat)|api[-_]?keys?|secret(?:[-_.]\w*)?|passw(?:or)?d|passphrase|credentials?"
    r"|^(?:token|pass|-hft))\Z"
)
_HARMLESS_NAME = (
    r"(?i)(?:(?<![a-z])(?:bos|eo[gst]|pad|unk|sep|stop|start|end|per)[-_]token|(?:allow|cors)[-_]credentials"
    r"|[-_](?:file|path|dir|name))\Z"
)
# A switch, a tokenizer's token, or the name of the file that holds the secret.
_HARMLESS_VALUE = r"(?i)|[01]|true|false|on|off|yes|no|none|null|<.*>|\[.*\]|/run/secrets/.*|/.*\.(?:json|pem|key|txt)"
_NAMED_VALUE = r"""(?<![\w.-])([\w.-]+)(?:=|["']\s*:\s*(?=["']))(?=("[^"]*"|'[^']*'|[^\s,;&"']+))"""
_URL_PASSWORD = r"""(://[^\s/:"]*:)([^\s/"]+)(?=@)"""
_HUB_TOKEN = r"\bhf_[A-Za-z0-9]{34,}"
_UNNAMED_SECRETS = (
    _HUB_TOKEN,
    r"://([\w-]{16,})@",  # a token in the place of a URL's user
    r"""(?i)authorization["']?\s*[:=]\s*["']?(?:bearer|basic) ([^\s"']+)""",
    r"""(?i)\b(?:x-)?api-key: ([^\s"']+)""",
    r"""(?i)_proxy=[^\s/:@]+:([^\s/"]+)@""",  # a proxy needs no scheme
)
_SHELL_VARIABLE = r"\$[A-Za-z_{(@]"
_LEAST_LINE_CHARS = 16


def is_secret_name(name: str) -> bool:
    """Of a variable, a flag or an option."""
    return bool(re.search(_SECRET_NAME, name)) and not re.search(_HARMLESS_NAME, name)


def is_distinctive(secret: str) -> bool:
    """Whether it never turns up by chance, unlike keys such as `local`, `EMPTY` or `1234`."""
    return len(secret) >= 12 or (len(secret) >= 8 and re.search("[0-9]", secret) is not None)


def is_same_key(key: str, sent: str) -> bool:
    """The time that it takes does not show where they differ."""
    from hmac import compare_digest

    return compare_digest(key.encode(errors="replace"), sent.encode(errors="replace"))


def find_secrets(value: object) -> list[str]:
    """Those in text, in a list of arguments, or in mappings of these, such as variables or a compose file."""
    found = (secret.strip() for secret in _find(value))
    return [secret for secret in dict.fromkeys(found) if not re.fullmatch(_HARMLESS_VALUE, secret)]


def environment_secrets(variables: Mapping[str, str]) -> list[str]:
    """A shell holds other programs' dummy keys too, as in OPENAI_API_KEY=ollama, so only distinctive ones count."""
    return list(filter(is_distinctive, find_secrets(variables)))


def _find(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            if isinstance(inner, str | int) and is_secret_name(str(name)):
                yield str(inner)
            else:
                yield from _find(f"{name}={inner}" if isinstance(inner, str) else inner)
    elif isinstance(value, list | tuple):
        yield from _flag_values([word for word in value if isinstance(word, str)])
        for inner in value:
            yield from _find(inner)
    elif isinstance(value, str):
        may_be_script = len(value.split()) > 1
        yield from (found for found in _in_text(value) if not (may_be_script and re.match(_SHELL_VARIABLE, found)))


def _in_text(text: str) -> Iterator[str]:
    """It may be a shell script, JSON, a URL, or options such as `user=me,password=x`."""
    yield from (password for _, password in re.findall(_URL_PASSWORD, text))
    for shape in _UNNAMED_SECRETS:
        yield from re.findall(shape, text)
    yield from (value.strip("\"'") for name, value in re.findall(_NAMED_VALUE, text) if is_secret_name(name))
    for command in re.split(r"\n|;\s|\s(?:&&|\|\|?|[12]?>)", text.replace("\\\n", " ")):
        flags = command[flag.start() :] if (flag := re.search(r"(?<![\w-])--?[a-z]", command)) else ""
        yield from _flag_values([word.strip("\"'") for word in re.findall(r""""[^"]*"|'[^']*'|\S+""", flags)])


def _flag_values(words: Sequence[str]) -> Iterator[str]:
    """Of `--flag value`, `--flag=value` and `NAME=value`."""
    for index, word in enumerate(words):
        flag, equals, value = word.partition("=")
        if not (re.fullmatch(r"[\w.-]+", flag) and (equals or flag.startswith("-")) and is_secret_name(flag)):
            continue
        following = list(takewhile(lambda word: not word.startswith("-"), words[index + 1 :]))
        values = [value.strip("\"'")] if equals else following
        if flag.replace("_", "-") == _KEY_FLAG:
            yield from (key for keys in values for key in (keys, *keys.split(",")))
        else:
            yield from values[:1]


def replace_secrets(text: str, secrets: Iterable[str], replacement: Callable[[str], str]) -> str:
    """One that is not distinctive counts only as a whole word. The longest goes first, so that none is cut in two."""
    present = sorted((secret for secret in secrets if secret and secret in text), key=len, reverse=True)
    patterns = [
        re.escape(secret) if is_distinctive(secret) else rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
        for secret in present
    ]
    return re.sub("|".join(patterns), lambda found: replacement(found[0]), text) if patterns else text


class Secrets:
    """The secrets that a command has come across."""

    def __init__(self, secrets: Iterable[str | None] = ()) -> None:
        self._spellings: frozenset[str] = frozenset()
        self.add(secrets)

    def add(self, secrets: Iterable[str | None]) -> None:
        self._spellings |= {spelling for secret in secrets if secret for spelling in _spellings(secret)}

    @property
    def longest(self) -> int:
        return max(map(len, self._spellings), default=0)

    def hide(self, text: str) -> str:
        """For club's own words, where a key such as `club` or `test` must not spoil a command or a name."""
        return _hidden(text, filter(is_distinctive, self._spellings))

    def hide_all(self, text: str) -> str:
        """For text that may well quote a secret: a log, another program's message, a setting's value."""
        endings = [f"****{secret[-4:]}" for secret in self._spellings] if "****" in text else []  # as llama-server logs
        return _hidden(text, [*self._spellings, *endings])

    def hide_in_setting(self, value: str) -> str:
        """A value as it would be typed. Where this changes it, it cannot be used as a setting again."""
        found = find_secrets(value)
        with suppress(ValueError):
            found += find_secrets(shlex.split(value))
        return self.hide(Secrets(found).hide_all(value))

    def hide_in_arguments(self, arguments: Sequence[str]) -> list[str]:
        own = Secrets(find_secrets(arguments))
        return [self.hide_all(own.hide_all(argument)) for argument in arguments]

    def hide_in(self, value: T) -> T:
        """`hide`, for all the text in a result or an event."""
        hidden: Any = value
        if isinstance(value, str):
            hidden = self.hide(value)
        elif isinstance(value, dict):
            hidden = {key: self.hide_in(inner) for key, inner in value.items()}
        elif isinstance(value, list):
            hidden = [self.hide_in(inner) for inner in value]
        elif isinstance(value, tuple) and not hasattr(value, "_fields"):
            hidden = tuple(self.hide_in(inner) for inner in value)
        elif is_dataclass(value) and not isinstance(value, type):
            hidden = copy(value)
            for field in fields(value):
                object.__setattr__(hidden, field.name, self.hide_in(getattr(value, field.name)))
        return hidden  # type: ignore[no-any-return]

    def hide_in_error(self, error: ClubError) -> None:
        error.problem = self.hide_in(error.problem)
        error.details = self.hide_in(error.details)
        error.args = (error.problem.message,)


def _spellings(secret: str) -> set[str]:
    """As programs print it: decoded from a URL, quoted by Python, JSON or a shell, or one line at a time."""
    escaped = secret.replace("\\", "\\\\")
    quoted = (escaped, escaped.replace('"', '\\"'), escaped.replace("'", "\\'"), secret.replace("'", "'\"'\"'"))
    lines = [line for line in secret.splitlines() if len(line) >= _LEAST_LINE_CHARS]
    return {secret, unquote(secret), *quoted, *lines}


def _hidden(text: str, secrets: Iterable[str]) -> str:
    """A Hugging Face token and a password in a URL are hidden even if club was not given them."""
    text = replace_secrets(text, secrets, lambda _: HIDDEN)
    text = re.sub(_HUB_TOKEN, HIDDEN, text) if "hf_" in text else text
    return re.sub(_URL_PASSWORD, rf"\1{HIDDEN}", text) if "://" in text else text
