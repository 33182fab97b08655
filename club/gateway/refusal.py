"""The gateway's own errors, in the shape that OpenAI's clients read."""

from club.engines.base import Json

_TYPES = {401: "authentication_error", 403: "permission_error", 502: "server_error", 503: "server_error"}
_RETRY_AFTER_S = 10


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @property
    def body(self) -> Json:
        kind = _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    @property
    def headers(self) -> dict[str, str]:
        return {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(_RETRY_AFTER_S)}}.get(self.status, {})
