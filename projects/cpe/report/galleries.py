"""An evaluation's best and worst detections, drawn. A copy stays in the run, and outlives the images."""

import base64
import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from PIL import ImageDraw

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.images import read_image
from detectron2_ext.drawing import COLOURS, resized
from detectron2_ext.errors import InputError
from detectron2_ext.evaluation.breakdown import HIT, label_detection
from detectron2_ext.evaluation.detections import Results
from detectron2_ext.evaluation.evaluate import GALLERIES
from detectron2_ext.evaluation.matching import class_map
from detectron2_ext.files import write_text

from .runs import Evaluation, read_object

PICTURES, SIDE = 12, 480
TRUE_COLOUR = "#2ee6c8"
ABSENT = "not tagged"


class Case(NamedTuple):
    """The best box of one class in one image."""

    row: int
    name: str
    label: int  # the dataset's index of the class, or -1
    box: np.ndarray
    score: float
    kind: str  # from the breakdown, ABSENT, or "" when there is nothing to compare with


def galleries(evaluation: Evaluation) -> dict[str, list[dict[str, Any]]]:
    """Pictures by their gallery's title."""
    saved = evaluation.folder / GALLERIES
    if evaluation.loaded:
        dataset, results = evaluation.loaded
        chosen = _choose(dataset, list(_cases(dataset, results)))
        drawn = {title: list(islice(_drawn(dataset, cases), PICTURES)) for title, cases in chosen.items()}
        if drawn := {title: pictures for title, pictures in drawn.items() if pictures}:
            write_text(saved, json.dumps(drawn))
    return read_object(saved)


def _cases(dataset: Dataset, results: Results) -> Iterator[Case]:
    labels = class_map(dataset, results).tolist()
    for row, (record, found) in enumerate(zip(dataset.records, results.detections, strict=True)):
        found = found[np.argsort(-found.scores, kind="stable")]
        present = dataset.truth[row].classes.tolist() if dataset.truth else record.tags
        for own, first in zip(*np.unique(found.classes, return_index=True), strict=True):
            label, box, kind = labels[own], found.boxes[first], ""
            if present is not None and label >= 0 and label not in present:
                kind = ABSENT
            elif dataset.truth and label >= 0:
                kind = label_detection(box, label, dataset.truth[row])
            yield Case(row, results.classes[own], label, box, float(found.scores[first]), kind)


def _choose(dataset: Dataset, cases: list[Case]) -> dict[str, list[Case]]:
    cases.sort(key=lambda case: -case.score)
    absent = {"Worst: the most confident boxes of absent classes": [x for x in cases if x.kind == ABSENT]}
    if dataset.truth:
        wrong = (case for case in cases if case.kind not in (HIT, ABSENT, ""))
        return {
            "Best: the most confident hits": _varied(case for case in cases if case.kind == HIT),
            "Worst: the most confident misplaced boxes": _varied(wrong),
            **absent,
        }
    plain = [case for case in cases if not case.kind]
    tagged = [case for case in plain if case.label in (dataset.records[case.row].tags or ())]
    return {
        "Best: the most confident boxes": _varied(tagged or plain),
        "Worst: the tags with the least confident boxes": tagged[::-1],
        **absent,
    }


def _varied(cases: Iterable[Case]) -> list[Case]:
    """Each class's first case, then each one's second, and so on."""
    seen: Counter[str] = Counter()
    rounds = defaultdict(list)
    for case in cases:
        rounds[seen[case.name]].append(case)
        seen[case.name] += 1
    return [case for cases in rounds.values() for case in cases]


def _drawn(dataset: Dataset, cases: list[Case]) -> Iterator[dict[str, Any]]:
    """A picture for each image's first case. Images that cannot be read are passed over."""
    shown = set()
    for case in cases:
        if case.row in shown:
            continue
        shown.add(case.row)
        record = dataset.records[case.row]
        try:
            picture, scale = resized(read_image(record.path), SIDE)
        except InputError:
            continue
        pen = ImageDraw.Draw(picture)
        if dataset.truth:
            truth = dataset.truth[case.row]
            for box in truth.boxes[truth.classes == case.label]:
                pen.rectangle((box * scale).tolist(), outline=TRUE_COLOUR, width=3)
        pen.rectangle((case.box * scale).tolist(), outline=COLOURS[0], width=4)
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=80, subsampling=0)
        kind = case.kind
        if kind == ABSENT:
            kind = "tags: " + (", ".join(dataset.classes[tag] for tag in record.tags or ()) or "none")
        encoded = base64.b64encode(jpeg.getvalue()).decode()
        yield {"file": record.name, "name": case.name, "score": case.score, "kind": kind, "jpeg": encoded}
