import json
import pickle
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import reid
from cluster import InputError
from cluster.base import torch_compat
from reid.config import ModelConfig
from reid.models import weights
from reid.models.backbones.resnet import FoldedUnit
from reid.models.weights import pretrained_network


def small(source):
    return ModelConfig("resnet18.a1_in1k", str(source), 64, 32, stripes=1, non_local=False)


def test_a_file_fills_both_stems_and_the_last_stride_is_one(tmp_path):
    state = timm.create_model("resnet18").state_dict()
    save_file(state, tmp_path / "w.safetensors")
    trunk = pretrained_network(small(tmp_path / "w.safetensors"), 0).trunk
    for stem in trunk.stems.values():
        assert torch.equal(stem[0].weight, state["conv1.weight"])
    assert torch.equal(trunk.backbone.layer4[1].conv2.weight, state["layer4.1.conv2.weight"])
    assert trunk.backbone.forward_features(torch.zeros(2, 64, 16, 8)).shape[2:] == (4, 2)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.safetensors", "no weights at"),
        ("pickle.pth", "pickle can run code"),
        ("other.safetensors", "do not fit resnet18"),
        ("torn.safetensors", "do not fit resnet18"),
    ],
)
def test_unusable_weights_stop_the_run(tmp_path, name, message):
    torch.save({}, tmp_path / "pickle.pth")
    save_file({"conv1.weight": torch.zeros(64, 3, 7, 7)}, tmp_path / "other.safetensors")
    (tmp_path / "torn.safetensors").write_bytes(b"\x10" * 40)
    with pytest.raises(InputError, match=message):
        pretrained_network(small(tmp_path / name), 0)


def test_a_transformers_positions_are_resampled(tmp_path):
    state = timm.create_model("test_vit").state_dict()
    save_file(state, tmp_path / "w.safetensors")
    config = ModelConfig("test_vit", str(tmp_path / "w.safetensors"), 64, 32)
    backbone = pretrained_network(config, 0).trunk.backbone
    assert backbone.pos_embed.shape[1] == 1 + 4 * 2
    assert torch.equal(backbone.blocks[0].attn.qkv.weight, state["blocks.0.attn.qkv.weight"])


def test_without_the_hub_it_says_how_to_supply_weights(monkeypatch):
    monkeypatch.setattr(weights, "try_to_load_from_cache", lambda *name: None)
    monkeypatch.setattr(weights, "hf_hub_download", lambda *name: open("/absent/hub"))  # noqa: PTH123, SIM115
    with pytest.raises(InputError, match=r"timm/resnet18.a1_in1k.*model.weights=FILE"):
        pretrained_network(small("imagenet"), 0)


def test_paths_images_and_arrays_embed_alike(finished, walkers):
    files, embedder = sorted(walkers.glob("cam1/*/*.jpg"))[:3], reid.Embedder.load(finished.model)
    expected = embedder.embed(files, "visible")
    np.testing.assert_allclose(np.linalg.norm(expected, axis=1), 1, atol=1e-5)
    images = [Image.open(file) for file in files]
    for sources in (map(str, files), images, [np.asarray(image) for image in images]):
        np.testing.assert_array_equal(embedder.embed(sources, "visible"), expected)
    assert embedder.embed([], "infrared").shape == (0, expected.shape[1])
    with pytest.raises(InputError, match="list of images"):
        embedder.embed(np.asarray(images[0]), "visible")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.update(format=99), "format 99"),
        (lambda model: model["architecture"].update(stripes=2), "do not fit"),
        (lambda model: model["architecture"].update(backbone="hf-hub:a/b"), "no backbone"),
        (None, "no weights.safetensors"),
    ],
)
def test_a_damaged_model_is_refused(finished, tmp_path, change, message):
    folder = shutil.copytree(finished.model, tmp_path / "model")
    if change:
        change(description := json.loads((folder / "model.json").read_text()))
        (folder / "model.json").write_text(json.dumps(description))
    else:
        (folder / "weights.safetensors").unlink()
    with pytest.raises(InputError, match=message):
        reid.Embedder.load(folder)


@pytest.mark.parametrize("one_dnn", [torch_compat.HAS_ONEDNN, False])
@pytest.mark.parametrize(
    ("backbone", "stages", "is_folded"),
    [
        ("resnet18", 3, True),
        ("resnet26", 4, True),
        ("seresnet18", 4, False),
        ("resnet10t", 4, True),
        ("test_vit", 4, False),
    ],
)
def test_a_folded_network_embeds_as_the_plain_one(
    backbone, stages, is_folded, one_dnn, monkeypatch
):
    monkeypatch.setattr(torch_compat, "HAS_ONEDNN", one_dnn)
    network = pretrained_network(ModelConfig(backbone, "random", 64, 32, stages, 2), 0).eval()
    torch.manual_seed(0)
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                values.data += 0.3 * torch.rand_like(values)
    before, quick = network.weights(), network.folded(mixed=False)
    assert is_folded == any(isinstance(part, FoldedUnit) for part in quick.modules())
    for count in (3, 1):
        batch = {"visible": torch.rand(count, 3, 64, 32), "infrared": torch.rand(count, 1, 64, 32)}
        with torch.no_grad():
            torch.testing.assert_close(quick(batch), network(batch), atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(network.weights(), before, atol=0, rtol=0)


def test_a_used_embedder_can_be_sent_to_another_process(finished, walkers):
    files, embedder = sorted(walkers.glob("cam1/*/*.jpg"))[:3], reid.Embedder.load(finished.model)
    expected = embedder.embed(files, "visible")
    sent = pickle.loads(pickle.dumps(embedder))
    np.testing.assert_array_equal(sent.embed(files, "visible"), expected)


@pytest.mark.parametrize("mirror", [True, False])
def test_with_mirror_an_image_and_its_reflection_are_one(prepare, walkers, mirror, tmp_path):
    reid.Embedder(prepare(f"model.mirror={mirror}").network).save(tmp_path)
    image = np.asarray(Image.open(next(walkers.glob("cam1/*/*.jpg"))).resize((24, 48)))
    left, right = reid.Embedder.load(tmp_path).embed([image, image[:, ::-1]], "visible")
    assert np.allclose(left, right, atol=1e-6) == mirror
