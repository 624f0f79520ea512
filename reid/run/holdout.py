"""Whether a fine-tuned model beats the one that it started from, on what neither was shown."""

import zlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import stdtrit

from cluster.base import Ints, Mask, numbered, paired_codes
from cluster.labels import outliers_apart
from reid.data.table import Dataset
from reid.data.times import seconds
from reid.evaluation.bench import Bench
from reid.evaluation.protocols import Setting, Trial
from reid.models.embedder import Embedder
from reid.progress import Progress

_SHARE = 5  # one in so many is held out
_FEWEST, _MOST = 5, 200
_CERTAINTY = 0.975
NOT_COMPARED = (
    "It was not compared with the model that it started from. That takes a labelled test split, "
    f"{_SHARE * _FEWEST} tracks with times, or as many named people who have several passes each."
)


class Holdout(NamedTuple):
    """Some images, who searches whom among them, and what to call them in a sentence."""

    images: Dataset
    setting: Setting
    described: str


def hold_out(training: Dataset) -> tuple[Dataset, Holdout | None]:
    """Set aside some named people; or, with too few, some tracks. Returns the rest too."""
    track = outliers_apart(training.tracks())
    person = training.codes("person")
    named = np.flatnonzero(person >= 0)
    passes = np.unique(np.stack([person, track])[:, named], axis=1)[0]
    if (held := _some(training, person, np.flatnonzero(np.bincount(passes) > 1))).any():
        rows = np.arange(held.sum())
        images = training.take(held).with_column("track", pa.array(track[held].astype(str)))
        described = f"{len(np.unique(person[held]))} named people who were held out"
        rest = training.take(~np.isin(track, track[held]))
        return rest, Holdout(images, Setting("people", "track", [Trial(rows, rows)]), described)
    is_long = (np.bincount(track) > 2) & training.has("time")
    if not (held := _some(training, track, np.flatnonzero(is_long))).any():
        return training, None
    images = training.take(held).with_column("person", pa.array(track[held].astype(str)))
    described = (
        f"{len(np.unique(track[held]))} held-out tracks, whose first frames look for their last. "
        "That is easier than finding another pass"
    )
    setting = Setting("tracks", "plain", [_ends(images, track[held])])
    return training.take(~held), Holdout(images, setting, described)


def compared(held: Holdout, old: Embedder, new: Embedder, progress: Progress) -> tuple[bool, str]:
    """Say whether `new` is better beyond chance, and put that in words."""
    trial = held.setting.trials[0]
    benches = (Bench(held.images, one.embed_dataset(held.images, progress)) for one in (old, new))
    scores = np.array(
        [one.score(trial, held.setting.protocol, "cosine").precisions for one in benches]
    )
    counted = ~np.isnan(scores[0])
    person = numbered(held.images.codes("person")[trial.query][counted])
    before, after = (
        100 * np.bincount(person, own[counted]) / np.bincount(person) for own in scores
    )
    gain, freedom = after - before, max(1, len(after) - 1)
    doubt = stdtrit(freedom, _CERTAINTY) * gain.std() / freedom**0.5 if len(gain) > 1 else np.inf
    verdict = "is not clearly better or worse than the old one"
    if abs(gain.mean()) > doubt:
        verdict = f"is {'better' if gain.mean() > 0 else 'worse'} than the old one"
    return bool(gain.mean() > doubt), (
        f"The new model {verdict}: mAP by person is {after.mean():.1f} against "
        f"{before.mean():.1f}, give or take {doubt:.1f}, on {held.described}."
    )


def _some(training: Dataset, group: Ints, eligible: Ints) -> Mask:
    """Choose groups by a hash of their first paths, so that a resumed run chooses the same."""
    count = min(_MOST, len(eligible) // _SHARE)
    if count < _FEWEST:
        return np.zeros(len(group), bool)
    hashes = np.full(group.max() + 2, np.inf)
    np.minimum.at(hashes, group, [zlib.crc32(path.encode()) for path in training.column("path")])
    return np.isin(group, eligible[np.argsort(hashes[eligible], kind="stable")[:count]])


def _ends(images: Dataset, track: Ints) -> Trial:
    """The first third of each track asks, and the last third answers."""
    track = numbered(track)
    order = paired_codes(track, numbered(list(map(seconds, images.column("time")))))
    place = (
        np.argsort(np.argsort(order, kind="stable"))
        - (np.bincount(track).cumsum() - np.bincount(track))[track]
    )
    share = (place + 0.5) / np.bincount(track)[track]
    return Trial(np.flatnonzero(share < 1 / 3), np.flatnonzero(share > 2 / 3))
