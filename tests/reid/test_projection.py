import numpy as np
import pytest
import torch

import reid
from reid.methods.anfi.head import Head, Lists, relate
from reid.methods.anfi.settings import AnfiConfig
from reid.models.projection import principal_axes
from reid.run.finish import finish_model


@pytest.mark.parametrize("count", [1, 5, 400])
def test_the_axes_are_orthonormal_and_keep_what_an_exact_pca_does(count):
    torch.manual_seed(count)
    rows = torch.randn(count, 96) * torch.logspace(0, -2, 96)
    axes = principal_axes(rows, 24)
    torch.testing.assert_close(axes.T @ axes, torch.eye(24), atol=1e-5, rtol=0)
    best = torch.linalg.svdvals(rows)[:24].square().sum()
    assert (rows @ axes).square().sum() > 0.995 * best


def test_a_finished_model_has_512_numbers_and_the_wide_ones_cosines(finished, walkers):
    files = sorted(walkers.glob("cam1/*/*.jpg"))[::2]
    narrow, wide = (reid.Embedder.load(finished.model) for _ in range(2))
    wide.network.projection = None
    few, many = (model.embed(files, "visible") for model in (narrow, wide))
    assert (few.shape[1], many.shape[1]) == (512, 1024)
    assert narrow.fingerprint != wide.fingerprint
    np.testing.assert_allclose(np.linalg.norm(few, axis=1), 1, atol=1e-5)
    assert np.corrcoef((few @ few.T).ravel(), (many @ many.T).ravel())[0, 1] > 0.99


@pytest.mark.slow
@pytest.mark.parametrize(("asked", "width"), [("null", 1024), ("2000", 1024), ("64", 64)])
def test_the_width_can_be_chosen(prepare, make_loop, tmp_path, asked, width):
    run = prepare(f"model.dim={asked}", "epochs=1", "anfi.end_to_end=true", "anfi.inputs=features")
    finish_model(run, make_loop(run).run(lambda state: None)).save(tmp_path)
    model = reid.Embedder.load(tmp_path)
    assert model.network.dim == model.head.dim == width


def test_a_head_that_reads_features_mixes_alike_once_narrowed():
    torch.manual_seed(0)
    head, axes = Head(AnfiConfig(inputs="features"), 32), torch.linalg.qr(torch.randn(32, 8)).Q
    torch.nn.init.normal_(head.output.weight)
    near, away = 0.1 * torch.randn(2, 5, 8)
    lists = Lists(torch.arange(5).repeat(2, 1).T, torch.ones(5, 2))
    relations = relate(lists, lists, 0.4, 1)
    _, wide = head(near @ axes.T, away @ axes.T, relations)
    head.narrow(axes)
    torch.testing.assert_close(head(near, away, relations)[1], wide)
