"""A stand-in gateway that `club connect --url` accepts. It records every other request, and refuses it."""

from contextlib import contextmanager
from dataclasses import dataclass

from support.servers import answering

MODEL = "tiny:scratchpad"


@dataclass
class Request:
    path: str
    model: str | None
    headers: dict[str, str]


@contextmanager
def listing_gateway(**facts):
    """Yields its URL and the requests."""
    requests = []

    def answer(handler, body):
        if handler.path == "/v1/models":
            entry = {"owned_by": "club", "engine": "vllm", "max_model_len": 65536, **facts}
            return 200, {"data": [{"id": name, **entry} for name in ("tiny", MODEL, "side", "side:tagline")]}
        headers = {name.lower(): value for name, value in handler.headers.items()}
        requests.append(Request(handler.path.partition("?")[0], (body or {}).get("model"), headers))
        return 400, {"type": "error", "error": {"type": "invalid_request_error", "message": "Only recorded."}}

    with answering(answer) as url:
        yield url, requests
