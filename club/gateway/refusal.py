"""The gateway's errors. Each API writes them in its own shape."""

from club.engines.base import Json

_TYPES = {401: "authentication_error", 403: "permission_error"}
_RETRY_AFTER_S = 10


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param

    @property
    def body(self) -> Json:
        """In OpenAI's shape."""
        kind = _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    @property
    def headers(self) -> dict[str, str]:
        return {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(_RETRY_AFTER_S)}}.get(self.status, {})


class EngineRefusal(Refusal):
    """The engine's own error, which a chat client gets unchanged."""

    def __init__(self, status: int, body: Json) -> None:
        error = body.get("error", body)
        super().__init__(status, "engine_error", str(error.get("message") if isinstance(error, dict) else error))
        self.original = body


class PromptTooLong(Refusal):
    def __init__(self, tokens: int, limit: int) -> None:
        message = f"This model's maximum context length is {limit} tokens."
        message += f" However, your messages resulted in {tokens} tokens."
        super().__init__(400, "context_length_exceeded", message, "messages")
        self.tokens = tokens
        self.limit = limit
