"""For weights with no pinned revision, the commit that the first pull found. Later pulls keep to it."""

import re
from dataclasses import dataclass

import msgspec

from club.base import stored
from club.base.paths import Home
from club.errors import ClubError
from club.pull.hub import Hub
from club.pull.retry import Dropped
from club.variants.schema import Weights

_COMMIT = re.compile("[0-9a-f]{6,40}")


class _Record(msgspec.Struct, omit_defaults=True):
    commit: str
    moving: bool = False  # `--latest` has not finished, so the files on disk may be of the commit before


class _Records(msgspec.Struct):
    format: int = stored.FORMAT
    weights: dict[str, _Record] = {}  # by REPO[:FILE]@BRANCH


@dataclass(frozen=True)
class Revisions:
    home: Home
    hub: Hub

    def commit_for(self, weights: Weights, latest: bool) -> str | None:
        """None for pinned weights, and where a mirror serves files without naming their commit."""
        if is_pinned(weights):
            return None
        if not latest and (record := self._load().weights.get(_key(weights))):
            return record.commit
        try:
            return self.hub.commit(str(weights.repo), "main" if latest else weights.revision or "main")
        except Dropped:
            raise
        except ClubError:
            return None

    def is_moving(self, weights: Weights) -> bool:
        record = self._load().weights.get(_key(weights))
        return record is not None and record.moving

    def record(self, weights: Weights, commit: str, *, moving: bool = False) -> bool:
        """Returns whether the commit is new."""
        records = self._load()
        before = records.weights.get(_key(weights))
        records.weights[_key(weights)] = _Record(commit, moving)
        if before != _Record(commit, moving):
            stored.save(self.home.state / "revisions.json", records)
        return before is None or before.commit != commit

    def _load(self) -> _Records:
        path = self.home.state / "revisions.json"
        return stored.decode(stored.read(path), _Records, path) or _Records()


def is_pinned(weights: Weights) -> bool:
    """A branch or a tag can move."""
    return bool(_COMMIT.fullmatch(weights.revision or ""))


def _key(weights: Weights) -> str:
    return f"{weights.repo}{f':{weights.file}' if weights.file else ''}@{weights.revision or 'main'}"
