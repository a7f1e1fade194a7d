"""The images of a review, each with its tags, its boxes and its picture, as the page's script takes them."""

import base64
import io
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from detectron2_ext.data.dataset import Record
from detectron2_ext.data.images import usable_images
from detectron2_ext.evaluation.pseudo_boxes import pseudo_boxes
from detectron2_ext.utils.drawing import resized
from detectron2_ext.utils.errors import InputError, join_truncated
from detectron2_ext.utils.progress import parallel

from .choice import choose
from .stored_fit import StoredFit

logger = logging.getLogger(__name__)

# Pictures share a budget of pixels: 20 get the largest side, and more get less.
LARGEST_SIDE, SMALLEST_SIDE, FULL_SIZE_PICTURES = 2560, 1024, 20
THUMBNAIL_SIDE = 200
EARLIER_PICTURES, EARLIER_SIDE = 100, 1280  # of the images that earlier rounds boxed


def review_images(fit: StoredFit, count: int) -> list[dict[str, Any]]:
    """Up to `count` images to correct, then those that earlier rounds boxed."""
    earlier = _earlier_images(fit)
    boxed_digests = {record.digest for record, _ in earlier}
    rows = {fit.dataset.records[row].name: row for row in chosen_rows(fit, count)}
    # Of files with the same bytes, one is enough.
    records = {record.digest: record for record in _inspected(fit, list(rows.values()))}
    chosen = [record for digest, record in records.items() if digest not in boxed_digests]
    if not chosen and not earlier:
        raise InputError(f"{fit.dataset.name}: none of the images to review can be read")

    proposed = pseudo_boxes(fit.dataset, fit.results, fit.thresholds).detections
    side = max(
        round(LARGEST_SIDE * math.sqrt(FULL_SIZE_PICTURES / max(len(chosen), FULL_SIZE_PICTURES))),
        SMALLEST_SIDE,
    )
    jobs = []
    for record in chosen:
        detections = proposed[rows[record.name]]
        jobs.append((record, _image(fit, record, detections.boxes, detections.classes.tolist()), side))
    for place, (record, image) in enumerate(earlier):
        shown = place < EARLIER_PICTURES or not image["done"]
        jobs.append((record, image, EARLIER_SIDE if shown else 0))
    return list(parallel(lambda job: job[1] | _pictures(job[0], job[2]), jobs, "Embedding pictures"))


def chosen_rows(fit: StoredFit, count: int) -> list[int]:
    """Rows of the dataset. Only an image that the run both trained on and detected in can be chosen."""
    dataset, results, boxed = fit.dataset, fit.results, {image.name for image in fit.boxed}
    limits = (fit.settings.get(key) or None for key in ("DATASETS.TRAIN_IMAGES", "DATASETS.TEST_IMAGES"))
    end = min(filter(None, limits), default=None)
    rows = [
        row
        for row, record in enumerate(dataset.records[:end])
        if record.tags is not None and record.path not in dataset.copies
    ]
    chosen = choose(
        [_tags(fit, dataset.records[row]) for row in rows],
        [results.detections[row] for row in rows],
        [dataset.records[row].name in boxed for row in rows],
        count,
    )
    return [rows[place] for place in chosen]


def _earlier_images(fit: StoredFit) -> list[tuple[Record, dict[str, Any]]]:
    """They start as done, unless the file has changed since the boxes were drawn."""
    boxed, classes = {image.name: image for image in fit.boxed}, fit.results.classes
    rows = [row for row, record in enumerate(fit.dataset.records) if record.name in boxed]
    records = _inspected(fit, rows)
    lost = sorted(boxed.keys() - {record.name for record in records})
    lost += sorted({name for image in fit.boxed for name in image.classes} - set(classes))
    if lost:
        raise InputError(
            f"{fit.dataset.name} no longer has {join_truncated(lost)}, "
            f"so a new round would lose boxes that {fit.folder} was trained with"
        )
    images = []
    for record in records:
        drawn = boxed[record.name]
        image = _image(fit, record, np.array(drawn.boxes), list(map(classes.index, drawn.classes)))
        images.append((record, image | {"earlier": True, "done": drawn.digest == record.digest}))
    if changed := [record.name for record, image in images if not image["done"]]:
        logger.warning(f"{join_truncated(changed)}: changed since boxed. Check each, and mark it done again")
    return images


def _inspected(fit: StoredFit, rows: Sequence[int]) -> list[Record]:
    records, errors = usable_images([fit.dataset.records[row] for row in rows])
    for error in errors:
        logger.warning(f"{error}. It is left out")
    return records


def _tags(fit: StoredFit, record: Record) -> list[int]:
    """As the model's class indices."""
    names = (fit.dataset.classes[tag] for tag in record.tags or ())
    return [fit.results.classes.index(name) for name in names if name in fit.results.classes]


def _image(fit: StoredFit, record: Record, boxes: np.ndarray, labels: Sequence[int]) -> dict[str, Any]:
    """`boxes` are [B, 4] x1 y1 x2 y2 in pixels of the upright original, as they stay on the page."""
    boxes = boxes.reshape(-1, 4).clip(0, [record.width, record.height] * 2).round(2)
    return {
        "name": record.name,
        "digest": record.digest,
        "width": record.width,
        "height": record.height,
        "tags": _tags(fit, record),
        "boxes": [
            {"label": label, "x1": x1, "y1": y1, "x2": x2, "y2": y2}
            for label, (x1, y1, x2, y2) in zip(labels, boxes.tolist(), strict=True)
            if x1 < x2 and y1 < y2
        ],
        "earlier": False,
        "done": False,
    }


def _pictures(record: Record, side: int) -> dict[str, str]:
    """The upright picture and its thumbnail, without the file's metadata. A `side` of 0 gives none."""
    if not side:
        return {}
    picture, _ = resized(record.read(), min(side, max(record.width, record.height)))
    # Small pictures are seen enlarged, where JPEG's artefacts would show.
    full_size = _data_url(picture, 92 if max(picture.size) <= SMALLEST_SIDE else 78)
    picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    return {"picture": full_size, "thumbnail": _data_url(picture, 78)}


def _data_url(picture: Image.Image, quality: int) -> str:
    picture.save(jpeg := io.BytesIO(), "JPEG", quality=quality)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
