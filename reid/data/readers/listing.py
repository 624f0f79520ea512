"""Listing folders as they are found, without the litter that systems and archives leave."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from reid.data.names import path_text

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"),
    *(".avif", ".heic", ".heif", ".pgm", ".ppm", ".pnm"),
)
# Thumbnails, bins and snapshots: of macOS, Windows, Synology, QNAP, NetApp and Syncthing.
_LITTER = re.compile(
    r"\..*|__MACOSX|\$RECYCLE\.BIN|RECYCLER|System Volume Information|lost\+found|Icon\r"
    r"|@(eaDir|tmp|sharebin|SynoResource|Recycle|Recently-Snapshot|__thumb|Transcode)"
    r"|[#~](recycle|snapshot)|~syncthing~.*|SYNO(FILE|PHOTO)[_:].*|AlbumArt.*|Folder\.jpg",
    re.IGNORECASE,
)
_SIDECARS = (
    *(".txt", ".md", ".log", ".csv", ".tsv", ".parquet", ".json", ".xml", ".yaml", ".yml"),
    *(".xmp", ".aae", ".thm", ".db", ".ini", ".lnk", ".identifier", "@synoeastream"),
)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    if not folder.is_dir():
        return []
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if not _LITTER.fullmatch(entry.name)]
    return sorted(kept, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder) if entry.is_dir()]


def images(root: Path, folder: str) -> Iterator[str]:
    """Those of the `pictures` that can be read."""
    return (path for path in pictures(root, folder) if path.lower().endswith(IMAGE_SUFFIXES))


def pictures(root: Path, folder: str = "") -> Iterator[str]:
    """The files that may be pictures, at any depth under `root / folder`, sorted, as the
    `path_text` of their paths from `root`."""

    def walk(relative: str, ancestors: frozenset[Path]) -> Iterator[str]:
        if (real := (root / relative).resolve()) in ancestors:  # a link back up the tree
            return
        for entry in _entries(root / relative):
            if entry.is_dir():
                yield from walk(f"{relative}{entry.name}/", ancestors | {real})
            elif not entry.name.lower().endswith(_SIDECARS):
                yield path_text(relative + entry.name)

    return walk(f"{folder}/" if folder else "", frozenset())


def read_ids(file: Path) -> list[int]:
    """The numbers in a split file such as SYSU-MM01's `exp/test_id.txt`."""
    text = file.read_text(encoding="utf-8-sig")
    return sorted({int(word) for word in text.replace(",", " ").replace(";", " ").split()})


def read_list(file: Path) -> Iterator[tuple[str, int]]:
    """The `relative/path label` lines of a list file."""
    for number, line in enumerate(file.read_text(encoding="utf-8-sig").splitlines(), 1):
        if line.strip(" \t;,"):
            if not (found := re.fullmatch(r"\s*(.+?)[\s;,]+(\d+)[\s;,]*", line)):
                raise ValueError(f"line {number} of {file} is not a path and a number: {line!r}")
            yield found[1].replace("\\", "/"), int(found[2])
