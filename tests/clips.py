"""Drawn people who walk across a drawn scene, as a video with its true boxes."""

import av
import numpy as np
from PIL import Image

FPS, SIZE, PERSON = 8, (320, 200), (64, 128)


def draw_clip(file, walkers, frames=24, dusk=None):
    """Two people, one above the other, pass from left to right. From `dusk` on it is infrared."""
    folders = sorted(walkers.glob("cam1/*"))[:2]
    scene = Image.fromarray(np.random.default_rng(0).integers(90, 160, (5, 8, 3), np.uint8))
    lines = []
    with av.open(file, "w") as video:
        stream = video.add_stream("mpeg4", FPS, width=SIZE[0], height=SIZE[1], bit_rate=2_000_000)
        for number in range(frames):
            frame = scene.resize(SIZE)
            for track, folder in enumerate(folders):
                pictures = sorted(folder.iterdir())
                corner = 10 + 130 * track + 4 * number, 10 + 50 * track
                frame.paste(
                    Image.open(pictures[number // 2 % len(pictures)]).resize(PERSON), corner
                )
                lines.append(
                    ",".join(map(str, (number + 1, track + 7, *corner, *PERSON, 1, -1, -1, -1)))
                )
            if dusk is not None and number >= dusk:  # with the pink cast of a cheap sensor
                frame = Image.fromarray(
                    (np.asarray(frame.convert("L"))[..., None] * (1, 0.85, 0.95)).astype(np.uint8)
                )
            video.mux(stream.encode(av.VideoFrame.from_image(frame)))
        video.mux(stream.encode())
    file.with_suffix(".txt").write_text("\n".join(lines) + "\n")
    return file
