"""The same picture gives the same embedding, however it was saved."""

import io
import logging
import struct

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

import reid
from cluster import InputError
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


def spoilt(kind, low, high, value, *places):
    def form(image):
        counts = np.array(scaled(low, high, kind)(image)[0])
        for place in places:
            counts[place] = value
        return Image.fromarray(counts), {}

    return form


def deep(encode, *, alpha=False, colours=3):
    """16-bit channels, which Pillow cannot write."""

    def form(image):
        counts = np.array(scaled(7400, 8400, np.uint16)(image)[0])
        return encode(np.dstack([counts] * colours + [np.full_like(counts, 65535)] * alpha)), {}

    return form


def as_heic(image):
    pillow_heif.from_pillow(image.convert("RGB")).save(file := io.BytesIO(), quality=95)
    return file.getvalue(), {}


def mistyped(tag, kind):
    """Rotated, with another tag whose value is of the wrong type."""

    def form(image):
        entries = sorted([(0x0112, 3, 1, b"\x08\0\0\0"), (tag, kind, 1, b"7\0\0\0")])
        body = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
        exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + body + bytes(4)
        return image.rotate(-90, expand=True), {"exif": exif, "quality": 95}

    return form


BORDER = np.s_[:2], np.s_[-2:], np.s_[:, :2], np.s_[:, -2:]
SPOT = np.s_[8:12, 3:7]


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
    "s.jfif": as_mode("RGB", quality=95),
    "t.JPE": as_mode("RGB", quality=95),
    "u.avif": as_mode("RGB", quality=95),
    "v.HEIC": as_heic,
    "w.ppm": as_mode("RGB"),
    "x\udce9.png": as_mode("RGB"),  # Latin-1
    "e\u0301.png": as_mode("RGB"),
    "mistyped 1.jpg": mistyped(0x011A, 2),
    "mistyped 2.jpg": mistyped(0x0128, 2),
    "mistyped 3.jpg": mistyped(0x010F, 11),
    "deep.png": lambda image: (
        imagecodecs.png_encode(257 * np.asarray(image.convert("RGB"), np.uint16)),
        {},
    ),
}
INFRARED = {
    "l.png": as_mode("L"),
    "m.png": as_mode("LA"),
    "n.png": scaled(7400, 8400, np.uint16),
    "o.tif": scaled(7400, 8400, ">u2"),
    "p.tif": scaled(-5.5, 36.6, np.float32),
    "q.tif": scaled(7400, 8400, np.int32),
    "r.png": with_a_dead_pixel,
    "grey.pgm": as_mode("L"),
    "counts.pgm": scaled(7400, 8400, np.uint16),
    "rgb.png": deep(imagecodecs.png_encode),
    "rgba.png": deep(imagecodecs.png_encode, alpha=True),
    "la.png": deep(imagecodecs.png_encode, alpha=True, colours=1),
    "rgb.tif": deep(imagecodecs.tiff_encode),
    "spot.png": spoilt(np.uint16, 7400, 8400, 30_000, SPOT),
    "spot.tif": spoilt(np.float32, 18, 37, np.linspace(60, 300, 16).reshape(4, 4), SPOT),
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
        if isinstance(image, Image.Image):
            image.save(folder / modality / name, **options)
        else:
            (folder / modality / name).write_bytes(image)
    return read_dataset(folder).files()


@pytest.mark.parametrize(("modality", "count"), [("visible", 22), ("infrared", 37)])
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


@pytest.mark.parametrize("scale", [1 / 255, 1.0, 257.0])
def test_a_colour_array_keeps_its_brightness(pictures, scale):
    dim = np.asarray(pictures["visible"]) // 2
    found = decode(dim * scale, "visible", 96, 48)
    np.testing.assert_array_equal(found, decode(dim, "visible", 96, 48))


@pytest.mark.parametrize(
    ("kind", "low", "high", "fill"),
    [(np.uint16, 7400, 8400, 0), *((np.float32, 18, 37, fill) for fill in (0, -9999, np.nan))],
)
@pytest.mark.parametrize("padding", [0, 2, 12])
def test_a_border_costs_a_pixel_at_most(pictures, kind, low, high, fill, padding):
    """With no padding, it covers the picture's outer two."""
    clean = np.array(scaled(low, high, kind)(pictures["infrared"])[0])
    framed = np.pad(clean, padding, constant_values=fill)
    for place in BORDER:
        framed[place] = fill
    left = clean if padding else clean[2:-2, 2:-2]
    expected = decode(np.pad(left, 1, "edge"), "infrared", 96, 48).astype(int)
    assert np.abs(decode(framed, "infrared", 96, 48) - expected).mean() < 1


def test_a_warm_person_on_an_even_background_is_no_hot_spot():
    rng = np.random.default_rng(0)
    for person in (33 + rng.normal(0, 1, (70, 12)), 33):
        scene = 18 + rng.normal(0, 0.1, (96, 48))
        scene[10:80, 18:30] = person
        found = decode(scene, "infrared", 96, 48)
        assert found[10:80, 18:30].mean() > found[:, :10].mean() + 100


@pytest.mark.parametrize(
    "image",
    [
        Image.new("RGB", (48, 96), "red"),
        Image.new("I;16", (48, 96), 7400),
        Image.new("L", (1, 1)),
        Image.merge("LA", [Image.linear_gradient("L"), Image.new("L", (256, 256))]),
    ],
)
def test_a_picture_of_nothing_is_refused_by_name(image, tmp_path):
    image.save(tmp_path / "nothing.png")
    with pytest.raises(InputError, match=r"nothing.png: it is (blank|wholly transparent)"):
        decode(tmp_path / "nothing.png", "visible", 96, 48)


def test_an_array_is_named_by_its_place_and_a_frame_is_warned_of(
    pictures, finished, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("reid"), "propagate", True)
    embedder, person = reid.Embedder.load(finished.model), pictures["visible"]
    with pytest.raises(InputError, match=r"images\[1\]: its shape is \(3, 96, 48\)"):
        embedder.embed([person, np.ones((3, 96, 48))], "visible")
    assert "whole frame" not in caplog.text
    embedder.embed([person, person.resize((640, 480))], "visible")
    assert "whole frame: images[1]." in caplog.text
