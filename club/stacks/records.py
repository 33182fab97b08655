"""What has happened on this rig, in SQLite: each change of stack, and token totals. It never holds a prompt.

It is only a record, so a database that is locked, full or corrupt never fails a write's caller.
"""

import os
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import TypeVar

import msgspec

from club.base.files import make_private_folder
from club.base.paths import Home
from club.base.secrets import Secrets, environment_secrets
from club.errors import ClubError

T = TypeVar("T")

FORMAT = 1
KEPT_EVENTS = 2000
KEPT_USAGE_ROWS = 10_000
_LOCK_WAIT_S = 0.5
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, event TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS counts (kind, name, outcome, count, PRIMARY KEY (kind, name, outcome));
CREATE TABLE IF NOT EXISTS usage (
    day, model, preset, requests, prompt_tokens, thinking_tokens, answer_tokens, PRIMARY KEY (day, model, preset)
);
PRAGMA user_version = {FORMAT};
"""


class RigEvent(msgspec.Struct, frozen=True):
    at: float  # seconds since 1970
    action: str  # switch, rollback, stop, start, down or tune
    variant: str
    outcome: str  # ok, unchanged, refused, rolled_back, nothing_serves, interrupted or failed
    cause: str | None = None
    downtime_s: float | None = None
    settings: dict[str, str] = {}
    gates: dict[str, str] = {}
    by: str | None = None  # command or program; or, for the gateway, request, idle or dashboard
    user: str | None = None  # the login that the command, the program or the gateway ran as

    def hiding(self, secrets: Secrets) -> "RigEvent":
        settings = {key: secrets.hide_in_setting(value) for key, value in self.settings.items()}
        return msgspec.structs.replace(self, cause=secrets.hide_in(self.cause), settings=settings)


class TokenTotals(msgspec.Struct):
    day: str
    model: str
    preset: str
    requests: int = 0
    prompt_tokens: int = 0
    thinking_tokens: int = 0
    answer_tokens: int = 0


class Records:
    def __init__(self, home: Home) -> None:
        self._path = home.state / "history.sqlite3"

    def add_event(self, event: RigEvent) -> bool:
        def write(database: sqlite3.Connection) -> None:
            added = database.execute("INSERT INTO events (event) VALUES (?)", [msgspec.json.encode(event).decode()])
            database.execute("DELETE FROM events WHERE id <= ?", [(added.lastrowid or 0) - KEPT_EVENTS])
            counted = [("action", event.action, event.outcome), *(("gate", *gate) for gate in event.gates.items())]
            database.executemany(
                "INSERT INTO counts VALUES (?, ?, ?, 1)"
                " ON CONFLICT (kind, name, outcome) DO UPDATE SET count = count + 1",
                counted,
            )

        return self._write(write)

    def add_usage(self, totals: Iterable[TokenTotals]) -> bool:
        sums = ", ".join(f"{name} = {name} + excluded.{name}" for name in TokenTotals.__struct_fields__[3:])

        def write(database: sqlite3.Connection) -> None:
            database.executemany(
                f"INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (day, model, preset) DO UPDATE SET {sums}",
                map(msgspec.structs.astuple, totals),
            )
            database.execute("DELETE FROM usage WHERE rowid <= (SELECT max(rowid) FROM usage) - ?", [KEPT_USAGE_ROWS])

        return self._write(write)

    def events(self, limit: int) -> list[RigEvent]:
        """The latest first."""
        query = "SELECT event FROM events ORDER BY id DESC LIMIT ?"
        secrets = Secrets(environment_secrets(os.environ))  # an earlier release stored them
        return self._read(query, [limit], lambda row: msgspec.json.decode(row[0], type=RigEvent).hiding(secrets))

    def usage(self, since_day: str) -> list[TokenTotals]:
        query = "SELECT * FROM usage WHERE day >= ? ORDER BY day DESC, model, preset"
        return self._read(query, [since_day], lambda row: TokenTotals(*row))

    def counts(self) -> list[tuple[str, str, str, int]]:
        """Of all time: `action` or `gate`, its name, its outcome, and how often."""
        return self._read("SELECT * FROM counts", [], tuple)

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._path, timeout=_LOCK_WAIT_S)
        try:
            [version] = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise sqlite3.OperationalError("it was written by a newer club")
            if version == 0:
                database.executescript(_SCHEMA)
        except sqlite3.Error:
            database.close()
            raise
        return database

    def _write(self, write: Callable[[sqlite3.Connection], None]) -> bool:
        """Returns whether it worked. A corrupt file is set aside, and a new one begun."""
        with suppress(OSError, ValueError, OverflowError, sqlite3.Error):
            make_private_folder(self._path.parent)
            for _ in range(2):
                if not self._path.exists():
                    self._path.touch(0o600)  # SQLite's own files beside it get the same mode
                try:
                    with closing(self._connect()) as database, database:
                        write(database)
                    return True
                except sqlite3.DatabaseError as error:
                    if type(error) is not sqlite3.DatabaseError:  # a subclass: it is locked, full or read-only
                        raise
                    self._path.replace(self._path.with_suffix(".corrupt"))
        return False

    def _read(self, query: str, values: list[object], convert: Callable[..., T]) -> list[T]:
        if not self._path.exists():
            return []
        try:
            with closing(self._connect()) as database:
                return [convert(row) for row in database.execute(query, values)]
        except (sqlite3.Error, msgspec.DecodeError) as error:
            hint = "Try again. If it stays so, delete the file: it holds only the history."
            raise ClubError("history_unreadable", f"{self._path} cannot be read: {error}.", hint) from None
