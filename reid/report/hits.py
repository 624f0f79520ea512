"""A picture of some searches: each query, then its hits."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from cluster.base import require
from reid.data.decode import Source, opened
from reid.files import replacing
from reid.gallery.gallery import Gallery
from reid.gallery.records import Answer

_HEIGHT, _WIDTH, _GAP, _CAPTION = 160, 72, 8, 30


def draw_hits(
    file: Path, queries: Sequence[Source], answers: Sequence[Answer], gallery: Gallery
) -> None:
    kind = Image.registered_extensions().get(file.suffix.lower())
    require(kind in ("PNG", "JPEG"), f"The picture must be a .png or .jpg file, not {file.name}.")
    across, down = _WIDTH + _GAP, _HEIGHT + _CAPTION + _GAP
    columns = 1 + max(len(answer.hits) for answer in answers)
    sheet = Image.new("RGB", (columns * across + 3 * _GAP, len(answers) * down + _GAP), "white")
    for row, (query, answer) in enumerate(zip(queries, answers, strict=True)):
        verdict = {None: "", False: "no match", True: "match"}[answer.match]
        cells: list[tuple[Source | None, str]] = [(query, f"query\n{verdict}")]
        for hit in answer.hits:
            name = (hit.person or f"block {hit.block}").replace("\n", " ")[:12]
            cells.append((gallery.thumbnail(hit.id), f"{hit.similarity:.2f}\n{name}"))
        for column, (source, caption) in enumerate(cells):
            x, y = column * across + (3 if column else 1) * _GAP, row * down + _GAP
            if source:
                sheet.paste(opened(source, "RGB").resize((_WIDTH, _HEIGHT)), (x, y))
            ImageDraw.Draw(sheet).text((x, y + _HEIGHT + 2), caption, "black")
    with replacing(file) as draft:
        sheet.save(draft, kind)
