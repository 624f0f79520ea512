"""The tables that hold a gallery's records, and overwriting rows in them."""

import json
from sqlite3 import Connection

import pyarrow as pa

from cluster.base import Ints
from reid.data.schema import FACTS
from reid.gallery.batch import NOTES

# A row's cell is in `grouping` if it was there at the last regrouping, and is otherwise its `node`.
# All tables but the first are personal.
TABLES = {
    "records": {
        **{fact.name: fact.kind.sql for fact in FACTS if not fact.personal},
        **{"added": "REAL", "node": "INTEGER"},
        **{name: "TEXT" if kind == pa.string() else "REAL" for name, kind in NOTES.items()},
    },
    "texts": {"id": "TEXT", **{fact.name: fact.kind.sql for fact in FACTS if fact.personal}},
    "embeddings": {"data": "BLOB"},
    "thumbnails": {"data": "BLOB"},
}
CHOSEN = "(SELECT value AS row FROM json_each(?))"


def create_tables(db: Connection, prefix: str = "") -> None:
    for table, columns in TABLES.items():
        listed = ", ".join(f"{name} {kind}" for name, kind in columns.items())
        db.execute(f"CREATE TABLE {prefix}{table} (row INTEGER PRIMARY KEY, {listed})")


def rename_tables(db: Connection, prefix: str, new_prefix: str) -> None:
    for table in TABLES:
        db.execute(f"ALTER TABLE {prefix}{table} RENAME TO {new_prefix}{table}")


def drop_tables(db: Connection, prefix: str) -> None:
    for table in TABLES:
        db.execute(f"DROP TABLE IF EXISTS {prefix}{table}")


def overwrite(db: Connection, rows: Ints, prefix: str = "") -> None:
    """Turn these rows' personal data into zeros where it lies, and delete their records."""
    chosen = [json.dumps(rows.tolist())]
    for name in TABLES.keys() - {"records"}:
        table = prefix + name
        for column in TABLES[name]:
            query = f"SELECT row FROM {CHOSEN} JOIN {table} USING (row) WHERE {column} NOTNULL"
            for (row,) in db.execute(query, chosen).fetchall():
                with db.blobopen(table, column, row) as content:
                    content.write(bytes(len(content)))
    db.execute(f"DELETE FROM {prefix}records WHERE row IN {CHOSEN}", chosen)
