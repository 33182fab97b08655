"""Which Docker daemon is meant. It is resolved once, so that the SDK and Compose cannot pick different ones."""

import json
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

from club.errors import ClubError

_DEFAULT = "unix:///var/run/docker.sock"


def docker_endpoint(environ: Mapping[str, str]) -> str:
    """The docker command's order: DOCKER_HOST, DOCKER_CONTEXT, the current context, the default socket."""
    endpoint = environ.get("DOCKER_HOST") or _context_endpoint(environ)
    parts = urlsplit(endpoint)
    if parts.scheme != "unix" and (parts.scheme == "ssh" or parts.hostname not in ("localhost", "127.0.0.1", "::1")):
        raise ClubError(
            "remote_docker",
            f"Docker is set to {parts.scheme}://{parts.hostname}, but club checks cards, weights and ports locally.",
            "Run club on the rig itself, or unset DOCKER_HOST and run `docker context use default`.",
        )
    return endpoint


def _context_endpoint(environ: Mapping[str, str]) -> str:
    folder = Path(environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    name = environ.get("DOCKER_CONTEXT")
    if not name:
        try:
            name = json.loads((folder / "config.json").read_bytes()).get("currentContext")
        except (OSError, ValueError, AttributeError):
            name = None
    if not name or name == "default":
        return _DEFAULT
    try:
        context = json.loads((folder / "contexts/meta" / sha256(name.encode()).hexdigest() / "meta.json").read_bytes())
        return str(context["Endpoints"]["docker"]["Host"])
    except (OSError, ValueError, LookupError):
        hint = "See `docker context ls`, then `docker context use NAME`."
        raise ClubError("no_docker", f"The Docker context {name} does not exist.", hint) from None
