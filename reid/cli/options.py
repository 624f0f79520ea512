"""The arguments that several verbs share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cluster.base import require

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
Conditions = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Only records of a modality or camera, since or until."),
]


def filters_of(conditions: list[str] | None) -> dict[str, Any]:
    filters: dict[str, Any] = {}
    for key, _, value in (condition.partition("=") for condition in conditions or ()):
        require(value, f"--where takes KEY=VALUE, such as camera=gate, not {key!r}.")
        is_bound = key in ("since", "until")
        require(not (is_bound and key in filters), f"--where has {key} twice.")
        filters[key] = value if is_bound else [*filters.get(key, ()), value]
    return filters
