"""Reads the new weights into the page cache while the old stack still serves."""

from contextlib import suppress
from pathlib import Path

from club.base.progress import Progress, amount
from club.rig.host import Host
from club.weights.files import size_on_disk, weight_files

_PIECE = 1 << 20
_WORTH_IT_BYTES = 200 * 10**6
_SPARE_BYTES = 2 * 10**9


def read_ahead(weights: Path, host: Host, progress: Progress) -> None:
    """It takes a real read: the kernel cuts a mere hint short at a few MB."""
    total = size_on_disk(weights)
    if total < _WORTH_IT_BYTES:
        return
    if total + _SPARE_BYTES > (available := host.ram().available_bytes):  # the end would only push the start out again
        progress.note(
            f"The weights ({amount(total)}) are not read ahead, as only {amount(available)} of RAM are available."
        )
        return
    piece = bytearray(_PIECE)
    done = 0
    with suppress(OSError):  # the engine runs as root, and may read what this user cannot
        for path in weight_files(weights):
            with path.open("rb", buffering=0) as file:
                while size := file.readinto(piece):
                    done += size
                    progress.working("Reading the weights ahead", f"{amount(done)} of {amount(total)}")
        progress.done(f"Read {amount(total)} of weights ahead")
