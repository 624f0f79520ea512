"""The image table that `reid crops` appends to. Its user may have edited it meanwhile."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from cluster.base import require
from reid.data.readers.tables import csv_cells
from reid.files import replacing

FILE = "images.csv"
_COLUMNS = "path", "modality", "camera", "track", "time"


def put_rows(folder: Path, name: str, rows: Sequence[Mapping[str, str]]) -> None:
    """Make these the rows of the crops in the subfolder `name`. Other rows and columns stay."""
    file = folder / FILE
    header, *kept = csv_cells(file) if file.exists() else [list(_COLUMNS)]
    titles = [title.strip().lower() for title in header]
    require(
        set(_COLUMNS) <= set(titles),
        f"{file} lacks some of the columns {', '.join(_COLUMNS)}. Choose another output.",
    )
    path = titles.index("path")
    kept = [cells for cells in kept if not "".join(cells[path : path + 1]).startswith(f"{name}/")]
    filled = {"split": "train"}  # if that column has been added, no cell of it may be empty
    with replacing(file) as draft, draft.open("w", encoding="utf-8-sig", newline="") as text:
        added = ([(filled | dict(row)).get(title, "") for title in titles] for row in rows)
        csv.writer(text).writerows([header, *kept, *added])
