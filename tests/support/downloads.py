"""Variants whose weights come from a hub on loopback, for `Club` on the in-memory runtime."""

import json
import struct

from club import Club


def gguf(filler=b"", size=20_000):
    """A file with no tensors. At this size the hub gives its SHA-256."""
    return (b"GGUF" + struct.pack("<IQQ", 3, 0, 0) + filler).ljust(size, b"\0")


def safetensors(filler=b"", size=20_000):
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    return len(header).to_bytes(8, "little") + header + filler.ljust(size, b"\0")


def index(*shards):
    return json.dumps({"weight_map": {f"w{number}": shard for number, shard in enumerate(shards)}}).encode()


class Library:
    """A model folder, and the variants that use it."""

    def __init__(self, memory, hub, patch):
        self.memory = memory
        self.club = memory.club
        self.hub = hub
        self.folder = memory.weights.parent / "models"
        self.folder.mkdir()
        patch.setenv("MODEL_DIR", str(self.folder))
        patch.setenv("HF_ENDPOINT", hub.url)
        patch.setenv("NO_PROXY", "127.0.0.1")

    def variant(self, name, path, source=None, **settings):
        """For llama.cpp if `path` is a GGUF, and else for vLLM. Returns the path of its weights."""
        is_gguf = path.endswith(".gguf")
        weights = {
            "path": path,
            "repo": "org/m",
            "file": path.rpartition("/")[2] if is_gguf else None,
            **(source or {}),
        }
        variant = {
            "engine": "llamacpp" if is_gguf else "vllm",
            "model": {"name": name, "weights": [{key: value for key, value in weights.items() if value}]},
            "settings": {
                "image": "engine",
                "weights": path,
                "served_names": name,
                "port": self.memory.port,
                **settings,
            },
        }
        (self.memory.home.config / "variants" / f"{name}.yaml").write_text(json.dumps(variant))
        return self.folder / path

    def pull(self, name, **options):
        return self.club.pull(name, only="weights", **options)

    def pulled(self, name, path, files=None):
        self.hub.files = files or {path.rpartition("/")[2]: gguf()}
        weights = self.variant(name, path)
        self.pull(name)
        return weights

    def asking(self, answer):
        """A `Club` whose questions go to `answer`."""
        club = Club(self.memory.weights.parent, confirm=lambda question, default: answer(question))
        club._context.use(self.memory.runtime, self.memory.host)
        return club
