import csv
import shutil

import av
import numpy as np
import pytest
from PIL import Image

import reid
from cluster import InputError
from reid.data.readers import read_dataset
from reid.data.times import seconds
from reid.video import detection
from reid.video.boxes import Boxes, read_boxes
from reid.video.choice import best_boxes
from reid.video.sources import Source
from tests.clips import FPS, draw_clip

START = "2027-01-10T12:00:00+01:00"


@pytest.fixture
def clip(walkers, tmp_path):
    return draw_clip(tmp_path / "gate.mkv", walkers, dusk=12)


def crop(clip, **options):
    options = {"boxes": clip.with_suffix(".txt"), "start": START} | options
    return reid.crops(clip, clip.parent / "site", options.pop("camera", "gate"), **options)


def rows_of(done):
    return read_dataset(done.table).table.to_pylist()


def test_crops_have_their_track_time_and_modality(clip):
    done = crop(clip)
    assert (done.tracks, done.frames, done.damaged) == (2, 24, {})
    assert 12 <= done.crops <= 24
    for row in rows_of(done):
        track, frame = map(int, row["path"].removesuffix(".jpg").split("/")[1].split("-"))
        assert row["track"].startswith("gate-") and row["track"].endswith(f"-{track}")
        assert seconds(row["time"]) - seconds(START) == pytest.approx((frame - 1) / FPS, abs=1e-3)
        assert row["modality"] == ("infrared" if frame > 12 else "visible")
        assert Image.open(done.table.parent / row["path"]).size == (64, 128)


def test_a_folder_of_frames_gives_what_its_video_gives(clip, tmp_path):
    (frames := tmp_path / "frames").mkdir()
    for frame in Source(clip).frames():
        frame.picture().save(frames / f"frame {frame.number}.png")
    (frames / "._frame 1.png").touch()
    count = crop(clip).crops
    rows = rows_of(crop(frames, boxes=clip.with_suffix(".txt"), fps=FPS))
    facts = [(row["path"].split("/")[1], row["time"], row["modality"]) for row in rows]
    assert facts[:count] == facts[count:]


def test_it_appends_resumes_and_keeps_what_its_user_added(clip, walkers):
    first = crop(clip, start=None)
    with first.table.open(encoding="utf-8-sig") as text:
        header, *rows = csv.reader(text)
    with first.table.open("w", newline="") as text:
        csv.writer(text, delimiter=";").writerows(
            [["person", *header], *(["Zoë", *r] for r in rows)]
        )
    assert crop(clip, start=None)[1:5] == (0, 0, 0, 1)
    with pytest.raises(InputError, match="another per_track"):
        crop(clip, start=None, per_track=2)
    (other := clip.parent / "next day").mkdir()
    draw_clip(other / clip.name, walkers, 20)
    done = reid.crops(other / clip.name, first.table.parent, "gate", boxes=other / "gate.txt")
    old, new = np.split(np.array(rows_of(done)), [first.crops])
    assert ({row["person"] for row in old}, {row["person"] for row in new}) == ({"Zoë"}, {None})
    assert not {row["track"] for row in old} & {row["track"] for row in new}
    assert max(row["time"] for row in old) < min(row["time"] for row in new)


def test_a_damaged_video_keeps_what_was_read_and_is_named(clip):
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    done = crop(clip)
    assert done.crops > 0 and done.frames < 24
    assert list(done.damaged) == [str(clip)]
    clip.write_text("not a video")
    with pytest.raises(InputError, match=r"Cannot read .*gate\.mkv"):
        crop(clip)


def test_a_rotated_video_is_turned_upright(tmp_path):
    with av.open(file := tmp_path / "phone.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 5, width=64, height=32)
        stream.set_display_rotation(90)
        pixels = np.zeros((32, 64, 3), np.uint8)
        pixels[:, 48:] = 255  # turned anticlockwise, the right is at the top
        video.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels)), *stream.encode()])
    picture = next(Source(file).frames()).picture()
    assert (picture.size, picture.getpixel((16, 4))[0] > 200) == ((32, 64), True)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1,7,10.5,20,30,40,1,-1,-1,-1\r\n\r\n2,7,11,20,30,40,0,1,1,1\r\n",
        "Gate camera\nframe;id;bb_left;bb_top;bb_width;bb_height\n1;7;10,5;20;30;40\n;;;;;",
        "0 7 10.5 20 30 40 -1 -1 -1 -1",
        '"1.0", "7.0", "1.05e1", "20", "30", "40", "0.9"',
    ],
)
def test_boxes_as_trackers_and_spreadsheets_write_them(text, tmp_path):
    (file := tmp_path / "boxes.txt").write_text(text)
    assert [column.tolist() for column in read_boxes(file)] == [
        [1],
        [7],
        [[10.5, 20, 40.5, 60]],
        [1],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,7,1,1,30,60\n1,7,2,2,30,60", "two boxes for track 7 in frame 1"),
        ("1,7,1,1,30,60\n2,7,1,1", "Line 2"),
        ("1;7;1.011;20,5;30;60", "thousands"),
        ("frame,id,x1,y1,x2,y2\n1,7,1,1,30,60", "width, height"),
        ("1,7,0.1,0.1,0.2,0.4", "in pixels"),
    ],
)
def test_bad_boxes_are_named(clip, text, message):
    clip.with_suffix(".txt").write_text(text)
    with pytest.raises(InputError, match=message):
        crop(clip)


def test_frames_in_which_someone_is_hidden_are_passed_over():
    standing = [[frame, 1, 100, 20, 140, 100, 1] for frame in range(1, 201)]
    in_front = [[frame, 2, 100, 30, 140, 110, 1] for frame in range(50, 150)]
    chosen = best_boxes(Boxes.of(standing + in_front), (320, 200), 10)
    frames = chosen.frame[chosen.track == 1]
    assert (len(frames), ((frames >= 50) & (frames < 150)).any()) == (12, False)


def test_detections_with_no_tracks_are_linked(clip):
    file = clip.with_suffix(".txt")
    file.write_text(file.read_text().replace(",7,", ",-1,").replace(",8,", ",-1,"))
    assert crop(clip).tracks == 2


@pytest.mark.slow
def test_the_detector_follows_a_man_in_thermal_video_and_resumes(shared, tmp_path, monkeypatch):
    monkeypatch.setattr(detection, "LOOKS_A_SECOND", 1)
    done = reid.crops(video := shared / "video/stairs-infrared.mp4", tmp_path, "stairs")
    rows = rows_of(done)
    tall = [row for row in rows if Image.open(tmp_path / row["path"]).height > 180]
    assert (len(tall) >= 2, len({row["track"] for row in tall})) == (True, 1)
    assert {row["modality"] for row in rows} == {"infrared"}
    next(tmp_path.glob("*/source.json")).unlink()
    monkeypatch.setattr(detection, "_loaded", None)
    assert (
        rows_of(reid.crops(shutil.copy2(video, tmp_path / "moved.mp4"), tmp_path, "stairs")) == rows
    )
