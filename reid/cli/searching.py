"""`reid search` and `reid serve`."""

import json
import os
import signal
from pathlib import Path
from threading import Event
from typing import Annotated, Any

import typer

from cluster.base import require
from reid.cli.gallery import opened
from reid.cli.options import AsJson, GalleryFolder, RankerConfig
from reid.ranking.registry import SERVED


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
    with opened(folder) as (gallery, progress):
        from reid.cli import console
        from reid.cli.compose import ranker_options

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
        queries = gallery.embedder().embed(images, modality, progress)
        options = ranker_options(config).get(ranker, {})
        answers = gallery.search(queries, top, ranker, where=filters, modality=modality, **options)
        if picture:
            from reid.report.hits import draw_hits

            draw_hits(picture, images, answers, gallery)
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
        from distributed.serve.deployments import TOKEN_FILE
        from distributed.serve.launch import serving
        from reid.cli.compose import ranker_options

        with serving(folder, host, port, shards, ranker_options(config)) as url:
            place = "REID_TOKEN" if os.environ.get("REID_TOKEN") else folder.absolute() / TOKEN_FILE
            print(f"Serving at {url}\nThe token is in {place}", flush=True)
            stopped = Event()
            signal.signal(signal.SIGTERM, lambda *details: stopped.set())
            stopped.wait()
