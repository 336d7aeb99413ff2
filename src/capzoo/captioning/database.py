"""Captions in SQLite, for more photos than memory holds."""

import json
import os
import sqlite3
from functools import lru_cache
from pathlib import Path

from capzoo.captioning.remote import is_url
from capzoo.captioning.rows import Row, full_name
from capzoo.errors import CapzooError
from capzoo.files import utf8

SUFFIXES = (".db", ".sqlite", ".sqlite3")
FORMAT = 1
_SEEN_AT_ONCE = 1000  # a transaction for each name would be a quarter of a night with nothing new
_COLUMNS = "image, caption, log_probability, match, n_best, attention, model, fingerprint, error, gone"
_TABLE = """CREATE TABLE IF NOT EXISTS captions (
    image TEXT PRIMARY KEY, caption TEXT, log_probability REAL, match REAL, n_best TEXT, attention TEXT,
    model TEXT, fingerprint TEXT, error TEXT, gone INTEGER NOT NULL DEFAULT 0
)"""


class Database:
    """Each row is committed by itself, so a kill loses none, and people may read and correct rows meanwhile."""

    def __init__(self, path: Path) -> None:
        self.path, self._folder = path, os.path.join(os.path.abspath(path.parent), "")
        self._connection = sqlite3.connect(path, timeout=60, isolation_level=None)
        self._execute = self._connection.execute
        if (version := self._execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise CapzooError(f"{path} has format {version}, and this capzoo reads up to {FORMAT}. Upgrade capzoo.")
        self._execute(_TABLE)
        self._execute(f"SELECT {_COLUMNS} FROM captions LIMIT 0")  # another program's table is left as it is
        self._connection.executescript(f"PRAGMA user_version={FORMAT}; PRAGMA journal_mode=WAL; PRAGMA synchronous=1")
        self._execute("CREATE TEMP TABLE seen (image TEXT PRIMARY KEY) WITHOUT ROWID")  # on disk, unlike a set
        self._just_seen: list[str] = []
        self._cached_prefix = lru_cache(64)(self._prefix)  # `abspath` is too slow to call for each photo

    def close(self) -> None:
        self._connection.close()

    def get(self, photo: str) -> Row | None:
        query = "SELECT caption, model, fingerprint, error, gone FROM captions WHERE image = ?"
        self._just_seen.append(name := self._name(photo))
        if len(self._just_seen) == _SEEN_AT_ONCE:
            self._note_seen()
        row = self._execute(query, [name]).fetchone()
        if row is None:
            return None
        caption, model, fingerprint, error, gone = row
        return {"caption": caption, "model": model, "fingerprint": fingerprint, "error": error, "gone": gone}

    def put(self, photo: str, changes: Row) -> None:
        row = {"image": self._name(photo), **changes}
        updates = ", ".join(f"{column} = excluded.{column}" for column in changes)
        values = [json.dumps(value) if isinstance(value, list) else value for value in row.values()]
        self._execute(
            f"INSERT INTO captions ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) "
            f"ON CONFLICT (image) DO UPDATE SET {updates}",
            [utf8(value).decode() if isinstance(value, str) else value for value in values],
        )

    def attic(self, photo: str) -> Path:
        return Path(f"{self.path}.replaced")

    def mark_gone(self, root: str) -> int:
        """Mark and count the rows of a folder, a shard or a file that `get` was not asked for."""
        self._note_seen()
        name = self._relative(full_name(root))
        update = "UPDATE captions SET gone = 1 WHERE NOT gone AND image NOT IN seen AND "
        # "0" follows "/", and ";" follows ":"
        ranges = [(name, name), (f"{name}/", f"{name}0"), (f"{name}::", f"{name}:;")]
        count = self._connection.executemany(update + "image BETWEEN ? AND ?", ranges).rowcount
        if self._folder.startswith(os.path.join(full_name(root), "")):  # it holds every photo with a relative name
            count += self._execute(update + "image NOT LIKE '/%' AND image NOT LIKE '%:/%'").rowcount
        return count

    def _note_seen(self) -> None:
        self._execute("INSERT OR IGNORE INTO seen SELECT value FROM json_each(?)", [json.dumps(self._just_seen)])
        self._just_seen = []

    def _name(self, photo: str) -> str:
        folder, slash, file = photo.replace(os.sep, "/").rpartition("/")
        return self._cached_prefix(folder + slash) + utf8(file).decode()

    def _prefix(self, folder: str) -> str:
        """What the names of a folder's photos start with."""
        return self._relative(folder if is_url(folder) else os.path.join(os.path.abspath(folder), ""))

    def _relative(self, path: str) -> str:
        """What lies under the database's folder is named from there, so that the two can move together."""
        return utf8(path.removeprefix(self._folder).replace(os.sep, "/")).decode()
