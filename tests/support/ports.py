"""Ports below the kernel's own range, a block for each worker, so that nothing takes one between two boots."""

import itertools
import os

from club.rig.containers import Port
from club.rig.host import LocalHost

_BLOCK = 200
_offsets = itertools.cycle(range(_BLOCK))


def reserve_port():
    first = 12000 + os.getpid() % 100 * _BLOCK
    return next(
        first + offset for offset in _offsets if LocalHost().bind_error(Port("0.0.0.0", first + offset)) is None
    )
