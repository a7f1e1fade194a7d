"""An evaluation's best and worst detections, drawn. A copy stays in the run, and outlives the images."""

import base64
import io
import json
import os
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.images import read_image
from detectron2_ext.evaluation.breakdown import HIT, KINDS, kinds_of
from detectron2_ext.evaluation.detections import Results, rows_by_class
from detectron2_ext.evaluation.evaluate import GALLERIES
from detectron2_ext.evaluation.matching import class_map
from detectron2_ext.utils.drawing import COLOURS, resized
from detectron2_ext.utils.errors import InputError
from detectron2_ext.utils.files import write_text

from .runs import Evaluation, read_object

PICTURES, SIDE = 12, 480
GROUND_TRUTH_COLOUR = "#2ee6c8"

# The best box of one class in one image: `row` is its place among the image's detections, and `label` the
# model's class. `kind` is an index into the breakdown's KINDS, or one of the three below.
CASE = np.dtype([("image", "i4"), ("row", "i4"), ("label", "i4"), ("kind", "i1"), ("score", "f4")])
ABSENT, TAGGED, UNKNOWN = -1, -2, -3  # the image lacks the class; has only its tag; nothing to compare with


def galleries(
    evaluation: Evaluation, load: Callable[[], tuple[Dataset, Results] | None]
) -> dict[str, list[dict[str, Any]]]:
    """Pictures by their gallery's title. They are drawn once: a new evaluation deletes the saved ones.

    `load` stands for `evaluation.load`.
    """
    saved = evaluation.folder / GALLERIES
    if not os.path.lexists(saved) and (loaded := load()):
        chosen = _choose(*loaded)
        drawn = {title: list(islice(_drawn(*loaded, cases), PICTURES)) for title, cases in chosen.items()}
        if drawn := {title: pictures for title, pictures in drawn.items() if pictures}:
            write_text(saved, json.dumps(drawn))
    return saved_galleries(evaluation)


def saved_galleries(evaluation: Evaluation) -> dict[str, list[dict[str, Any]]]:
    """The pictures of an earlier report, or {}. A file of that name that is not ours is refused."""
    saved = read_object(evaluation.folder / GALLERIES)
    for pictures in saved.values():
        if not isinstance(pictures, list) or not all(map(_is_picture, pictures)):
            raise InputError(f"{evaluation.folder / GALLERIES} is not a cpe report's. Move it first")
    return saved


def _is_picture(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= {"file", "name", "score", "kind", "jpeg"}


def _cases(dataset: Dataset, results: Results) -> np.ndarray:
    """[N] CASE, from the highest score down. Of an image's absent classes only the best could be shown."""
    dataset_class = class_map(dataset, results)
    cases, end = np.empty(sum(map(len, results.detections)), CASE), 0
    for image, (record, detections) in enumerate(zip(dataset.records, results.detections, strict=True)):
        rows = detections.best_per_class()
        labels, scores = dataset_class[detections.classes[rows]], detections.scores[rows]
        kinds, keep = np.full(len(rows), UNKNOWN), np.ones(len(rows), bool)
        present = dataset.truth[image].classes if dataset.truth else record.tags
        if present is not None:
            tagged = (labels[:, None] == np.asarray(present)).any(axis=1)
            kinds[tagged] = (
                kinds_of(detections.boxes[rows[tagged]], labels[tagged], dataset.truth[image])
                if dataset.truth
                else TAGGED
            )
            if len(absent := np.flatnonzero(~tagged & (labels >= 0))):
                kinds[absent], keep[absent] = ABSENT, False
                keep[absent[scores[absent].argmax()]] = True
        kept = cases[end : (end := end + keep.sum())]
        kept["image"], kept["row"], kept["label"] = image, rows[keep], detections.classes[rows[keep]]
        kept["kind"], kept["score"] = kinds[keep], scores[keep]
    return cases[np.argsort(-cases["score"][:end], kind="stable")]


def _choose(dataset: Dataset, results: Results) -> dict[str, np.ndarray]:
    cases = _cases(dataset, results)
    kinds = cases["kind"]
    absent = {"Worst: the most confident boxes of absent classes": cases[kinds == ABSENT]}
    if dataset.truth:
        correct = kinds == KINDS.index(HIT)
        return {
            "Best: the most confident true positives": _varied(cases[correct]),
            "Worst: the most confident misplaced boxes": _varied(cases[(kinds >= 0) & ~correct]),
            **absent,
        }
    tagged = cases[kinds == TAGGED]
    return {
        "Best: the most confident boxes": _varied(tagged if len(tagged) else cases[kinds == UNKNOWN]),
        "Worst: the tags with the least confident boxes": tagged[::-1],
        **absent,
    }


def _varied(cases: np.ndarray) -> np.ndarray:
    """Each class's first case, then each one's second, and so on."""
    rank = np.empty(len(cases), np.int32)
    for rows in rows_by_class(cases["label"], cases["label"].max(initial=0) + 1):
        rank[rows] = np.arange(len(rows))
    return cases[np.argsort(rank, kind="stable")]


def _drawn(dataset: Dataset, results: Results, cases: np.ndarray) -> Iterator[dict[str, Any]]:
    """A picture for each image's first case. Images that cannot be read are skipped."""
    dataset_class = class_map(dataset, results)
    for case in cases[np.sort(np.unique(cases["image"], return_index=True)[1])]:
        image, row, label, kind, _ = case.item()
        record, detections = dataset.records[image], results.detections[image]
        try:
            picture, scale = resized(read_image(record.path), SIDE)
        except InputError:
            continue
        pen = ImageDraw.Draw(picture)
        if dataset.truth:
            truth = dataset.truth[image]
            for box in truth.boxes[truth.classes == dataset_class[label]]:
                pen.rectangle((box * scale).tolist(), outline=GROUND_TRUTH_COLOUR, width=3)
        pen.rectangle((detections.boxes[row] * scale).tolist(), outline=COLOURS[0], width=4)
        caption = KINDS[kind] if kind >= 0 else ""
        if kind == ABSENT:
            caption = "tags: " + (", ".join(dataset.classes[tag] for tag in record.tags or ()) or "none")
        yield {
            "file": record.name,
            "name": results.classes[label],
            "score": float(detections.scores[row]),
            "kind": caption,
            "jpeg": as_jpeg(picture),
        }


def as_jpeg(picture: Image.Image) -> str:
    """In base64, for a page."""
    picture.save(jpeg := io.BytesIO(), "JPEG", quality=80, subsampling=0)
    return base64.b64encode(jpeg.getvalue()).decode()
