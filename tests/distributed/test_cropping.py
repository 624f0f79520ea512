import json

import pytest
from huggingface_hub import snapshot_download

from reid.video.detection import DETECTOR
from tests.clips import draw_clip

pytestmark = pytest.mark.ray

# This process cannot detect, so whatever is found was found by Ray's workers.
PROGRAM = """
import sys, reid
from distributed import cropping, runtime
from reid.video import detection

detection._loaded = None
with runtime.connected():
    output, detector, *clips = sys.argv[1:]
    reid.crops(clips, output, "gate", detector=detector, spread=cropping.detect_ahead)
"""


def test_videos_are_spread_over_ray(host, walkers, tmp_path):
    detector = snapshot_download(DETECTOR, allow_patterns=["*.json", "*.safetensors"])
    clips = [draw_clip(tmp_path / f"{frames}.mp4", walkers, frames) for frames in (1, 2)]
    host.run("python", "-c", PROGRAM, tmp_path / "site", detector, *clips)
    logs = [json.loads(log.read_text()) for log in tmp_path.glob("site/*/detections.jsonl")]
    assert [(frame, len(people) > 0) for frame, people in logs] == [(1, True)] * 2
