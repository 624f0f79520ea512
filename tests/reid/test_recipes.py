"""What each recipe turns on, and that it learns."""

from dataclasses import fields
from pathlib import Path

import pytest
import yaml

import reid
from benchmarks.runs import scorer, untrained
from reid.cli.compose import compose
from reid.data.sample import render
from reid.methods.default import settings as default
from reid.methods.qgm_br import settings as qgm_br

SECTIONS = "Augment", "Clustering", "Matching", "Loss"


@pytest.mark.parametrize("section", SECTIONS)
def test_no_default_can_change_the_papers_recipe(section):
    listed = yaml.safe_load((Path(reid.__file__).parent / "conf/recipe/qgm_br.yaml").read_text())
    assert set(listed[section.lower()]) == {one.name for one in fields(getattr(qgm_br, section))}
    composed = getattr(compose(["recipe=qgm_br", "size=full"]), section.lower())
    for setting in fields(getattr(default, section)):
        assert getattr(composed, setting.name) == setting.metadata["off"] != setting.default


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "people", "epochs"), [("qgm_br", (24, 16), 3), ("vit", (16, 12), 2)]
)
def test_a_recipe_learns_drawn_people_without_labels(recipe, people, epochs, make_loop, tmp_path):
    data = render(tmp_path, seed=4, train=people[0], test=people[1])
    small = "model.height=64", "model.width=32", "model.stages=3", "clustering.k1=11"
    with untrained(data, f"recipe={recipe}", f"epochs={epochs}", "steps=16", *small) as run:
        loop = make_loop(run)
        loop.label([])  # gives the untrained network its centres too
        before = scorer(run)().map
        loop.run(lambda state: None)
        assert scorer(run)().map > before + 0.05
