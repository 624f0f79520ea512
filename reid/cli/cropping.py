"""`reid crops`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from reid.cli.options import AsJson


def crops(
    sources: Annotated[
        list[Path], typer.Argument(metavar="SOURCE...", help="Videos, or folders of frames.")
    ],
    output: Annotated[Path, typer.Option(help="The folder of crops and images.csv to add to.")],
    camera: Annotated[str, typer.Option(help="The name of the camera that filmed them.")],
    modality: Annotated[
        str | None, typer.Option(help="visible or infrared. By default, each frame's colour says.")
    ] = None,
    start: Annotated[
        str | None, typer.Option(help="When the first source began. The others follow it.")
    ] = None,
    fps: Annotated[float | None, typer.Option(help="Frames a second, as filmed.")] = None,
    boxes: Annotated[
        Path | None, typer.Option(help="A tracker's MOTChallenge file, in place of the detector.")
    ] = None,
    detector: Annotated[
        str | None, typer.Option(help="A Transformers detector's name or folder.  [default: DETR]")
    ] = None,
    gpu: Annotated[bool, typer.Option("--gpu", help="Run the detector on GPUs.")] = False,
    per_track: Annotated[
        int | None, typer.Option(help="The most crops of each track.  [default: 12]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find and track the people in video, and list their crops in a table."""
    from reid.cli import console

    with console.command() as progress:
        from reid.video import crops as library

        chosen = {"detector": detector, "per_track": per_track}
        options: dict[str, Any] = {name: one for name, one in chosen.items() if one is not None}
        if len(sources) > 1:
            from distributed.cropping import detect_ahead

            options["spread"] = detect_ahead
        footage: dict[str, Any] = {"modality": modality, "start": start, "fps": fps, "boxes": boxes}
        done = library.crops(
            sources, output, camera, gpu=gpu, progress=progress, **footage, **options
        )
        console.print_result(
            done._asdict() | {"table": str(done.table)},
            "Added {crops} crops of {tracks} tracks, from {frames} frames, to {table}. {skipped} "
            "sources were there already.",
            as_json,
        )
