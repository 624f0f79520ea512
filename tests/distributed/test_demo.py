import json
import re

import pytest


@pytest.mark.ray
def test_the_demo_learns(host, imagenet, tmp_path):
    shorter = "epochs=2", "steps=24", "model.height=64", "model.width=32"
    output = host.run("reid", "demo", "--output", tmp_path, *shorter)
    assert "The model learnt" in output
    assert re.search(r"cam[36]/\d+/\d+.jpg -> cam[1245]/\d+/\d+.jpg ok", output)
    assert output.strip().endswith(f"reid serve --gallery {tmp_path}/gallery")
    assert (
        json.loads(
            host.run("reid", "gallery", "list", "--gallery", tmp_path / "gallery", "--json")
        )["people"]
        == 32
    )
    assert json.loads((tmp_path / "metrics.json").read_text())["cosine"]["all"]["map"] > 55
