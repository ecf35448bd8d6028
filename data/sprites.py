"""The objects of the generated scenes. Shape and texture tell the classes apart; colour does not."""

import colorsys
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw

Colour = tuple[int, ...]
Painter = Callable[[ImageDraw.ImageDraw, Colour, Colour, np.random.Generator], None]

_SIDE = 200  # Every painter fills a square of this side.
_WHITE, _DARK, _WOOD = (250, 248, 240), (45, 45, 60), (120, 80, 50)


def hsv(hue: float, saturation: float, value: float) -> Colour:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value))


def draw_sprite(name: str, side: int, rng: np.random.Generator) -> Image.Image:
    """One object in random colours and pose, as RGBA cropped to its outline, `side` pixels at its longest."""
    hue = rng.random()
    main = hsv(hue, rng.uniform(0.6, 0.9), rng.uniform(0.7, 0.95))
    accent = hsv(hue + rng.uniform(0.08, 0.2), rng.uniform(0.3, 0.6), 1.0)
    sprite = Image.new("RGBA", (_SIDE, _SIDE))
    PAINTERS[name](ImageDraw.Draw(sprite), main, accent, rng)
    if rng.random() < 0.5:
        sprite = sprite.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    sprite = sprite.rotate(rng.uniform(-14, 14), expand=True)
    sprite = sprite.crop(sprite.getbbox())
    scale = side / max(sprite.size)
    size = (max(1, round(sprite.width * scale)), max(1, round(sprite.height * scale)))
    return sprite.resize(size, Image.Resampling.BILINEAR)


def _around(count: int, radius: float) -> list[tuple[float, float]]:
    angles = 2 * np.pi * np.arange(count) / count
    return [(100 + radius * np.sin(angle), 100 - radius * np.cos(angle)) for angle in angles]


def _ball(pen: ImageDraw.ImageDraw, main: Colour, accent: Colour, rng: np.random.Generator) -> None:
    panels, start = 2 * int(rng.integers(3, 6)), rng.uniform(0, 90)
    for panel in range(panels):
        angle = start + panel * 360 / panels
        pen.pieslice((4, 4, 196, 196), angle, angle + 360 / panels, fill=(main, _WHITE)[panel % 2])
    pen.ellipse((4, 4, 196, 196), outline=main, width=5)
    pen.circle((100, 100), 16, fill=accent)


def _boat(pen: ImageDraw.ImageDraw, main: Colour, accent: Colour, rng: np.random.Generator) -> None:
    pen.polygon([(104, 6), (104, 132), (rng.uniform(165, 190), 132)], fill=_WHITE, outline=main, width=3)
    pen.polygon([(94, 30), (94, 132), (rng.uniform(15, 45), 132)], fill=accent, outline=main, width=3)
    pen.line([(99, 2), (99, 145)], fill=_WOOD, width=6)
    pen.polygon([(4, 142), (196, 142), (162, 192), (38, 192)], fill=main)
    for x in (60, 100, 140):
        pen.circle((x, 165), 8, fill=_WHITE)


def _fish(pen: ImageDraw.ImageDraw, main: Colour, accent: Colour, rng: np.random.Generator) -> None:
    half = rng.uniform(40, 58)
    pen.polygon([(135, 100), (197, 55), (185, 100), (197, 145)], fill=accent, outline=main, width=4)
    pen.polygon([(55, 70), (100, 78 - half), (120, 75)], fill=accent, outline=main, width=4)
    pen.ellipse((3, 100 - half, 155, 100 + half), fill=main)
    for x in (62, 82, 102):
        for y in (70, 90, 110):
            pen.arc((x, y, x + 20, y + 20), -80, 80, fill=accent, width=4)
    pen.circle((34, 90), 11, fill=_WHITE)
    pen.circle((32, 90), 5, fill=_DARK)


def _flower(pen: ImageDraw.ImageDraw, main: Colour, accent: Colour, rng: np.random.Generator) -> None:
    petals = int(rng.integers(5, 9))
    for centre in _around(petals, 60):
        pen.circle(centre, 50 - 3 * petals, fill=main, outline=accent, width=4)
    pen.circle((100, 100), 38, fill=(250, 205, 60))
    for centre in [(100, 100), *_around(7, 22)]:
        pen.circle(centre, 5, fill=_WOOD)


def _house(pen: ImageDraw.ImageDraw, main: Colour, accent: Colour, rng: np.random.Generator) -> None:
    pen.rectangle((135, 20, 155, 70), fill=_WOOD)
    pen.rectangle((25, 85, 175, 196), fill=accent, outline=main, width=3)
    for y in range(101, 196, 16):
        pen.line([(25, y), (175, y)], fill=main, width=2)
    pen.polygon([(3, 88), (100, rng.uniform(3, 30)), (197, 88)], fill=main)
    pen.rectangle((45, 125, 82, 196), fill=_WOOD)
    for x in (105, 130):
        for y in (110, 135):
            pen.rectangle((x, y, x + 25, y + 25), fill=_WHITE, outline=_DARK, width=3)


def _kite(pen: ImageDraw.ImageDraw, main: Colour, accent: Colour, rng: np.random.Generator) -> None:
    half = rng.uniform(55, 75)
    tips = [(100, 3), (100 + half, 58), (100, 160), (100 - half, 58)]
    for quarter in range(4):
        panel = [(100, 58), tips[quarter - 1], tips[quarter]]
        pen.polygon(panel, fill=(main, accent)[quarter % 2], outline=_DARK, width=2)
    pen.line([(100, 160), (110, 182), (135, 188), (160, 178)], fill=_DARK, width=3)
    for x, y in ((112, 182), (145, 184)):
        pen.polygon([(x - 9, y - 12), (x + 9, y - 12), (x - 9, y + 12), (x + 9, y + 12)], fill=main)


def _star(pen: ImageDraw.ImageDraw, main: Colour, accent: Colour, rng: np.random.Generator) -> None:
    points = int(rng.integers(5, 7))
    outer, inner = _around(2 * points, 98), _around(2 * points, rng.uniform(40, 52))
    pen.polygon([(outer, inner)[index % 2][index] for index in range(2 * points)], fill=main)
    for radius in (22, 42, 62):
        for centre in _around(points, radius):
            pen.circle(centre, 9 - radius / 14, fill=accent)


def _tree(pen: ImageDraw.ImageDraw, main: Colour, accent: Colour, rng: np.random.Generator) -> None:
    pen.rectangle((88, 155, 112, 198), fill=_WOOD)
    spread = rng.uniform(0.8, 1.05)
    for top, bottom, half in ((75, 165, 88), (38, 118, 68), (2, 70, 46)):
        tier = [(100, top), (100 + half * spread, bottom), (100 - half * spread, bottom)]
        pen.polygon(tier, fill=main)
        xs = np.linspace(-0.75, 0.75, half // 4 | 1) * half * spread + 100
        pen.line([(x, bottom - 7 - 9 * (index % 2)) for index, x in enumerate(xs)], fill=accent, width=4)


PAINTERS: dict[str, Painter] = {
    "ball": _ball,
    "boat": _boat,
    "fish": _fish,
    "flower": _flower,
    "house": _house,
    "kite": _kite,
    "star": _star,
    "tree": _tree,
}
