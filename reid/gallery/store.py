"""The gallery on disk: one SQLite file, from which everything else is derived.

Deleting a row, even with `secure_delete`, can leave copies of it in pages that SQLite once
rebalanced. So personal data lies in tables that are only appended to, where rows never move, and
is erased by overwriting it in place. `records` says which rows are live.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from cluster.errors import InputError, require
from cluster.shards import chunks
from cluster.vectors import Floats, Ints
from reid.data.names import plain_name
from reid.gallery.records import Batch

FORMAT = 1
FILE = "gallery.sqlite"
WAIT_SECONDS = 60.0
_CHUNK = 8192
_PERSONAL = {"texts": ("id", "person", "camera"), "embeddings": ("data",), "thumbnails": ("data",)}
_TABLES = {
    "records": "modality INTEGER, time REAL, added REAL, node INTEGER",
    "texts": "id TEXT, person TEXT, camera TEXT",
    "embeddings": "data BLOB",
    "thumbnails": "data BLOB",
}
_PRAGMAS = "page_size=16384", "secure_delete=ON", "synchronous=EXTRA", "temp_store=MEMORY"
_CHOSEN = "(SELECT value AS row FROM json_each(?))"


class StoreError(OSError):
    """The disk failed or is full, or another process holds the gallery. Nothing was changed."""


class Store:
    """Rows are numbered from 0 as they arrive. Methods must be called within `transaction`."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / FILE
        with self._translated():
            self._db = sqlite3.connect(
                self._file, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            for pragma in _PRAGMAS:
                self._db.execute(f"PRAGMA {pragma}")
            if not self._one("PRAGMA page_count"):
                self._db.execute("PRAGMA auto_vacuum=FULL")
            if not self._one("PRAGMA user_version"):
                self._create()
            found = self._one("PRAGMA user_version")
        require(found == FORMAT, f"{self._file} has format {found}; this release reads {FORMAT}.")

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self, write: bool) -> Iterator[int]:
        """Yields a number that changes when another process has written."""
        with self._translated():
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                yield self._one("PRAGMA data_version")
                self._db.commit()
            finally:
                self._db.rollback()

    def settings(self) -> dict[str, Any]:
        return {
            name: json.loads(value) for name, value in self._db.execute("SELECT * FROM settings")
        }

    def set(self, values: dict[str, Any]) -> None:
        pairs = ((name, json.dumps(value)) for name, value in values.items())
        self._db.executemany("REPLACE INTO settings VALUES (?, ?)", pairs)

    def next_row(self) -> int:
        return self._one("SELECT coalesce(max(row) + 1, 0) FROM texts")

    def append(self, batch: Batch, nodes: Ints) -> Ints:
        start = self.next_row()
        rows = range(start, start + len(batch.ids))
        facts = (column.tolist() for column in (batch.modality, batch.times, batch.added, nodes))
        self._insert("records", 5, zip(rows, *facts, strict=True))
        self._insert("texts", 4, zip(rows, batch.ids, batch.people, batch.cameras, strict=True))
        self._insert("embeddings", 2, zip(rows, batch.embeddings, strict=True))
        self._insert("thumbnails", 2, (p for p in zip(rows, batch.thumbnails, strict=True) if p[1]))
        return np.arange(rows.start, rows.stop)

    def erase(self, rows: Ints) -> None:
        chosen = [json.dumps(rows.tolist())]
        for table, columns in _PERSONAL.items():
            for column in columns:
                query = f"SELECT row FROM {_CHOSEN} JOIN {table} USING (row) WHERE {column} NOTNULL"
                for (row,) in self._db.execute(query, chosen).fetchall():
                    with self._db.blobopen(table, column, row) as content:
                        content.write(bytes(len(content)))
        self._db.execute(f"DELETE FROM records WHERE row IN {_CHOSEN}", chosen)

    def listing(self) -> Iterator[list[Any]]:
        """Chunks of the columns row, id, person, camera, modality, time, added and node."""
        cursor = self._db.execute(
            "SELECT row, id, person, camera, modality, time, added, node "
            "FROM records CROSS JOIN texts USING (row) ORDER BY row"
        )
        while chunk := cursor.fetchmany(_CHUNK):
            row, ids, people, cameras, *facts = zip(*chunk, strict=True)
            yield [row, ids, _plain(people), _plain(cameras), *facts]

    def embeddings(self, rows: Ints) -> Floats:
        return _matrix([data for (data,) in self._select("data", "embeddings", rows)])

    def thumbnail(self, row: int) -> bytes | None:
        return self._one("SELECT max(data) FROM thumbnails WHERE row = ?", row)

    def read(self, rows: Ints, prefix: str = "") -> Batch:
        tables = " USING (row) LEFT JOIN ".join(f"{prefix}{name} AS {name}" for name in _TABLES)
        names = "id, person, camera, thumbnails.data, embeddings.data, modality, time, added"
        columns = zip(*self._select(names, tables, rows), strict=True)
        ids, people, cameras, thumbnails, blobs, modality, times, added = columns
        numbers = np.array(modality, np.int8), np.array(times, float), np.array(added)
        return Batch(ids, _plain(people), _plain(cameras), thumbnails, _matrix(blobs), *numbers)

    def blocks(self) -> Ints:
        """Each node's block."""
        found = self._db.execute("SELECT block FROM nodes ORDER BY node")
        return np.array([block for (block,) in found], np.int64)

    def set_blocks(self, nodes: Ints, blocks: Ints) -> None:
        pairs = zip(nodes.tolist(), blocks.tolist(), strict=True)
        self._db.executemany("REPLACE INTO nodes VALUES (?, ?)", pairs)

    def set_grouping(self, rows: Ints, nodes: Ints, blocks: Ints) -> None:
        self._db.execute("DELETE FROM nodes")
        self.set_blocks(np.arange(len(blocks)), blocks)
        pairs = zip(nodes.tolist(), rows.tolist(), strict=True)
        self._db.executemany("UPDATE records SET node = ? WHERE row = ?", pairs)

    def rewrite(self, rows: Ints, nodes: Ints, change: Callable[[Batch], Batch]) -> None:
        """Copy these rows into new tables, which frees the room that erased ones took."""
        for name in _TABLES:
            self._db.execute(f"ALTER TABLE {name} RENAME TO old_{name}")
        self._create_tables()
        for part, own in zip(chunks(rows), chunks(nodes), strict=True):
            self.append(change(self.read(part, "old_")), own)
        for name in _TABLES:
            self._db.execute(f"DROP TABLE old_{name}")

    def _create(self) -> None:
        with self.transaction(write=True):
            if not self._one("PRAGMA user_version"):  # another process may have been first
                self._create_tables()
                self._db.execute("CREATE TABLE nodes (node INTEGER PRIMARY KEY, block INTEGER)")
                self._db.execute("CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT)")
                self._db.execute(f"PRAGMA user_version={FORMAT}")

    def _create_tables(self) -> None:
        for name, columns in _TABLES.items():
            self._db.execute(f"CREATE TABLE {name} (row INTEGER PRIMARY KEY, {columns})")

    def _insert(self, table: str, width: int, rows: Iterable[Any]) -> None:
        self._db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * width)})", rows)

    def _select(self, columns: str, tables: str, rows: Ints) -> sqlite3.Cursor:
        """A row of the result for each of `rows`, in their order."""
        query = f"SELECT {columns} FROM {_CHOSEN} LEFT JOIN {tables} USING (row)"
        return self._db.execute(query, [json.dumps(rows.tolist())])

    def _one(self, query: str, *values: Any) -> Any:
        return self._db.execute(query, values).fetchone()[0]

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError as error:
            raise InputError(f"Cannot use the gallery in {self._file.parent}: {error}") from error
        except sqlite3.DatabaseError as error:
            busy = " Another process is using it." if "locked" in str(error) else ""
            raise StoreError(f"{self._file}: {error}. Nothing was changed.{busy}") from error


def _plain(names: Sequence[str | None]) -> list[str | None]:
    """The first release stored names as they were typed."""
    plain = {name: plain_name(name or "") or None for name in set(names)}
    return [plain[name] for name in names]


def _matrix(blobs: Any) -> Floats:
    return np.frombuffer(bytearray().join(blobs), np.float32).reshape(len(blobs), -1)
