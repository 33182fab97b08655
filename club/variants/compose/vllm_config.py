"""The YAML file that `vllm serve --config` reads."""

import json
import os
from pathlib import Path
from typing import Any

import yaml

from club.base.files import read_text
from club.errors import BadInput


def read_flags(path: Path) -> list[str] | None:
    """The command line that it stands for. None if only the engine, which runs as root, may read it."""
    if not os.access(path, os.R_OK) and (os.path.lexists(path) or not os.access(path.parent, os.X_OK)):
        return None
    try:
        options = yaml.safe_load(read_text(path))
    except (yaml.YAMLError, ValueError, RecursionError):  # the parser's message quotes the text, which may be a key
        options = None
    if not isinstance(options, dict):
        message = f"{path}, which vLLM gets as --config, is not a YAML mapping."
        raise BadInput("bad_file", message, "Write one option a line, as in `tensor-parallel-size: 2`.")
    return [word for name, value in options.items() for word in _words(f"--{name}", value)]


def _words(flag: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, dict):
        return [flag, json.dumps(value, default=str)]
    return [flag, *map(str, value if isinstance(value, list) else [value])]
