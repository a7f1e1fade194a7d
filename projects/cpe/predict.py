"""Detecting in many images, one at a time. All boxes are saved, and the confident ones drawn."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from detectron2_ext.data.dataset import Dataset, Record
from detectron2_ext.data.images import read_image
from detectron2_ext.data.layout import image_ids
from detectron2_ext.data.load import load_dataset
from detectron2_ext.engine.inference import classes_in, detect_one
from detectron2_ext.errors import InputError, some
from detectron2_ext.evaluation.detections import Detections
from detectron2_ext.evaluation.evaluate import DETECTIONS
from detectron2_ext.evaluation.file_names import output_stems
from detectron2_ext.evaluation.results_file import stream_results
from detectron2_ext.files import atomic_write
from detectron2_ext.progress import ahead, track

from .detector import Detector
from .explain import explain, find_explainer
from .strip_figure import draw_explanations

PICTURES, EXPLAINED = "pictures", "explained"
EXPLAINED_BOXES = 3
MARK = b"Drawn by cpe predict"  # a JPEG comment: only a file that has it is ever replaced


def gather(specs: Sequence[str], output: Path) -> Dataset:
    """One dataset as it is, or the images of several, named from their common folder."""
    datasets = [load_dataset(spec, boxes=len(specs) == 1) for spec in specs]
    dataset = datasets[0]
    if len(datasets) > 1:
        paths = list(dict.fromkeys(record.path for each in datasets for record in each.records))
        root = os.path.commonpath([os.path.dirname(path) for path in paths])
        names = [Path(path).relative_to(root).as_posix() for path in paths]
        records = tuple(Record(*row, None) for row in zip(image_ids(names), names, paths, strict=True))
        dataset = Dataset(some(specs), root, "voc07", (), (), records, None)

    # The output may lie inside an input folder, and hold an earlier call's pictures.
    ours = tuple(os.path.realpath(output / folder) + os.sep for folder in (PICTURES, EXPLAINED))
    rows = [
        row
        for row, record in enumerate(dataset.records)
        if not (os.path.realpath(record.path).startswith(ours) and _is_ours(record.path))
    ]
    if not rows:
        raise InputError(f"{dataset.name} holds only pictures that cpe predict drew")
    truth = dataset.truth and tuple(dataset.truth[row] for row in rows)
    return replace(dataset, records=tuple(dataset.records[row] for row in rows), truth=truth)


def predict(
    detector: Detector,
    dataset: Dataset,
    output: Path,
    threshold: float | None = None,
    explained: bool = False,
    proposal_file: str = "",
) -> int:
    """Write everything under `output`, and return the number of boxes drawn."""
    explainer = find_explainer(detector) if explained else None
    names = [f"{stem}.jpg" for stem in output_stems(record.name for record in dataset.records)]
    targets = (output / folder / name for folder in (PICTURES, EXPLAINED)[: 1 + explained] for name in names)
    if others := [path for path in targets if path.exists() and not _is_ours(path)]:
        raise InputError(
            f"{some(others)} would be overwritten, and cpe predict did not draw them. Choose another --output"
        )
    output.mkdir(parents=True, exist_ok=True)
    split, drawn = detector.split(dataset, proposal_file), 0

    def detections() -> Iterator[tuple[Detections, Detections]]:
        nonlocal drawn
        images = ahead(read_image, (record.path for record in dataset.records), 1)
        for row, pixels in enumerate(track(images, "Detecting", len(names))):
            sample = detector.sample(dataset.records[row].path, pixels, split.proposals[row])
            found, spare = detect_one(detector.model, sample, classes_in(dataset, row))
            shown = detector.prediction(pixels, found).confident(threshold)
            _save(shown.draw(), output / PICTURES / names[row])
            drawn += len(shown)
            if explainer and len(found):  # with no confident box, the best one is explained
                boxes = Detections(shown.boxes, shown.scores, shown.labels) if len(shown) else found[:1]
                pairs = explain(detector.model, explainer, sample, boxes[:EXPLAINED_BOXES])
                _save(draw_explanations(pixels, pairs), output / EXPLAINED / names[row])
            yield found, spare

    stream_results(output / DETECTIONS, dataset, detector.model, detections())
    return drawn


def _save(picture: Image.Image, path: Path) -> None:
    with atomic_write(path, durable=False) as file:
        picture.save(file, "JPEG", quality=92, subsampling=0, comment=MARK)


def _is_ours(path: str | Path) -> bool:
    with open(path, "rb") as file:
        return MARK in file.read(100)
