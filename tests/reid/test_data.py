import logging
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from cluster import InputError
from reid.data import decode as decoder
from reid.data.cache import cache_images
from reid.data.decode import decode
from reid.data.readers import read_dataset
from reid.data.readers.listing import read_list
from reid.data.sample import render


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


def test_the_sample_is_read_as_sysu(walkers):
    data = read_dataset(walkers)
    assert (data.layout, len(data)) == ("sysu", len(list(walkers.rglob("*.jpg"))))
    assert set(data.where("modality", "infrared").column("camera")) == {3, 6}
    people = [set(part.column("person")) for part in (data.for_training(), data.for_testing())]
    assert (len(people[0]), len(people[1]), people[0] & people[1]) == (8, 6, set())


@pytest.mark.slow
def test_seed_one_draws_the_walkers_benchmark(shared, tmp_path):
    ours, theirs = (
        read_dataset(render(tmp_path, seed=1, train=96, test=96)),
        read_dataset(shared / "walkers"),
    )
    assert ours.table == theirs.table
    for mine, other in list(zip(ours.files(), theirs.files(), strict=True))[::97]:
        assert (
            np.abs(
                decode(mine, "visible", 48, 24) - decode(other, "visible", 48, 24).astype(int)
            ).mean()
            < 1
        )


def test_folders_at_any_depth_without_litter(tmp_path):
    touch(tmp_path, "a/b/Visible/x/1.JPG", "Thermal/é 2.png", "a/RGB/3.jpg.jpg", "notes/stray.jpg")
    touch(tmp_path, "Thermal/._2.png", "Thermal/Thumbs.db", "__MACOSX/visible/4.jpg")
    (tmp_path / "Thermal/loop").symlink_to(tmp_path)
    assert read_dataset(tmp_path).table.to_pydict() == {
        "path": ["Thermal/é 2.png", "a/RGB/3.jpg.jpg", "a/b/Visible/x/1.JPG"],
        "modality": ["infrared", "visible", "visible"],
    }


EXPECTED = {
    "path": ["a/1.jpg", "b, 2.jpg"],
    "modality": ["visible", "infrared"],
    "person": ["007", "7"],
}


@pytest.mark.parametrize(
    "text",
    [
        'path,modality,person\na/1.jpg,visible,007\n"b, 2.jpg",infrared,7\n',
        "\ufeffPath;Modality;Person\r\na\\1.jpg;RGB;007\r\n;;\r\n\r\nb, 2.jpg;Thermal;7\r\n",
        "My cameras\n\nperson\tnote\tpath\tmodality\n007\t\ta/1.jpg\tvisible\n7\tx\tb, 2.jpg\tir",
    ],
)
def test_tables_as_they_are_saved(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert read_dataset(tmp_path / "t.csv").table.to_pydict() == EXPECTED


def test_a_parquet_table(tmp_path):
    pq.write_table(pa.table(EXPECTED | {"extra": [1, 2]}), tmp_path / "t.parquet")
    assert read_dataset(tmp_path / "t.parquet").table.to_pydict() == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,modality\na,visible", "columns path and modality"),
        (b"path,modality\na,visible\nb,radar", "Row 3 .* 'radar'"),
        (b"path,modality\na,visible\na,infrared", "repeats row 2"),
        (b"path,modality,split\na,visible,", "split ''"),
        (b"path,modality\na,b.jpg,visible", "more cells"),
        (b"path,modality\n", "no images"),
        (b"path,modality\n\xe9,visible", "UTF-8"),
    ],
)
def test_a_bad_table_names_the_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path / "t.csv")


RAMP = np.linspace(0, 1, 32 * 16).reshape(32, 16)


@pytest.mark.parametrize(
    "values", [(7400 + 1000 * RAMP).astype(np.uint16), (18 + 19 * RAMP).astype(np.float32)]
)
def test_thermal_counts_and_degrees_keep_their_picture(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "t.tiff")
    for source in (tmp_path / "t.tiff", values):
        np.testing.assert_allclose(decode(source, "infrared", 32, 16)[..., 0], 255 * RAMP, atol=1.5)


def test_exif_rotation_is_applied(tmp_path):
    upright, exif = Image.fromarray((255 * RAMP).astype(np.uint8)), Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save(tmp_path / "t.png", exif=exif)
    np.testing.assert_array_equal(
        decode(tmp_path / "t.png", "visible", 32, 16), decode(upright, "visible", 32, 16)
    )


def test_the_pixel_limit(monkeypatch, walkers):
    monkeypatch.setattr(decoder, "MAX_PIXELS", 100)
    with pytest.raises(InputError, match="exceeds the limit"):
        decode(next(walkers.rglob("*.jpg")), "visible", 32, 16)


def test_the_cache_holds_the_readable_images_and_names_the_rest(
    walkers, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("reid"), "propagate", True)
    folder = shutil.copytree(next((walkers / "cam3").iterdir()), tmp_path / "infrared")
    (folder / "0001.jpg").write_bytes((folder / "0001.jpg").read_bytes()[:900])
    data = read_dataset(tmp_path)
    cached = cache_images(data, "infrared", tmp_path / "cache", (32, 16))
    assert f"Left out 1 of {len(data)}" in caplog.text
    assert "0001.jpg" in caplog.text
    expected = [decode(file, "infrared", 32, 16) for file in data.take(cached.rows).files()]
    pixels = cached.read(slice(None), torch.device("cpu"))
    np.testing.assert_array_equal((255 * pixels).round().permute(0, 2, 3, 1), expected)
    assert cached.file.stat().st_size == len(data) * 32 * 16


def test_a_benchmark_as_it_is_found(walkers, tmp_path):
    data = shutil.copytree(walkers, tmp_path / "download" / "SYSU-MM01")
    person = next((data / "cam1").iterdir()).relative_to(tmp_path)
    touch(tmp_path, f"{person}/Thumbs.db", f"{person}/.DS_Store", f"{person}/._0001.jpg")
    touch(tmp_path, "__MACOSX/SYSU-MM01/exp/test_id.txt")
    for file in (data / "exp").iterdir():
        file.write_bytes(
            b"\xef\xbb\xbf" + file.read_bytes().strip().replace(b",", b";") + b"\r\n\r\n"
        )
    (data / "cam2").rename(tmp_path / ".elsewhere")
    (data / "cam2").symlink_to(tmp_path / ".elsewhere")
    found, clean = read_dataset(tmp_path), read_dataset(walkers)
    assert found.without("path").table == clean.without("path").table
    assert list(found.column("path")) == [f"download/SYSU-MM01/{p}" for p in clean.column("path")]


def test_list_files_as_they_are_saved(tmp_path):
    (tmp_path / "l.txt").write_bytes(
        "\ufeffThermal\\1\\a b.bmp 3\r\n\r\nx/é.bmp\t4 \r\ny.bmp;5".encode()
    )
    expected = [("Thermal/1/a b.bmp", 3), ("x/é.bmp", 4), ("y.bmp", 5)]
    assert list(read_list(tmp_path / "l.txt")) == expected
