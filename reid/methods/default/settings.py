"""The parts that the default method adds. A paper's recipe has them all off."""

from dataclasses import dataclass

from reid.settings import Settings, number, ours, share


@dataclass
class Clustering(Settings):
    centre: bool = ours(True, off=False)
    """Subtract each camera's mean first; the modality's, where cameras are unknown."""
    camera_penalty: float = ours(share(0.1), off=0.0)
    """Taken off the cosine of two images from one camera, to rank neighbours."""
    hub_penalty: float = ours(share(0.5), off=0.0)
    """Likewise, this share of a neighbour's mean cosine to its own nearest."""
    colour: float = ours(number(1.0), off=0.0)
    """The weight of an image's colour histogram, beside its embedding's 1."""
    start: float = ours(share(0.7), off=1.0)
    """The share of its last distance at which average linkage starts a run, in a modality with
    several cameras."""
    wccn: bool = ours(True, off=False)
    """Cluster and match after within-class covariance normalisation."""
    tracks: bool = ours(True, off=False)
    """Where the data has tracks, cluster those instead of single images."""


@dataclass
class Matching(Settings):
    centroid_share: float = ours(share(0.9), off=0.0)
    """A node is this much its cluster's centroid, and for the rest centre search's image."""
    forced: bool = ours(False, off=True)
    """Whether two nodes stay paired when neither is the other's nearest."""


@dataclass
class Loss(Settings):
    by_camera: bool = ours(True, off=False)
    """Whether the memory has a proxy for each cluster in each camera, or only one."""
    lambda_distil: float = ours(number(1.0), off=0.0)
    """Weight of soft distillation across cameras and modalities."""
    lambda_block: float = ours(number(1.0), off=0.0)
    """Weight of the pull towards every proxy of an image's block."""


@dataclass
class Augment(Settings):
    channels: float | None = ours(share(None), off=0.0)
    """A visible image turns grey as an unknown band might see it: its channels are mixed at
    random, and each hue becomes lighter or darker."""
    tone: float | None = ours(share(None), off=0.0)
    """An image passes through a random intensity curve."""
    degrade: float | None = ours(share(None), off=0.0)
    """An image is blurred; and, drawn apart, gets noise."""
    polarity: float = ours(share(0.5), off=0.0)
    """An image is inverted; and, drawn apart, folded about a grey level. It links two modalities
    where matching cannot, so it applies as far as people do not recur."""
    light: float = ours(share(1.0), off=0.0)
    """Exposure, gamma and white balance change, as between two cameras."""
