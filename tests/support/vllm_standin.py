"""The replaying stand-in for vLLM, as a process and as an image, and weights that look like its own."""

import hashlib
import json
import os
import sys

from club.base.progress import Progress
from club.pull.demo import images
from club.pull.demo.build import build_lock

from support.servers import serving
from support.tools import CACHE, ROOT, STANDINS, installed

_FILES = [STANDINS / "vllm_replay.py", *sorted((ROOT / "tests" / "recordings").glob("vllm-*.json"))]
PYTHON = images.Recipe(
    image="club-test-python:3.12",
    packages=("python 3.12.*",),
    download="Python",
    files=("bin/python3*", "lib/python3.12", "lib/lib*.so*"),
    changes=(),
)


def replaying(arguments, **variables):
    return serving([sys.executable, STANDINS / "vllm_replay.py", *arguments], env=os.environ | variables)


def standin_image(daemon):
    """Named after its contents, so a new recording makes a new image and the old one goes."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in _FILES)).hexdigest()[:12]
    name = f"club-test-vllm:{digest}"
    installed(PYTHON)
    with build_lock(CACHE):
        if daemon.image(name) is None:
            for stale in daemon.api.images("club-test-vllm", quiet=True):
                daemon.api.remove_image(stale, force=True)
            prefix = images.install(PYTHON, CACHE, Progress())
            extra = {f"tests/{path.parent.name}/{path.name}": path for path in _FILES}
            entrypoint = 'ENTRYPOINT ["/bin/python3", "/tests/standins/vllm_replay.py"]'
            images.pack(
                prefix, images.Recipe(name, (), "", PYTHON.files, ["ENV PYTHONHOME=/", entrypoint]), daemon, extra
            )
    return name


def write_weights(model_dir, size_mib=1):
    """A checkpoint in safetensors' format, sparse on disk."""
    folder = model_dir / "qwen3.6-27b-autoround-int4"
    folder.mkdir(parents=True)
    size = size_mib << 20
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(8 + len(header) + size)
    for name in ("config.json", "tokenizer.json"):
        (folder / name).write_text("{}")
    return folder
