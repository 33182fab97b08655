"""Log lines that name the cause of a failed boot."""

from typing import NamedTuple


class Signature(NamedTuple):
    """`cause` and `fix` may use the pattern's groups as {0}, {1}, and the failed command as {switch}."""

    code: str
    pattern: str
    cause: str
    fix: str


HOST_FAILURES = (
    Signature(
        "no_gpu_runtime",
        r"could not select device driver|unknown (?:or invalid )?runtime",
        "Docker cannot hand a GPU to a container.",
        "Install the NVIDIA Container Toolkit, then run `sudo nvidia-ctk runtime configure --runtime=docker`"
        " and restart Docker.",
    ),
    Signature(
        "port_taken",
        r"port is already allocated|address already in use",
        "Another program took the port.",
        "Stop it, or run `{switch} --set port=8021`.",
    ),
)
