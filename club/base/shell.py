"""Reads a container's command line, which may hold a shell script. Nothing is run."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress

_VARIABLE = r"\$(\w+)|\$\{(\w+)(?::?[-=]([^}]*)|:?\?[^}]*)?\}"


def has_script(command: Sequence[str]) -> bool:
    """Whether it runs a shell or a shell script."""
    return any(re.search(r"(^|/)(ba|da|z)?sh$|\.sh$", word) for word in command)


def split_scripts(command: Sequence[str]) -> list[str]:
    """The command line, with the script after a shell's `-c` split into words too."""
    words: list[str] = []
    for index, word in enumerate(command):
        if re.fullmatch("-[a-z]*c", command[index - 1]) and has_script(command[:index]):
            with suppress(ValueError):
                words += shlex.split(word.replace("\\\n", " "), comments=True)
        else:
            words.append(word)
    return words


def script_variables(command: Sequence[str], inherited: Mapping[str, str]) -> dict[str, str]:
    """`inherited`, and those that the command line sets."""
    variables = dict(inherited)
    for word in split_scripts(command):
        if assignment := re.fullmatch(r"(\w+)=(.*)", word):
            variables[assignment[1]] = expanded(assignment[2], command, variables)
    return variables


def expanded(word: str, command: Sequence[str], variables: Mapping[str, str]) -> str:
    """A word from `split_scripts`, as the program gets it. Only `$NAME` and `${NAME:-default}` are filled in."""
    is_outside_script = any(re.fullmatch(rf"([\w-]+=)?{re.escape(word)}", each) for each in command)
    if is_outside_script or not has_script(command):
        return word
    text = " ".join(command)
    if f"'{word}'" not in text and f'"{word}"' not in text:
        word = re.split("[;&|]", word)[0]
    if f"'{word}'" in text:
        return word
    return re.sub(_VARIABLE, lambda found: variables.get(found[1] or found[2]) or found[3] or "", word)
