"""Every API that the gateway serves."""

from club.gateway.apis.base import Api
from club.gateway.apis.chat.api import ChatApi
from club.gateway.apis.completions.api import CompletionsApi, InfillApi
from club.gateway.apis.embeddings.api import EmbeddingsApi
from club.gateway.apis.messages.api import MessagesApi
from club.gateway.apis.ollama.routes import OLLAMA_APIS
from club.gateway.apis.rerank.api import RerankApi
from club.gateway.apis.responses.api import ResponsesApi

APIS: tuple[type[Api], ...] = (
    *(ChatApi, CompletionsApi, EmbeddingsApi, InfillApi, MessagesApi, RerankApi, ResponsesApi),
    *OLLAMA_APIS,
)
