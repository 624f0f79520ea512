"""The `reid` command: parse, call, print. Heavy imports wait until a verb needs them."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from cluster.base import require
from reid.cli import cropping, gallery, people, searching
from reid.cli.options import DATA, MODEL, AsJson, RankerConfig, Variant
from reid.cli.parsing import App
from reid.ranking.registry import RANKERS, RankerSettings

app = App(
    help="Find the same person across visible and infrared cameras, learning with no labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def demo(
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="As for train.")
    ] = None,
    output: Annotated[Path, typer.Option(help="The run's folder.")] = Path("runs/demo"),
) -> None:
    """Draw a small data set, learn from it with no labels, and search it."""
    from reid.cli import console

    with console.command() as progress:
        from reid.cli.training import run_demo

        run_demo(overrides or [], output, progress)


@app.command()
def check(
    data: Annotated[Path, typer.Argument(help=DATA)],
    variant: Variant = None,
    as_json: AsJson = False,
) -> None:
    """Say what a data set holds, and what is wrong with it."""
    from reid.cli import console

    with console.command() as progress:
        from reid.cli.checking import print_findings
        from reid.data.readers import read_dataset
        from reid.evaluation import check as library

        found = library.check(dataset := read_dataset(data, variant), progress)
        print(json.dumps(found, indent=2)) if as_json else print_findings(found, dataset)


@app.command()
def train(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="data.root=DIR output=DIR recipe=default|qgm_br|supervised|vit "
            "size=auto|small|full workers=N epochs=N seed=N, or any other key of a run's "
            "config.yaml.",
        ),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="Settings to start from, such as a run's config.yaml.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train a model. The same command resumes an interrupted run."""
    from reid.cli import console

    with console.command() as progress:
        from reid.cli.training import print_run, run_training

        print_run(run_training(overrides or [], config, progress), as_json)


@app.command()
def evaluate(
    data: Annotated[Path, typer.Option(help=DATA)],
    model: Annotated[Path | None, typer.Option(help=MODEL)] = None,
    embeddings: Annotated[
        Path | None,
        typer.Option(help="A Parquet file with path and embedding, in place of a model."),
    ] = None,
    ranker: Annotated[
        list[str] | None,
        typer.Option(
            help=f"{', '.join(RANKERS)}, or all. Repeat for several.  [default: cosine, block]"
        ),
    ] = None,
    mode: Annotated[
        list[str] | None,
        typer.Option(help="standard, 1shot or hard. Repeat for several.  [default: standard]"),
    ] = None,
    setting: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="RANKER.NAME=VALUE", help="A ranker's setting: aim.k1=4."),
    ] = None,
    variant: Variant = None,
    official_draw: Annotated[
        Path | None, typer.Option(help="SYSU-MM01's rand_perm_cam.mat, for its own galleries.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Also write an HTML report here.")] = None,
    config: RankerConfig = None,
    as_json: AsJson = False,
) -> None:
    """Score a model, or any embeddings, on a data set's test split."""
    from reid.cli import console

    with console.command() as progress:
        from reid.cli.compose import ranker_options
        from reid.evaluation import evaluate as library
        from reid.evaluation.bench import DEFAULT_RANKERS
        from reid.evaluation.tables import score_table

        rankers = ranker or DEFAULT_RANKERS
        options = _options(setting or [])
        for name, saved in ranker_options(config).items():
            if name in rankers or "all" in rankers:
                options[name] = saved | options.get(name, {})
        evaluation = library.evaluate(
            data,
            model=model,
            embeddings=embeddings,
            rankers=rankers,
            modes=mode or ["standard"],
            options=options,
            variant=variant,
            official_draw=official_draw,
            progress=progress,
        )
        if as_json:
            print(json.dumps(evaluation.metrics, indent=2))
        else:
            console.print_table(score_table(evaluation))
        if report:
            from reid.report.evaluation import write_evaluation_report

            write_evaluation_report(report, evaluation)
            console.log.print(f"Report: {report.absolute()}")


def _options(settings: list[str]) -> dict[str, RankerSettings]:
    from hydra.core.override_parser.overrides_parser import OverridesParser

    options: dict[str, RankerSettings] = {}
    for setting in settings:
        require(
            re.fullmatch(r"\w+\.\w+=[\w.+-]+", setting, re.ASCII),
            f"--set takes RANKER.NAME=VALUE, such as aim.k1=4, not {setting!r}.",
        )
        parsed = OverridesParser.create().parse_override(setting)
        ranker, name = parsed.key_or_group.split(".")
        options.setdefault(ranker, {})[name] = parsed.value()
    return options


@app.command()
def embed(
    data: Annotated[Path, typer.Argument(help=DATA)],
    model: Annotated[Path, typer.Option(help=MODEL)],
    output: Annotated[Path, typer.Option(help="The Parquet file to write.")],
    variant: Variant = None,
    as_json: AsJson = False,
) -> None:
    """Write an embedding for every image."""
    from reid.cli import console

    with console.command() as progress:
        from reid.data.embeddings import write_embeddings
        from reid.data.readers import read_dataset
        from reid.models.embedder import Embedder

        dataset = read_dataset(data, variant)
        require(output.suffix == ".parquet", f"--output must end in .parquet, not {output.name}.")
        require(output.resolve() != data.resolve(), f"--output would overwrite the table {data}.")
        embedder = Embedder.load(model)
        rows = embedder.embed_dataset(dataset, progress)
        write_embeddings(output, dataset, rows, embedder.fingerprint)
        result = {"output": str(output.absolute()), "images": len(rows), "dim": rows.shape[1]}
        console.print_result(
            result, "Wrote {images} embeddings of {dim} numbers to {output}", as_json
        )


@app.command()
def tune(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="data.root=DIR output=DIR space=ranking|anfi|training|all|FILE.yaml trials=N "
            "model=DIR search=optuna|random|grid objective=auto|map|label_free "
            "space.KEY=[A,B], or any setting of reid train.",
        ),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="Settings to start from.")] = None,
    as_json: AsJson = False,
) -> None:
    """Search for better settings, with or without labels. The same command resumes."""
    from reid.cli import console

    with console.command() as progress:
        from reid.cli.tuning import compose_plan, print_outcome
        from tune.study import run_study

        plan = compose_plan(overrides or [], config)
        print_outcome(run_study(plan, progress), plan, as_json)


@app.command()
def compare(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Runs' folders.")],
    report: Annotated[Path | None, typer.Option(help="Also write HTML, with curves.")] = None,
    as_json: AsJson = False,
) -> None:
    """Set runs side by side: the settings that differ, their scores and their curves."""
    from reid.cli import console

    with console.command():
        from reid.run import compare as library

        comparison = library.compare(runs)
        if as_json:
            print(json.dumps(comparison._asdict(), indent=2))
        for table in () if as_json else comparison.tables():
            console.print_table(table)
            print()
        if report:
            library.write_comparison(report, comparison)
            console.log.print(f"Report: {report.absolute()}")


@app.command()
def export(
    model: Annotated[Path, typer.Option(help=MODEL)],
    output: Annotated[Path, typer.Option(help="The ONNX file to write.")],
    as_json: AsJson = False,
) -> None:
    """Write a model as ONNX, with its preprocessing inside."""
    from reid.cli import console

    with console.command():
        from reid.models.export import export_onnx
        from reid.models.store import load_model

        require(output.suffix == ".onnx", f"--output must end in .onnx, not {output.name}.")
        export_onnx(load_model(model)[0], output)
        console.print_result({"output": str(output.absolute())}, "Wrote {output}", as_json)


app.command()(cropping.crops)
app.add_typer(gallery.app, name="gallery")
app.command()(searching.search)
app.command()(people.sightings)
app.command()(searching.serve)
