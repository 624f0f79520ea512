"""A training run's settings. Each method declares its own, in methods/*/settings.py.

The defaults are `recipe=default size=full`; `conf/` says how the others differ.
"""

from dataclasses import dataclass, field

from cluster.base import require
from reid.methods.anfi.settings import AnfiConfig
from reid.methods.default import settings as default
from reid.methods.qgm_br import settings as qgm_br
from reid.settings import Settings, Values, choice, number


@dataclass
class DataConfig(Settings):
    prefix = "data."
    root: str | None = None
    """A benchmark's folder, a folder with visible/ and infrared/, or a table. If None, the
    rendered sample."""
    variant: str | None = None
    """RegDB's trial, RGBNT201's spectrum, or CUHK03-NP's boxes."""
    modality: str | None = choice(None, "visible", "infrared")
    """Train on this one alone. A benchmark or a table that has only one need not say so."""
    cameras: bool = True
    """Whether to use camera numbers where the data has them."""


@dataclass
class ModelConfig(Settings):
    prefix = "model."
    backbone: str = "resnet50.tv_in1k"
    """A timm name."""
    weights: str = "imagenet"
    """Or a .safetensors file, an earlier model's folder, or "random"."""
    height: int = number(256, 16, 1024)
    width: int = number(128, 16, 1024)
    stages: int = choice(4, 3)
    """How many of a ResNet's four stages to keep. The last one has stride 1."""
    stripes: int = number(4, 1, 64)
    """Horizontal bands that are pooled apart, and concatenated."""
    dim: int | None = number(512, 8)
    """The most numbers in a finished model's embedding. If None, all that are pooled."""
    non_local: bool = True
    """Whether a ResNet gets AGW's non-local attention."""
    mirror: bool = False
    """Whether an embedding is the mean over an image and its mirror, at twice the cost."""

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


@dataclass
class AugmentConfig(default.Augment, qgm_br.Augment):
    """The chance that an image gets each change. A None follows the data: see `Chances.of`."""

    prefix = "augment."


@dataclass
class ClusteringConfig(default.Clustering, qgm_br.Clustering):
    prefix = "clustering."


@dataclass
class MatchingConfig(default.Matching, qgm_br.Matching):
    prefix = "matching."


@dataclass
class LossConfig(default.Loss, qgm_br.Loss):
    prefix = "loss."


@dataclass
class OptimiserConfig(Settings):
    prefix = "optimiser."
    name: str = choice("adamw", "sgd")
    lr: float = number(3.5e-4)
    """The peak rate for new weights; pretrained ones get `pretrained_share` of it."""
    pretrained_share: float = number(1.0)
    muon_lr: float = number(0.0)
    """If above 0, the backbone's matrices take orthogonalised steps instead, each this share of
    the matrix's own size."""
    weight_decay: float = number(0.05)
    drops: list[int] | None = None
    """Epochs after which the rate is divided by 10. If None, it warms up for the first 15% of the
    run, then falls in a line to zero."""
    mixed_precision: bool = True
    """Use bfloat16 where the hardware has it."""
    compile: bool = False
    """Run the backbone through `torch.compile`, which needs a C++ compiler."""


@dataclass
class BatchConfig(Settings):
    """A step takes `clusters` x `images` of each modality, however many workers share it."""

    prefix = "batch."
    clusters: int = number(8, 1)
    images: int = number(8, 2)
    groups: int = number(8, 1)
    """Ghost batch norm sees the batch in this many equal parts. A worker takes whole groups, so
    there can be no more workers than these."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.size % self.groups == 0,
            f"batch.groups must divide batch.clusters x batch.images = {self.size}, which "
            f"{self.groups} does not.",
        )

    @property
    def size(self) -> int:
        return self.clusters * self.images


@dataclass
class TrainConfig(Settings):
    recipe: str = "default"
    """The name of the recipe that set the rest; likewise `size`."""
    size: str = "full"
    output: str | None = None
    """The run's folder."""
    workers: int | None = number(None, 1)
    """Training processes. If None, one per GPU, or per machine where there is no GPU."""
    epochs: int = number(50, 1)
    steps: int | None = number(None, 1)
    """Per epoch. If None, enough to see as many images as there are."""
    seed: int = number(0, 0, 2**32)
    supervised: bool = False
    """Take the labels from the data's people. Images with no person are clustered around them."""
    select: str = choice("quality", "last")
    """Which epoch becomes the model: the one of best label-free quality, or the last."""
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    clustering: ClusteringConfig = field(default_factory=ClusteringConfig)
    matching: MatchingConfig = field(default_factory=MatchingConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    anfi: AnfiConfig = field(default_factory=AnfiConfig)
    block: qgm_br.BlockConfig = field(default_factory=qgm_br.BlockConfig)
    optimiser: OptimiserConfig = field(default_factory=OptimiserConfig)
    batch: BatchConfig = field(default_factory=BatchConfig)


PAPERS = ("qgm_br",)
"""The recipes that start with every part of the default method off."""


def starting_values(recipe: str) -> Values:
    """Return the settings that a recipe's file builds on, where they are not the defaults."""
    return TrainConfig().off_values() if recipe in PAPERS else {}
