"""`reid sightings`, and the verbs of `reid gallery` that concern people."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cluster.base import require
from reid.cli.gallery import app, opened
from reid.cli.options import AsJson, Conditions, GalleryFolder, filters_of

if TYPE_CHECKING:
    from reid.gallery.gallery import Gallery

WHO = "A person's name or id."
Who = Annotated[str, typer.Option(help=WHO)]
Ids = Annotated[list[str], typer.Argument(metavar="ID...")]


def sightings(
    folder: GalleryFolder,
    images: Annotated[
        list[Path] | None, typer.Argument(metavar="[IMAGE]...", help="All of one person.")
    ] = None,
    person: Annotated[str | None, typer.Option(help=WHO)] = None,
    modality: Annotated[str | None, typer.Option(help="The images': visible or infrared.")] = None,
    where: Conditions = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the result as CSV.")] = False,
) -> None:
    """Say when and where a person was seen."""
    with opened(folder) as (gallery, progress):
        from reid.gallery import sheet

        require(bool(images) != bool(person), "Give either images or --person.")
        require(not (as_json and as_csv), "Give --json or --csv, not both.")
        require(modality or not images, "Give the images' --modality.")
        rows = gallery.embedder().embed(images, modality or "", progress) if images else None
        found = gallery.sightings(rows, person, filters_of(where), modality=modality)
        if as_csv:
            sys.stdout.buffer.write(sheet.as_csv(found).encode("utf-8-sig"))
        else:
            _print("sightings", found, as_json)


@app.command()
def people(
    folder: GalleryFolder,
    find: Annotated[str, typer.Option(help="Only names that hold this text.")] = "",
    as_json: AsJson = False,
) -> None:
    """List the people whom an operator has confirmed."""
    with opened(folder) as (gallery, _):
        _print("people", gallery.people(find), as_json)


@app.command()
def name(ids: Ids, folder: GalleryFolder, person: Who, as_json: AsJson = False) -> None:
    """Confirm records as a person's. A new name is a new person."""
    with opened(folder) as (gallery, _):
        require(person.strip(), "--person is empty.")
        gallery.name(_present(gallery, ids), person)
        _print("people", [gallery.person(person)], as_json)


@app.command()
def split(
    ids: Ids,
    folder: GalleryFolder,
    person: Annotated[str | None, typer.Option(help="The new person's name, if any.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a new person of some records."""
    with opened(folder) as (gallery, _):
        _print("people", [gallery.split(_present(gallery, ids), person)], as_json)


@app.command()
def merge(folder: GalleryFolder, person: Who, into: Who, as_json: AsJson = False) -> None:
    """Say that two people are one."""
    with opened(folder) as (gallery, _):
        _print("people", [gallery.merge(person, into)], as_json)


@app.command()
def rename(
    folder: GalleryFolder,
    person: Who,
    to: Annotated[str, typer.Option(help="The new name.")],
    as_json: AsJson = False,
) -> None:
    """Give a person another name. Their id stays."""
    with opened(folder) as (gallery, _):
        _print("people", [gallery.rename(person, to)], as_json)


@app.command()
def detach(ids: Ids, folder: GalleryFolder, as_json: AsJson = False) -> None:
    """Say that records are not the person whom they are confirmed or suggested as."""
    with opened(folder) as (gallery, _):
        from reid.cli import console

        count = gallery.detach(_present(gallery, ids))
        console.print_result({"detached": count}, "Detached {detached} records.", as_json)


@app.command()
def watch(
    folder: GalleryFolder,
    person: Annotated[str | None, typer.Option(help=WHO)] = None,
    off: Annotated[bool, typer.Option("--off", help="Take them off the list.")] = False,
    as_json: AsJson = False,
) -> None:
    """Put a person on the watch list, and print the list."""
    with opened(folder) as (gallery, _):
        require(person or not off, "--off needs a --person.")
        if person:
            gallery.watch(person, not off)
        _print("people", gallery.watched(), as_json)


@app.command()
def events(
    folder: GalleryFolder,
    after: Annotated[int, typer.Option(help="Only those with a higher number.")] = 0,
    as_json: AsJson = False,
) -> None:
    """List the tracks that matched a watched person."""
    with opened(folder) as (gallery, _):
        _print("events", gallery.events(after), as_json)


def _present(gallery: "Gallery", ids: list[str]) -> list[str]:
    for one in ids:
        require(one in gallery, f"The gallery has no id {one!r}. Nothing was changed.")
    return ids


def _print(name: str, rows: Sequence[Any], as_json: bool) -> None:
    from reid.cli import console

    if as_json:
        print(json.dumps({name: [row._asdict() for row in rows]}, indent=2))
    elif rows:
        console.print_rows(rows)
    else:
        print(f"No {name}.")
