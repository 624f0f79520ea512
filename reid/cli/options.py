"""The arguments that several verbs share."""

from pathlib import Path
from typing import Annotated

import typer

DATA = "A benchmark's folder, a folder with visible/ and infrared/, or a CSV or Parquet table."
MODEL = "A model's folder, or the run that made it."
Variant = Annotated[
    str | None, typer.Option(help="RegDB's trial, RGBNT201's spectrum, or CUHK03-NP's boxes.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
GalleryFolder = Annotated[Path, typer.Option("--gallery", help="The gallery's folder.")]
RankerConfig = Annotated[
    Path | None, typer.Option("--config", help="A study's best.yaml, for its rankers' settings.")
]
