"""All of Ollama's routes: those that the gateway serves, and those that would change models."""

from types import MappingProxyType

from club.gateway.apis.ollama.base import OllamaApi
from club.gateway.apis.ollama.chat import ChatApi, GenerateApi
from club.gateway.apis.ollama.embed import EmbedApi, EmbeddingsApi
from club.gateway.apis.ollama.models import HeartbeatApi, RunningApi, ShowApi, TagsApi, VersionApi

_TO_CREATE = (
    "The gateway does not create models. On the rig, `club add FILE` writes a variant for a GGUF file,"
    " and `club add ollama:NAME` for a model that Ollama has created."
)


class _ChangesApi(OllamaApi):
    routes = MappingProxyType({})
    refused_routes = MappingProxyType(
        {
            "/api/pull": (
                "The gateway does not download models. On the rig, `club switch ollama:NAME` runs one that Ollama has,"
                " and `club switch ORG/REPO --pull` one from Hugging Face. `ollama list` shows those that can answer."
            ),
            "/api/create": _TO_CREATE,
            "/api/blobs/{digest}": _TO_CREATE,
            "HEAD /api/blobs/{digest}": _TO_CREATE,
            "/api/copy": (
                "The gateway does not copy models. To give one a second name, run"
                " `club switch VARIANT --set served_names=NAME,OTHER --save` on the rig."
            ),
            "DELETE /api/delete": "The gateway does not delete models. On the rig, run `club rm VARIANT`.",
            "/api/push": "The gateway does not upload models. On the rig, `club disk` lists their files.",
        }
    )


OLLAMA_APIS: tuple[type[OllamaApi], ...] = (
    *(ChatApi, GenerateApi, EmbedApi, EmbeddingsApi),
    *(TagsApi, RunningApi, ShowApi, VersionApi, HeartbeatApi, _ChangesApi),
)
