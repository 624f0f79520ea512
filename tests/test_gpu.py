"""What needs a GPU. Opt in with REID_GPU=1; none of those tests has run on one yet."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import reid
from benchmarks.synthetic import synthetic_features
from reid.methods.default import blocks

on_gpu = pytest.mark.skipif(not os.environ.get("REID_GPU"), reason="needs a GPU; set REID_GPU=1")


@pytest.mark.slow
def test_the_gpu_script_runs_without_ray_faiss_hydra_or_typer():
    code = (
        "import sys, runpy; sys.modules |= dict.fromkeys(['ray', 'faiss', 'hydra', 'typer']);"
        "runpy.run_module('benchmarks.gpu', run_name='__main__')"
    )
    output = subprocess.check_output([sys.executable, "-c", code, "--rehearse"], text=True)
    assert re.search(r"Embeddings: cosine to the CPU's \| (0.99|1.00)", output)  # folded and plain
    assert "| Their ratio" in output


@on_gpu
def test_gpu_faiss_searches_a_large_gallery_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "CLUSTERED_UP_TO", 3000)
    rows = synthetic_features(8100, 128).features
    with reid.Gallery.open(tmp_path) as gallery:
        gallery.add(range(8000), rows[:8000])
        found = [
            [hit.distance for hit in a.hits] for a in gallery.search(rows[8000:], ranker="cosine")
        ]
        assert gallery._state.index.members.on_gpus
    np.testing.assert_allclose(found, reid.rank(rows[8000:], rows[:8000], top=10)[1], atol=1e-4)


@on_gpu
@pytest.mark.ray
def test_ray_trains_on_every_gpu(tmp_path):
    command = [sys.executable, "reid/train.py", "size=small", "epochs=4", f"output={tmp_path}"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "GPU worker(s)" in result.stderr
    assert json.loads((tmp_path / "metrics.json").read_text())["cosine"]["all"]["map"] > 55
