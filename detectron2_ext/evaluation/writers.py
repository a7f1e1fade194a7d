"""From a model's Results to the writers in data/formats."""

from collections.abc import Callable, Sequence
from functools import partial

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.export import Export, LabelledImage, Output
from detectron2_ext.data.export_images import ExportedImage
from detectron2_ext.data.formats.coco import write_coco
from detectron2_ext.data.formats.voc import write_voc
from detectron2_ext.data.formats.yolo import write_yolo
from detectron2_ext.evaluation.detections import Results
from detectron2_ext.evaluation.results_file import category_ids


def _write(
    writer: Callable[[Output, Export], str],
    output: Output,
    dataset: Dataset,
    results: Results,
    files: Sequence[ExportedImage],
) -> str:
    """Takes inspected records with one ExportedImage each, and returns the name of the main file."""
    images = [
        LabelledImage(record, file, detections.boxes, detections.classes, detections.scores)
        for record, file, detections in zip(dataset.records, files, results.detections, strict=True)
    ]
    return writer(output, Export(images, results.classes, category_ids(dataset, results)))


WRITERS = {
    "coco": partial(_write, write_coco),
    "voc": partial(_write, write_voc),
    "yolo": partial(_write, write_yolo),
}
