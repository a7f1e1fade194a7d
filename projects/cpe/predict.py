"""Detecting in many images, one at a time. All boxes are saved, and the confident ones drawn."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detectron2_ext.data.dataset import Dataset, Record
from detectron2_ext.data.file_names import output_stems
from detectron2_ext.data.folders import NothingReadable
from detectron2_ext.data.images import ImageError, usable_images
from detectron2_ext.data.layout import image_ids, is_image, stem, unread_kind
from detectron2_ext.data.load import load_dataset, load_with_usable_boxes
from detectron2_ext.engine.inference import detect_each
from detectron2_ext.engine.splits import Split
from detectron2_ext.evaluation.detections import Detections
from detectron2_ext.evaluation.evaluate import DETECTIONS
from detectron2_ext.evaluation.results_file import stream_results
from detectron2_ext.utils.errors import InputError, join_truncated

from .detector import Detector
from .explain import explain, find_explainer
from .predict_folder import EXPLAINED, PICTURES, PredictFolder, is_marked
from .strip_figure import draw_explanations

EXPLAINED_BOXES = 3
NOTHING = Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))


@dataclass
class Summary:
    """What a call of `predict` did."""

    images: int  # that were done
    boxes: int  # that were drawn
    unusable: dict[str, str]  # the reason, by the image's name


def gather(specs: Sequence[str], output: Path) -> Dataset:
    """One dataset as it is, or the images of several, named from their common folder."""
    datasets = [_load(spec, boxes=len(specs) == 1) for spec in specs]
    dataset = datasets[0]
    if len(datasets) > 1:
        paths = list(dict.fromkeys(record.path for each in datasets for record in each.records))
        unread = dict.fromkeys(os.path.join(each.source, name) for each in datasets for name in each.left_out)
        root = os.path.commonpath([os.path.dirname(path) for path in paths or unread])
        names = [Path(path).relative_to(root).as_posix() for path in paths]
        records = tuple(Record(*row, None) for row in zip(image_ids(names), names, paths, strict=True))
        left_out = tuple(Path(os.path.relpath(path, root)).as_posix() for path in unread)
        dataset = Dataset(join_truncated(specs), root, "voc07", (), (), records, None, left_out)
    if not dataset.records:
        raise NothingReadable(Path(dataset.source), dataset.left_out)

    # The output may lie inside an input folder, and hold an earlier call's pictures.
    ours = tuple(os.path.realpath(output / folder) + os.sep for folder in (PICTURES, EXPLAINED))
    paths = [record.path for record in dataset.records]
    dataset = dataset.without({p for p in paths if os.path.realpath(p).startswith(ours) and is_marked(p)})
    if not dataset.records:
        raise InputError(f"{dataset.name} holds only pictures that cpe predict drew")
    return dataset


def _load(spec: str, boxes: bool) -> Dataset:
    """Like `load_dataset`, but an input that is missing or of an unread kind is left to be skipped."""
    path = Path(os.path.abspath(os.path.expanduser(spec)))
    if is_image(spec) and not path.is_dir():
        record = Record(stem(path.name), path.name, str(path), None)
        return Dataset(spec, str(path), "voc07", (), (), (record,), None)
    if unread_kind(spec) and path.is_file():
        return Dataset(spec, str(path.parent), "voc07", (), (), (), None, (path.name,))
    try:
        return load_with_usable_boxes(spec)[0] if boxes else load_dataset(spec, boxes=False)
    except NothingReadable as error:
        return Dataset(spec, str(error.folder), "voc07", (), (), (), None, error.left_out)


def predict(
    detector: Detector,
    dataset: Dataset,
    output: Path,
    threshold: float | None = None,
    explained: bool = False,
    proposal_file: str = "",
) -> Summary:
    """Write everything under `output`, in place of an earlier call's. Unusable images are skipped."""
    explainer = find_explainer(detector) if explained else None
    names = [record.name for record in dataset.records]
    stems = dict(zip((record.id for record in dataset.records), output_stems(names), strict=True))
    pictures = [f"{kind}/{s}.jpg" for kind in (PICTURES, EXPLAINED)[: 1 + explained] for s in stems.values()]
    folder, summary = PredictFolder(output), Summary(0, 0, {})

    def detections(split: Split) -> Iterator[tuple[Detections, Detections]]:
        results = detect_each(detector.model, detector.mapper, split, keep_pixels=True)
        for record, result in zip(split.dataset.records, results, strict=True):
            if isinstance(result, ImageError):
                summary.unusable[record.name] = result.reason
                yield NOTHING, NOTHING
                continue
            _, sample, pixels, kept, spare = result
            assert pixels is not None
            shown = detector.prediction(pixels, kept).confident(threshold)
            folder.save_picture(shown.draw(), f"{PICTURES}/{stems[record.id]}.jpg")
            summary.images += 1
            summary.boxes += len(shown)
            if explainer and len(kept):  # with no confident box, the best one is explained
                boxes = Detections(shown.boxes, shown.scores, shown.labels) if len(shown) else kept[:1]
                pairs = explain(detector.model, explainer, sample, boxes[:EXPLAINED_BOXES])
                folder.save_picture(draw_explanations(pixels, pairs), f"{EXPLAINED}/{stems[record.id]}.jpg")
            yield kept, spare

    with folder.claim(pictures):
        split = _usable_split(detector, dataset, proposal_file, summary.unusable)
        folder.clear(pictures)
        stream_results(folder.staging / DETECTIONS, split.dataset, detector.model, detections(split))
        unread = {name: f"{unread_kind(name)} files are not read" for name in dataset.left_out}
        folder.publish(summary.unusable | unread)
    if not summary.images:
        raise _no_usable_image(dataset, summary.unusable)
    return summary


def _usable_split(detector: Detector, dataset: Dataset, proposal_file: str, reasons: dict[str, str]) -> Split:
    """The images that can be read, with their proposals. Why each other cannot is added to `reasons`."""
    names = {record.path: record.name for record in dataset.records}
    records, errors = usable_images(dataset.unsized().records, detector.stretch)
    inspected = {record.id: record for record in records}
    dataset = replace(dataset, records=tuple(inspected.get(record.id, record) for record in dataset.records))
    while True:
        reasons |= {names[error.path]: error.reason for error in errors}
        dataset = dataset.without({error.path for error in errors})
        if not dataset.records:
            raise _no_usable_image(dataset, reasons)
        try:
            return detector.add_proposals(dataset, proposal_file)
        except ImageError as error:  # the file went or changed during the search
            errors = [error]


def _no_usable_image(dataset: Dataset, reasons: dict[str, str]) -> InputError:
    return InputError(f"{dataset.name}: no image can be used:\n  {list_reasons(reasons)}")


def list_reasons(reasons: dict[str, str]) -> str:
    return join_truncated((f"{name}: {reason}" for name, reason in reasons.items()), 20, "\n  ")
