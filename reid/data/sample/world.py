"""Who is drawn, and through which camera."""

import colorsys
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Material = NDArray[np.float64]  # reflectance in red, green, blue and near infrared
_PATTERNS = [
    "plain",
    "bands",
    "stripes",
    "check",
    "yoke",
    "disc",
    "block",
    "sash",
    "zip",
    "vee",
    "dots",
]


def material(rng: np.random.Generator, dark: float = 0.3) -> Material:
    """A dye, dark with chance `dark`. A fifth are bright in infrared whatever their colour."""
    value = rng.uniform(0.08, 0.3) if rng.random() < dark else rng.uniform(0.35, 1.0)
    rgb = np.array(colorsys.hsv_to_rgb(rng.random(), rng.uniform(0, 0.85), value))
    infrared = 0.18 + 0.7 * (0.65 * rgb[0] + 0.25 * rgb[1] + 0.1 * rgb[2]) + rng.normal(0, 0.07)
    if rng.random() < 0.2:
        infrared = rng.uniform(0.6, 0.9)
    return np.append(rgb, np.clip(infrared, 0.05, 1))


@dataclass(frozen=True)
class Person:
    """A build and an outfit. Lengths are in pixels of the drawing canvas."""

    width: float
    head: float
    hip: float
    limb: float
    skin: Material
    hair: Material
    hair_length: int
    top: Material
    trim: Material
    legs: Material
    shoes: Material
    kit: Material
    pattern: str
    period: float
    mark: float
    hem: int
    sleeve: float
    trim_sleeves: bool
    bottom: str
    hat: bool
    bag: str

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Person":
        tone, hair = rng.uniform(0.35, 0.95), rng.uniform(0.05, 0.4)
        return cls(
            width=rng.uniform(24, 40),
            head=rng.uniform(15, 20),
            hip=rng.uniform(155, 178),
            limb=rng.uniform(0.85, 1.3),
            skin=np.array([tone, tone * 0.78, tone * 0.64, 0.45 + 0.4 * tone]),
            hair=np.array([hair, hair * 0.8, hair * 0.6, 0.15 + hair * 0.6]),
            hair_length=int(rng.choice([0, 0, 18, 42])),
            top=material(rng),
            trim=material(rng),
            legs=material(rng, 0.55),
            shoes=material(rng, 0.5),
            kit=material(rng, 0.5),
            pattern=rng.choice(_PATTERNS),
            period=rng.uniform(14, 34),
            mark=rng.uniform(85, 125),
            hem=int(rng.choice([0, 0, 14, 48])),
            sleeve=float(rng.choice([0.35, 1.0, 1.0])),
            trim_sleeves=rng.random() < 0.25,
            bottom=str(rng.choice(["long", "long", "shorts", "skirt"])),
            hat=rng.random() < 0.2,
            bag=str(rng.choice(["none", "none", "back", "hand", "side"])),
        )


@dataclass(frozen=True)
class Camera:
    """A place, and how its sensor responds."""

    infrared: bool
    wall: Material
    floor: Material
    gain: NDArray[np.float64]
    gamma: float
    blur: float

    @classmethod
    def random(cls, rng: np.random.Generator, infrared: bool) -> "Camera":
        return cls(
            infrared=infrared,
            wall=0.25 + 0.4 * material(rng, 0.1),
            floor=0.2 + 0.4 * material(rng, 0.1),
            gain=rng.uniform(0.85, 1.1, 3),
            gamma=rng.uniform(0.85, 1.2),
            blur=rng.uniform(1.0, 1.8) if infrared else rng.uniform(0.3, 1.3),
        )

    def paint(self, surface: Material) -> tuple[int, ...]:
        """The 8-bit colour that this camera records for a surface."""
        rgb = np.repeat(surface[3], 3) if self.infrared else surface[:3] * self.gain
        return tuple(int(255 * value) for value in np.clip(rgb, 0, 1) ** self.gamma)
