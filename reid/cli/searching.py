"""`reid search` and `reid serve`."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from cluster.base import InputError, require
from reid.cli.options import AsJson, GalleryFolder, RankerConfig
from reid.progress import Progress
from reid.ranking.registry import SERVED

if TYPE_CHECKING:
    from reid.gallery.records import Answer


class _Query(NamedTuple):
    images: list[Path]
    modality: str
    top: int
    ranker: str
    where: dict[str, Any]


def search(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="One person in each.")],
    folder: GalleryFolder,
    modality: Annotated[str, typer.Option(help="The queries': visible or infrared.")],
    top: Annotated[int, typer.Option(help="Hits for each query.")] = 10,
    ranker: Annotated[str, typer.Option(help=f"{', '.join(SERVED)}.")] = "block",
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE", help="Only records of a modality or camera, since or until."
        ),
    ] = None,
    picture: Annotated[Path | None, typer.Option(help="Also draw the hits into this PNG.")] = None,
    config: RankerConfig = None,
    as_json: AsJson = False,
) -> None:
    """Find the people in some images in a gallery."""
    from reid.cli import console

    with console.command() as progress:
        filters: dict[str, Any] = {}
        for key, _, value in (condition.partition("=") for condition in where or ()):
            require(value, f"--where takes KEY=VALUE, such as camera=gate, not {key!r}.")
            is_bound = key in ("since", "until")
            require(not (is_bound and key in filters), f"--where has {key} twice.")
            filters[key] = value if is_bound else [*filters.get(key, ()), value]
        require(
            not picture or picture.resolve() not in {image.resolve() for image in images},
            f"--picture would overwrite the query {picture}.",
        )
        query = _Query(images, modality, top, ranker, filters)
        answers = None if picture or config else _from_service(folder, query)
        answers = answers or _from_folder(folder, query, config, picture, progress)
        if as_json:
            return print(json.dumps({"results": [one.as_dict() for one in answers]}, indent=2))
        for image, answer in zip(images, answers, strict=True):
            verdict = {
                None: "suggestions only, as the gallery is not calibrated",
                False: "no match",
                True: f"a match, {answer.person or 'unnamed'}",
            }[answer.match]
            print(console.printable(f"{image}: {verdict}"))
            console.print_rows(answer.hits)


def _from_service(folder: Path, query: _Query) -> "list[Answer] | None":
    """Ask the gallery's `reid serve`, which has its model loaded. None, if it does not answer."""
    from reid.client import Client
    from reid.gallery.access import address_of, token_of

    images, modality, top, ranker, where = query
    with suppress(InputError, OSError):  # the folder has no limits, and names any fault
        if url := address_of(folder := folder.expanduser()):
            with Client(url, token_of(folder)) as client:
                return client.search_images(images, modality, top, ranker, where=where)
    return None


def _from_folder(
    folder: Path, query: _Query, config: Path | None, picture: Path | None, progress: Progress
) -> "list[Answer]":
    from reid.cli.compose import ranker_options
    from reid.gallery.gallery import Gallery

    images, modality, top, ranker, where = query
    with Gallery.open(folder, create=False) as gallery:
        rows = gallery.embedder().embed(images, modality, progress)
        options = ranker_options(config).get(ranker, {})
        answers = gallery.search(rows, top, ranker, where=where, modality=modality, **options)
        if picture:
            from reid.report.hits import draw_hits

            draw_hits(picture, images, answers, gallery)
    return answers


def serve(
    folder: GalleryFolder,
    host: Annotated[
        str, typer.Option(help="Any other than loopback needs TLS in front.")
    ] = "127.0.0.1",
    port: int = 8000,
    shards: Annotated[int, typer.Option(help="Actors that share the embeddings.")] = 1,
    config: RankerConfig = None,
) -> None:
    """Serve a gallery over HTTP, with a page to search it, until stopped."""
    from reid.cli import console

    with console.command():
        from distributed.serve.launch import serving
        from reid.cli.compose import ranker_options
        from reid.gallery.access import TOKEN_FILE

        with serving(folder, host, port, shards, ranker_options(config)) as url:
            place = "REID_TOKEN" if os.environ.get("REID_TOKEN") else folder.absolute() / TOKEN_FILE
            print(f"Serving at {url}\nThe token is in {place}", flush=True)
            stopped = Event()
            signal.signal(signal.SIGTERM, lambda *details: stopped.set())
            stopped.wait()
