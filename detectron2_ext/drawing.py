"""Labelled boxes on a picture."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np
from PIL import Image, ImageDraw, ImageFont

# Bright enough to carry black text
COLOURS = (
    *("#ffd23f", "#4cc9f0", "#ff8fab", "#80ed99", "#ff9f45", "#c8a2ff", "#f1f1f1", "#2ee6c8"),
    *("#d4f53c", "#ff7b6b", "#8fb8ff", "#e9c496"),
)


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size)


def draw_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    classes: np.ndarray,
    names: Sequence[str],
    scores: np.ndarray,
    longest_side: int = 0,
) -> Image.Image:
    """RGB `image` [H, W, 3] with `boxes` [D, 4], the first on top. `longest_side` resizes the picture."""
    picture = Image.fromarray(image)
    scale = longest_side / max(picture.size) if longest_side else 1.0
    picture = picture.resize((max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)))
    pen = ImageDraw.Draw(picture)
    line, text_font = max(2, round(max(picture.size) / 220)), font(max(11, max(picture.size) // 40))
    rows = list(zip((boxes * scale).tolist(), classes, scores, strict=True))[::-1]
    for box, index, _ in rows:
        pen.rectangle(box, outline=COLOURS[index % len(COLOURS)], width=line)
    for (x, y, _, _), index, score in rows:
        text = " ".join(f"{names[index]} {score:.2f}".split())
        width, height = pen.textlength(text, text_font) + 2 * line, text_font.size + 2 * line
        x, y = max(min(x, picture.width - width), 0), y - height if y >= height else y
        pen.rectangle((x, y, x + width, y + height), fill=COLOURS[index % len(COLOURS)])
        pen.text((x + line, y + height / 2), text, "black", text_font, anchor="lm")
    return picture
