"""The archive that the PASCAL VOC evaluation server takes."""

import io
import tarfile
from pathlib import Path

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.file_names import plain_name
from detectron2_ext.evaluation.detections import Results
from detectron2_ext.utils.files import atomic_write


def wants_submission(dataset: Dataset) -> bool:
    is_split = dataset.source.lower().endswith(".txt")
    return is_split and (dataset.metric == "voc12" or all(record.tags is None for record in dataset.records))


def write_submission(path: Path, dataset: Dataset, results: Results) -> None:
    """A file per class with lines of `id score xmin ymin xmax ymax`, in 1-based inclusive pixels."""
    lines: dict[str, list[str]] = {name: [] for name in (*dataset.classes, *results.classes)}
    for record, detections in zip(dataset.records, results.detections, strict=True):
        columns = detections.classes.tolist(), detections.scores.tolist(), detections.boxes.tolist()
        for label, score, (x1, y1, x2, y2) in zip(*columns, strict=True):
            line = f"{record.id} {score} {x1 + 1:.3f} {y1 + 1:.3f} {x2:.3f} {y2:.3f}\n"
            lines[results.classes[label]].append(line)
    split = Path(dataset.source).stem
    with atomic_write(path) as file, tarfile.open("", "w:gz", file, compresslevel=6) as archive:
        for name, class_lines in lines.items():
            # comp4 is the competition for methods that use outside data, as ImageNet weights are.
            member = tarfile.TarInfo(f"results/VOC2012/Main/comp4_det_{plain_name(f'{split}_{name}')}.txt")
            text = "".join(class_lines).encode()
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
