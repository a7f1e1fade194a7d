"""detections.json: a COCO result list whose rows also carry `file_name` and `category_name`.

Two files may lie beside it, so that scoring it again gives the same figures:
<stem>.spare.json holds Results.spare, and <stem>.classes.json the model's classes, if not the dataset's.
"""

import json
import os
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, count, islice, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.layout import stem
from detectron2_ext.data.matching import match_ids
from detectron2_ext.data.parsing import class_name, id_key, naming, read_json
from detectron2_ext.evaluation.class_ids import REMEDY, check_class_ids
from detectron2_ext.evaluation.detections import Detections, Results
from detectron2_ext.evaluation.json_list import read_list
from detectron2_ext.utils.boxes import to_xywh
from detectron2_ext.utils.errors import join_truncated
from detectron2_ext.utils.files import atomic_write, write_text

BATCH = 500  # rows held as Python objects at a time


class Classes(Protocol):
    """A model, or its Results."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def category_ids(self) -> tuple[int, ...]: ...


def category_ids(dataset: Dataset, results: Classes) -> list[int]:
    """The `category_id` of each of the model's classes: the dataset's, or the model's, or else a free one."""
    ids = dict(zip(dataset.classes, dataset.category_ids, strict=True))
    taken = set(ids.values())
    free = count(max([0, *taken, *results.category_ids]) + 1)
    for name, model_id in zip(results.classes, results.category_ids, strict=True):
        if name not in ids:
            ids[name] = next(free) if model_id in taken else model_id
            taken.add(ids[name])
    return [int(ids[name]) for name in results.classes]


def save_results(path: str | Path, dataset: Dataset, results: Results) -> None:
    spare = results.spare or [detections[:0] for detections in results.detections]
    stream_results(Path(path), dataset, results, zip(results.detections, spare, strict=True))


def stream_results(
    path: Path, dataset: Dataset, model: Classes, images: Iterable[tuple[Detections, Detections]]
) -> None:
    """Save each image's detections and spare boxes as they come."""
    spare_file, classes_file = _siblings(path)
    ids, spare = category_ids(dataset, model), []

    def detections() -> Iterator[Detections]:
        for kept, image_spare in images:
            spare.append(image_spare if len(image_spare) else None)
            yield kept

    _write_rows(path, dataset, model.classes, ids, detections())
    if any(spare):
        _write_rows(spare_file, dataset, model.classes, ids, spare)
    else:
        spare_file.unlink(missing_ok=True)
    if set(model.classes) != set(dataset.classes):
        write_text(classes_file, json.dumps(dict(zip(model.classes, ids, strict=True)), indent=1) + "\n")
    else:
        classes_file.unlink(missing_ok=True)


def load_results(path: str | Path, dataset: Dataset) -> Results:
    """Read what `save_results` wrote, or any COCO result list."""
    path = Path(path)
    spare_file, classes_file = _siblings(path)
    classes = dict(zip(dataset.classes, dataset.category_ids, strict=True))
    if classes_file.exists():
        with naming(classes_file):
            classes = {name: int(key) for name, key in read_json(classes_file).items()}
    detections = _read_rows(path, dataset, classes)
    spare = _read_rows(spare_file, dataset, classes) if spare_file.exists() else None
    return Results(tuple(classes), tuple(classes.values()), detections, spare)


def _siblings(path: Path) -> tuple[Path, Path]:
    return path.with_name(f"{path.stem}.spare.json"), path.with_name(f"{path.stem}.classes.json")


def _write_rows(
    path: Path,
    dataset: Dataset,
    names: Sequence[str],
    ids: Sequence[int],
    detections: Iterable[Detections | None],
) -> None:
    """One row a line, and one image at a time: a COCO split has millions of rows."""
    categories = [
        f'"category_id":{key},"category_name":{json.dumps(name)}'
        for key, name in zip(ids, names, strict=True)
    ]
    with atomic_write(path) as file:
        file.write(b"[")
        separator = "\n"
        for record, kept in zip(dataset.records, detections, strict=True):
            if not kept:
                continue
            if not (np.isfinite(kept.boxes).all() and np.isfinite(kept.scores).all()):
                raise FloatingPointError(f"{record.name}: a detection is not finite. Did training diverge?")
            image = f'"image_id":{json.dumps(record.id)},"file_name":{json.dumps(record.name)}'
            columns = kept.classes.tolist(), to_xywh(kept.boxes).tolist(), kept.scores.tolist()
            rows = (
                f'{{{image},{categories[label]},"bbox":{box},"score":{score}}}'
                for label, box, score in zip(*columns, strict=True)
            )
            file.write((separator + ",\n".join(rows)).encode())
            separator = ",\n"
        file.write(b"\n]\n")


def _read_rows(path: Path, dataset: Dataset, classes: dict[str, int]) -> list[Detections]:
    """Each image's detections, in the file's order. Classes that only the file names join `classes`."""
    stream = read_list(path, "detections with image_id, category_id, bbox and score")
    find_class = _class_finder(dataset, classes)
    numbers: dict[tuple[Any, Any], int] = defaultdict(count().__next__)  # by image_id and file_name
    # An array.array grows in place, where joining NumPy arrays would need the memory twice.
    images, labels, scores, boxes = array("i"), array("q"), array("d"), array("d")
    named = False
    with naming(path):
        while rows := list(islice(stream, BATCH)):
            images.extend([numbers[row["image_id"], row.get("file_name")] for row in rows])
            labels.extend([find_class(row["category_id"], row.get("category_name")) for row in rows])
            named = named or any(row.get("category_name") is not None for row in rows)
            batch_scores, batch_boxes = _scores_and_boxes(rows, len(scores))
            scores.frombytes(batch_scores.tobytes())
            boxes.frombytes(batch_boxes.tobytes())

        table = Detections(np.asarray(boxes).reshape(-1, 4), np.asarray(scores), np.asarray(labels))
        positions = _image_positions(dataset, list(numbers))[images]
        order = np.argsort(positions, kind="stable")
        for column in (*table.boxes.T, table.scores, table.classes):  # one at a time, to save memory
            column[:] = column[order]
        starts = np.searchsorted(positions[order], np.arange(len(dataset.records) + 1))
        detections = [table[start:end] for start, end in pairwise(starts)]
        if not named and tuple(classes) == dataset.classes:
            check_class_ids(dataset, detections)
    return detections


def _scores_and_boxes(rows: list[dict[str, Any]], before: int) -> tuple[np.ndarray, np.ndarray]:
    """[N] and [N, 4] x1 y1 x2 y2, from N rows that have `before` others ahead of them in the file."""
    scores = np.fromiter(map(itemgetter("score"), rows), np.float64, len(rows))
    bboxes = list(map(itemgetter("bbox"), rows))
    if set(map(type, bboxes)) - {list} or set(map(len, bboxes)) - {4}:
        wrong = next(bbox for bbox in bboxes if not isinstance(bbox, list) or len(bbox) != 4)
        raise ValueError(f"bbox {wrong!r} is not [x, y, width, height]")
    boxes = np.fromiter(chain.from_iterable(bboxes), np.float64, 4 * len(rows)).reshape(-1, 4)
    for bad, cause in (
        (~np.isfinite(scores), "a score that is not a finite number"),
        (~np.isfinite(boxes).all(axis=1), "a coordinate that is not a finite number"),
        ((boxes[:, 2:] < 0).any(axis=1), "a negative width or height"),
    ):
        if bad.any():
            raise ValueError(f"detection {before + bad.argmax() + 1} has {cause}: {rows[bad.argmax()]}")
    boxes[:, 2:] += boxes[:, :2]
    return scores, boxes


def _image_positions(dataset: Dataset, images: Sequence[tuple[Any, Any]]) -> np.ndarray:
    """The position in the dataset of each (image_id, file_name). The name is surer: ids are reused."""
    records = dataset.records
    by_name = {record.name: i for i, record in enumerate(records)}
    positions = np.array([by_name.get(name, -1) for _, name in images], np.int32)
    by_id = match_ids(records, [image_id for image_id, _ in images], cover_records=False)
    for row, ((image_id, name), match) in enumerate(zip(images, by_id, strict=True)):
        if match is not None and (name in (None, records[match].name) or positions[row] < 0):
            positions[row] = match if name is None or _bare(name) == _bare(records[match].name) else -1
        if positions[row] < 0:
            image = f"image_id {image_id!r}" + (f" ({name})" if name else "")
            known = join_truncated((f"{record.id!r} ({record.name})" for record in records), 2)
            raise ValueError(f"{image} is not in {dataset.name}, whose images are {known}")
    return positions


def _bare(file_name: str) -> str:
    return stem(os.path.basename(file_name.replace("\\", "/")))


def _class_finder(dataset: Dataset, classes: dict[str, int]) -> Callable[[Any, Any], int]:
    """From a row's category_id and category_name to an index into `classes`."""
    names = {id_key(key): name for key, name in zip(dataset.category_ids, dataset.classes, strict=True)}
    index = {name: i for i, name in enumerate(classes)}

    @cache
    def find(category_id: Any, category_name: Any) -> int:
        key = id_key(category_id)
        if category_name is None and key not in names:
            known = join_truncated(f"{key} ({name})" for key, name in names.items())
            start = 0 if key == "0" else 1 if "0" in names and key == str(len(names)) else None
            cause = "be numbered in another way" if start is None else f"count from {start}"
            raise ValueError(
                f"category_id {category_id!r} is not in {dataset.name}, whose ids are {known}. "
                f"The file's classes seem to {cause}. {REMEDY}"
            )
        name = names[key] if category_name is None else class_name(category_name)
        classes.setdefault(name, int(key))
        return index.setdefault(name, len(index))

    return find
