"""The engines answer these routes themselves. The gateway only reads the token count."""

from types import MappingProxyType

from club.gateway.apis.base import Action, NativeApi


class RerankApi(NativeApi):
    routes = MappingProxyType(
        dict.fromkeys(("/v1/rerank", "/rerank", "/v2/rerank", "/v1/reranking", "/reranking"), Action.GENERATE)
    )
    tasks = ("rerank",)
    can_stream = False
