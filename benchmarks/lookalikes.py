"""Families of pictures that align well and are not copies. Each takes a generator and photographs."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

WORDS = ["bolt", "cable", "desk", "filter", "gasket", "hinge", "ink", "jack", "kettle"]
WORDS += ["lamp", "mount", "nozzle", "oil", "paper", "rack", "seal", "tape", "valve"]
Photographs = Sequence[Path]
Pictures = Iterator[Image.Image]


def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _invoice(number: int, items: list[tuple[str, int]]) -> Image.Image:
    draw = ImageDraw.Draw(page := Image.new("RGB", (1240, 1754), "white"))
    draw.rectangle((0, 0, 1240, 190), "#234a7c")
    draw.text((80, 60), "NORTHERN SUPPLIES   INVOICE", "white", _font(60))
    draw.text((80, 250), f"Invoice no. {number}\nPayable within thirty days", "black", _font(22))
    for row in range(13):
        draw.line((80, 450 + 60 * row, 1160, 450 + 60 * row), "grey", 2)
    for row, (name, cents) in enumerate([*items, ("Total", sum(cents for _, cents in items))]):
        draw.text((100, 468 + 60 * row), name, "black", _font(22))
        draw.text((1140, 468 + 60 * row), f"{cents / 100:.2f}", "black", _font(22), "ra")
    for row in range(8):
        draw.text((80, 1400 + 32 * row), " ".join(WORDS[row:] + WORDS[:row]), "#444", _font(20))
    return page


def invoices(r: random.Random, _: Photographs) -> Pictures:
    while True:
        items = [(" ".join(r.sample(WORDS, 2)), r.randrange(100, 50_000)) for _ in range(r.randint(1, 8))]
        yield _invoice(r.randrange(10_000, 99_999), items)


def renumbered_invoices(r: random.Random, _: Photographs) -> Pictures:
    """They differ only in their numbers, most often by one digit."""
    for number in range(r.randrange(10_000, 90_000), 10**6):
        yield _invoice(number, [("monthly rent", 95_000)])


def _window(screen: Image.Image, box: tuple[int, int, int, int], lines: list[str], dark: bool) -> Image.Image:
    draw, (x0, y0, x1, y1) = ImageDraw.Draw(screen), box
    ground, ink = ("#1e1f24", "#d4d4d4") if dark else ("white", "#222")
    draw.rectangle(box, ground)
    draw.rectangle((x0, y0, x1, y0 + 34), "#56607a")
    draw.text((x0 + 12, y0 + 8), "File    Edit    View    Tools    Window    Help", "white", _font(16))
    draw.rectangle((x0, y0 + 35, x0 + 170, y1), "#8892a8")
    draw.text((x0 + 16, y0 + 50), "\n".join(WORDS[:12]), "black", _font(15), spacing=12)
    draw.text((x0 + 190, y0 + 50), "\n".join(lines), ink, _font(14), spacing=8)
    return screen


def _lines(r: random.Random, count: int) -> list[str]:
    return [" ".join(r.sample(WORDS, r.randint(2, 7))) for _ in range(count)]


def screenshots(r: random.Random, _: Photographs) -> Pictures:
    """All but a line or two of their text is the same."""
    common = _lines(r, 20)
    while True:
        lines = common + _lines(r, r.randint(1, 2))
        yield _window(Image.new("RGB", (1920, 1080)), (0, 0, 1920, 1080), lines, dark=True)


def desktops(r: random.Random, photographs: Photographs) -> Pictures:
    """A small window over one wallpaper."""
    wallpaper = Image.open(r.choice(photographs)).convert("RGB").resize((1600, 900))
    while True:
        yield _window(wallpaper.copy(), (400, 200, 1100, 650), _lines(r, r.randint(1, 5)), dark=False)


def viewers(r: random.Random, photographs: Photographs) -> Pictures:
    """One program, which shows different photographs."""
    for path in r.sample(photographs, len(photographs)):
        screen = _window(Image.new("RGB", (1280, 800)), (0, 0, 1280, 800), WORDS, dark=False)
        screen.paste(Image.open(path).resize((300, 220)), (600, 250))
        yield screen


def blanks(r: random.Random, _: Photographs) -> Pictures:
    """Plain, shaded or grainy."""
    rng = np.random.default_rng(r.getrandbits(32))
    while True:
        shade = np.linspace(0, r.choice([0, 0, 60]), 480)[:, None, None]
        grain = rng.normal(0, r.choice([0, 4]), (480, 640, 1))
        yield Image.fromarray((rng.integers(0, 256, 3) + shade + grain).clip(0, 255).astype(np.uint8))


def tiny(r: random.Random, photographs: Photographs) -> Pictures:
    for path in r.sample(photographs, len(photographs)):
        yield Image.open(path).convert("RGB").resize((r.choice([1, 4, 8, 16, 32]),) * 2)


def icons(r: random.Random, _: Photographs) -> Pictures:
    """One shape, with different letters."""
    for letter in r.sample("ABCDEFGHJKLMNOPRSTUVWXYZ2345678", 31):
        draw = ImageDraw.Draw(icon := Image.new("RGB", (48, 48), "white"))
        draw.rounded_rectangle((4, 4, 43, 43), 8, "#2a62c9")
        draw.text((24, 24), letter, "white", _font(22), "mm")
        yield icon


def _marked(picture: Image.Image) -> Image.Image:
    draw = ImageDraw.Draw(picture := picture.convert("RGB").resize((640, 480)), "RGBA")
    for place in range(12):
        corner = 20 + 210 * (place % 3), 30 + 115 * (place // 3)
        draw.text(
            corner, "© STOCK", (255, 255, 255, 200), _font(40), stroke_width=2, stroke_fill=(0, 0, 0, 160)
        )
    return picture


def watermarked(r: random.Random, photographs: Photographs) -> Pictures:
    for path in r.sample(photographs, len(photographs)):
        yield _marked(Image.open(path))


def watermarked_skies(r: random.Random, photographs: Photographs) -> Pictures:
    """The top corners of photographs, which have little detail beside the mark."""
    for path in r.sample(photographs, len(photographs)):
        yield _marked(Image.open(path).crop((0, 0, 64, 48)))


def tripod(r: random.Random, photographs: Photographs) -> Pictures:
    """One background, before which something moves."""
    scene, thing = (Image.open(path).convert("RGB") for path in r.sample(photographs, 2))
    size = scene.width // 7, scene.height // 4
    ImageDraw.Draw(mask := Image.new("L", size)).ellipse((0, 0, *size), 255)
    thing = thing.crop((thing.width // 3, thing.height // 3, thing.width // 2, 2 * thing.height // 3)).resize(
        size
    )
    yield scene
    while True:
        shot = scene.copy()
        shot.paste(thing, (r.randrange(scene.width - size[0]), r.randrange(scene.height - size[1])), mask)
        yield shot


FAMILIES = (
    *(invoices, renumbered_invoices, screenshots, desktops, viewers),
    *(blanks, tiny, icons, watermarked, watermarked_skies, tripod),
)
