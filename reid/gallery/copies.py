"""The second set of tables by which a store is compacted in short steps.

Live rows are copied into `next_` tables, which then become the store's. The former ones, now
`last_`, are overwritten and only then deleted, since deleting can scatter copies of what remains.
Throughout, `moved` says where each row's twin is, so that any process can erase both.
"""

import json
from sqlite3 import Connection

import numpy as np

from cluster.base import Ints
from reid.gallery import sql

_NEXT, _LAST = "next_", "last_"


class Copies:
    """Call it only within a write. All of its state is in the store, so it outlasts a crash."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    @property
    def are_filling(self) -> bool:
        return self._exists(_NEXT)

    @property
    def are_left_over(self) -> bool:
        return self._exists(_LAST)

    def begin(self) -> None:
        sql.create_tables(self._db, _NEXT)
        self._db.execute("CREATE TABLE moved (step INTEGER PRIMARY KEY, cleared, rows BLOB)")

    def moved(self) -> Ints:
        """Return the former number of each row that has been copied, by its new number."""
        steps = self._db.execute("SELECT rows FROM moved ORDER BY step")
        return np.frombuffer(b"".join(rows for (rows,) in steps), "<i8")

    def fill(self, live: Ints, most: int) -> bool:
        """Copy the next few of the `live` rows, which ascend. Says whether those were the last."""
        moved = self.moved()
        rest = live[np.searchsorted(live, moved[-1], "right") :] if len(moved) else live
        rows = rest[:most]
        for table, columns in sql.TABLES.items():
            names = ", ".join(columns)
            self._db.execute(
                f"INSERT INTO {_NEXT}{table} (row, {names}) SELECT ? + key, {names} FROM "
                f"(SELECT key, value AS row FROM json_each(?)) CROSS JOIN {table} USING (row)",
                [len(moved), json.dumps(rows.tolist())],
            )
        self._db.execute("INSERT INTO moved VALUES (NULL, 0, ?)", [rows.astype("<i8").tobytes()])
        return len(rest) <= most

    def swap(self) -> None:
        sql.rename_tables(self._db, "", _LAST)
        sql.rename_tables(self._db, _NEXT, "")

    def clear(self, most: int) -> None:
        """Get rid of a little of the former tables."""
        db = self._db
        if found := db.execute("SELECT step, rows FROM moved WHERE NOT cleared LIMIT 1").fetchone():
            sql.overwrite(db, np.frombuffer(found[1], "<i8"), _LAST)
            db.execute("UPDATE moved SET cleared = 1 WHERE step = ?", [found[0]])
            return
        query = "DELETE FROM {0} WHERE row IN (SELECT row FROM {0} LIMIT ?)"
        if not sum(db.execute(query.format(_LAST + name), [most]).rowcount for name in sql.TABLES):
            self.drop()

    def erase(self, rows: Ints) -> None:
        """Overwrite the twins of these rows of the store."""
        if self.are_filling:
            sql.overwrite(self._db, np.flatnonzero(np.isin(self.moved(), rows)), _NEXT)
        elif self.are_left_over:
            moved = self.moved()
            sql.overwrite(self._db, moved[rows[rows < len(moved)]], _LAST)

    def drop(self) -> None:
        """Be done with them at once, whatever the stage. SQLite overwrites all of their pages."""
        sql.drop_tables(self._db, _NEXT)
        sql.drop_tables(self._db, _LAST)
        self._db.execute("DROP TABLE IF EXISTS moved")

    def _exists(self, prefix: str) -> bool:
        query = "SELECT 1 FROM sqlite_schema WHERE name = ?"
        return bool(self._db.execute(query, [f"{prefix}records"]).fetchall())
