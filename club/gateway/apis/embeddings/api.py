"""The engines answer these routes themselves. The gateway reads the token count, and checks the vectors' size."""

from base64 import b64decode
from types import MappingProxyType

import msgspec

from club.engines.base import Json
from club.gateway.apis.base import Action, NativeApi
from club.gateway.chat.fields import optional
from club.gateway.refusal import Refusal

_FLOAT_BYTES = 4
_USUAL_FORMATS = (None, "float", "base64")


class EmbeddingsApi(NativeApi):
    routes = MappingProxyType(dict.fromkeys(("/v1/embeddings", "/embeddings", "/embedding"), Action.GENERATE))
    tasks = ("embed",)
    can_stream = False

    def read_reply(self, whole_reply: bytes) -> None:
        """llama.cpp passes over `dimensions` without a word."""
        super().read_reply(whole_reply)
        wanted = optional(self.request, "dimensions", int)
        # Only vLLM has other forms of a vector, and it heeds `dimensions` itself.
        is_plain = self.request.get("encoding_format") in _USUAL_FORMATS and "embed_dtype" not in self.request
        if wanted is not None and is_plain:
            size = _vector_size(msgspec.json.decode(whole_reply))
            if size != wanted:
                message = f"This model's vectors have {size} dimensions, and its engine cannot make them {wanted}."
                raise Refusal(400, "unsupported", f"{message} Leave `dimensions` out.", "dimensions")


def _vector_size(reply: Json | list[Json]) -> int:
    """llama.cpp's own routes answer with a list, and give each input a list of vectors."""
    vector = reply[0]["embedding"][0] if isinstance(reply, list) else reply["data"][0]["embedding"]
    return len(b64decode(vector)) // _FLOAT_BYTES if isinstance(vector, str) else len(vector)
