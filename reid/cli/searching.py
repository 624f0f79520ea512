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
from reid.cli.options import AsJson, Conditions, GalleryFolder, RankerConfig, filters_of
from reid.progress import Progress
from reid.ranking.registry import SERVED

if TYPE_CHECKING:
    from reid.gallery.records import Answer


class _Query(NamedTuple):
    """`options` are those that `Gallery.search` and the client share."""

    images: list[Path]
    like: str | None
    modality: str | None
    options: dict[str, Any]


def search(
    folder: GalleryFolder,
    images: Annotated[
        list[Path] | None, typer.Argument(metavar="[IMAGE]...", help="One person in each.")
    ] = None,
    modality: Annotated[str | None, typer.Option(help="The images': visible or infrared.")] = None,
    like: Annotated[
        str | None, typer.Option("--id", help="Search by this record's track instead.")
    ] = None,
    together: Annotated[
        bool, typer.Option("--together", help="The images all show one person.")
    ] = False,
    by_track: Annotated[
        bool, typer.Option("--by-track", help="Only the best hit of each track.")
    ] = False,
    top: Annotated[int, typer.Option(help="Hits for each query.")] = 10,
    ranker: Annotated[str, typer.Option(help=f"{', '.join(SERVED)}.")] = "block",
    where: Conditions = None,
    picture: Annotated[Path | None, typer.Option(help="Also draw the hits into this PNG.")] = None,
    config: RankerConfig = None,
    as_json: AsJson = False,
) -> None:
    """Find the people in some images in a gallery."""
    from reid.cli import console

    with console.command() as progress:
        images = images or []
        require(bool(images) != bool(like), "Give either images or --id.")
        require(modality or like, "Give the images' --modality.")
        require(
            not picture or picture.resolve() not in {image.resolve() for image in images},
            f"--picture would overwrite the query {picture}.",
        )
        options = {"top": top, "ranker": ranker, "together": together, "by_track": by_track}
        query = _Query(images, like, modality, options | {"where": filters_of(where)})
        answers = None if picture or config else _from_service(folder, query)
        answers = answers or _from_folder(folder, query, config, picture, progress)
        if as_json:
            return print(json.dumps({"results": [one.as_dict() for one in answers]}, indent=2))
        for title, answer in zip([*images, like], answers, strict=False):
            others = f" and {len(images) - 1} more" if together and images[1:] else ""
            print(console.printable(f"{title}{others}: {_in_words(answer)}"))
            console.print_rows(answer.hits)


def _in_words(answer: "Answer") -> str:
    names = (hit.person for hit in answer.hits if hit.person_id == answer.candidate)
    who = answer.person or next(names, None) or answer.candidate or "unnamed"
    return {
        None: "suggestions only, as the gallery is not calibrated",
        "no match": "no match",
        "possible": f"possibly {who}, but strangers come this near too often to say",
        "match": f"a match, {who}",
    }[answer.verdict]


def _from_service(folder: Path, query: _Query) -> "list[Answer] | None":
    """Ask the gallery's `reid serve`, which has its model loaded. None, if it does not answer."""
    from reid.client import Client
    from reid.gallery.access import address_of, token_of

    images, like, modality, options = query
    with suppress(InputError, OSError):  # the folder has no limits, and names any fault
        if url := address_of(folder := folder.expanduser()):
            with Client(url, token_of(folder)) as client:
                if like:
                    return client.search(like=like, modality=modality, **options)
                return client.search_images(images, modality or "", **options)
    return None


def _from_folder(
    folder: Path, query: _Query, config: Path | None, picture: Path | None, progress: Progress
) -> "list[Answer]":
    from reid.cli.compose import ranker_options
    from reid.gallery.gallery import Gallery

    images, like, modality, options = query
    with Gallery.open(folder, create=False) as gallery:
        rows = gallery.embedder().embed(images, modality or "", progress) if images else None
        settings = ranker_options(config).get(options["ranker"], {})
        answers = gallery.search(rows, like=like, modality=modality, **options, **settings)
        if picture:
            from reid.report.hits import draw_hits

            stored = [gallery.thumbnail(like) or b""] if like else []
            draw_hits(picture, [*images[: len(answers)], *stored], answers, gallery)
    return answers


def serve(
    folder: GalleryFolder,
    host: Annotated[
        str, typer.Option(help="Any other than loopback needs TLS in front.")
    ] = "127.0.0.1",
    port: int = 8000,
    shards: Annotated[int, typer.Option(help="Actors that share the embeddings.")] = 1,
    ingresses: Annotated[int, typer.Option(help="Replicas that read and answer requests.")] = 1,
    config: RankerConfig = None,
) -> None:
    """Serve a gallery over HTTP, with a page to search it, until stopped."""
    from reid.cli import console

    with console.command():
        from distributed.serve.launch import serving
        from reid.cli.compose import ranker_options
        from reid.gallery.access import TOKEN_FILE

        with serving(folder, host, port, shards, ranker_options(config), ingresses) as url:
            place = "REID_TOKEN" if os.environ.get("REID_TOKEN") else folder.absolute() / TOKEN_FILE
            print(f"Serving at {url}\nThe token is in {place}", flush=True)
            stopped = Event()
            signal.signal(signal.SIGTERM, lambda *details: stopped.set())
            stopped.wait()
