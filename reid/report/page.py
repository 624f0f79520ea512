"""Rendering a template, with charts and thumbnails embedded in it."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from reid.data.decode import opened
from reid.data.names import files_of
from reid.files import write_text

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Picture(NamedTuple):
    """An image as a data URI. `mark` is a CSS class: "right", "wrong", "chosen" or none."""

    uri: str
    title: str
    mark: str = ""


class Strip(NamedTuple):
    """A row of pictures, in groups that are set apart."""

    caption: str
    groups: list[list[Picture]]


def write_page(file: Path, template: str, **values: Any) -> None:
    write_text(file, _TEMPLATES.get_template(template).render(**values))


def thumbnail(root: Path, path: str, mark: str = "") -> Picture:
    buffer = io.BytesIO()
    (file,) = files_of(root, [path])
    opened(file, "RGB").resize((52, 112)).save(buffer, "JPEG", quality=85)
    return Picture(_uri("jpeg", buffer), path, mark)


@contextmanager
def chart(into: list[Picture], title: str, x: str, y: str) -> Iterator[Axes]:
    """Yield axes to draw on, then add the finished chart to `into`."""
    figure = Figure(figsize=(4.6, 3.1), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    yield axes
    if axes.get_legend_handles_labels()[1]:
        axes.legend(frameon=False, fontsize=8)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    into.append(Picture(_uri("png", buffer), title))


def _uri(kind: str, buffer: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
