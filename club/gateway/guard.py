"""Who may use the gateway. It holds for every route, before anything is read or done."""

import ipaddress
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from club.base.secrets import is_same_key
from club.gateway.config import GatewayConfig
from club.gateway.refusal import Refusal


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def check_origin(config: GatewayConfig, headers: Mapping[str, str]) -> None:
    """A browser names the page that a request comes from, or at least says that it is another site's."""
    origin = headers.get("Origin", "").lower()
    host = headers.get("Host", "").lower()
    if origin not in config.origins:
        is_foreign = (
            origin.partition("://")[2] != host
            if origin
            else headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        )
        if is_foreign:
            raise Refusal(
                403, "foreign_origin", "Web pages may not use this gateway. To let one, start it with --allow-origin."
            )
    # A page whose own name is made to point at 127.0.0.1 counts as the same origin, and shows only in Host.
    if not config.api_key and host and not _names_loopback(host):
        raise Refusal(403, "foreign_host", "Without an API key, the gateway answers only as localhost or 127.0.0.1.")


def check_key(config: GatewayConfig, headers: Mapping[str, str]) -> None:
    if config.api_key and not has_key(headers, [config.api_key]):
        raise Refusal(401, "invalid_api_key", "Send the gateway's key as `Authorization: Bearer KEY`.")


def sent_keys(headers: Mapping[str, str]) -> list[str]:
    """OpenAI's clients send a bearer token, and Anthropic's `X-Api-Key`."""
    scheme, _, token = headers.get("Authorization", "").partition(" ")
    return list(filter(None, (token.strip() if scheme.lower() == "bearer" else "", headers.get("X-Api-Key", ""))))


def has_key(headers: Mapping[str, str], keys: Iterable[str]) -> bool:
    return any(is_same_key(key, sent) for key in keys for sent in sent_keys(headers))


@lru_cache(16)
def _names_loopback(host: str) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    return False
