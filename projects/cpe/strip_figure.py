"""The picture of `cpe predict --explain`: a detection and an object part, each with its four strips."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from cpe_core.geometry import SIDES
from detectron2_ext.utils.drawing import font, in_fonts, write

from .explain import Explained

WIDTH, TALLEST, MARGIN = 720, 720, 36  # of a panel's picture, and around it
TITLE, BAR = 48, 30  # the heights of a panel's title and of each side's bar
INK, GREY, TRACK = "#1b1f24", "#5c6670", "#e9ecef"
BOX_COLOURS = ("#ffd23f", "#ffffff")  # the detection, the object part
STRIP = (0, 114, 255)


def draw_explanations(image: np.ndarray, pairs: Sequence[Sequence[Explained]]) -> Image.Image:
    """A row for each detection in RGB `image` [H, W, 3]. A row's panels share their crop and their scale."""
    picture, rows = Image.fromarray(image), []
    for pair in pairs:
        window = _window(pair, picture.size)
        zoom = min(WIDTH / (window[2] - window[0]), TALLEST / (window[3] - window[1]))
        width, height = np.maximum((zoom * (window[2:] - window[:2])).round(), 1).astype(int).tolist()
        crop = picture.resize((width, height), Image.Resampling.LANCZOS, tuple(window), reducing_gap=3)
        limit = float(np.nan_to_num(np.abs([explained.contrast for explained in pair])).max()) or 1.0
        panels = []
        for explained, title, colour in zip(
            pair, ("Detection", "Best part of it"), BOX_COLOURS, strict=False
        ):
            boxes = (np.vstack([explained.box, explained.strips]) - np.tile(window[:2], 2)) * zoom
            panels.append(
                _panel(_overlaid(crop, boxes, explained.contrast, limit, colour), title, explained, limit)
            )
        rows.append(panels)

    size = MARGIN + max(map(len, rows)) * (WIDTH + MARGIN), MARGIN + sum(r[0].height + MARGIN for r in rows)
    sheet, y = Image.new("RGB", size, "white"), MARGIN
    for panels in rows:
        for column, panel in enumerate(panels):
            sheet.paste(panel, (MARGIN + column * (WIDTH + MARGIN), y))
        y += panels[0].height + MARGIN
    return sheet


def _window(pair: Sequence[Explained], size: tuple[int, int]) -> np.ndarray:
    """[4] the region of the image around the boxes and their strips, 4 to 3 where the image allows."""
    boxes = np.vstack([np.vstack([explained.box, explained.strips]) for explained in pair]).astype(np.float64)
    low, high = boxes[:, :2].min(0), boxes[:, 2:].max(0)
    shape = np.array([4, 3])
    extent = np.minimum(shape * max(1.3 * ((high - low) / shape).max(), 1), size)
    start = np.clip((low + high - extent) / 2, 0, size - extent)
    return np.concatenate([start, np.minimum(start + extent, size)])


def _overlaid(
    crop: Image.Image, boxes: np.ndarray, contrast: np.ndarray, limit: float, colour: str
) -> Image.Image:
    """`boxes` [5, 4] are the box and its strips. Strips with higher contrast are more opaque."""
    picture = crop.copy()
    pen = ImageDraw.Draw(picture, "RGBA")
    used = [side for side in range(4) if not np.isnan(contrast[side])]
    for side in used:
        opacity = round(25 + 150 * max(contrast[side], 0) / limit)
        pen.rectangle(boxes[1 + side].tolist(), (*STRIP, opacity), (255, 255, 255, 200), 1)
    pen.rectangle(boxes[0].tolist(), outline=colour, width=4)

    half = np.array([34, 15])
    for side in used:
        strip, axis = boxes[1 + side].reshape(2, 2), side // 2
        centre = strip.mean(0)
        if strip[1, axis] - strip[0, axis] < 2 * half[axis] + 6:  # too thin to hold its number
            centre[axis] = strip[side % 2, axis] + (half[axis] + 4) * (1 if side % 2 else -1)
        centre = np.clip(centre, half + 2, picture.size - half - 2)
        pen.rounded_rectangle([*(centre - half), *(centre + half)], 6, (255, 255, 255, 235))
        pen.text(tuple(centre), _number(contrast[side]), INK, font(20), anchor="mm")
    return picture


def _panel(picture: Image.Image, title: str, explained: Explained, limit: float) -> Image.Image:
    top = TITLE + picture.height + 12
    panel = Image.new("RGB", (WIDTH, top + 5 * BAR), "white")
    panel.paste(picture, ((WIDTH - picture.width) // 2, TITLE))
    pen = ImageDraw.Draw(panel)
    write(pen, 0, TITLE / 2 - 4, in_fonts(f"{title}: {explained.name}", 26, WIDTH - 160), INK)
    pen.text((WIDTH, TITLE / 2 - 4), f"score {explained.score:.2f}", INK, font(26), "rm")
    used = explained.contrast[~np.isnan(explained.contrast)]
    mean = used.mean() if len(used) else np.nan
    for line, (name, value) in enumerate(
        [*zip(SIDES, explained.contrast, strict=True), ("mean contrast", mean)]
    ):
        y, left, right, is_mean = top + (line + 0.5) * BAR, 160, WIDTH - 90, line == len(SIDES)
        pen.text((0, y), name, INK if is_mean else GREY, font(20), "lm")
        pen.rectangle((left, y - 8, right, y + 8), TRACK)
        if value > 0:
            pen.rectangle(
                (left, y - 8, left + (right - left) * value / limit, y + 8), INK if is_mean else STRIP
            )
        pen.text((WIDTH, y), _number(value), INK, font(20), "rm")
    return panel


def _number(value: float) -> str:
    return "unused" if np.isnan(value) else f"{value:z.2f}".replace("-", "−")
