import numpy as np
import pytest

from benchmarks.market import label_errors
from benchmarks.runs import config_of
from reid.cli.compose import compose


@pytest.mark.parametrize("size", ["small", "full"])
@pytest.mark.parametrize("recipe", ["default", "qgm_br", "supervised"])
def test_a_benchmark_trains_with_the_settings_that_users_get(size, recipe):
    overrides = [f"size={size}", f"recipe={recipe}", "data.cameras=false", "loss.momentum=0.25"]
    assert config_of(*overrides) == compose(overrides)


def test_label_errors_are_told_apart_by_where_a_pair_was_seen():
    block, person, camera = np.array([[0, 0, 1, 1, 0], [7, 7, 7, 8, 7], [1, 1, 2, 2, 3]])
    assert label_errors(block, person, camera, np.array(["visible"] * 4 + ["infrared"])) == {
        "one camera": "0.50 / 1.00",
        "two infrared cameras": "0.00 / 0.00",
        "two visible cameras": "0.00 / 0.00",
        "two modalities": "1.00 / 0.67",
    }
