"""The gallery on disk: one SQLite file, from which everything else is derived.

Deleting a row, even with `secure_delete`, can leave copies of it in pages that SQLite once
rebalanced. So personal data lies in tables that are only appended to, where rows never move, and
is erased by overwriting it in place. `records` says which rows are live.

So another process catches up by reading the rows after its last, and `log`, which lists erased
rows. A NULL there means that all rows were numbered or grouped anew.
"""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.base import Floats, InputError, Ints, chunks, require
from reid.data.names import plain_name
from reid.data.schema import FACTS, MODALITIES, NAME
from reid.gallery import sql
from reid.gallery.batch import COLUMNS, Batch
from reid.gallery.census import new_id
from reid.gallery.copies import Copies
from reid.gallery.sql import CHOSEN, TABLES
from reid.settings import Values

FORMAT = 2
FILE = "gallery.sqlite"
WAIT_SECONDS = 60.0
_CHUNK = 8192
_JOINED = 1024
_LISTED = pa.schema([column for column in COLUMNS if column.name != "thumbnail"])
_NAMES = {fact.name for fact in FACTS if fact.kind.sql == NAME.sql}
_PRAGMAS = "page_size=16384", "secure_delete=ON", "synchronous=EXTRA", "temp_store=MEMORY"


class StoreError(OSError):
    """The disk failed or is full, or another process holds the gallery. Nothing was changed."""


class Position(NamedTuple):
    """How far a reader has come: the next row, and the log's last entry."""

    row: int
    entry: int


class Store:
    """Rows are numbered from 0 as they arrive. Writes must be made within `transaction`."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / FILE
        self._selecting = Lock()  # threads that read together share the prepared statements
        with self.translated():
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
            require(
                found in (1, FORMAT),
                f"{self._file} has format {found}; this release reads {FORMAT}.",
            )
            if found < FORMAT or self._missing_columns():
                self._upgrade()

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self, write: bool) -> Iterator[int]:
        """Yields a number that changes when another process has written."""
        with self.translated():
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                yield self._one("PRAGMA data_version")
                self._db.commit()
            finally:
                self._db.rollback()

    def is_being_written(self) -> bool:
        return self._file.with_name(f"{FILE}-journal").exists()

    def settings(self) -> Values:
        return {
            name: json.loads(value) for name, value in self._db.execute("SELECT * FROM settings")
        }

    def set(self, values: Values) -> None:
        pairs = ((name, json.dumps(value)) for name, value in values.items())
        self._db.executemany("REPLACE INTO settings VALUES (?, ?)", pairs)

    def next_row(self) -> int:
        return self._one("SELECT coalesce(max(row) + 1, 0) FROM texts")

    def position(self) -> Position:
        return Position(self.next_row(), self._one("SELECT coalesce(max(entry), 0) FROM log"))

    def erased_since(self, seen: Position) -> Ints | None:
        """List the rows that a reader had and that are gone; None if it must load everything."""
        found = self._db.execute("SELECT row FROM log WHERE entry > ?", [seen.entry]).fetchall()
        if (None,) in found:
            return None
        return np.array([row for (row,) in found if row < seen.row], np.int64)

    def append(self, batch: Batch, cells: Ints) -> None:
        """Store a batch, from `next_row` on."""
        start = self.next_row()
        rows = range(start, start + len(batch))
        modality = pc.index_in(batch.table["modality"], pa.array(MODALITIES))
        columns = batch.columns | {"modality": modality.to_pylist(), "node": cells.tolist()}
        for table in ("records", "texts"):
            self._insert(table, zip(rows, *(columns[name] for name in TABLES[table]), strict=True))
        self._insert("embeddings", zip(rows, batch.embeddings, strict=True))
        thumbnails = zip(rows, columns["thumbnail"], strict=True)
        self._insert("thumbnails", ((row, data) for row, data in thumbnails if data))

    def erase(self, rows: Ints) -> None:
        sql.overwrite(self._db, rows)
        self.copies.erase(rows)
        self._db.execute(
            f"INSERT INTO log (row) SELECT row FROM {CHOSEN}", [json.dumps(rows.tolist())]
        )

    def listing(self, start: int = 0) -> Iterator[tuple[Ints, Ints, pa.Table]]:
        """Yield the live rows in chunks, with their cells and their `COLUMNS` but the thumbnail."""
        stored = self._db.execute("SELECT cells FROM grouping WHERE length(cells) > ?", [4 * start])
        grouped = np.frombuffer(b"".join(cells for (cells,) in stored), "<i4")
        names = ", ".join(_LISTED.names)
        tables = "records CROSS JOIN texts USING (row)"
        query = f"SELECT row, node, {names} FROM {tables} WHERE row >= ? ORDER BY row"
        cursor = self._db.execute(query, [start])
        while chunk := cursor.fetchmany(_CHUNK):
            numbers, nodes, *columns = zip(*chunk, strict=True)
            rows, cells = np.array(numbers), np.array(nodes)
            early = rows < len(grouped)
            cells[early] = grouped[rows[early]]
            yield rows, cells, _as_table(columns, _LISTED)

    def embeddings(self, rows: Ints) -> Floats:
        """Read at least one row's. An erased row's is all zero.

        SQLite joins them up, since fetching row by row would wait for other threads at each.
        """
        query = (
            "SELECT count(data), CAST(group_concat(data, '') AS BLOB) "
            f"FROM {CHOSEN} LEFT JOIN embeddings USING (row)"
        )
        parts = []
        for part in chunks(rows, _JOINED):
            with self._selecting:
                count, joined = self._db.execute(query, [json.dumps(part.tolist())]).fetchone()
            if count < len(part):
                raise StoreError(f"{self._file} lacks the embeddings of some records.")
            parts.append(_matrix([joined], count))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def thumbnail(self, row: int) -> bytes | None:
        return self._one("SELECT max(data) FROM thumbnails WHERE row = ?", row)

    def read(self, rows: Ints, prefix: str = "") -> Batch:
        tables = " USING (row) LEFT JOIN ".join(f"{prefix}{name} AS {name}" for name in TABLES)
        names = ", ".join("thumbnails.data" if n == "thumbnail" else n for n in COLUMNS.names)
        blobs, *columns = zip(*self._select(f"embeddings.data, {names}", tables, rows), strict=True)
        return Batch(_as_table(columns, COLUMNS), _matrix(blobs, len(rows)))

    def blocks(self) -> Ints:
        """Return each cell's block."""
        found = self._db.execute("SELECT block FROM nodes ORDER BY node")
        return np.array([block for (block,) in found], np.int64)

    def set_blocks(self, cells: Ints, blocks: Ints) -> None:
        pairs = zip(cells.tolist(), blocks.tolist(), strict=True)
        self._db.executemany("REPLACE INTO nodes VALUES (?, ?)", pairs)

    def set_cells(self, rows: Ints, cells: Ints) -> None:
        """Place rows that have come since the last regrouping."""
        pairs = zip(cells.tolist(), rows.tolist(), strict=True)
        self._db.executemany("UPDATE records SET node = ? WHERE row = ?", pairs)

    def set_hierarchy(self, cells: Ints, blocks: Ints) -> None:
        """Store the cell of every row so far, and each cell's block."""
        self._db.execute("DELETE FROM nodes")
        self.set_blocks(np.arange(len(blocks)), blocks)
        self._set_grouping(cells)

    def rewrite(self, rows: Ints, cells: Ints, change: Callable[[Batch], Batch]) -> None:
        """Copy these rows into new tables, which frees the room that erased ones took."""
        self._start_afresh()
        self.copies.drop()
        sql.rename_tables(self._db, "", "old_")
        sql.create_tables(self._db)
        for part, own in zip(chunks(rows), chunks(cells), strict=True):
            self.append(change(self.read(part, "old_")), own)
        sql.drop_tables(self._db, "old_")

    @property
    def copies(self) -> Copies:
        return Copies(self._db)

    def is_being_compacted(self) -> bool:
        return bool(self._one("SELECT count(*) FROM sqlite_schema WHERE name = 'moved'"))

    def take_copies(self, cells: Ints) -> None:
        """Go over to the `copies`, whose rows have these cells."""
        self.copies.swap()
        self._set_grouping(cells)

    def _set_grouping(self, cells: Ints) -> None:
        self._start_afresh()
        packed = cells[: self.next_row()].astype("<i4").tobytes()
        self._db.execute("INSERT INTO grouping VALUES (?)", [packed])

    def _create(self) -> None:
        with self.transaction(write=True):
            if not self._one("PRAGMA user_version"):  # another process may have been first
                sql.create_tables(self._db)
                self._db.execute("CREATE TABLE nodes (node INTEGER PRIMARY KEY, block INTEGER)")
                self._db.execute("CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT)")
                self._db.execute("PRAGMA user_version=1")

    def _upgrade(self) -> None:
        """A file that cannot be written, such as a backup's, is upgraded as a copy in memory."""
        read_only = not os.access(self._file, os.W_OK)
        if read_only:
            with closing(self._db) as file:
                self._db = sqlite3.connect(
                    ":memory:", isolation_level=None, check_same_thread=False
                )
                file.backup(self._db)
        with self.transaction(write=True):
            for table in (
                "log (entry INTEGER PRIMARY KEY AUTOINCREMENT, row)",
                "grouping (cells BLOB)",
            ):
                self._db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            missing = self._missing_columns()
            self.copies.drop()  # they would lack those columns
            for table, column in missing:  # this moves no row
                self._db.execute(f"ALTER TABLE {table} ADD COLUMN {column} {TABLES[table][column]}")
            if ("records", "person_id") in missing:
                self._identify_people()
            self._db.execute(f"PRAGMA user_version={FORMAT}")
        self._db.execute(f"PRAGMA query_only={read_only}")

    def _identify_people(self) -> None:
        """Format 1 had only names, and its blocks took no notice of them."""
        ids = defaultdict[str, str](new_id)
        named = self._db.execute("SELECT row, person FROM records JOIN texts USING (row)")
        pairs = [(ids[name], row) for row, text in named if (name := plain_name(text or ""))]
        self._db.executemany("UPDATE records SET person_id = ? WHERE row = ?", pairs)
        if pairs and os.access(self._file, os.W_OK):
            self.set({"stale": True})

    def _start_afresh(self) -> None:
        self._db.execute("DELETE FROM grouping")
        self._db.execute("DELETE FROM log")
        self._db.execute("INSERT INTO log (row) VALUES (NULL)")

    def _missing_columns(self) -> list[tuple[str, str]]:
        query = "SELECT count(*) FROM pragma_table_info(?) WHERE name = ?"
        wanted = [(table, column) for table in TABLES for column in TABLES[table]]
        return [pair for pair in wanted if not self._one(query, *pair)]

    def _insert(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        names = ["row", *TABLES[table]]
        marks = ", ".join("?" * len(names))
        self._db.executemany(f"INSERT INTO {table} ({', '.join(names)}) VALUES ({marks})", rows)

    def _select(self, columns: str, tables: str, rows: Ints) -> list[Any]:
        """A row of the result for each of `rows`, in their order."""
        query = f"SELECT {columns} FROM {CHOSEN} LEFT JOIN {tables} USING (row)"
        with self._selecting:
            return self._db.execute(query, [json.dumps(rows.tolist())]).fetchall()

    def _one(self, query: str, *values: object) -> Any:
        with self._selecting:
            return self._db.execute(query, values).fetchone()[0]

    @contextmanager
    def translated(self) -> Iterator[None]:
        """Turn SQLite's errors into ones that a user can act on."""
        try:
            yield
        except sqlite3.ProgrammingError as error:
            raise InputError(f"Cannot use the gallery in {self._file.parent}: {error}") from error
        except sqlite3.DatabaseError as error:
            busy = " Another process is using it." if "locked" in str(error) else ""
            raise StoreError(f"{self._file}: {error}. Nothing was changed.{busy}") from error


def _as_table(stored: Sequence[Sequence[Any]], schema: pa.Schema) -> pa.Table:
    columns = {}
    for column, values in zip(schema, stored, strict=True):
        if values.count(None) == len(values):
            columns[column.name] = pa.nulls(len(values), column.type)
        elif column.name == "modality":
            columns[column.name] = pa.array(MODALITIES).take(np.array(values))
        elif column.name in _NAMES:  # the first release stored names as they were typed
            plain = {text: plain_name(text or "") or None for text in set(values)}
            columns[column.name] = list(map(plain.get, values))
        else:
            columns[column.name] = values
    return pa.table(columns, schema=schema)


def _matrix(blobs: Sequence[bytes], count: int) -> Floats:
    return np.frombuffer(bytearray().join(blobs), np.float32).reshape(count, -1)
