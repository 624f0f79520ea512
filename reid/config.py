"""A training run's settings, checked on construction.

The defaults are `recipe=default size=full`; `conf/` says how the others differ.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from cluster.errors import require

_INFINITY = float("inf")


def _within(owner: object, group: str, names: str, low: float, high: float = _INFINITY) -> None:
    """Each named setting is None, or from `low` to `high`."""
    span = f"at least {low}" if high == _INFINITY else f"from {low} to {high}"
    for name in names.split():
        value = getattr(owner, name)
        fits = value is None or (low <= value <= high and value != _INFINITY)
        require(fits, f"{group}{name} must be {span}, not {value}.")


def _one_of(owner: object, group: str, name: str, *choices: object) -> None:
    value, listed = getattr(owner, name), ", ".join(str(one) for one in choices if one is not None)
    require(value in choices, f"{group}{name} must be one of {listed}, not {value}.")


@dataclass
class DataConfig:
    """What to train on.

    Attributes:
        root: A benchmark's folder, a folder with visible/ and infrared/, or a table. If None,
            the rendered sample.
        variant: RegDB's trial, RGBNT201's spectrum, or CUHK03-NP's boxes.
        modality: Train on this one alone. Visible-only benchmarks need not say so.
        cameras: Whether to use camera numbers where the data has them.
    """

    root: str | None = None
    variant: str | None = None
    modality: str | None = None
    cameras: bool = True

    def __post_init__(self) -> None:
        _one_of(self, "data.", "modality", None, "visible", "infrared")


@dataclass
class ModelConfig:
    """The network.

    Attributes:
        backbone: A timm name.
        weights: "imagenet", a .safetensors file, an earlier model's folder, or "random".
        stages: How many of a ResNet's four stages to keep: 3 or 4. The last one has stride 1.
        stripes: Horizontal bands that are pooled apart, and concatenated.
        dim: The most numbers in a finished model's embedding. If None, all that are pooled.
        non_local: Whether a ResNet gets AGW's non-local blocks.
        mirror: Whether an embedding is the mean over an image and its mirror, at twice the cost.
    """

    backbone: str = "resnet50.tv_in1k"
    weights: str = "imagenet"
    height: int = 256
    width: int = 128
    stages: int = 4
    stripes: int = 4
    dim: int | None = 512
    non_local: bool = True
    mirror: bool = False

    def __post_init__(self) -> None:
        _within(self, "model.", "height width", 16, 1024)
        _within(self, "model.", "stripes", 1, 64)
        _within(self, "model.", "dim", 8)
        _one_of(self, "model.", "stages", 3, 4)

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


class Chances(NamedTuple):
    """An `AugmentConfig` with nothing left to the data."""

    grey: float = 0.0
    channels: float = 0.0
    temperature: float = 0.0
    tone: float = 0.0
    degrade: float = 0.0
    erase: float = 0.0
    polarity: float = 0.0
    light: float = 0.0


_ACROSS_MODALITIES = Chances(channels=0.85, tone=0.4, degrade=0.5, erase=0.25)
_WITHIN_A_MODALITY = Chances(erase=0.5)


@dataclass
class AugmentConfig:
    """The chance that an image gets each change. All are shifted, zoomed and mirrored.

    A None follows the data. Two modalities have neither colour nor tone in common, so those are
    changed; within one they are the best clues, and are kept.

    Attributes:
        grey: A visible image loses its colour.
        channels: A visible image turns grey as an unknown band might see it: its channels are
            mixed at random, and each hue becomes lighter or darker.
        temperature: An infrared image passes through a random intensity curve.
        tone: Any image does.
        degrade: An image is blurred; and, drawn apart, gets noise.
        erase: A random box is painted over.
        polarity: An image is inverted; and, drawn apart, folded about a grey level. It links two
            modalities where matching cannot, so it applies as far as people do not recur.
        light: Its exposure, gamma and white balance change, as between two cameras.
    """

    grey: float = 0.0
    channels: float | None = None
    temperature: float = 0.0
    tone: float | None = None
    degrade: float | None = None
    erase: float | None = None
    polarity: float = 0.5
    light: float = 1.0

    def __post_init__(self) -> None:
        _within(self, "augment.", " ".join(Chances._fields), 0, 1)

    def suited(self, modalities: int, recurrence: float) -> Chances:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        given["polarity"] *= (1 - recurrence) * (modalities > 1)
        return (_ACROSS_MODALITIES if modalities > 1 else _WITHIN_A_MODALITY)._replace(**given)


@dataclass
class ClusteringConfig:
    """Pseudo-labels within each modality, by the k-reciprocal Jaccard distance.

    Attributes:
        k1: If None, it is set from the data each epoch; and k2 to a quarter of it.
        eps: If given, DBSCAN clusters with it and `min_samples`, and its outliers sit the epoch
            out. If None, average linkage does, as far as people recur.
        centre: Subtract each camera's mean first; the modality's, where cameras are unknown.
        camera_penalty: Taken off the cosine of two images from one camera, to rank neighbours.
        hub_penalty: Likewise, this share of a neighbour's mean cosine to its own nearest.
        colour: The weight of an image's colour histogram, beside its embedding's 1.
        damping: Turn down the directions in which one person's images differ, to cluster and match.
    """

    k1: int | None = None
    k2: int | None = None
    eps: float | None = None
    min_samples: int = 4
    centre: bool = True
    camera_penalty: float = 0.1
    hub_penalty: float = 0.5
    colour: float = 1.0
    damping: bool = True

    def __post_init__(self) -> None:
        _within(self, "clustering.", "k1 k2 min_samples", 1)
        _within(self, "clustering.", "eps", 0.01, 0.99)
        _within(self, "clustering.", "camera_penalty hub_penalty", 0, 1)
        _within(self, "clustering.", "colour", 0)


@dataclass
class MatchingConfig:
    """Quadratic graph matching; see `cluster.match_graphs`.

    Attributes:
        centroid_share: A node is this much its cluster's centroid, and for the rest the image
            that centre search chose.
        forced: Whether two nodes stay paired when neither is the other's nearest.
    """

    enabled: bool = True
    threshold: float = 0.75
    alpha: float = 0.95
    beta: float = 0.05
    centroid_share: float = 0.9
    forced: bool = False

    def __post_init__(self) -> None:
        _within(self, "matching.", "threshold", -1, 1)
        _within(self, "matching.", "alpha", 0.001)
        _within(self, "matching.", "beta", 0)
        _within(self, "matching.", "centroid_share", 0, 1)


@dataclass
class LossConfig:
    """The terms of the loss. A weight of 0 turns a term off.

    Attributes:
        by_camera: Whether the memory has a proxy for each cluster in each camera, or only one.
        temperature: Of the softmax over the memory.
        momentum: How much of a proxy survives an update.
        mu: L_ra is this much InfoNCE, and for the rest the pairwise loss with `margin`.
        lambda_ma: Weight of L_ma, which pulls matched nodes to a cosine of `gamma`.
        lambda_ns: Weight of L_ns, which pushes cosines below `epsilon` to zero.
        lambda_distil: Weight of soft prototype distillation across cameras and modalities.
        lambda_block: Weight of the pull towards every proxy of an image's block.
    """

    by_camera: bool = True
    temperature: float = 0.08
    momentum: float = 0.5
    mu: float = 1.0
    margin: float = 1.0
    lambda_ma: float = 0.0
    gamma: float = 0.75
    lambda_ns: float = 0.0
    epsilon: float = 0.3
    lambda_distil: float = 1.0
    lambda_block: float = 1.0

    def __post_init__(self) -> None:
        _within(self, "loss.", "temperature", 0.001)
        _within(self, "loss.", "momentum mu gamma epsilon", 0, 1)
        _within(self, "loss.", "margin lambda_ma lambda_ns lambda_distil lambda_block", 0)


@dataclass
class AnfiConfig:
    """ANFI, whose head every model carries.

    Attributes:
        end_to_end: Train it with the network, adding L_id and L_rr to the loss. Otherwise it takes
            `steps` on the finished network's embeddings.
        tau: The temperature of both relations.
        alpha_max: The strongest simulated noise.
        k: Neighbours when ranking. If None, the gallery's images per block.
        lambda_rr: Weight of L_rr.
        sign: Discrepancy stresses neighbours of high overlap (1) or of low overlap (-1).
        inputs: The head sees "statistics" of the neighbourhood, or the two "features".
    """

    end_to_end: bool = False
    tau: float = 0.4
    alpha_max: float = 0.4
    k: int | None = None
    lambda_rr: float = 0.2
    sign: int = -1
    inputs: str = "statistics"
    steps: int = 120

    def __post_init__(self) -> None:
        _within(self, "anfi.", "tau", 0.001)
        _within(self, "anfi.", "alpha_max", 0, 1)
        _within(self, "anfi.", "steps", 1)
        _within(self, "anfi.", "k", 1, 256)
        _within(self, "anfi.", "lambda_rr", 0)
        _one_of(self, "anfi.", "sign", 1, -1)
        _one_of(self, "anfi.", "inputs", "statistics", "features")


@dataclass
class BlockConfig:
    """Block reasoning: a block draws on its `m` nearest, as far as their cosine exceeds `theta`.

    If None, theta is set from the gallery.
    """

    theta: float | None = None
    m: int = 2

    def __post_init__(self) -> None:
        _within(self, "block.", "theta", 0.001, 1)
        _within(self, "block.", "m", 1, 256)


@dataclass
class OptimiserConfig:
    """How weights change.

    Attributes:
        name: "adamw" or "sgd".
        lr: The peak rate for new weights; pretrained ones get `pretrained_share` of it.
        muon_lr: If above 0, the backbone's matrices take orthogonalised steps instead, each
            this share of the matrix's own size.
        drops: Epochs after which the rate is divided by 10. If None, it rises for the first 15%
            of the run, then falls in a line to zero.
        mixed_precision: Use bfloat16 where the hardware has it.
        compile: Use our own batch-norm kernels; and on a GPU, replay each step as CUDA graphs.
            If None, yes on a CPU and no on a GPU, where they need a C compiler.
    """

    name: str = "adamw"
    lr: float = 3.5e-4
    pretrained_share: float = 1.0
    muon_lr: float = 0.0
    weight_decay: float = 0.05
    drops: list[int] | None = None
    mixed_precision: bool = True
    compile: bool | None = None

    def __post_init__(self) -> None:
        _one_of(self, "optimiser.", "name", "adamw", "sgd")
        _within(self, "optimiser.", "lr pretrained_share muon_lr weight_decay", 0)

    def compiles_on(self, device: str) -> bool:
        return device == "cpu" if self.compile is None else self.compile


@dataclass
class BatchConfig:
    """A step takes `clusters` x `images` of each modality, however many workers share it.

    Attributes:
        groups: Batch norm sees the batch in this many equal parts. A worker takes whole groups,
            so there can be no more workers than these.
    """

    clusters: int = 8
    images: int = 8
    groups: int = 8

    def __post_init__(self) -> None:
        _within(self, "batch.", "clusters groups", 1)
        _within(self, "batch.", "images", 2)
        count = self.clusters * self.images
        require(
            count % self.groups == 0,
            f"batch.groups must divide batch.clusters x batch.images = {count}, which "
            f"{self.groups} does not.",
        )


@dataclass
class TrainConfig:
    """One run.

    Attributes:
        recipe: The name of the recipe that set the rest; likewise `size`.
        output: The run's folder.
        workers: Training processes. If None, one per GPU, or per node where there is no GPU.
        steps: Per epoch. If None, enough to see as many images as there are.
        supervised: Take the labels from the data's people, instead of clustering.
        select: Which epoch becomes the model: the one of best label-free "quality", or the "last".
    """

    recipe: str = "default"
    size: str = "full"
    output: str | None = None
    workers: int | None = None
    epochs: int = 50
    steps: int | None = None
    seed: int = 0
    supervised: bool = False
    select: str = "quality"
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    clustering: ClusteringConfig = field(default_factory=ClusteringConfig)
    matching: MatchingConfig = field(default_factory=MatchingConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    anfi: AnfiConfig = field(default_factory=AnfiConfig)
    block: BlockConfig = field(default_factory=BlockConfig)
    optimiser: OptimiserConfig = field(default_factory=OptimiserConfig)
    batch: BatchConfig = field(default_factory=BatchConfig)

    def __post_init__(self) -> None:
        _within(self, "", "workers epochs steps", 1)
        _within(self, "", "seed", 0, 2**32)
        _one_of(self, "", "select", "quality", "last")

    def ranker_options(self) -> dict[str, dict[str, Any]]:
        return {"block": asdict(self.block), "anfi": {"k": self.anfi.k, "tau": self.anfi.tau}}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings, by their dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        key = f"{prefix}{name}"
        flat |= flatten(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return flat


def with_values[Config](config: Config, values: Mapping[str, Any]) -> Config:
    """A checked copy of a config, with these values at their dotted keys."""
    changes, inner = {}, dict[str, dict[str, Any]]()
    for key, value in values.items():
        name, _, rest = key.partition(".")
        if rest:
            inner.setdefault(name, {})[rest] = value
        else:
            changes[name] = value
    changes |= {name: with_values(getattr(config, name), own) for name, own in inner.items()}
    return replace(config, **changes)  # type: ignore[type-var]
