"""Labelled boxes on a picture."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from detectron2_ext.utils.boxes import intersection

# Bright enough to carry black text
COLOURS = (
    *("#ffd23f", "#4cc9f0", "#ff8fab", "#80ed99", "#ff9f45", "#c8a2ff", "#f1f1f1", "#2ee6c8"),
    *("#d4f53c", "#ff7b6b", "#8fb8ff", "#e9c496"),
)

# Matplotlib's copy of DejaVu Sans has far more scripts than Pillow's built-in font. Importing it is slow.
FONT = str(Path(getattr(find_spec("matplotlib"), "origin", "")).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")

type Pieces = list[tuple[str, ImageFont.FreeTypeFont]]  # of a line of text, each with its font


@cache
def font(size: int, path: str = FONT) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)


def _characters_in(path: str, text: str) -> set[str]:
    """Those of `text` that a font file can draw at any size."""
    from matplotlib.ft2font import FT2Font

    with suppress(OSError, RuntimeError):  # not a usable font
        if (face := FT2Font(path)).scalable:
            return {character for character in text if face.get_char_index(ord(character))}
    return set()


@cache
def font_runs(text: str) -> tuple[tuple[str, str], ...]:
    """The text in pieces, each with a font file that has its characters: FONT, or one of the system's."""
    missing = set() if text.isascii() else set(text) - _characters_in(FONT, text)
    if not missing:
        return ((text, FONT),)
    from matplotlib.font_manager import findSystemFonts  # slow to import

    fonts: dict[str, str] = {}
    # A family's regular style tends to have the shortest name. macOS's LastResort has only placeholders.
    for path in sorted(findSystemFonts(), key=lambda path: ("Regular" not in path, len(path), path)):
        if "LastResort" not in path and missing & (present := _characters_in(path, text)):
            if present == set(text):  # in one piece, letters join and run in their own direction
                return ((text, path),)
            fonts = dict.fromkeys(missing & present, path) | fonts
    return tuple(("".join(run), path) for path, run in groupby(text, lambda each: fonts.get(each, FONT)))


def in_fonts(text: str, size: int, width: float) -> Pieces:
    """The text on one line, in fonts that have its characters. It is cut where it would pass `width`."""
    pieces = []
    for run, path in font_runs(" ".join(text.split())):
        fits = font(size, path).getlength(run) <= width
        pieces.append((run if fits else shortened(run, font(size, path), width), font(size, path)))
        width -= font(size, path).getlength(run)
        if not fits:
            break
    return pieces


def write(pen: ImageDraw.ImageDraw, x: float, y: float, pieces: Pieces, colour: str) -> None:
    """Write a line whose left end has its middle at `x`, `y`."""
    for text, face in pieces:
        pen.text((x, y), text, colour, face, anchor="lm")
        x += face.getlength(text)


def shortened(text: str, text_font: ImageFont.FreeTypeFont, width: float) -> str:
    """The text on one line, cut with an ellipsis where it would be wider than `width`."""
    text = " ".join(text.split())
    while len(text) > 1 and (length := text_font.getlength(text)) > width:
        text = text[: max(min(int(len(text) * width / length), len(text) - 2), 0)] + "…"
    return text


def resized(image: np.ndarray, longest_side: int) -> tuple[Image.Image, float]:
    """RGB `image` [H, W, 3] as a new picture, and its scale. A `longest_side` of 0 keeps its size."""
    picture = Image.fromarray(image)
    scale = longest_side / max(picture.size) if longest_side else 1.0
    size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
    return picture.resize(size, Image.Resampling.LANCZOS, reducing_gap=3), scale


def draw_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    classes: np.ndarray,
    names: Sequence[str],
    scores: np.ndarray,
    longest_side: int = 0,
) -> Image.Image:
    """RGB `image` [H, W, 3] with `boxes` [D, 4], the first on top. `longest_side` resizes the picture."""
    picture, scale = resized(image, longest_side)
    pen = ImageDraw.Draw(picture)
    line, text_size = max(2, round(max(picture.size) / 180)), max(11, max(picture.size) // 40)
    boxes, texts, places = boxes * scale, [], np.zeros((0, 4))
    for box, index, score in zip(boxes, classes, scores, strict=True):
        name = in_fonts(names[index], text_size, 0.7 * picture.width)
        texts.append([*name, (f" {score:.2f}", font(text_size))])
        size = sum(face.getlength(text) for text, face in texts[-1]) + 2 * line, text_size + 2 * line
        places = np.vstack([places, _label_place(box, np.array(size), np.array(picture.size), places)])
    rows = list(zip(boxes.tolist(), classes, texts, places.tolist(), strict=True))[::-1]
    for box, index, _, _ in rows:
        pen.rectangle(box, outline=COLOURS[index % len(COLOURS)], width=line)
    for _, index, pieces, place in rows:
        pen.rectangle(place, fill=COLOURS[index % len(COLOURS)])
        write(pen, place[0] + line, (place[1] + place[3]) / 2, pieces, "black")
    return picture


def _label_place(box: np.ndarray, size: np.ndarray, frame: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """[4] the first place at a corner of `box` that hides the least of the labels in `taken` [L, 4]."""
    x1, y1, x2, y2 = box
    heights = [y1 - size[1]] * int(y1 >= size[1]) + [y1, y2 - size[1], y2]
    corners = np.array([(x, y) for y in heights for x in (x1, x2 - size[0])])
    corners = np.maximum(np.minimum(corners, frame - size), 0)
    places = np.hstack([corners, corners + size])
    return places[intersection(places, taken).sum(axis=1).argmin()]
