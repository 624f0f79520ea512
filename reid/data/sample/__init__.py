"""Walkers: drawn people under visible and near-infrared cameras, in SYSU-MM01's layout."""

import math
from pathlib import Path

import numpy as np

from reid.data.sample.drawing import photograph, scenery
from reid.data.sample.world import Camera, Person

_VISIBLE_CAMERAS, _INFRARED_CAMERAS = (1, 2, 4, 5), (3, 6)


def render(
    root: Path,
    *,
    seed: int = 0,
    train: int = 64,
    test: int = 32,
    visible_frames: float = 1.0,
    infrared_frames: float = 1.0,
) -> Path:
    """Draw a data set into `root`, and return `root`. The same arguments give the same images.

    Args:
        seed: Each seed has its own people and cameras.
        train: People to train on; the last quarter are listed as the validation split.
        test: People to test on.
        visible_frames: Scales the 5 to 9 frames of a training person's pass by a visible camera.
        infrared_frames: The same, for infrared cameras.
    """
    rng = np.random.default_rng(seed)
    cameras = {number: Camera.random(rng, number in _INFRARED_CAMERAS) for number in range(1, 7)}
    identities = rng.permutation(train + test) + 1
    for position, identity in enumerate(identities):
        person = Person.random(rng)
        visible = rng.choice(_VISIBLE_CAMERAS, rng.choice([2, 3, 3, 4]), replace=False)
        infrared = rng.choice(_INFRARED_CAMERAS, rng.choice([1, 2, 2]), replace=False)
        for number in (*visible, *infrared):
            camera = cameras[number]
            folder = root / f"cam{number}" / f"{identity:04d}"
            folder.mkdir(parents=True, exist_ok=True)
            strip = scenery(rng, camera)
            yaw = rng.uniform(0, 2 * math.pi)
            turn = rng.normal(0, 0.25)
            phase = rng.uniform(0, 6)
            rate = (
                (infrared_frames if camera.infrared else visible_frames) if position < train else 1
            )
            frames = rng.integers(5, 10) if position < train else rng.integers(3, 6)
            for frame in range(max(1, round(frames * rate))):
                time = frame / rate  # a higher frame rate covers the same walk
                pose = (yaw + turn * time, phase + 1.1 * time)
                image = photograph(rng, camera, person, strip, int(50 * time), *pose)
                image.save(folder / f"{frame + 1:04d}.jpg", quality=85)
    cut = train * 3 // 4
    splits = {"train": identities[:cut], "val": identities[cut:train], "test": identities[train:]}
    (root / "exp").mkdir(exist_ok=True)
    for name, members in splits.items():
        (root / "exp" / f"{name}_id.txt").write_text(",".join(map(str, sorted(members))) + "\n")
    return root
