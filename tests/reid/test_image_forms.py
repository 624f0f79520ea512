"""The same picture gives the same embedding, however it was saved."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import reid
from reid.cli.compose import compose
from reid.data.decode import decode
from reid.data.readers import read_dataset
from reid.models.weights import pretrained_network


def rotated(image):
    exif = Image.Exif()
    exif[0x0112] = 8
    return image.rotate(-90, expand=True), {"exif": exif, "quality": 95}


def scaled(low, high, kind):
    return lambda image: (
        Image.fromarray((low + np.asarray(image) / 255 * (high - low)).astype(kind)),
        {},
    )


def with_a_dead_pixel(image):
    counts = np.array(scaled(7400, 8400, np.uint16)(image)[0])
    counts[5, 5], counts[9, 9] = 0, 65535
    return Image.fromarray(counts), {}


def as_mode(mode, **options):
    return lambda image: (image.convert(mode), options)


EITHER = {
    "a.png": as_mode("RGB"),
    "B É.BMP": as_mode("RGB"),
    "c.tiff": as_mode("RGB", compression="tiff_lzw"),
    "d.webp": as_mode("RGB", quality=95),
    "e.JPEG": as_mode("RGB", quality=95),
    "f.jpg.jpg": as_mode("CMYK", quality=95),
    "g.tif": as_mode("CMYK"),
    "h.png": as_mode("RGBA"),
    "i.png": lambda image: (image.convert("RGB").quantize(), {}),
    "j.jpg": rotated,
    "k.tif": lambda image: (rotated(image)[0], {"exif": rotated(image)[1]["exif"]}),
}
INFRARED = {
    "l.png": as_mode("L"),
    "m.png": as_mode("LA"),
    "n.png": scaled(7400, 8400, np.uint16),
    "o.tif": scaled(7400, 8400, ">u2"),
    "p.tif": scaled(-5.5, 36.6, np.float32),
    "q.tif": scaled(7400, 8400, np.int32),
    "r.png": with_a_dead_pixel,
}


@pytest.fixture(scope="module")
def pictures(walkers):
    files = (next(iter(sorted(walkers.glob(f"cam{camera}/*/0001.jpg")))) for camera in (1, 3))
    visible, infrared = map(Image.open, files)
    return {"visible": visible, "infrared": ImageOps.autocontrast(infrared.convert("L"), 0.2)}


def saved(picture, modality, folder):
    (folder / modality).mkdir()
    for name, form in (EITHER | (INFRARED if modality == "infrared" else {})).items():
        image, options = form(picture)
        image.save(folder / modality / name, **options)
    return read_dataset(folder).files()


@pytest.mark.parametrize(("modality", "count"), [("visible", 11), ("infrared", 18)])
def test_every_form_decodes_alike(pictures, modality, count, tmp_path):
    expected = decode(pictures[modality], modality, 96, 48).astype(int)
    files = saved(pictures[modality], modality, tmp_path)
    errors = {file.name: np.abs(decode(file, modality, 96, 48) - expected).mean() for file in files}
    assert (len(errors), {name: e for name, e in errors.items() if e > 3}) == (count, {})


@pytest.mark.slow
@pytest.mark.parametrize("modality", ["visible", "infrared"])
def test_every_form_embeds_alike(pictures, modality, walkers, tmp_path):
    embedder = reid.Embedder(pretrained_network(compose(["size=small"]).model, 0))
    others = embedder.embed(sorted(walkers.glob("cam[13]/*/0001.jpg")), modality)
    embedder.network.centres[:] = embedder.network.centres.new_tensor(others.mean(axis=0))
    first, *rest = embedder.embed(
        [pictures[modality], *saved(pictures[modality], modality, tmp_path)], modality
    )
    assert (np.array(rest) @ first).min() > 0.97
