"""What surrounds each method of `Club`: its failures become club's errors, and no secret leaves with what it gives."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from club.errors import ClubError, system_error

Method = TypeVar("Method", bound=Callable[..., Any])


def command(verbatim: bool = False) -> Callable[[Method], Method]:
    """A `verbatim` result is a file's content or a model's words, which hiding would damage."""

    def decorate(method: Method) -> Method:
        @wraps(method)
        def run(club: Any, *arguments: Any, **options: Any) -> Any:
            secrets = club._context.secrets
            try:
                try:
                    result = method(club, *arguments, **options)
                except OSError as failure:
                    raise system_error(failure) from failure
            except ClubError as error:
                secrets.hide_in_error(error)
                raise
            return result if verbatim else secrets.hide_in(result)

        return cast(Method, run)

    return decorate
