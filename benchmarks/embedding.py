"""Embedding JPEG files, beside torchreid's feature extractor with the same backbone."""

import subprocess
import sys
import tempfile
import types
from functools import partial
from pathlib import Path
from typing import Any

import torch
import typer

from benchmarks.measure import REID, header, measure, row

app = typer.Typer(help=__doc__)
_BATCHES = (1, 4, 8, 32)


def extractor(checkout: Path, name: str, weights: Path) -> Any:
    """Without the rest of its package, which needs OpenCV and much else."""
    sys.modules |= {name: types.ModuleType(name) for name in ("torchreid", "cv2")}
    sys.modules["torchreid"].__path__ = [str(checkout / "torchreid")]
    from torchreid.models import build_model
    from torchreid.utils import FeatureExtractor

    if not weights.exists():  # or it would download some
        torch.save(build_model(name, 1, pretrained=False).state_dict(), weights)
    return FeatureExtractor(name, str(weights), device="cpu", verbose=False)


def extract(model: Any, files: list[Path], batch: int) -> torch.Tensor:
    names = list(map(str, files))
    return torch.cat([model(names[at : at + batch]) for at in range(0, len(names), batch)])


@app.command(hidden=True)
def theirs(checkout: Path, name: str, weights: Path, data: Path, batch: int) -> None:
    rows = extract(extractor(checkout, name, weights), sorted(data.rglob("*.jpg")), batch)
    torch.save(rows, data.parent / "theirs.pt")


@app.command()
def peer(checkout: Path, people: int = 60) -> None:
    """CHECKOUT is KaiyangZhou/deep-person-reid. It gets its best batch size."""
    import reid
    from reid.config import ModelConfig
    from reid.data.sample import render
    from reid.models.weights import pretrained_network

    run = partial(subprocess.run, check=True, capture_output=True)
    with tempfile.TemporaryDirectory() as scratch:
        data = render(Path(scratch, "data"), seed=21, train=people, test=0)
        files, model = sorted(data.rglob("*.jpg")), Path(scratch, "model")
        (embedder := reid.Embedder(pretrained_network(ModelConfig(), 0))).save(model)
        embedder.embed(files[:16], "visible")
        ours = measure(partial(embedder.embed, files[:256], "visible")).seconds
        command = REID, "embed", "--model", model, "--output", f"{scratch}/out.parquet", data
        whole = measure(partial(run, command)).seconds
        header("ResNet-50", "Images/s in Python", "Ratio", f"{len(files)} as a command, s", "Ratio")
        row("reid, size=full", 256 / ours, "", whole, "")
        for name in ("resnet50_fc512", "resnet50"):  # last stride 1, as ours; and 2
            other = extractor(checkout, name, weights := Path(scratch, f"{name}.pth"))
            extract(other, files[:8], 8)
            batch = min(_BATCHES, key=lambda n: measure(partial(extract, other, files[:32], n))[1])
            seconds = measure(partial(extract, other, files[:256], batch)).seconds
            script = sys.executable, "-m", __spec__.name, "theirs", checkout, name, weights, data
            total = measure(partial(run, [*script, str(batch)])).seconds
            row(f"{name}, batch {batch}", 256 / seconds, seconds / ours, total, total / whole)


if __name__ == "__main__":
    app()
