"""Generated pictures with the paper's problem: a small, discriminative head on a larger, plainer body."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from detectron2_ext.utils.errors import InputError, join_truncated
from detectron2_ext.utils.files import atomic_write

SIZE = (160, 120)
SCALE = 3  # drawn larger and then shrunk, for smooth edges
# name: the head's colour, the body's faint tint
CLASSES = {
    "redcap": ((235, 40, 40), (220, 150, 140)),
    "bluebill": ((30, 70, 245), (140, 165, 225)),
    "goldcrest": ((255, 225, 0), (170, 205, 125)),
}


def _draw_creature(pen: ImageDraw.ImageDraw, name: str, box: np.ndarray, rng: np.random.Generator) -> None:
    x1, y1, x2, y2 = box * SCALE
    head_colour, tint = CLASSES[name]
    body_colour = tuple(np.add(tint, rng.integers(-20, 21) + rng.integers(-6, 7, 3)).tolist())
    pen.rounded_rectangle((x1, y1, x2, y2), 0.4 * min(x2 - x1, y2 - y1), body_colour)
    side = 0.45 * min(x2 - x1, y2 - y1)
    x, y = rng.choice([x1, x2 - side]), rng.choice([y1, y2 - side])
    pen.ellipse((x, y, x + side, y + side), head_colour)
    pen.ellipse((x + 0.35 * side, y + 0.35 * side, x + 0.65 * side, y + 0.65 * side), "black")


def make_picture(rng: np.random.Generator) -> tuple[Image.Image, list[tuple[str, np.ndarray]]]:
    """A picture of up to one creature of each kind on a mottled ground, with their names and boxes."""
    ground = rng.integers(40, 90, 3) + rng.integers(-25, 26, (5, 6, 1)) + rng.integers(-8, 9, (5, 6, 3))
    picture = Image.fromarray(ground.astype(np.uint8)).resize((SIZE[0] * SCALE, SIZE[1] * SCALE))
    pen = ImageDraw.Draw(picture)
    for _ in range(4):  # stones
        x, y, w, h = rng.uniform((0, 0, 8, 8), (*SIZE, 25, 25)) * SCALE
        pen.ellipse((x - w / 2, y - h / 2, x + w / 2, y + h / 2), tuple(rng.integers(60, 110, 3).tolist()))
    objects: list[tuple[str, np.ndarray]] = []
    for name in [name for name in CLASSES if rng.random() < 0.45]:
        for _ in range(20):
            size = rng.integers(28, 56, 2)
            corner = rng.integers(5, np.subtract(SIZE, size) - 4)
            box = np.concatenate([corner, corner + size])
            if all((box[:2] > old[2:] + 10).any() or (box[2:] + 10 < old[:2]).any() for _, old in objects):
                _draw_creature(pen, name, box, rng)
                objects.append((name, box))
                break
    return picture.reduce(SCALE), objects


def write_split(folder: Path, split: str, count: int, seed: int) -> Path:
    """Write `count` pictures in the VOC layout, and return the split's file.

    A file that is in the way and was not generated here is refused.
    """
    rng = np.random.default_rng(seed)
    ids = [f"{split}_{i:04d}" for i in range(count)]
    listing = folder / "ImageSets" / "Main" / f"{split}.txt"
    texts, images = {listing: "\n".join(ids) + "\n"}, {}
    for image_id in ids:
        picture, objects = make_picture(rng)
        rows = "".join(
            f"<object><name>{name}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
            for name, (x1, y1, x2, y2) in objects
        )
        texts[folder / "Annotations" / f"{image_id}.xml"] = f"<annotation>{rows}</annotation>\n"
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=95)
        images[folder / "JPEGImages" / f"{image_id}.jpg"] = jpeg.getvalue()
    foreign = [path for path in texts if path.exists() and path.read_text("utf-8", "replace") != texts[path]]
    foreign += [path for path in images if path.exists() and not _same_picture(path, images[path])]
    if foreign:
        raise InputError(f"these are not generated files, and would be replaced: {join_truncated(foreign)}")
    for path, content in ({path: text.encode() for path, text in texts.items()} | images).items():
        with atomic_write(path, durable=False) as file:
            file.write(content)
    return listing


def _same_picture(path: Path, jpeg: bytes) -> bool:
    """Within what another version of the encoder changes."""
    with Image.open(path) as stored, Image.open(io.BytesIO(jpeg)) as fresh:
        a, b = np.asarray(stored, np.float32), np.asarray(fresh, np.float32)
    return a.shape == b.shape and bool(np.abs(a - b).mean() < 1)
