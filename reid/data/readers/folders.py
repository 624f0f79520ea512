"""A user's own images, in folders named for their modality."""

import logging
from dataclasses import replace
from pathlib import Path

from cluster.base import require
from reid.data.readers.listing import IMAGE_SUFFIXES, pictures
from reid.data.table import MODALITY_NAMES, Dataset

logger = logging.getLogger(__name__)


def read_folders(root: Path) -> Dataset:
    """Take each image's modality from a folder above it, and nothing else from its path."""
    rows, strays, unread = [], [], []
    for path in pictures(root):
        folders = [name.strip() for name in path.lower().split("/")[:-1]]
        named = {MODALITY_NAMES[name] for name in folders if name in MODALITY_NAMES}
        if not path.lower().endswith(IMAGE_SUFFIXES):
            unread += [path] if named else []
        elif named:
            require(
                len(named) == 1, f"{root / path} lies under both a visible and an infrared folder."
            )
            rows.append({"path": path, "modality": named.pop()})
        else:
            strays.append(path)
    for paths, kind in (
        (strays, "images in no visible/ or infrared/ folder"),
        (unread, f"files that do not end in {', '.join(IMAGE_SUFFIXES)}"),
    ):
        if paths:
            logger.warning("Left out %d %s, such as %s.", len(paths), kind, root / paths[0])
    require(
        rows,
        f"Found no images under a visible/ or infrared/ folder in {root}, and no benchmark's "
        "layout. Sort the images into such folders, or list them in a CSV table with the columns "
        "path and modality.",
    )
    return replace(Dataset.of(root, rows, "folders"), left_out=(*strays, *unread))
