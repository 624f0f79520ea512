"""Folders and tables as users have them give the right answer, or a message with the cause."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import reid
from cluster import InputError
from reid.cli import app
from reid.cli.compose import compose
from reid.data.embeddings import read_embeddings, write_embeddings
from reid.data.names import plain_name
from reid.data.readers import read_dataset
from reid.data.table import Dataset
from reid.run.results import write_results

HEADER = "path,modality,person,camera,split\n"
# By their first number: a's nearest is its own camera's, then a stranger, then its true match.
ROWS = {
    "a,visible,ann,1,query": 0,
    "b,visible,ann,1,gallery": 1,
    "c,visible,-1,2,gallery": 2,
    "d,visible,ann,2,gallery": 3,
    "e,visible,-1,1,query": 2,
}


def call(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def scores(folder, change=("", "")):
    (table := folder / "t.csv").write_text(HEADER + "\n".join(ROWS).replace(*change))
    angles = np.array(list(ROWS.values())) / 10
    rows = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype("f")
    write_embeddings(folder / "e.parquet", read_dataset(table), rows)
    return reid.evaluate(table, embeddings=folder / "e.parquet", rankers=["cosine"])


@pytest.mark.parametrize("mark", ["-1", "stranger", "-1.0"])
def test_strangers_match_nobody(tmp_path, mark):
    result = scores(tmp_path, ("-1", mark)).results["cosine"]["all"]
    assert (result.cmc[0], result.map, result.skipped) == (0, 0.5, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("d,visible,ann,2", "d,visible,ann,"), r"camera of every.* d \(row 5\)"),
        (("d,visible,ann,2", "d,visible,ann,NA"), r"camera of every.* d \(row 5\)"),
        (("-1", "NA"), r"person of every.* c \(row 4\). Write -1"),
    ],
)
def test_an_empty_cell_never_changes_a_score(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        scores(tmp_path, change)


def test_strangers_and_gaps_in_arrays():
    distances = [[0.1, 0.2], [0.1, 0.2]]
    result = reid.score(distances, [-1, 7], [-1, 7], protocol="plain")
    assert (result.cmc[0], result.skipped) == (0, 1)
    assert (
        reid.score(distances, ["Bob ", "Jose\u0301"], ["Bob", "José"], protocol="plain").map == 0.75
    )
    with pytest.raises(InputError, match="None or NaN"):
        reid.score(distances, [np.nan, 7], [np.nan, 7], protocol="plain")


def test_names_that_look_alike_are_one_person(tmp_path):
    names = ["José B", "Jose\u0301 B", "José\u00a0B ", "Jos\u200bé  B", "josé B", "Na"]
    lines = (f"{at}.jpg,visible,{name}" for at, name in enumerate(names))
    (tmp_path / "t.csv").write_text("path,modality,person\n" + "\n".join(lines))
    assert read_dataset(tmp_path / "t.csv").codes("person").tolist() == [0, 0, 0, 0, 2, 1]


def test_a_joiner_stays_only_where_it_shows():
    assert plain_name("\u200dBo\u200cb\u200d") == "Bob"
    assert plain_name(persian := "\u0639\u0644\u06cc\u200c\u0631\u0636\u0627") == persian


def test_a_parquet_table_from_pandas(tmp_path):
    columns = {"path": ["a", "b", "c"], "modality": ["rgb"] * 3, "person": [7.0, np.nan, -1.0]}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    assert read_dataset(tmp_path / "t.parquet").table["person"].to_pylist() == ["7", None, "-1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('path,modality,note\na.jpg,visible,"tall\nb.jpg,visible,\n', "Row 2 .* quote"),
        ('path,modality,note\na.jpg,visible,"tall\nb.jpg,visible,6 ft 2"\n', "Row 2 .* quote"),
        ('path,modality,person\na.jpg,visible,"Al\n"b.jpg","visible","Bo"\n', "Row 2 .* cells"),
        ('path,modality,note\na,visible,"tall\nb,visible,\n', "Row 2 .* quote"),
        ("a.jpg,visible\npath,modality\nz.jpg,visible\n", "Row 1 .* above the header"),
    ],
)
def test_a_table_never_reads_as_fewer_rows(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path / "t.csv")


def test_a_note_may_have_several_lines_and_an_ignored_column_is_named(tmp_path):
    text = 'path,modality,note,camid\na.jpg,visible,"tall,\nbarely visible",1\nb.jpg,ir,,2\n'
    (tmp_path / "t.csv").write_text(text)
    result = call("check", tmp_path / "t.csv", "--json")
    assert json.loads(result.stdout)["images"] == 2
    assert "Ignoring the columns 'note', 'camid'" in result.stderr


def test_every_picture_is_read_or_counted_and_nothing_else_is(tmp_path):
    read = ["a.jfif", "b.JPE", "c.avif", "d.heic", "e.pgm", "f\udce9.jpg"]
    litter = ["@eaDir/a.jfif/SYNOFILE_THUMB_M.jpg", "#recycle/x.jpg", "$RECYCLE.BIN/x.jpg"]
    litter += [".@__thumb/x.jpg", "Thumbs.db", "a.xmp", "labels.txt", "a.jpg:Zone.Identifier"]
    for name in [*read, *litter, "g.dng", "h"]:
        (tmp_path / "visible" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "visible" / name).touch()
    data = read_dataset(tmp_path)
    assert [file.name for file in data.files()] == read
    assert data.column("path")[-1] == "visible/f%E9.jpg"
    assert data.left_out == ("visible/g.dng", "visible/h")
    assert "Left out 2 files" in call("check", tmp_path).stderr


def test_a_table_finds_files_and_embeddings_in_another_unicode_form(tmp_path):
    (file := tmp_path / "came\u0301ra" / "Jose\u0301.jpg").parent.mkdir()
    file.touch()
    (tmp_path / "t.csv").write_text("path,modality\ncaméra/José.jpg,visible")
    data = read_dataset(tmp_path / "t.csv")
    assert data.files() == [file]
    theirs = pa.table({"path": ["came\u0301ra/Jose\u0301.jpg"]})
    write_embeddings(tmp_path / "e.parquet", Dataset(tmp_path, theirs, ""), np.eye(1, dtype="f"))
    assert read_embeddings(tmp_path / "e.parquet", data).tolist() == [[1]]


@pytest.mark.slow
def test_a_run_on_files_with_names_in_latin_1(prepare, make_loop, walkers, tmp_path):
    for modality, camera in (("visible", "cam1"), ("infrared", "cam3")):
        shutil.copytree(walkers / camera, tmp_path / "caf\udce9" / modality / "\udce9t\udce9")
    run = prepare(f"data.root={tmp_path}/caf\udce9", "epochs=1")
    write_results(run, make_loop(run).run(lambda state: None))
    assert all("/%E9t%E9/" in path for path in pq.read_table(run.folder.labels)["path"].to_pylist())
    assert compose([], run.folder.config) == run.config


def test_check_finds_what_later_commands_refuse(walkers, tmp_path):
    a, b = sorted(walkers.glob("cam1/*/*.jpg"))[:2]
    rows = f"{a},visible,ann,1,query,2027-01-03\n{b},visible,ann,1,gallery,46392.77"
    (table := tmp_path / "t.csv").write_text(HEADER.replace("\n", ",time\n") + rows)
    refused = json.loads(call("check", table, "--json").stdout)["refused"]
    assert "(row 3): time is '46392.77'" in refused["gallery add"][0]
    assert "No query" in refused["evaluate"][0]
    assert "no image whose split is train" in refused["train"][0]
    assert f"{a} (row 2)" in call("check", table).stdout
    assert not any(json.loads(call("check", walkers, "--json").stdout)["refused"].values())


def test_a_video_is_not_taken_for_a_table(tmp_path):
    (tmp_path / "clip.mp4").write_bytes(b"\0\0\0\x18ftypmp42\xff\xfe")
    result = call("check", tmp_path / "clip.mp4")
    assert (result.exit_code, "CSV" in result.stderr) == (2, False)
    assert "For a video, first run `reid crops`" in result.stderr


def test_an_empty_root_is_not_the_sample(tmp_path):
    (tmp_path / "s.yaml").write_text("size: small\ndata:\n  root:\n")
    with pytest.raises(InputError, match=r"data.root is empty"):
        compose([], tmp_path / "s.yaml")


@pytest.mark.parametrize(
    "command",
    [
        ("evaluate", "--data", "d", "--model", "a", "--model", "b"),
        ("gallery", "erase", "--gallery", "g", "--person", "a", "--person=b"),
    ],
)
def test_a_repeated_flag_is_refused(command):
    result = call(*command)
    assert (result.exit_code, "takes one value" in result.stderr) == (2, True)
