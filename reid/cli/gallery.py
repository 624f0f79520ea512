"""`reid gallery ...`: filling a gallery, and looking after it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cluster.base import require
from reid.cli.options import DATA, MODEL, AsJson, GalleryFolder, Variant
from reid.cli.parsing import App
from reid.progress import Progress

if TYPE_CHECKING:
    from reid.data.table import Dataset
    from reid.gallery.gallery import Gallery

app = App(help="Fill a gallery, and look after it.", no_args_is_help=True)

_MOSTLY_ALONE = 0.8  # blocks per record

Modality = Annotated[str | None, typer.Option(help="Take only visible, or only infrared, images.")]
Split = Annotated[str | None, typer.Option(help="Take only this split of DATA, such as test.")]


@contextmanager
def opened(folder: Path) -> Iterator[tuple["Gallery", Progress]]:
    from reid.cli import console

    with console.command() as progress:
        from reid.gallery.gallery import Gallery

        with Gallery.open(folder, create=False) as gallery:
            yield gallery, progress


def _chosen(data: Path, variant: str | None, **values: str | None) -> "Dataset":
    from reid.data.readers import read_dataset

    dataset = read_dataset(data, variant)
    for name, value in values.items():
        if value is not None:
            require(dataset.has(name), f"{data} does not give each image's {name}.")
            dataset = dataset.where(name, value)
            require(len(dataset), f"{data} has no such image whose {name} is {value}.")
    return dataset


@app.command()
def add(
    data: Annotated[Path, typer.Argument(help=f"{DATA} Or a Parquet file of embeddings.")],
    folder: GalleryFolder,
    model: Annotated[Path | None, typer.Option(help=f"{MODEL} Needed the first time.")] = None,
    modality: Modality = None,
    split: Split = None,
    variant: Variant = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the records that have these paths.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Add images, all or none. A record's id is its path within DATA, marked if that is taken."""
    from reid.cli import console

    with console.command() as progress:
        from reid.gallery import images, parquet
        from reid.gallery.gallery import Gallery
        from reid.models.embedder import Embedder

        embedder = Embedder.load(model) if model else None
        dataset = None
        if data.is_file() and parquet.has_embeddings(data):
            require(not (modality or split), "--modality and --split choose among images only.")
        else:
            dataset = _chosen(data, variant, modality=modality, split=split)
            require(model or folder.exists(), "A new gallery needs --model.")
        with Gallery.open(folder) as gallery:
            if dataset:
                embedder = embedder or gallery.embedder()
                added = images.add_dataset(gallery, dataset, embedder, progress, replace=replace)
            else:
                added = parquet.add_file(gallery, data, embedder, replace=replace)
            stats = gallery.stats()
        counts = {name: count for name, count in added._asdict().items() if name != "ids"}
        console.print_result(
            {"added": len(added.ids) - added.unchanged, **counts, **stats},
            "Added {added} records: {replaced} replaced others, and {renamed} got a mark after a "
            "name that was taken. {unchanged} were there already. The gallery has {records} in "
            "{blocks} blocks.",
            as_json,
        )
        if added.disputed:
            console.log.print(
                f"{added.disputed} pictures that were there already have another person, camera, "
                "time or modality in DATA. They are unchanged: --replace takes DATA's.",
                style="yellow",
            )
        if stats["blocks"] > _MOSTLY_ALONE * stats["records"] and stats["records"] > 1:
            console.log.print(
                "Nearly every image is a block of its own, so block reasoning can add little. That "
                "is right if each person was seen once. If not, the model cannot tell these people "
                "apart: train one on images from these cameras, then run `reid gallery reindex "
                "--model`.",
                style="yellow",
            )


@app.command("list")
def list_records(folder: GalleryFolder, as_json: AsJson = False) -> None:
    """Print every record, and the gallery's counts."""
    with opened(folder) as (gallery, _):
        from reid.cli import console

        records = gallery.records()
        stats = gallery.stats()
        if not as_json:
            console.print_rows(records)
        summary = "{records} records in {blocks} blocks; {people} people are named."
        listed = {"images": [record._asdict() for record in records]} if as_json else {}
        console.print_result(stats | listed, summary, as_json)


@app.command()
def erase(
    folder: GalleryFolder,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    person: Annotated[
        str | None, typer.Option(help="Erase this person's confirmed records.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Erase records from the disk, for good."""
    with opened(folder) as (gallery, _):
        from reid.cli import console

        require(bool(ids) != bool(person), "Give either ids or --person.")
        for name in ids or ():
            require(name in gallery, f"The gallery has no id {name!r}. Nothing was erased.")
        suggested = [one for one in gallery.records_of(person) if one.suggested] if person else []
        count = gallery.erase_person(person) if person else gallery.erase(ids or ())
        left = {"suggested": [record.id for record in suggested]} if suggested else {}
        console.print_result({"erased": count, **left}, "Erased {erased} records.", as_json)
        if suggested and not as_json:
            print("These were only suggested as theirs, and are still there. Check them:")
            console.print_rows(suggested)


@app.command()
def calibrate(
    folder: GalleryFolder,
    data: Annotated[
        Path | None,
        typer.Argument(help="Images like your queries: of strangers, or with their people named."),
    ] = None,
    rate: Annotated[float, typer.Option(help="The share of strangers that may match.")] = 0.01,
    modality: Modality = None,
    split: Split = None,
    variant: Variant = None,
    as_json: AsJson = False,
) -> None:
    """Set the threshold for a match. With no DATA, the gallery's own records stand in."""
    with opened(folder) as (gallery, progress):
        from reid.cli import console
        from reid.gallery.batch import by_plural

        if data is None:
            report = gallery.calibrate(rate=rate)
        else:
            dataset = _chosen(data, variant, modality=modality, split=split)
            embeddings = gallery.embedder().embed_dataset(dataset, progress)
            report = gallery.calibrate(
                embeddings, **by_plural(dataset.table.to_pydict()), rate=rate
            )
        summary = (
            "At a rate of {rate}, {strangers_matched} of {strangers} strangers' images match. "
        )
        summary += (
            "{known_missed} of {known} images of known people are missed."
            if report["known"]
            else "No image is of a known person, so their misses are unmeasured."
        )
        console.print_result(report, summary, as_json)


@app.command()
def export(
    folder: GalleryFolder,
    output: Annotated[Path, typer.Option(help="The Parquet file to write.")],
    as_json: AsJson = False,
) -> None:
    """Write every record to Parquet, which `reid gallery add` reads."""
    with opened(folder) as (gallery, _):
        from reid.cli import console
        from reid.gallery import parquet

        require(output.suffix == ".parquet", f"--output must end in .parquet, not {output.name}.")
        result = {"records": parquet.export(gallery, output), "output": str(output.absolute())}
        console.print_result(result, "Wrote {records} records to {output}", as_json)


@app.command()
def reindex(
    folder: GalleryFolder,
    data: Annotated[
        Path | None, typer.Argument(help="The original images; else thumbnails are embedded.")
    ] = None,
    model: Annotated[Path | None, typer.Option(help="Embed every record with this model.")] = None,
    as_json: AsJson = False,
) -> None:
    """Group all records into blocks anew; with --model, embed them again first."""
    with opened(folder) as (gallery, _):
        from reid.cli import console
        from reid.models.embedder import Embedder

        require(model or not data, "DATA is only read to embed it: name a --model.")
        embedder = Embedder.load(model) if model else None
        gallery.reindex(embedder, _chosen(data, None) if data else None)
        console.print_result(gallery.stats(), "{records} records in {blocks} blocks.", as_json)


@app.command()
def retain(
    folder: GalleryFolder,
    days: Annotated[
        float, typer.Option(help="Counted from when a record was added; inf for ever.")
    ],
    as_json: AsJson = False,
) -> None:
    """Erase records once they are older than this, starting now."""
    with opened(folder) as (gallery, _):
        from reid.cli import console

        before = len(gallery)
        gallery.retain(None if days == float("inf") else days)
        result = {"erased": before - len(gallery), **gallery.stats()}
        console.print_result(result, "Erased {erased} records; {records} remain.", as_json)
