"""One frame of one person walking past one camera."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from reid.data.sample.world import Camera, Material, Person, material

_WIDTH, _HEIGHT = 160, 320
_MIDDLE = _WIDTH / 2
_SHOULDERS = 58
_GROUND = 296


def scenery(rng: np.random.Generator, camera: Camera) -> Image.Image:
    """The strip of background that one pass pans across."""
    image = Image.new("RGB", (_WIDTH * 4, _HEIGHT), camera.paint(camera.wall))
    draw = ImageDraw.Draw(image)
    horizon = rng.uniform(120, 230)
    draw.rectangle([0, horizon, _WIDTH * 4, _HEIGHT], fill=camera.paint(camera.floor))
    for _ in range(14):
        x, y = rng.uniform(0, _WIDTH * 4), rng.uniform(0, horizon)
        colour = camera.paint(0.65 * camera.wall + 0.35 * material(rng))
        draw.rectangle([x, y, x + rng.uniform(8, 70), y + rng.uniform(10, 110)], fill=colour)
    return image.filter(ImageFilter.GaussianBlur(2))


def photograph(
    rng: np.random.Generator,
    camera: Camera,
    person: Person,
    strip: Image.Image,
    pan: int,
    yaw: float,
    phase: float,
) -> Image.Image:
    """A detector's crop of the person, turned by `yaw`, at `phase` of their stride."""
    image = strip.crop((pan, 0, pan + _WIDTH, _HEIGHT))
    _Figure(image, camera, person, yaw, phase).draw()
    left, right = rng.uniform(8, 28, 2)
    upper, lower = rng.uniform(0, 12, 2)
    image = image.rotate(rng.normal(0, 1.5), Image.Resampling.BILINEAR)
    image = image.filter(ImageFilter.GaussianBlur(camera.blur))
    height = int(rng.uniform(104, 144))
    image = image.crop((left, upper, _WIDTH - right, _HEIGHT - lower))
    image = image.resize((int(height * 0.42), height), Image.Resampling.LANCZOS)
    across = np.linspace(-1, 1, image.width)[None, :, None]
    light = rng.uniform(0.88, 1.1) + rng.uniform(-0.12, 0.12) * across
    strength, channels = (7, 1) if camera.infrared else (3, 3)
    noise = rng.normal(0, strength, (image.height, image.width, channels))
    pixels = np.asarray(image, np.float32) * light + noise
    return Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8))


class _Figure:
    """Draws a posed person onto an image, from back to front."""

    def __init__(
        self, image: Image.Image, camera: Camera, person: Person, yaw: float, phase: float
    ) -> None:
        self.image = image
        self.pen = ImageDraw.Draw(image)
        self.paint = camera.paint
        self.person = person
        self.phase = phase
        self.sideways = math.sin(yaw)
        self.facing = 1 if math.cos(yaw) > 0 else -1
        self.half = person.width * (0.7 + 0.3 * abs(math.cos(yaw)))
        self.swing = math.sin(phase) * (5 + 24 * abs(self.sideways))

    def draw(self) -> None:
        person = self.person
        half = self.half
        kit = self.paint(self.person.kit)
        if person.bag == "back" and self.facing > 0:
            x = _MIDDLE - 20 * self.sideways
            self.pen.rounded_rectangle([x - half, 70, x + half, 145], 10, fill=kit)
        self._legs()
        torso = [_MIDDLE - half, _SHOULDERS, _MIDDLE + half, person.hip + person.hem]
        mask = Image.new("L", self.image.size)
        ImageDraw.Draw(mask).rounded_rectangle(torso, 13, fill=255)
        self.image.paste(self._cloth(), mask=mask)
        self._arms()
        if person.bag == "back" and self.facing < 0:
            x = _MIDDLE - 14 * self.sideways
            self.pen.rounded_rectangle([x - 20, 72, x + 20, 140], 10, fill=kit)
        if person.bag == "side":
            x = _MIDDLE + self.facing * half
            y = person.hip
            self.pen.line([_MIDDLE - self.facing * half * 0.6, 60, x, y - 15], fill=kit, width=5)
            self.pen.rounded_rectangle([x - 14, y - 22, x + 14, y + 10], 5, fill=kit)
        self._head()

    def _limb(self, points: list[tuple[float, float]], surface: Material, width: int) -> None:
        thickness = int(width * self.person.limb)
        self.pen.line(points, fill=self.paint(surface), width=thickness, joint="curve")

    def _legs(self) -> None:
        person, half = self.person, self.half
        for side in (-1, 1):
            top = (_MIDDLE + side * half * 0.45, person.hip - 6)
            knee = (top[0] + side * self.swing * 0.6, (person.hip + _GROUND) / 2)
            x, y = top[0] + side * self.swing, _GROUND - max(0, side * math.cos(self.phase)) * 12
            surface, width = (person.legs, 20) if person.bottom == "long" else (person.skin, 15)
            self._limb([top, knee, (x, y)], surface, width)
            if person.bottom == "shorts":
                self._limb([top, knee], person.legs, 23)
            self.pen.ellipse([x - 13, y - 6, x + 13, y + 11], fill=self.paint(person.shoes))
        if person.bottom == "skirt":
            left, right, waist = _MIDDLE - half, _MIDDLE + half, person.hip - 8
            corners = [left, waist, right, waist, right + 10, 240, left - 10, 240]
            self.pen.polygon(corners, fill=self.paint(person.legs))

    def _arms(self) -> None:
        person = self.person
        half = self.half
        kit = self.paint(self.person.kit)
        for side in (-1, 1):
            shoulder = np.array([_MIDDLE + side * (half + 1), 68])
            x, y = _MIDDLE + side * (half + 8) - side * self.swing * 0.6, person.hip + 6
            self._limb([tuple(shoulder), (x, y)], person.skin, 11)
            cuff = shoulder + (np.array([x, y]) - shoulder) * person.sleeve * 0.9
            sleeve = person.trim if person.trim_sleeves else person.top
            self._limb([tuple(shoulder), tuple(cuff)], sleeve, 15)
            if person.bag == "hand" and side == self.facing:
                self.pen.rectangle([x - 15, y + 2, x + 15, y + 44], fill=kit)
            if person.bag == "back" and self.facing > 0:
                strap = [_MIDDLE + side * half * 0.55, 59, _MIDDLE + side * half * 0.75, 125]
                self.pen.line(strap, fill=kit, width=7)

    def _head(self) -> None:
        person = self.person
        pen = self.pen
        skin = self.paint(self.person.skin)
        left, right = _MIDDLE - person.head, _MIDDLE + person.head
        pen.rectangle([_MIDDLE - 6, 45, _MIDDLE + 6, 61], fill=skin)
        hair = [left - 1, 12, right + 1, 42 + person.hair_length]
        pen.rounded_rectangle(hair, 15, fill=self.paint(person.hair))
        if self.facing > 0:
            shift = 5 * self.sideways
            pen.ellipse([left + shift + 4, 24, right + shift - 4, 57], fill=skin)
        if person.hat:
            pen.chord([left - 6, 6, right + 6, 50], 180, 360, fill=self.paint(person.kit))

    def _cloth(self) -> Image.Image:
        person = self.person
        x = _MIDDLE + 12 * self.sideways
        image = Image.new("RGB", self.image.size, self.paint(person.top))
        pen = ImageDraw.Draw(image)
        trim = self.paint(person.trim)
        kind, step, y = person.pattern, person.period, person.mark
        columns = np.arange(x % step, _WIDTH, step).tolist()
        if kind in ("bands", "check"):
            for at in np.arange(60, _HEIGHT, step).tolist():
                pen.rectangle([0, at, _WIDTH, at + step * 0.4], fill=trim)
        match kind:
            case "stripes" | "check":
                for at in columns:
                    pen.rectangle([at, 0, at + step * 0.35, _HEIGHT], fill=trim)
            case "dots":
                for row in np.arange(66, _HEIGHT, step).tolist():
                    for at in columns:
                        pen.ellipse([at - 4, row - 4, at + 4, row + 4], fill=trim)
            case "yoke":
                pen.rectangle([0, 0, _WIDTH, y], fill=trim)
            case "disc":
                radius = step * 0.6
                pen.ellipse([x - radius, y - radius, x + radius, y + radius], fill=trim)
            case "block":
                pen.rectangle([x - 19, y - step * 0.4, x + 19, y + step * 0.4], fill=trim)
            case "sash":
                ends = [x - 40 * self.facing, 62, x + 40 * self.facing, 165]
                pen.line(ends, fill=trim, width=int(step * 0.6))
            case "zip":
                pen.rectangle([x - step * 0.3, 0, x + step * 0.3, _HEIGHT], fill=trim)
            case "vee":
                points = [x - 38, y - 30, x, y + 12, x + 38, y - 30]
                pen.line(points, fill=trim, width=int(step * 0.45))
        return image
