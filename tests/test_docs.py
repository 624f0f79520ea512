"""The manual's commands and examples run, in order, on tiny data.

What would start Ray runs here on the same loop without it, or is only parsed; the tests under
distributed/ run those commands for real.
"""

import pkgutil
import re
import shlex
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from typer.testing import CliRunner

from benchmarks.synthetic import synthetic_features
from distributed import job, runtime
from distributed.serve import launch
from reid.cli import app
from reid.cli import compose as composing
from reid.cli.tuning import compose_plan
from reid.data.readers import read_dataset
from tests.clips import draw_clip

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^    (reid .*)$|^```(python|yaml)\n((?s:.*?))```", re.MULTILINE)


@pytest.fixture
def desk(walkers, finished, tiny, make_loop, trials_here, tmp_path, monkeypatch):
    """The files that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    Path("DATA").symlink_to(walkers)
    data = read_dataset(walkers)
    for folder, part in (("cameras", data.for_testing()), ("strangers", data.for_training())):
        for number, (file, modality) in enumerate(
            zip(part.files(), part.column("modality"), strict=True)
        ):
            Path(folder, modality).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, f"{folder}/{modality}/{number:04d}.jpg")
    for name, file in zip(("day/1.jpg", "day/2.jpg", "night/7.png"), data.files(), strict=False):
        Path(name).parent.mkdir(exist_ok=True)
        Image.open(file).save(name)
    draw_clip(Path("gate.mp4"), walkers)
    test = data.for_testing()
    rows = zip(test.files(), test.column("modality"), test.column("person"), strict=True)
    Path("labelled.csv").write_text(
        "path,modality,person\n" + "\n".join(f"{a},{b},{c}" for a, b, c in rows)
    )
    pq.write_table(
        data.table.append_column("embedding", [list(synthetic_features(len(data), 32).features)]),
        "theirs.parquet",
    )

    class Training:
        def __init__(self, run, progress):
            self.run = run

        def epochs(self):
            folder = self.run.folder
            yield (
                make_loop(self.run)
                .run(folder.save_checkpoint, folder.latest_checkpoint())
                .history[-1]
            )

    class Stop(nullcontext):
        def __enter__(self):
            raise SystemExit(0)

    real = composing._compose
    small = dict(setting.split("=") for setting in tiny[1:] if "weights" not in setting)
    monkeypatch.setattr(
        composing,
        "_compose",
        lambda g, saved, given: real(g, saved, small | {"model.weights": "random"} | given),
    )
    monkeypatch.setattr(runtime, "has_gpu", lambda: False)
    monkeypatch.setattr(runtime, "connected", nullcontext)
    monkeypatch.setattr(job, "Training", Training)
    monkeypatch.setattr(launch, "serving", lambda *given: Stop())


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_a_pages_examples_run(page, desk, finished):
    text = page.read_text()
    if "output=runs/first" not in text:
        for name in ("first", "second"):
            shutil.copytree(finished.model, f"runs/{name}")
    rows, person, camera = synthetic_features(200, 16, per_person=10)
    names = {"embeddings": rows, "visible_nodes": rows[:9], "infrared_nodes": rows[9:20]}
    for name, values in {"": rows, "_person": person, "_camera": camera}.items():
        names[f"query{name}"], names[f"gallery{name}"] = np.split(values, [50])
    for command, language, code in EXAMPLE.findall(text):
        words = shlex.split(command, comments=True)[1:]
        if language == "python":
            exec(code, names)
        elif language == "yaml":
            Path("space.yaml").write_text(code)
            assert compose_plan(["space=space.yaml"]).space
        elif "space=all" in words:
            assert compose_plan(words[1:]).space
        else:
            result = CliRunner().invoke(app, words)
            assert result.exit_code == 0, (command, result.output, result.exception)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
            ]


def test_each_equation_names_a_function_that_exists():
    names = re.findall(
        r"\| `((?:reid|cluster)\.[\w.]+)` \|", (ROOT / "docs/methods.md").read_text()
    )
    assert len(names) > 10
    assert all(callable(pkgutil.resolve_name(name)) for name in names)
